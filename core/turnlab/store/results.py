"""A study's results in one small file: all that its report is made from."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.errors import InputError
from turnlab.log import Warning
from turnlab.redaction import Secrets, hidden, known, secrets_in, settings_in_text, settings_in_words
from turnlab.settings import setting
from turnlab.store.files import read_json, write_json
from turnlab.store.history import format_1
from turnlab.store.jobs import Job

# Reports have these columns beside those of the factors, so no factor may take their names.
COLUMN = re.compile(
    r"arm|run_id|seed|test_set|status|cause|success(_start)?|weights_sha256|n|mean|start|gain"
    r"|(gain_|tasks_)?ci_(low|high)|(worst|best)_of_seeds|on_training_tasks"
    r"|steps_per_reward|diverged|failed|pending|update|episodes|seconds|reward|(paid_)?steps|tokens|kl|entropy|mismatch"
    r"|auc(_ci_(low|high))?|to_threshold|reached|(validation|judged)_success|end_\w+|\w+_share|(critic_)?(loss|grad_norm)"
    r"|pass@.*|env/.*|algo/.*|train/lr|train/stale_gap|update_kl|explained_variance"
)
SCORED = ("done", "diverged")  # a diverged run counts, at the score of the weights that it ended with
FIGURES: tuple[str, ...] = ("scores", "differences", "grid", "matrix", "tags", "curves", "time", "profiles")
FIGURES += ("tokens", "reasoning", "reasoning_words", "judged")
ON_TRAINING_TASKS = "task_overlap"  # the code of the flag that goes with that title
MAX_DRAWN = 64  # arms in a figure, and rows of a table in the terminal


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
    scores: dict[str, dict[str, float | None]]  # by test set: success_start and success, and the like for other metrics
    curve: dict[str, list[float | None]]  # by metric: a value for each update, from 0
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # as `scores`, for each task of a `list`
    samples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # episodes, by test set
    ends: dict[str, dict[str, int]] = field(default_factory=dict)  # by test set: how many episodes ended in each way
    reasoning: list[dict[str, Any]] = field(default_factory=list)  # of each update: turns sampled, and their texts
    workflows: list[dict[str, Any]] = field(default_factory=list)  # the best that WGE found: fields, steps and value
    evaluations: dict[str, list[str]] = field(default_factory=dict)  # by test set: the stages before and after RL
    scored: dict[str, dict[str, Any]] = field(
        default_factory=dict
    )  # by test set, under `eval.weights`: which they were
    rollouts: list[dict[str, Any]] = field(default_factory=list)  # of some updates, for the page's viewer
    total_seconds: float | None = None  # with its share of the warm start and the evaluations


@dataclass
class Presentation:
    """What a study file says about its report; see docs/reports.md."""

    metric: str = "success"
    better: str = setting("higher", choices=("higher", "lower"))
    by: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)
    colour_by: str | None = None
    panels: dict[str, list[str]] = field(default_factory=dict)  # the arms in each
    curves: list[str] = field(default_factory=list)
    figure: str | None = None  # the one that the page leads with
    captions: dict[str, str] = field(default_factory=dict)  # by the name of a figure or table
    maths: bool = False  # whether $...$ in labels and captions is maths
    patterns: dict[str, str] = field(default_factory=dict)  # regular expressions, to find in reasoning
    limits: list[float] | None = None
    log_x: bool = False
    colours: dict[str, str] = field(default_factory=dict)
    font: str = setting("sans-serif", choices=("sans-serif", "serif"))
    font_size: float = setting(8.0, min=5, max=14)
    widths: list[float] = field(default_factory=lambda: [3.25, 6.75])
    published: dict[str, Any] = field(default_factory=dict)  # its source and model, and `scores`
    predictions: list[dict[str, Any]] = field(default_factory=list)  # one for each arm that an entry names


@dataclass
class Primary:
    """One of the comparisons that answer a study's question."""

    arm: dict[str, str]  # a level for each of some factors, or an extra arm's name under `arm`
    against: dict[str, str]
    pairs: list[tuple[str, str]]  # the arms of the two sides, matched in the other factors
    metric: str
    test_set: str
    better: str
    default: bool = False  # the study file does not name it
    stands_in: bool = False  # for those that the file names, which the scale or the overrides leave out
    reseeded: bool = False  # the study's seeds, or their cap, were changed after some of its runs were scored
    foreseen: list[int] = field(default_factory=list)  # the seeds before whose scores it had been chosen

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for pair in self.pairs for arm in pair))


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
    warnings: list[Warning] = field(default_factory=list)  # of the settings and the store; the report adds the rest
    provenance: list[dict[str, Any]] = field(default_factory=list)  # each that the RL stages have
    margin: float | None = None  # within which two arms count as equivalent
    threshold: float | None = None  # a validation score; the report says how soon it was reached
    report: Presentation = field(default_factory=Presentation)
    looks: list[int] = field(default_factory=list)  # under seeds=auto, the seeds at each
    tuning: dict[str, Any] = field(default_factory=dict)  # a search's `space`; if it was used, its `seeds` and `trials`
    hours: float | None = None  # of all its stages
    task_lists: list[dict[str, dict[str, str]]] = field(default_factory=list)  # in each, the tags of each task
    # What a reader needs to run it again: the `command`, the study file's `name` and `text`, and the user's `files`.
    sources: dict[str, Any] = field(default_factory=dict)
    primary: list[Primary] | None = None  # a file without the entry gets the default ones
    secrets: Secrets = field(default_factory=dict, repr=False)  # among its settings; `save` hides them

    def save(self, path: Path) -> None:
        plain: dict[str, Any] = {"runs": [vars(run) for run in self.runs], "report": vars(self.report)}
        plain["warnings"] = [vars(warning) for warning in self.warnings]
        plain["primary"] = self.primary and [vars(each) for each in self.primary]
        data = vars(self) | plain
        secrets = data.pop("secrets")
        write_json(path, hidden(data, secrets), indent=None)

    @classmethod
    def load(cls, path: Path) -> StudyResults:
        data = read_json(path)
        try:
            data = without_secrets(format_1.results_fields(data))
            data["runs"] = [RunResult(**run) for run in data["runs"]]
            data["warnings"] = [Warning(**warning) for warning in data["warnings"]]
            data["report"] = Presentation(**data.get("report", {}))
            data["primary"] = data.get("primary") and [Primary(**each) for each in data["primary"]]
            return cls(**data)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not the results.json of a report.") from error


def without_secrets(data: dict[str, Any]) -> dict[str, Any]:
    """Hide the secrets that a study's or a search's file still has, as one from an earlier release may."""
    data = hidden(data, secrets_in([data["arms"], settings_in_words(shlex.split(data.get("command", "")))]))
    text = data.get("sources", {}).get("text") or ""
    return dict(hidden(data, secrets_in([list(data.get("test_sets", {}).values()), settings_in_text(text)])))


@dataclass
class SearchResults:
    study: str
    arms: dict[str, dict[str, str]]  # by name: its levels
    seeds: list[int]
    score: str
    trials: list[dict[str, Any]]
    importance: dict[str, dict[str, float]]  # by arm and key
    space: dict[str, str] = field(default_factory=dict)  # each key's range, in words

    def save(self, path: Path) -> None:
        write_json(path, hidden(vars(self), known | secrets_in(self.arms)), indent=None)

    @classmethod
    def load(cls, path: Path) -> SearchResults:
        try:
            return cls(**without_secrets(read_json(path)))
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is not the search.json of a search.") from error


def read_run(
    arm: str,
    seed: int,
    rl: Job,
    rows: list[dict[str, Any]],
    tests: dict[str, tuple[Job, Job]],
    stages: Callable[[], Iterable[Job]],
) -> RunResult:
    """From a run's RL stage and its metrics, its evaluations before and after, and every stage that those rest on."""
    result = rl.result()
    finished = rl.done and all(job.done for pair in tests.values() for job in pair)
    cause = None if finished else next(filter(None, (stage.failure() for stage in stages())), None)
    return RunResult(
        run_id=rl.path.name,
        arm=arm,
        seed=seed,
        status=("diverged" if result["diverged"] else "done") if finished else "failed" if cause else "pending",
        cause=cause,
        episodes=result.get("episodes"),
        seconds=short(result.get("seconds")),
        weights_sha256=result.get("weights_sha256"),
        scores={
            name: {"success_start": before.result().get("success"), "success": after.result().get("success")}
            for name, (before, after) in tests.items()
        },
        curve=curves_of(rows),
        workflows=result.get("workflows", []),
        evaluations={name: [before.path.name, after.path.name] for name, (before, after) in tests.items()},
        scored={
            name: {
                "update": update,
                "weights_sha256": result.get("kept", {}).get(str(update), result["weights_sha256"]),
            }
            for name, (_, after) in tests.items()
            if result and (update := after.result().get("update")) is not None
        },
    )


def curves_of(rows: list[dict[str, Any]]) -> dict[str, list[float | None]]:
    return {name: [short(row.get(name)) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))}


def large_mismatch(curve: Iterable[float | None]) -> str | None:
    """A warning, where the sampler's policy was too far from the trainer's for the correction to be trusted."""
    if (worst := max(filter(None, curve), default=0)) <= 0.05:
        return None
    advice = "Check the run against sampler=transformers"
    return f"the sampler's log-probabilities were {worst:.2g} from the trainer's. {advice}"


def short(value: Any) -> Any:
    """Four significant digits keep the file small."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.4g}")
