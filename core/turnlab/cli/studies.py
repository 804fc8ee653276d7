"""The verbs that take a study: run, plan and report."""

import hashlib
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

from turnlab.cli.arguments import Arguments, parse
from turnlab.settings import InputError, unknown
from turnlab.store.results import StudyResults
from turnlab.study import files
from turnlab.study.arms import expand
from turnlab.study.keys import STUDY_KEYS, require
from turnlab.study.launcher import launch, missing
from turnlab.study.plan import Plan

OPTIONS = ("study", "scale", "seeds")


class _Request:
    """A study as the command line asks for it."""

    def __init__(self, arguments: Arguments, name: str, download: bool = False) -> None:
        self.arguments = arguments
        study = files.load(name, arguments.options.get("scale"))
        require(arguments.overrides, [*STUDY_KEYS, *study.factors, *arguments.own_keys])
        seeds = files.run_seeds(arguments.options["seeds"]) if "seeds" in arguments.options else study.seeds
        self.plan = Plan(study, expand(study, arguments.overrides, len(seeds)), seeds, download)

        overrides = [f"{key}={','.join(v or 'null' for v in values)}" for key, values in arguments.overrides.items()]
        changes = sorted(overrides) if overrides and not self._as_written(study) else []
        changes += [f"seeds={arguments.options['seeds']}"] if seeds != study.seeds else []
        self.command = shlex.join(["turnlab", f"study={name}", f"scale={study.scale}", *changes])
        self.folder = arguments.out / "reports" / study.name / (study.scale + _tag(changes))
        for warning in self.plan.warnings():
            print(f"turnlab: warning: {warning}", file=sys.stderr)

    def _as_written(self, study: files.StudyFile) -> bool:
        try:
            return expand(study, {}, 1) == self.plan.design
        except InputError:  # the overrides mend the file
            return False

    def results(self) -> StudyResults:
        return self.plan.results(self.arguments.store, self.command)

    def report(self) -> None:
        results = self.results()
        results.save(self.folder / "results.json")
        _write(results, self.folder)


def _tag(changes: list[str]) -> str:
    if not changes:
        return ""
    readable = re.sub(r"[^A-Za-z0-9.]+", "_", " ".join(changes)).strip("_")[:40]
    return f"-{readable}-{hashlib.sha256(repr(changes).encode()).hexdigest()[:6]}"


def _write(results: StudyResults, folder: Path) -> None:
    from turnlab.analysis.report import write_report

    write_report(results, folder)
    print(f"Report: {folder / 'index.html'}")


def _name(arguments: Arguments) -> str:
    if "study" not in arguments.options:
        require(arguments.overrides, [*STUDY_KEYS, *arguments.own_keys])
        raise InputError(f"say which study: study=FILE.yaml, or one of {', '.join(files.shipped())}.")
    return arguments.options["study"]


def run(words: list[str]) -> int:
    arguments = parse(words, *OPTIONS)
    request = _Request(arguments, _name(arguments), download=True)
    complete = launch(request.plan.graph, arguments.store, arguments.launcher)
    request.report()
    return 0 if complete else 1


def plan(words: list[str]) -> int:
    arguments = parse(words, *OPTIONS)
    request = _Request(arguments, _name(arguments))
    results, graph = request.results(), request.plan.graph
    print(f"{results.question}\n{len(results.arms)} arms, {len(results.runs)} runs")
    for arm in results.arms:
        states = Counter(run.status for run in results.runs if run.arm == arm)
        print(f"  {arm}: {', '.join(f'{count} {status}' for status, count in states.items())}")
    for arm, baseline in results.comparisons:
        print(f"  compares {arm} with {baseline}")
    to_run = Counter(stage.kind for stage in missing(graph, arguments.store))
    for kind, count in Counter(stage.kind for stage in graph.stages.values()).items():
        print(f"{kind} stages: {to_run[kind]} to run, {count - to_run[kind]} cached")
    print(f"The report will be in {request.folder}")
    return 0


def report(words: list[str]) -> int:
    arguments = parse(words, *OPTIONS, "from")
    source = arguments.options.get("from", "runs")
    if source.endswith(".json"):
        return _from_file(arguments, Path(source).expanduser())
    name = _name(arguments)
    if source == "reference":
        return _from_reference(arguments, name)
    if source != "runs":
        raise unknown("from", source, ["runs", "reference", "FOLDER/results.json"])
    requests = [_Request(arguments, study) for study in (files.shipped() if name == "all" else [name])]
    started = [request for request in requests if any(run.status != "pending" for run in request.results().runs)]
    if not started:
        raise InputError(
            f"{arguments.store} holds no finished run of this study, scale and overrides. Run it first, or add "
            "from=reference for our measured results."
        )
    for request in started:
        request.report()
    return 0


def _from_file(arguments: Arguments, path: Path) -> int:
    if not path.is_file():
        raise InputError(f"from: there is no file {path}.")
    if arguments.overrides or len(arguments.options) > 1:
        raise InputError("from=FILE redraws the report beside that file, so it takes no other keys.")
    _write(StudyResults.load(path), path.absolute().parent)
    return 0


def _from_reference(arguments: Arguments, name: str) -> int:
    stored = {path.stem: path for path in sorted((files.HOME / "results" / "reference").glob("*.json"))}
    if name != "all" and name not in stored:
        raise unknown("reference study", name, stored)
    if arguments.overrides or "seeds" in arguments.options or arguments.options.get("scale", "cpu") != "cpu":
        raise InputError("from=reference redraws results as they were measured, so it takes only study and out.")
    for study in stored if name == "all" else [name]:
        _write(StudyResults.load(stored[study]), arguments.out / "reports" / "reference" / study)
    return 0
