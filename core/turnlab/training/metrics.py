"""A run's metrics: what is measured of each batch, and the log that holds them."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from turnlab.rollout.collector import Batch, has_equal_rewards
from turnlab.rollout.evaluation import success_rate
from turnlab.runtime.stopwatch import Stopwatch, peak_gb
from turnlab.store.files import write_lines
from turnlab.store.jobs import REASONING
from turnlab.training.trackers import OpenTracker, Tracker
from turnlab.types import End, Episode, rng_for

REASONING_TURNS_PER_UPDATE = 64
REASONING_MARKERS = re.compile(r"</?think>|\[/?THINK\]")


def describe(batch: Batch, judge_decides: bool) -> dict[str, float]:
    """Return the metrics of a batch's episodes. With `judge_decides`, there is no truth to compare the judge with."""
    rewarded = [episode for group in batch.rewarded for episode in group]
    all_turns = [turn for episode in batch.played for turn in episode.turns]
    metrics = {} if judge_decides else _against_the_judge(rewarded)
    metrics |= {
        "reward": fmean(episode.reward for episode in rewarded),
        "success": success_rate(batch.played),
        "steps": sum(len(episode.turns) for episode in rewarded),
        "tokens": sum(len(turn.action.context) + len(turn.action.tokens) for turn in all_turns),
        "response_length": sum(len(turn.action.tokens) for turn in all_turns) / max(1, len(all_turns)),
        "paid_steps": sum(turn.reward != 0 for episode in rewarded for turn in episode.turns),
        "equal_group_share": fmean(map(has_equal_rewards, batch.rewarded)),
    }
    for end in End:
        if end is not End.WON:
            metrics[f"end_{end}"] = fmean(episode.end is end for episode in batch.played)
    reported = [episode.metrics for episode in rewarded]
    for name in sorted(set().union(*reported)):
        metrics[f"env/{name}"] = fmean(each[name] for each in reported if name in each)
    return metrics | batch.metrics


def _against_the_judge(episodes: Sequence[Episode]) -> dict[str, float]:
    """Compare the judge's verdicts with the true outcomes, unless the judge decided any of those itself."""
    judged = [episode for episode in episodes if episode.verdict is not None]
    if not judged or any(episode.model_labelled for episode in episodes):
        return {}
    return {
        "judged_success": fmean(episode.verdict is True for episode in judged),
        "judge_agreement_share": fmean(episode.verdict == episode.success for episode in judged),
    }


@dataclass
class MetricLog:
    """A row of metrics for each update, which is also sent to files and dashboards."""

    folder: Path | None  # None in all processes but the first, which then only keep the rows
    seed: int
    stopwatch: Stopwatch
    trackers: Sequence[OpenTracker]
    rows: list[dict[str, Any]] = field(default_factory=list)
    reasoning: list[dict[str, Any]] = field(default_factory=list)
    costs: dict[int, dict[str, float]] = field(default_factory=dict)  # kept out of `rows`, which are reproducible

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Open the trackers and replay `rows` to them, which drops whatever was logged after the last checkpoint."""
        with ExitStack() as opened:
            self._open: list[Tracker] = []
            if self.folder:
                self._open = [opened.enter_context(tracker(self.folder)) for tracker in self.trackers]
            for row in self.rows:
                self._track(row)
            self._began = time.monotonic() - self.seconds  # when the clock read 0, had the run never stopped
            yield
        if self.folder and any(row["texts"] for row in self.reasoning):
            write_lines(self.folder / REASONING, self.reasoning)

    @property
    def seconds(self) -> float:
        return float(self.rows[-1]["seconds"]) if self.rows else 0.0

    def write(self, metrics: dict[str, float], batch: Batch | None = None) -> None:
        """Log the next update's row. The first row has no batch, and starts the clock."""
        update = len(self.rows)
        row = {"update": update, "episodes": 0, "seconds": 0.0} | metrics
        if batch:
            row["seconds"] = time.monotonic() - self._began
            self._keep_reasoning(update, batch.played)
        else:
            self._began = time.monotonic()
        self.rows.append({name: value if math.isfinite(value) else None for name, value in row.items()})
        costs = {f"seconds/{part}": seconds for part, seconds in self.stopwatch.seconds.items()}
        self.costs[update] = costs | {f"peak_gb/{where}": gb for where, gb in peak_gb().items()}
        self._track(self.rows[-1])

    def _keep_reasoning(self, update: int, played: Sequence[Episode]) -> None:
        """Keep the reasoning of a random sample of turns, for the report to search."""
        turns = [turn for episode in played for turn in episode.turns]
        turns = rng_for(self.seed, "reasoning", update).sample(turns, min(len(turns), REASONING_TURNS_PER_UPDATE))
        texts = Counter(filter(None, (REASONING_MARKERS.sub("", turn.action.reasoning).strip() for turn in turns)))
        self.reasoning.append({"update": update, "turns": len(turns), "texts": dict(texts)})

    def _track(self, row: dict[str, Any]) -> None:
        for track in self._open:
            track(row, self.costs.get(row["update"], {}))

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "reasoning": self.reasoning, "costs": self.costs, "parts": self.stopwatch.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.reasoning = state["rows"], state.get("reasoning", [])
        self.costs = state.get("costs", {})
        self.stopwatch.seconds |= state.get("parts", {})
