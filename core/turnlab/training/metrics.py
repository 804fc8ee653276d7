"""A run's metrics: what is measured of each batch, and the log that holds them."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from turnlab.rollout.collector import Batch, has_equal_rewards
from turnlab.rollout.records import success_rate
from turnlab.runtime.stopwatch import Stopwatch, peak_gb
from turnlab.store.files import write_lines
from turnlab.store.jobs import COSTS, METRICS, REASONING
from turnlab.training.state import State
from turnlab.training.trackers import Tracker
from turnlab.types import End, Episode, rng_for

SAMPLED_TURNS = 64  # of each update
MARKERS = re.compile(r"</?think>|\[/?THINK\]")


def describe(batch: Batch, judge_decides: bool) -> dict[str, float]:
    """What happened in a batch's episodes."""
    rewarded = [episode for group in batch.rewarded for episode in group]
    all_turns = [turn for episode in batch.played for turn in episode.turns]
    metrics = {} if judge_decides else _against_the_judge(rewarded)
    metrics |= {
        "reward": fmean(episode.reward for episode in rewarded),
        "success": success_rate(batch.played),
        "steps": sum(len(episode.turns) for episode in rewarded),
        "tokens": sum(len(turn.action.context) + len(turn.action.tokens) for turn in all_turns),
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
    """Only where the environment knows who won, or the judge would be compared with itself."""
    judged = [episode for episode in episodes if episode.verdict is not None]
    if not judged or any(episode.model_labelled for episode in episodes):
        return {}
    return {
        "judged_success": fmean(episode.verdict is True for episode in judged),
        "judge_agreement_share": fmean(episode.verdict == episode.success for episode in judged),
    }


class MetricLog:
    """With no folder it only keeps the rows. Each of `trackers` opens one, given the folder."""

    def __init__(
        self,
        folder: Path | None,
        seed: int,
        judge_decides: bool,
        stopwatch: Stopwatch,
        trackers: Sequence[Callable[[Path], AbstractContextManager[Tracker]]],
    ) -> None:
        self.folder, self.seed, self.judge_decides, self.trackers = folder, seed, judge_decides, trackers
        self.stopwatch = stopwatch
        self._began = 0.0  # when the clock would have read 0, had the run never stopped
        self.rows: list[dict[str, Any]] = []
        self.reasoning: list[dict[str, Any]] = []
        self.costs: dict[int, dict[str, float]] = {}  # by update; apart from the rows, which repeat exactly
        self._writers: list[Callable[[dict[str, Any], dict[str, float]], None]] = []  # of a row and its costs
        self._tracking: list[Tracker] = []

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Starts the files again from `rows`, which drops whatever was logged after the last checkpoint."""
        with ExitStack() as opened:
            if self.folder:
                rows, spent = (
                    opened.enter_context((self.folder / name).open("w", buffering=1)) for name in (METRICS, COSTS)
                )
                self._writers = [
                    lambda row, _: print(json.dumps(row), file=rows),
                    lambda row, costs: print(json.dumps({"update": row["update"]} | costs), file=spent),
                ]
                self._tracking = [opened.enter_context(tracker(self.folder)) for tracker in self.trackers]
            for row in self.rows:
                self._write(row)
            self._began = time.monotonic() - self.seconds
            yield
        if self.folder and any(row["texts"] for row in self.reasoning):
            write_lines(self.folder / REASONING, self.reasoning)

    @property
    def seconds(self) -> float:
        return float(self.rows[-1]["seconds"]) if self.rows else 0.0

    def write(self, state: State, metrics: dict[str, float], batch: Batch | None = None) -> None:
        """An update's row. The first has no batch, and starts the clock."""
        row: dict[str, float] = {"update": state.update, "episodes": state.spent.episodes, "seconds": 0.0}
        if batch:
            row |= {"seconds": time.monotonic() - self._began} | describe(batch, self.judge_decides)
            self._keep_reasoning(state.update, batch.played)
        else:
            self._began = time.monotonic()
        row |= metrics
        self.rows.append({name: value if math.isfinite(value) else None for name, value in row.items()})
        costs = {f"seconds/{part}": seconds for part, seconds in self.stopwatch.seconds.items()}
        self.costs[state.update] = costs | {f"peak_gb/{where}": gb for where, gb in peak_gb().items()}
        self._write(self.rows[-1])

    def _keep_reasoning(self, update: int, played: Sequence[Episode]) -> None:
        """That of a sample of turns, for the report to search."""
        turns = [turn for episode in played for turn in episode.turns]
        turns = rng_for(self.seed, "reasoning", update).sample(turns, min(len(turns), SAMPLED_TURNS))
        texts = Counter(filter(None, (MARKERS.sub("", turn.action.reasoning).strip() for turn in turns)))
        self.reasoning.append({"update": update, "turns": len(turns), "texts": dict(texts)})

    def _write(self, row: dict[str, Any]) -> None:
        costs = self.costs.get(row["update"], {})
        for write in self._writers:
            write(row, costs)
        for track in self._tracking:
            track(row | costs)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "reasoning": self.reasoning, "costs": self.costs, "parts": self.stopwatch.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.reasoning = state["rows"], state.get("reasoning", [])
        self.costs = state.get("costs", {})
        self.stopwatch.seconds |= state.get("parts", {})
