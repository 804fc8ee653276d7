"""A study as the command line asks for it."""

import hashlib
import re
import shlex
import sys
from pathlib import Path

from turnlab.cli.arguments import Arguments
from turnlab.settings import InputError
from turnlab.study import files
from turnlab.study.arms import expand
from turnlab.study.keys import require, study_keys
from turnlab.study.plan import Plan
from turnlab.study.space import read_tuned

OPTIONS = ("study", "scale", "seeds", "tuned")


def study_name(arguments: Arguments) -> str:
    if "study" not in arguments.options:
        require(arguments.overrides, [*study_keys(), *arguments.own_keys])
        raise InputError(f"say which study: study=FILE.yaml, or one of {', '.join(files.shipped())}.")
    return arguments.options["study"]


def load_study(arguments: Arguments, name: str | None = None) -> files.StudyFile:
    study = files.load(name or study_name(arguments), arguments.options.get("scale"))
    require(arguments.overrides, [*study_keys(), *study.factors, *arguments.own_keys])
    return study


def written(arguments: Arguments) -> list[str]:
    return sorted(f"{key}={','.join(v or 'null' for v in values)}" for key, values in arguments.overrides.items())


def tag(changes: list[str]) -> str:
    if not changes:
        return ""
    readable = re.sub(r"[^A-Za-z0-9.]+", "_", " ".join(changes)).strip("_")[:40]
    return f"-{readable}-{hashlib.sha256(repr(changes).encode()).hexdigest()[:6]}"


def search_notes(arguments: Arguments, study: files.StudyFile) -> Path:
    return arguments.store / "studies" / study.name / f"search-{study.scale}{tag(written(arguments))}"


class Request:
    def __init__(self, arguments: Arguments, name: str | None = None, download: bool = False) -> None:
        name, options = name or study_name(arguments), arguments.options
        study = load_study(arguments, name)
        if "tuned" in options:
            study.tuned = Path(options["tuned"]).expanduser()
        tuned = read_tuned(study.tuned) if study.tuned else None
        seeds = files.run_seeds(options["seeds"]) if "seeds" in options else study.seeds
        if tuned and (shared := sorted(set(seeds) & set(tuned.seeds))):
            raise InputError(f"the settings in {study.tuned} were chosen on seeds {shared}. Report other seeds.")
        design = expand(study, arguments.overrides, len(seeds), tuned)
        self.plan = Plan(study, design, seeds, download)

        try:
            as_written = not arguments.overrides or expand(study, {}, 1, tuned) == design
        except InputError:  # the overrides mend the file
            as_written = False
        changes = [] if as_written else written(arguments)
        changes += [f"seeds={options['seeds']}"] if seeds != study.seeds else []
        changes += [f"tuned={options['tuned']}"] if "tuned" in options else []
        command = shlex.join(["turnlab", f"study={name}", f"scale={study.scale}", *changes])
        variant = study.scale + tag(changes)
        self.manifest = self.plan.manifest(arguments.store, arguments.out / "reports" / study.name / variant, command)
        self.notes = arguments.store / "studies" / study.name / variant  # for `status` and `cancel`
        for warning in self.plan.warnings():
            print(f"turnlab: warning: {warning}", file=sys.stderr)
