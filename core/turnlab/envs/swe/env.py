"""An episode: calls on the agent's own copy, and a grade when it submits."""

from __future__ import annotations

import asyncio
import difflib
import errno
import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from turnlab.envs.swe import expert, tools, trees
from turnlab.envs.swe.grading import Targets, Workshop
from turnlab.envs.swe.sandbox import GB, size_of
from turnlab.errors import InputError
from turnlab.tool_calls import MalformedCall, read_calls
from turnlab.types import End, EnvFault, Observation, Step, Task

if TYPE_CHECKING:
    from turnlab.envs.swe import SWEConfig

Result = TypeVar("Result")
PATIENCE = 3  # unparseable turns in a row
_threads = ThreadPoolExecutor(os.cpu_count())  # more would slow commands toward their time limits
_locks: dict[str, threading.Lock] = {}
_targets: dict[Any, Targets | str] = {}
_workshop = lru_cache(maxsize=16)(Workshop)


def forget() -> None:
    _workshop.cache_clear()
    _targets.clear()


async def _aside(work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)


def _with_results(step: Step, reply: str) -> Step:
    """Each call must get an answer, though only the first is carried out."""
    try:
        others = len(read_calls(reply)[1]) - 1
    except MalformedCall:
        others = 0
    if others < 1:
        return step
    results = (step.observation.text, *["Not run: make one call in each reply."] * others)
    return replace(step, observation=Observation("\n".join(results), _results=results))


class SWEEnv:
    _reads_calls = True

    def __init__(self, config: SWEConfig) -> None:
        self.config, self.instructions = config, tools.instructions(config.syntax, config.max_steps)
        self.native_tools = tools.schemas() if config.syntax == "native" else []
        self._forged = False
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    async def reset(self, task: Task) -> Observation:
        return await _aside(self._reset, task)

    async def step(self, action: str) -> Step:
        step = await _aside(self._step, action)
        return _with_results(step, action) if self.native_tools else step

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def expert(self) -> str:
        return expert.next_call(self.tools.folder, self.workshop.gold, self._viewed, self.config.syntax)

    def actions(self) -> list[str]:
        """Those that need nothing made up."""
        written = partial(tools.written, self.config.syntax)
        views = (written("view", path=path.name) for path in sorted(self.workshop.base.iterdir()))
        return [*views, written("submit")]

    def _reset(self, task: Task) -> Observation:
        config = self.config
        instance = config.instance(task.id)
        if lack := config.lacks_for([instance]):
            raise InputError(f"env=swe cannot start: {lack}")
        setup = instance, config.source_of(instance), config.sandbox_for(instance), config.test_timeout, config.install
        with _locks.setdefault(task.id, threading.Lock()):  # the members of a group get here together
            try:
                if not isinstance(_targets.get(setup), str):
                    self.workshop = _workshop(*setup)
                    _targets[setup] = _targets.get(setup) or self.workshop.targets()
            except trees.Broken as error:
                _targets[setup] = f"{task.id}: {error}"
        if isinstance(targets := _targets[setup], str):
            raise EnvFault(targets)
        self.close()
        self._folder = tempfile.TemporaryDirectory(prefix="turnlab-", ignore_cleanup_errors=True)
        folder = trees.copy(self.workshop.base, Path(self._folder.name, "copy"))
        self.targets, self.tools = targets, tools.Tools(folder, self.workshop.sandbox, config.timeout)
        self._viewed, self._size, self._unparsed, self._in_a_row = set[str](), size_of(folder), 0, 0
        return self._shown(self.tools.view("."))

    def _step(self, action: str) -> Step:
        try:
            name, arguments = tools.parse(action, self.config.syntax)
        except tools.Refused as refusal:
            self._unparsed, self._in_a_row = self._unparsed + 1, self._in_a_row + 1
            return self._report(str(refusal), End.UNPARSEABLE if self._in_a_row == PATIENCE else None)
        self._in_a_row = 0
        if name == "submit":
            return self._submit()
        self._viewed |= {arguments["path"]} if name == "view" else set()
        try:
            text = getattr(self.tools, name)(**arguments)
        except tools.Refused as refusal:
            text = str(refusal)
        except OSError as error:
            if name not in ("view", "edit") or error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            text = f"{arguments['path']}: {error.strerror}."
        if name == "run" and size_of(self.tools.folder) - self._size > self.config.disk * GB:
            return self._report("The copy has outgrown its disk.", End.LOST)
        return self._report(text)

    def _submit(self) -> Step:
        """The last observation is the patch, for any judge. It says nothing of the tests."""
        changes = self.workshop.changes(self.tools.folder)
        passed = self.workshop.test(changes)[0] if changes else frozenset[str]()
        share = self.targets.share(passed)
        if share and self.workshop.forges(changes, passed & (self.targets.failing | self.targets.passing)):
            share, self._forged = 0.0, True
        patch = "".join(self._diff(name, content) for name, content in changes.items())
        return self._report(patch or "No change.", End.WON if share == 1 else End.LOST, share)

    def _diff(self, name: str, content: bytes | None) -> str:
        path = trees.inside(self.workshop.base, name)
        sides = (path.read_bytes() if path and path.is_file() else b"", content or b"")
        a, b = (side[: 2**20].decode(errors="replace").splitlines(keepends=True) for side in sides)
        return "".join(difflib.unified_diff(a, b, f"a/{name}", f"b/{name}"))

    def _report(self, text: str, end: End | None = None, share: float = 0.0) -> Step:
        metrics = {"share": share, "unparseable": self._unparsed, "forged": float(self._forged)}
        return Step(self._shown(text), share, end, share, metrics)

    def _shown(self, text: str) -> Observation:
        if (cut := len(text) - (most := self.config.max_output)) > 0:
            text = f"{text[: most // 2]}\n[{cut} characters left out]\n{text[-(most - most // 2) :]}"
        return Observation(text.encode(errors="replace").decode())
