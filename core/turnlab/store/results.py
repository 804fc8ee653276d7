"""A study's results in one small file: all that its report is made from."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.settings import InputError
from turnlab.store.files import read_json, write_json
from turnlab.store.jobs import Job

# Reports have these columns beside those of the factors, so no factor may take their names.
COLUMN = re.compile(
    r"arm|run_id|seed|test_set|status|cause|success(_start)?|weights_sha256|n|mean|start|gain|(gain_)?ci_(low|high)"
    r"|steps_per_reward|diverged|failed|pending|update|episodes|seconds|reward|(paid_)?steps|kl|entropy|mismatch"
    r"|auc(_ci_(low|high))?|to_threshold|reached|validation_success|end_\w+|\w+_share|(critic_)?(loss|grad_norm)"
)


@dataclass
class RunResult:
    run_id: str
    arm: str
    seed: int
    status: str  # done, diverged, failed or pending
    cause: str | None  # of a failure
    episodes: int | None
    seconds: float | None
    weights_sha256: str | None
    scores: dict[str, dict[str, float | None]]  # by test set: success_start and success
    curve: dict[str, list[float | None]]  # by metric: a value for each update, from 0


@dataclass
class StudyResults:
    study: str
    scale: str
    question: str
    command: str
    factors: list[str]
    arms: dict[str, dict[str, Any]]  # by name: its `levels` and its `config`
    comparisons: list[tuple[str, str]]
    test_sets: dict[str, str]  # by name: what it is, in words
    runs: list[RunResult]
    warnings: list[str] = dataclasses.field(default_factory=list)  # about the design
    provenance: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # each that the RL stages have
    margin: float | None = None  # within which two arms count as equivalent
    threshold: float | None = None  # a validation score; the report says how soon it was reached

    def save(self, path: Path) -> None:
        write_json(path, vars(self) | {"runs": [vars(run) for run in self.runs]}, indent=None)

    @classmethod
    def load(cls, path: Path) -> StudyResults:
        data = read_json(path)
        try:
            data["runs"] = [RunResult(**run) for run in data["runs"]]
            return cls(**data)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is not the results.json of a report.") from error


@dataclass
class SearchResults:
    study: str
    arms: dict[str, dict[str, str]]  # by name: its levels
    seeds: list[int]
    score: str
    trials: list[dict[str, Any]]
    importance: dict[str, dict[str, float]]  # by arm and key

    def save(self, path: Path) -> None:
        write_json(path, vars(self), indent=None)

    @classmethod
    def load(cls, path: Path) -> SearchResults:
        try:
            return cls(**read_json(path))
        except TypeError as error:
            raise InputError(f"{path} is not the search.json of a search.") from error


def read_run(
    arm: str, seed: int, rl: Job, tests: dict[str, tuple[Job, Job]], stages: Callable[[], Iterable[Job]]
) -> RunResult:
    """From a run's RL stage, its evaluations before and after, and every stage that those rest on."""
    result, rows = rl.result(), rl.metrics()
    finished = rl.done and all(job.done for pair in tests.values() for job in pair)
    cause = None if finished else next(filter(None, (stage.failure() for stage in stages())), None)
    metrics = dict.fromkeys(itertools.chain.from_iterable(rows))
    return RunResult(
        run_id=rl.path.name,
        arm=arm,
        seed=seed,
        status=("diverged" if result["diverged"] else "done") if finished else "failed" if cause else "pending",
        cause=cause,
        episodes=result.get("episodes"),
        seconds=_short(result.get("seconds")),
        weights_sha256=result.get("weights_sha256"),
        scores={
            name: {"success_start": before.result().get("success"), "success": after.result().get("success")}
            for name, (before, after) in tests.items()
        },
        curve={name: [_short(row.get(name)) for row in rows] for name in metrics},
    )


def large_mismatch(curve: Iterable[float | None]) -> str | None:
    """A warning, where the sampler's policy was too far from the trainer's for the correction to be trusted."""
    if (worst := max(filter(None, curve), default=0)) <= 0.05:
        return None
    advice = "Check the run against sampler=transformers"
    return f"the sampler's log-probabilities were {worst:.2g} from the trainer's. {advice}"


def _short(value: Any) -> Any:
    """Four significant digits keep the file small."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.4g}")
