"""A study's `command`: the user's own program, which runs in place of turnlab's trainer."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from turnlab.config.keys import Settings, canonical
from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.settings import setting

# `{{name}}` is the text `{name}`, and `${name}` is left to the program.
PLACEHOLDER = re.compile(r"\{(?P<escaped>\{[^{}]*\})\}|(?<!\$)\{(?P<name>(?:[^\W\d]|\+)[\w.+/-]*)\}")
VARIABLE = re.compile(r"\$\{oc\.env:(\w+)\}")  # filled in as the program starts, so that no secret is stored
SEED, OUT, SETTINGS = RESERVED = ("seed", "out", "settings")


def placeholders(words: list[str]) -> list[str]:
    return [found["name"] for word in words for found in PLACEHOLDER.finditer(word) if found["name"]]


def filled(word: str, values: dict[str, str], unescape: bool = False) -> str:
    """Put these values in place of their placeholders, and leave any others as they are."""
    return PLACEHOLDER.sub(lambda found: (unescape and found["escaped"]) or values.get(found["name"], found[0]), word)


def as_word(value: Any) -> str:
    """Write a setting's value for a command line. Text stays as it is, and the rest is written as in JSON."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


@dataclass
class Command:
    """The entry `command` of a study file; see docs/own-trainer.md."""

    run: list[str] = setting([], "The program and its arguments, as a list of words with placeholders such as {seed}.")
    log: str = setting("", "The pattern of the paths of a run's log, under {out}.")
    score: str = setting("score", "The column or tag of the log that holds the score.")
    step: str | None = setting(None, "The column or tag that holds the step; null looks for the usual names.")
    last: str | None = setting(None, "How many of its last scores make a run's score, such as 5 or 10%.")
    better: str = setting("higher", "Whether a higher or a lower score is better.", choices=("higher", "lower"))
    inputs: list[str] = setting([], "Files and folders that the program reads, besides those that `run` names.")

    def __post_init__(self) -> None:
        self.folder = "."  # in which the program runs
        # The settings that the study names, each as it is spelled there: `env` may stand for `env.name`.
        self.keys = {canonical(name): name for name in placeholders(self.run) if name not in RESERVED}

    def resolve(self, settings: Settings, only_scored: bool = False) -> "CommandRun":
        """Fill an arm's settings into the command. Refuse a placeholder with no value, or a setting with no place."""
        values = {self.keys[key]: as_word(value) for key, value in settings.items()}
        named = placeholders(self.run)
        if missing := [name for name in named if name not in (*values, *RESERVED)]:
            raise InputError(
                f"command.run has {{{missing[0]}}}, and an arm has no value for it. Give one under `base`; or, to pass "
                f"the braces on, write {{{{{missing[0]}}}}}."
            )
        if SETTINGS not in named and (unused := [name for name in values if name not in named]):
            raise InputError(f"{unused[0]} has no effect: command.run has neither {{{unused[0]}}} nor {{settings}}.")
        pairs = [f"{name}={value}" for name, value in sorted(values.items())]
        words = [each for word in self.run for each in (pairs if word == "{settings}" else [filled(word, values)])]
        reasons = {SEED: "so all seeds would be the same run", OUT: "so it cannot write its log where that is read"}
        for name, reason in reasons.items():
            if name not in placeholders(words):
                raise InputError(f"command.run never gets {{{name}}}, {reason}. Add it to the program's arguments.")
        return CommandRun(command=self, words=words, settings=values)


@dataclass
class CommandRun(RunConfig):
    """The config of an arm that runs a command. No stage reads the sections that it inherits."""

    command: Command = field(default_factory=Command)
    words: list[str] = field(default_factory=list)  # in which only {seed} and {out} are left to fill in
    settings: dict[str, str] = field(default_factory=dict)

    def sections(self) -> dict[str, dict[str, Any]]:
        entries = {name: getattr(self.command, name) for name in ("log", "score", "step", "last")}
        return {"command": {"run": " ".join(self.command.run), **entries}, "settings": self.settings}
