"""What a report holds, whatever its format."""

import shlex
from dataclasses import dataclass, field
from typing import Any

EXPLORATORY = "Exploratory"  # starts the caption of every comparison but the primary ones


@dataclass
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # how many columns on the left hold text; the rest hold numbers
    prose: bool = False  # its cells are long, and wrap
    name: str = ""  # its key in report.captions
    marks: dict[tuple[int, int], bool] = field(default_factory=dict)  # by row and column: best, or not told from it

    @property
    def is_exploratory(self) -> bool:
        return self.caption.removeprefix("Provisional. ").startswith(EXPLORATORY)


@dataclass
class Answer:
    sentence: str  # yes, no or not yet
    reasons: list[str] = field(default_factory=list)  # one for each primary comparison
    basis: list[str] = field(default_factory=list)  # what they were measured on, and when they were chosen
    tuning: list[str] = field(default_factory=list)  # whether they survive tuning
    next_step: str = ""  # what would settle those that are open
    next_keys: list[str] | None = None  # the keys on seeds for a command that takes that step

    def next_command(self, command: str) -> str:
        """Return the study's command with `next_keys` in place of its keys on seeds."""
        if self.next_keys is None:
            return ""
        replaced = ("seeds=", "max_seeds=") if self.next_keys else ()
        return shlex.join([*(word for word in shlex.split(command) if not word.startswith(replaced)), *self.next_keys])


@dataclass
class Page:
    question: str
    answer: Answer
    commands: dict[str, str]  # by what each does
    tables: list[Table]
    notes: list[str]
    figures: dict[str, str] = field(default_factory=dict)  # each one's caption, by its name
    name: str = "compare"  # for LaTeX's labels
    appendix: list[Table] = field(default_factory=list)
    overview: dict[str, str] = field(default_factory=dict)  # what the arms and the task are, by heading
    episodes: list[dict[str, Any]] = field(default_factory=list)  # for viewer.js
    warnings: list[str] = field(default_factory=list)  # reasons to doubt the rest, which follow the answer
    warning_links: dict[str, dict[str, str]] = field(default_factory=dict)  # by warning and run: its episodes' address
    warnings_by_code: list[str] = field(default_factory=list)  # the same in one line for each code, for the terminal
    command: str = ""  # the one that runs the study
    main_figure: str | None = None
    sources: dict[str, Any] = field(default_factory=dict)  # as in `StudyResults`
    refuted: bool = False  # some prediction of the study file fails

    def reading_order(self) -> list[Table]:
        """Return the tables with those that sum up first. LaTeX keeps their order, since papers cite their numbers."""
        return sorted(self.tables, key=lambda table: (table.name != "answer", table.name != "test_sets"))
