"""A study file's `command` entry."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from turnlab.config.command import RESERVED, SETTINGS, Command, as_word, placeholders
from turnlab.config.keys import Settings, canonical, flatten
from turnlab.errors import InputError
from turnlab.plugins.command_files import named_files
from turnlab.settings import check, meaning_of
from turnlab.study.definition.entries import mapping

COMMAND_ENTRIES = {field.name: meaning_of(Command, field.name) for field in dataclasses.fields(Command)}
EXAMPLE = '[python, train.py, --seed, "{seed}", --output_dir, "{out}"]'


def read_command(value: Any, study: Path, report: dict[str, Any]) -> Command:
    """Check the entry `command`. `report` is that entry of the study, which may also say which score is better."""
    entries = {name: each for name, each in mapping(value, "command", COMMAND_ENTRIES).items() if each is not None}
    words, inputs = entries.pop("run", None), entries.pop("inputs", [])
    if not isinstance(words, list) or not words:
        raise InputError(f"command.run is a list of words, which no shell reads, such as {EXAMPLE}.")
    if any(not isinstance(word, str | int | float) for word in words):
        raise InputError(f"each word of command.run is text, and a placeholder needs quotes, as in {EXAMPLE}.")
    if nested := [name for name, each in entries.items() if isinstance(each, list | dict)]:
        raise InputError(f"command.{nested[0]} must be text. Try quotes around it.")
    better = report.get("better") if report.get("metric") != "to_threshold" else None
    if better and entries.setdefault("better", better) != better:
        raise InputError("command.better and report.better disagree. Keep the first.")
    texts = {name: as_word(each) for name, each in entries.items()}
    inputs = [str(Path(str(name)).expanduser()) for name in (inputs if isinstance(inputs, list) else [inputs])]
    command = Command(run=list(map(as_word, words)), inputs=inputs, **texts)
    check(command, "command")

    if any(SETTINGS in placeholders([word]) and word != "{settings}" for word in command.run):
        raise InputError("{settings} becomes several words, so it must be a whole word of command.run.")
    command.log = command.log.replace("{out}", ".").removeprefix("./")
    if not command.log or Path(command.log).is_absolute() or ".." in Path(command.log).parts:
        raise InputError("command.log names the log that a run writes under {out}, such as log.csv or */progress.csv.")
    if placeholders([command.log]):
        raise InputError("command.log takes no placeholder, since each run has a folder of its own. Write * instead.")
    if command.last and not re.fullmatch(r"[1-9]\d{0,8}|(100|[1-9]\d?(\.\d+)?|0\.\d*[1-9]\d*)%", command.last):
        raise InputError(f"command.last is a count of scores, such as 5, or a share, such as 10%, not {command.last}.")

    # Like any file that a study names, the program is looked for beside the study, and then in the current folder.
    beside, here = study.resolve().parent, Path.cwd()
    folder = here if len(named_files(command.run, here)) > len(named_files(command.run, beside)) else beside
    if missing := [name for name in inputs if not (folder / name).exists()]:
        raise InputError(f"command.inputs has {missing[0]}, and {folder} has no such file or folder.")
    command.folder = str(folder)
    return command


def settings_for(command: Command, written: dict[str, Any]) -> Settings:
    """Read some of a command's settings, which may have any names, and add those names to its `keys`."""
    for name in flatten(written, short=False):
        if name in RESERVED:
            raise InputError(f"a setting cannot be named {name}, since turnlab fills in {{{name}}}.")
        command.keys.setdefault(canonical(name), name)
    return flatten(written)
