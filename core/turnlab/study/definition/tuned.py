"""Reads the `best.yaml` that a search leaves, and finds each arm's settings in it."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.analysis.primaries import ARM
from turnlab.config.keys import PATHS, Settings, flatten, layered, require
from turnlab.config.seeds import parse_seeds
from turnlab.data.files import read_text
from turnlab.data.yaml_files import parse_yaml
from turnlab.errors import InputError, unknown
from turnlab.study.definition.entries import label, mapping
from turnlab.study.definition.loading import StudyFile
from turnlab.study.definition.search import SCORES, tunable

ARM_ENTRIES = ("when", "settings", "trial", "trials", "score", "edges", "scored_on", "tried", "failed")


@dataclass
class TunedArm:
    """What a search found for the arms that have the levels `when`."""

    when: Settings
    settings: Settings
    trials: int | None
    edges: dict[str, str]  # `low` or `high`, for each key whose value is at that edge of its range
    scored_on: list[tuple[Settings, str]]  # the levels and `setup_of` of each arm that the trials trained
    tried: list[tuple[Settings, list[list[float]]]]  # each setting, with its scores for each of those arms and seeds
    failed: int  # trials

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={level}" for key, level in self.when.items()) or "all"

    def for_arm(self, cell: Settings, known: Settings, setup: str, layers: Sequence[Settings]) -> dict[str, Any]:
        """Describe how an arm came by its settings, as an entry of `StudyResults.tuning["arms"]`.

        Its `source` is `own` or `shared` if the trials trained this arm, alone or with others, and `borrowed` if they
        did not. It is `unrecorded` if the file does not say, and `nothing` if the arm had no key to tune. If the
        arm's `layers` replace all the tuned values, it is `overridden`.
        """
        overridden = [key for key in self.settings if any(key in layer for layer in layers)]
        if overridden and len(overridden) == len(self.settings):
            return {"source": "overridden"}
        matches = [  # an arm with a factor that the search lacked is another arm, unless all its settings are the same
            _has(known, levels) and (cell.keys() <= levels.keys() or setup == theirs)
            for levels, theirs in self.scored_on
        ]
        found: dict[str, Any] = {"search": self.name, "trials": self.trials, "settings": self.settings}
        found |= {"edges": {key: side for key, side in self.edges.items() if key not in overridden}}
        found |= {"scored_on": [levels for levels, _ in self.scored_on], "overridden": overridden}
        if not any(matches):
            return found | {"source": "borrowed" if self.scored_on else "unrecorded" if self.settings else "nothing"}
        index = matches.index(True)
        return found | {
            "source": "own" if len(self.scored_on) == 1 else "shared",
            "failed": self.failed,
            "same_setup": self.scored_on[index][1] == setup,
            "tried": [{"settings": settings, "scores": scores[index]} for settings, scores in self.tried],
        }


@dataclass
class Tuned:
    """The best settings that a search found for each of its arms, and the seeds that it used."""

    arms: list[TunedArm]
    seeds: list[int]
    ranges: dict[str, str]
    score: str | None  # `final` or `mean`
    logged: str | None  # the name of a command's score
    better: str | None

    def find(self, known: Settings) -> TunedArm | None:
        """Return the entry for an arm with these levels and settings. An extra arm's own entry comes first."""
        ordered = sorted(self.arms, key=lambda each: (ARM not in each.when, bool(each.settings)))
        return next((each for each in ordered if _has(known, each.when)), None)

    def described(self) -> dict[str, Any]:
        """Describe the search for the report, as `StudyResults.tuning`."""
        trials = {each.name: each.trials for each in self.arms if each.settings}
        scoring = {"score": self.score, "logged": self.logged, "better": self.better}
        return {"space": self.ranges, "seeds": self.seeds, "trials": trials, **scoring}


def _has(known: Settings, levels: Settings) -> bool:
    return all(key in known and label(known[key]) == label(level) for key, level in levels.items())


def setup_of(study: StudyFile, layers: Sequence[Settings], searched: Collection[str]) -> str:
    """Hash the settings that an arm trains with, apart from the tuned ones, to tell if its trials had the same."""
    settings = layered({key: value for key, value in study.base.items() if key not in searched}, *layers)
    settings |= {"command.run": study.command.run} if study.command else {}
    written = sorted(
        (key, Path(str(value)).name if key in PATHS else label(value))
        for key, value in settings.items()
        if not key.startswith("eval.")
    )
    return f"h{hashlib.sha256(repr(written).encode()).hexdigest()[:6]}"  # the letter keeps it from reading as a number


def _read_arm(content: Any) -> TunedArm:
    arm = mapping(content, "an arm", ARM_ENTRIES)
    scored_on = [(flatten(each["levels"]), str(each["setup"])) for each in arm.get("scored_on") or []]
    tried = [
        (flatten(each["settings"]), [[float(score) for score in row] for row in each["scores"]])
        for each in arm.get("tried") or []
    ]
    if any(len(scores) != len(scored_on) or not all(scores) for _, scores in tried):
        raise InputError("each entry of `tried` needs a list of scores for each entry of `scored_on`.")
    when, edges = flatten(arm.get("when") or {}), flatten(arm.get("edges") or {})
    trials = None if arm.get("trials") is None else int(arm["trials"])
    return TunedArm(when, flatten(arm["settings"]), trials, edges, scored_on, tried, int(arm.get("failed", 0)))


def read_tuned(path: Path, keys: list[str] | None = None) -> Tuned:
    """Read a best.yaml. It may set only these keys, or by default those that turnlab's trainer can be tuned in."""
    text = read_text(path)
    try:
        content = mapping(parse_yaml(text), "the file", ["seeds", "score", "logged", "better", "space", "arms"])
        arms = [_read_arm(arm) for arm in content["arms"]]
        require([key for arm in arms for key in arm.settings], keys or tunable())
        ranges = {key: str(words) for key, words in mapping(content.get("space"), "space").items()}
        if (score := content.get("score")) not in SCORES and (score or any(arm.tried for arm in arms)):
            raise unknown("score", score, SCORES)
        return Tuned(
            arms, parse_seeds("seeds", content["seeds"]), ranges, score, *map(content.get, ("logged", "better"))
        )
    except (InputError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not the best.yaml of a search: {error}") from error
