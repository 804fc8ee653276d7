"""A study's results in one small file: all that its report is made from."""

from __future__ import annotations

import itertools
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.errors import InputError
from turnlab.log import Warning
from turnlab.redaction import Secrets, hidden, known, secrets_in, settings_in_text, settings_in_words
from turnlab.settings import setting
from turnlab.store.files import read_json, write_json
from turnlab.store.history import format_1
from turnlab.store.metrics import is_rate, sign_of
from turnlab.types import UNTRAINABLE

# Reports have these columns beside those of the factors, so no factor may take their names.
COLUMN = re.compile(
    r"arm|run_id|seed|test_set|status|cause|success(_start)?|weights_sha256|n|mean|start|gain"
    r"|(gain_|tasks_)?ci_(low|high)|(worst|best)_of_seeds|on_training_tasks"
    r"|steps_per_reward|diverged|failed|pending|update|episodes|seconds|reward|(paid_)?steps|tokens|kl|entropy|mismatch"
    r"|auc(_ci_(low|high))?|to_threshold|reached|(validation|judged)_success|end_\w+|\w+_share|(critic_)?(loss|grad_norm)"
    r"|pass@.*|env/.*|algo/.*|train/lr|train/stale_gap|update_kl|explained_variance|response_length"
    r"|validation_success/.*|train/optimiser_steps"
)
SCORED = ("done", "diverged")  # a diverged run counts, at the score of the weights that it ended with
FIGURES: tuple[str, ...] = ("scores", "differences", "grid", "matrix", "tags", "curves", "time", "profiles")
FIGURES += ("tokens", "reasoning", "reasoning_words", "judged", "sweep", "failures", "steps", "steps_needed")
FIGURES += ("two_tags", "tag_curves", "response_length", "pass_at_k")
X_AXES = ("episodes", "updates", "steps", "tokens", "seconds")
MAX_DRAWN = 64  # the most arms in a figure, and the most rows of a table in the terminal


@dataclass
class RunResult:
    """The scores and learning curves of one arm with one seed."""

    run_id: str
    arm: str
    seed: int
    status: str  # done, diverged, failed or pending
    cause: str | None  # of a failure
    episodes: int | None
    seconds: float | None
    weights_sha256: str | None
    scores: dict[str, dict[str, float | None]]  # by test set: each metric after RL, and as NAME_start before it
    curve: dict[str, list[float | None]]  # by metric: a value for each update, from 0
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # as `scores`, for each task of task_lists[`list`]
    samples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by test set: some episodes to show
    ends: dict[str, dict[str, int]] = field(default_factory=dict)  # by test set: how many episodes ended in each way
    reasoning: list[dict[str, Any]] = field(default_factory=list)  # for each update: the texts of a sample of turns
    workflows: list[dict[str, Any]] = field(default_factory=list)  # the best that WGE found: fields, steps and value
    evaluations: dict[str, list[str]] = field(default_factory=dict)  # by test set: the stages before and after RL
    scored: dict[str, dict[str, Any]] = field(default_factory=dict)  # by test set: the weights that eval.weights chose
    rollouts: list[dict[str, Any]] = field(default_factory=list)  # of some updates, for the page's viewer
    total_seconds: float | None = None  # with its share of the warm start and the evaluations
    # By test set: rows of `before` or `after` RL, a kind of ending, a number of steps, and a count of such episodes.
    endings: dict[str, list[list[Any]]] = field(default_factory=dict)

    def logged(self, metric: str) -> list[float]:
        """Return a metric's values over training, without the updates that have none."""
        return [value for value in self.curve.get(metric, []) if value is not None]

    def gain(self, test_set: str) -> float:
        """Return how much RL raised success on a test set."""
        return (self.scores[test_set].get("success") or 0) - (self.scores[test_set].get("success_start") or 0)


@dataclass
class Presentation:
    """The settings in a study file's `report` entry; see docs/reports.md."""

    metric: str = setting("success", "The headline metric, which all tables and verdicts are about.")
    better: str = setting("higher", "Whether a higher or a lower headline is better.", choices=("higher", "lower"))
    by: str | None = setting(None, "A task tag, for each of whose values the headline is given too; null for none.")
    and_by: str | None = setting(None, "A second task tag, for a heat map of the headline by both; null for none.")
    labels: dict[str, str] = setting({}, "The text to show for a factor, level, arm, test set, metric or tag.")
    order: list[str] = setting([], "The levels, extra arms and test sets to show first.")
    colour_by: str | None = setting(None, "The factor that gives an arm its colour; null for the first that varies.")
    panels: dict[str, list[str]] = setting({}, "The arms in each panel of the learning curves, by the panel's title.")
    curves: list[str] = setting([], "The logged metrics to draw; empty for validation success and the headline.")
    figure: str | None = setting(None, "The figure at the top of the page; null for `sweep`, `curves` or `scores`.")
    sweep: str | None = setting(None, "The factor on the x axis of `sweep`; null for the first that is numeric.")
    captions: dict[str, str] = setting({}, "Captions to replace the built-in ones, by the name of the figure or table.")
    maths: bool = setting(False, "Whether text between dollar signs in labels and captions is typeset as maths.")
    patterns: dict[str, str] = setting({}, "Named regular expressions to count in reasoning; empty for built-in ones.")
    limits: list[float] | None = setting(None, "The two ends of the headline's axis; null fits it to the data.")
    x: str = setting("episodes", "What the x axis of learning curves counts.", choices=X_AXES)
    smooth: int = setting(1, "The odd number of points in a learning curve's moving average; 1 for none.", min=1)
    seed_lines: bool = setting(True, "Whether learning curves have a thin line for each seed.")
    log_x: bool = setting(False, "Whether learning curves have a logarithmic x axis.")
    colours: dict[str, str] = setting({}, "The colours, such as #0173b2, of extra arms and of levels of `colour_by`.")
    font: str = setting("sans-serif", "The family of the font in figures.", choices=("sans-serif", "serif"))
    font_size: float = setting(8.0, "The size of the font in figures, in points.", min=5, max=14)
    widths: list[float] = setting([3.25, 6.75], "The widths of one-column and two-column figures, in inches.")
    published: dict[str, Any] = setting({}, "A paper's `scores` to show beside yours, with their `source` and `model`.")
    predictions: list[dict[str, Any]] = setting([], "The results that you expect; `run` exits with 1 if one fails.")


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
    stands_in: bool = False  # it replaces the file's primaries, which the scale or the overrides leave out
    reseeded: bool = False  # the study's seeds, or their cap, were changed after some of its runs were scored
    foreseen: list[int] = field(default_factory=list)  # the seeds that had no score yet when it was chosen

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for pair in self.pairs for arm in pair))


@dataclass
class StudyResults:
    """The contents of a report's results.json."""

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
    provenance: list[dict[str, Any]] = field(default_factory=list)  # the code, libraries and hardware of the runs
    margin: float | None = None  # within which two arms count as equivalent
    threshold: float | None = None  # a validation score; the report says how soon it was reached
    report: Presentation = field(default_factory=Presentation)
    looks: list[int] = field(default_factory=list)  # under seeds=auto, the numbers of seeds at which it tests
    # A search's `space`. If it was used, also its `seeds`, `score` and `trials`, and how each of the `arms` was tuned.
    tuning: dict[str, Any] = field(default_factory=dict)
    hours: float | None = None  # of all its stages
    task_lists: list[dict[str, dict[str, str]]] = field(default_factory=list)  # each has its tasks' tags, by id
    # What a reader needs to run it again: the `command`, the study file's `name` and `text`, and the user's `files`.
    sources: dict[str, Any] = field(default_factory=dict)
    primary: list[Primary] | None = None  # a file without the entry gets the default ones
    program: dict[str, Any] = field(default_factory=dict)  # of a `command`: how its log is read, and `better`
    secrets: Secrets = field(default_factory=dict, repr=False)  # among its settings; `save` hides them

    def is_rate(self, metric: str) -> bool:
        """Say whether a metric lies between 0 and 1. Nothing says that of a command's score, or of its AUC."""
        return is_rate(metric) and not self.program

    @property
    def validated(self) -> str:
        """Return the logged metric whose curve gives the learning speed."""
        return "score" if self.program else "validation_success"

    @property
    def trained(self) -> set[str]:
        """Return the arms that are trained, and not only scored."""
        return {arm for arm, policy in self.settings("policy", "name").items() if policy not in UNTRAINABLE}

    def runs_by_arm(self) -> dict[str, list[RunResult]]:
        arms: dict[str, list[RunResult]] = {arm: [] for arm in self.arms}
        for run in self.runs:
            arms[run.arm].append(run)
        return arms

    def settings(self, section: str, key: str) -> dict[str, Any]:
        """Return each arm's value of a setting, with None where its config has no such key."""
        return {name: arm["config"].get(section, {}).get(key) for name, arm in self.arms.items()}

    def save(self, path: Path) -> None:
        data = vars(self).copy()
        data["runs"], data["report"] = [vars(run) for run in self.runs], vars(self.report)
        data["warnings"] = [vars(warning) for warning in self.warnings]
        data["primary"] = self.primary and [vars(each) for each in self.primary]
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
    """The contents of a search's search.json."""

    study: str
    arms: dict[str, dict[str, str]]  # by name: its levels
    seeds: list[int]
    score: str
    trials: list[dict[str, Any]]
    importance: dict[str, dict[str, float]]  # by arm and key
    space: dict[str, str] = field(default_factory=dict)  # each key's range, in words
    # By arm: the `levels` and `setup` of the study's arms that its trials trained, in the order of their `scores`.
    scored_on: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    edges: dict[str, dict[str, str]] = field(default_factory=dict)  # by arm and key: `low` or `high`, for its winner
    untuned: list[dict[str, str]] = field(default_factory=list)  # the levels of the arms that had nothing to tune
    better: str = "higher"
    logged: str | None = None  # the name of a command's score; turnlab's own trials have validation success

    def complete(self, arm: str) -> list[dict[str, Any]]:
        return [trial for trial in self.trials if trial["arm"] == arm and trial["state"] == "complete"]

    def tried(self, arm: str) -> list[tuple[dict[str, Any], list[list[float]]]]:
        """List the settings that an arm completed, each with a row of all its seeds' scores for each of `scored_on`."""
        found: dict[str, list[dict[str, Any]]] = {}
        for trial in self.complete(arm):
            found.setdefault(repr(trial["settings"]), []).append(trial)
        by_trial = ([trial.get("scores") or [[trial["score"]]] for trial in trials] for trials in found.values())
        rows = ([list(itertools.chain(*row)) for row in zip(*scores, strict=False)] for scores in by_trial)
        return [(trials[0]["settings"], scores) for trials, scores in zip(found.values(), rows, strict=True)]

    def best(self, arm: str) -> dict[str, Any] | None:
        """Return the first trial of an arm's winning settings, or None if no trial is complete."""
        sign, trials = sign_of(self.better), self.complete(arm)
        return max(trials, key=lambda trial: sign * round(trial.get("estimate", trial["score"]), 12), default=None)

    def save(self, path: Path) -> None:
        write_json(path, hidden(vars(self), known | secrets_in([self.arms, self.scored_on])), indent=None)

    @classmethod
    def load(cls, path: Path) -> SearchResults:
        try:
            return cls(**without_secrets(read_json(path)))
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is not the search.json of a search.") from error


def curves_of(rows: list[dict[str, Any]]) -> dict[str, list[float | None]]:
    """Turn the rows of metrics.jsonl into a list of values for each metric."""
    return {name: [short(row.get(name)) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))}


def short(value: Any) -> Any:
    """Round a float to four significant digits, which keeps results.json small."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.4g}")
