"""Seeded, error-barred experiments on multi-turn reinforcement learning.

The public interface is the command line, its keys, the files it writes, and these names, which docs/api.md describes.
Every submodule is private.
"""

from turnlab.types import End, EnvFault, Episode, Observation, Step, Task

__all__ = ["End", "EnvFault", "Episode", "Observation", "Step", "Task"]
