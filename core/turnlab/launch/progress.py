"""What the launcher shows: one live display on a terminal, or a line now and then in a log."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console, RenderableType
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as RichProgress
from rich.text import Text

from turnlab.analysis.live import live
from turnlab.log import filtered_output, logger, printable
from turnlab.runtime.stopwatch import duration
from turnlab.stages.graph import Stage
from turnlab.store.jobs import LOG, STOP, Job

LOG_SECONDS = 30  # between two lines of progress, where there is no terminal
RUNS = ("rl", "command")  # the kinds of stage that log metrics
NAMED = 8  # running stages in such a line


def how_far(jobs: Iterable[Job]) -> str:
    shares = [job.kind if job.kind == "command" else f"{job.kind} {job.progress():.0%}" for job in jobs]
    return ", ".join(shares[:NAMED]) + (f" and {len(shares) - NAMED} more" if len(shares) > NAMED else "")


def live_lines(stages: Iterable[Stage], root: Path) -> list[str]:
    """Describe the latest metrics of each run among these that has logged any."""
    runs = (stage for stage in stages if stage.kind in RUNS)
    return [f"{stage.label}: {state}" for stage in runs if (state := live(Job(root / stage.id)))]


def seconds_left(
    sizes: list[tuple[str, float]], seen: Mapping[str, list[tuple[float, float]]], workers: int
) -> float | None:
    """Estimate the time that is left, from the sizes of the remaining stages and the pace so far of each kind.

    A size alone suits only `tiny`, so return None while most of the work is of kinds that have not been timed.
    """
    pace = {kind: sum(s for s, _ in pairs) / sum(size for _, size in pairs) for kind, pairs in seen.items() if pairs}
    if 2 * sum(size for kind, size in sizes if kind in pace) <= sum(size for _, size in sizes):
        return None
    needs = [size * pace.get(kind, 1) for kind, size in sizes]
    return max(sum(needs) / workers, *needs)


class Bar(RichProgress):
    lines: Sequence[str] = ()  # the lines shown under the bar

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        yield from (Text(printable(line)) for line in self.lines)


class Progress:
    def __init__(self, workers: int, root: Path, verbose: bool, bar: bool = True) -> None:
        self.verbose = verbose
        self.left: dict[str, Stage] = {}
        self.total, self.workers, self.root = 0, workers, root
        self.running: dict[str, float] = {}  # when each began
        self.spent: dict[str, list[tuple[float, float]]] = defaultdict(list)  # by kind: (seconds, size)
        terminal = getattr(sys.stderr, "unfiltered", sys.stderr)  # the bar is drawn with escape codes
        console = Console(file=terminal, markup=False, highlight=False, soft_wrap=True, force_jupyter=False)
        columns = BarColumn(), TextColumn("{task.description}")
        self.bar = Bar(*columns, console=console, transient=True, disable=not (bar and sys.stderr.isatty()))
        self.task = self.bar.add_task("")
        self._display = ExitStack()
        if not self.bar.disable:
            self._display.enter_context(self.bar)
            self._display.enter_context(filtered_output())  # rich has replaced the streams, to print above the bar
        self._has_begun = False
        self._told: set[object] = set()  # the causes of failures, and the codes of warnings so far
        self._logged: tuple[str, list[str]] = ("", [])
        self._looked = time.monotonic()

    def close(self) -> None:
        self._display.close()

    def expect(self, stages: Iterable[Stage], planned: int) -> None:
        new = {stage.id: stage for stage in stages if stage.id not in self.left}
        self.left |= new
        self.total += len(new)
        if not self._has_begun:
            self._has_begun = True
            cached = f"{planned - len(new)} of {planned} stages are cached"
            logger.info(
                f"{cached}; running {len(new)} on {self.workers} worker(s)." if new else f"{cached}; nothing to run."
            )

    def drop(self, stages: Iterable[str]) -> None:
        for stage in stages:
            del self.left[stage]

    def started(self, stage: Stage) -> None:
        self.running[stage.id] = time.monotonic()

    def ended(self, stage: Stage, cause: str | None) -> None:
        """Record that a stage ended. Log it if verbose, or if it is the first with its failure or warning."""
        job, seconds = Job(self.root / stage.id), time.monotonic() - self.running.pop(stage.id)
        del self.left[stage.id]
        news: set[object]
        if cause and (job.path / STOP).exists():
            outcome, news = "stopped", set()
        elif cause:
            outcome, news = f"FAILED: {cause} (log: {job.path / LOG})", {cause}
        else:
            self.spent[stage.kind].append((seconds, stage.size))
            result = job.result()
            outcome = f"{'DIVERGED' if result.get('diverged') else 'done'} in {duration(seconds)}"
            outcome += f"; {state}" if stage.kind in RUNS and (state := live(job)) else ""
            outcome += "".join(f"; warning: {each.message}" for each in job.warnings())
            news = {result.get("diverged"), *(each.code for each in job.warnings())}
        if self.verbose or any(news - self._told):
            logger.info(f"{self._status()} {stage.kind} {stage.label}: {outcome}")
        self._told |= news

    def refresh(self) -> None:
        """Redraw the display on a terminal, or write a line to a log if one is due."""
        if not self.bar.disable:
            if time.monotonic() - self._looked > 2:
                self.bar.lines, self._looked = self._live_lines(), time.monotonic()
            done = self.total - len(self.left)
            self.bar.update(self.task, total=self.total, completed=done, description=self._status())
        elif time.monotonic() - self._looked > LOG_SECONDS:
            self._looked, running = time.monotonic(), how_far(Job(self.root / name) for name in list(self.running))
            lines = self._live_lines()[: None if self.verbose else 1]
            if running and (running, lines) != self._logged:  # nothing changes at a debugger's prompt
                logger.info(("\n  " if self.verbose else "; ").join([f"{self._status()} running: {running}", *lines]))
            self._logged = running, lines

    def _live_lines(self) -> list[str]:
        return live_lines([stage for name in list(self.running) if (stage := self.left.get(name))], self.root)

    def _status(self) -> str:
        running, waiting = dict(self.running), dict(self.left)  # the inline launcher asks from another thread
        shares = {name: Job(self.root / name).progress() for name in running if name in waiting}
        seen = defaultdict(list, {kind: list(pairs) for kind, pairs in self.spent.items()})
        for name, share in shares.items():
            if share > (0.05 if (seconds := time.monotonic() - running[name]) < 60 else 0):
                seen[waiting[name].kind].append((seconds, share * waiting[name].size))
        sizes = [(stage.kind, stage.size * (1 - shares.get(name, 0))) for name, stage in waiting.items()]
        left = seconds_left(sizes, seen, self.workers)
        return f"[{self.total - len(self.left)}/{self.total}{f', about {duration(left)} left' if left else ''}]"
