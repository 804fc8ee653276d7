"""Seeded, error-barred experiments on multi-turn reinforcement learning.

The public interface is the command line, its keys, the files it writes, and these names, which docs/api.md describes.
Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from turnlab.errors import InputError
from turnlab.tool_calls import tool_call
from turnlab.types import End, EnvFault, Episode, Observation, Step, Task

if TYPE_CHECKING:
    from turnlab.api import RunFailed, load, run
    from turnlab.report.results import Results

__all__ = [
    "End",
    "EnvFault",
    "Episode",
    "InputError",
    "Observation",
    "Results",
    "RunFailed",
    "Step",
    "Task",
    "load",
    "run",
    "tool_call",
]


def __getattr__(name: str) -> Any:
    """Import `api` only when one of its names is used, since it imports pandas, which is slow."""
    if name in __all__:
        return getattr(importlib.import_module("turnlab.api"), name)
    raise AttributeError(f"module 'turnlab' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
