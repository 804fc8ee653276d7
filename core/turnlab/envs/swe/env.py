"""An episode: the agent's tool calls on its copy of the repository, and a grade when it submits."""

import asyncio
import difflib
import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from turnlab.envs.swe import tools, trees
from turnlab.envs.swe.grading import grader_for
from turnlab.envs.swe.sandbox import GB, size_of
from turnlab.errors import InputError
from turnlab.tool_calls import MalformedCall, read_calls
from turnlab.types import End, Observation, Step, Task

if TYPE_CHECKING:
    from turnlab.envs.swe import SWEConfig

MAX_UNPARSEABLE_IN_A_ROW = 3
_threads = ThreadPoolExecutor(os.cpu_count())  # more would slow commands toward their time limits


class SWEEnv:
    _reads_calls = True
    _folder: tempfile.TemporaryDirectory[str] | None = None

    def __init__(self, config: "SWEConfig") -> None:
        self.config, self.instructions = config, tools.instructions(config.syntax, config.max_steps)
        self.native_tools = tools.schemas() if config.syntax == "native" else []

    async def reset(self, task: Task) -> Observation:
        return await asyncio.wrap_future(_threads.submit(self._reset, task))

    async def step(self, action: str) -> Step:
        step = await asyncio.wrap_future(_threads.submit(self._step, action))
        with suppress(MalformedCall):
            # Each native call must get a result, though only the first is carried out.
            if self.native_tools and (skipped := read_calls(action)[1][1:]):
                results = (step.observation.text, *("Not run: make one call in each reply." for _ in skipped))
                return replace(step, observation=Observation("\n".join(results), _results=results))
        return step

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def expert(self) -> str:
        return tools.expert_call(self.tools.folder, self.grader.gold, self._viewed, self.config.syntax)

    def actions(self) -> list[str]:
        """Return the calls that need no invented argument: viewing a top-level path, and submitting."""
        syntax, names = self.config.syntax, sorted(path.name for path in self.grader.base.iterdir())
        return [*(tools.call_text(syntax, "view", path=name) for name in names), tools.call_text(syntax, "submit")]

    def _reset(self, task: Task) -> Observation:
        config = self.config
        instance = next(instance for instance in config.instances() if instance.id == task.id)
        if missing := config.missing_for([instance]):
            raise InputError(f"env=swe cannot start: {missing}")
        source, sandbox = config.source_of(instance), config.sandbox_for(instance)
        self.grader = grader_for(instance, source, sandbox, config.test_timeout, config.install)
        self.close()
        self._folder = trees.scratch()
        folder = trees.copy(self.grader.base, Path(self._folder.name, "copy"))
        self.tools = tools.Tools(folder, self.grader.sandbox, config.timeout)
        self._viewed, self._size, self._unparseable, self._in_a_row = set[str](), size_of(folder), 0, 0
        return self._shortened(self.tools.view("."))

    def _step(self, action: str) -> Step:
        try:
            name, arguments = tools.parse(action, self.config.syntax)
        except tools.Refused as refusal:
            self._unparseable += 1
            self._in_a_row += 1
            end = End.UNPARSEABLE if self._in_a_row == MAX_UNPARSEABLE_IN_A_ROW else None
            return replace(self._report(str(refusal), end), invalid=True)
        self._in_a_row = 0
        if name == "submit":
            return self._submit()
        if name == "view":
            self._viewed.add(arguments["path"])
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
        """Grade the agent's changes. The last observation is the patch, for any judge, and hides the grade."""
        changes, patch = self.grader.changes(self.tools.folder), ""
        share, forged = self.grader.grade(changes)
        for name, content in changes.items():
            sides = (trees.read(self.grader.base, name) or b"", content or b"")
            before, after = (side[: 2**20].decode(errors="replace").splitlines(keepends=True) for side in sides)
            patch += "".join(difflib.unified_diff(before, after, f"a/{name}", f"b/{name}"))
        return self._report(patch or "No change.", End.WON if share == 1 else End.LOST, share, forged)

    def _report(self, text: str, end: End | None = None, share: float = 0.0, forged: bool = False) -> Step:
        metrics = {"share": share, "unparseable": self._unparseable, "forged": float(forged)}
        return Step(self._shortened(text), share, end, share, metrics)

    def _shortened(self, text: str) -> Observation:
        """Return a text as an observation, without its middle if it is longer than `env.max_output`."""
        head, excess = self.config.max_output // 2, len(text) - self.config.max_output
        if excess > 0:
            text = f"{text[:head]}\n[{excess} characters left out]\n{text[head + excess :]}"
        return Observation(text.encode(errors="replace").decode())
