"""The Python interface, `turnlab.run` and `turnlab.load`. It raises exceptions, and sets no signal handlers."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from turnlab.config.keys import all_keys, flatten, holds_list, import_named
from turnlab.config.registry import fresh_user_code
from turnlab.envs.alfworld import forget_games
from turnlab.errors import InputError, listed
from turnlab.log import notify
from turnlab.report.results import Results
from turnlab.store.files import Damaged
from turnlab.store.results import SCORED, StudyResults
from turnlab.store.snapshots import require_unedited
from turnlab.study.definition import loading
from turnlab.study.options import COMMON, DETACH, STUDY_OPTIONS
from turnlab.study.request import Request, values_in
from turnlab.study.study import Study

OPTIONS = STUDY_OPTIONS | DETACH | COMMON


class RunFailed(RuntimeError):
    """Some run of a study did not finish. The report has been written, and `results` holds what there is."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results

    def __reduce__(self) -> tuple[Any, ...]:
        return RunFailed, (str(self), self.results)  # so that it can come back from a process pool


def run(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Results:
    """Run the stages of a study that are not yet stored, write its report, and return its results.

    `study` is a name or a path. `overrides` maps the command line's keys to values, and a list sweeps a key:

        turnlab.run("reward_sparsity", {"scale": "smoke", "algo": ["ppo", "grpo"], "out": "trial"})
    """
    require_unedited()
    forget_games()
    with fresh_user_code():
        return _run(os.fspath(study), overrides)


def _run(name: str, overrides: Mapping[str, Any] | None) -> Results:
    if name == "all":
        raise InputError("turnlab.run takes one study. Call it for each, or use study=all on the command line.")
    pairs = [("study", name), *as_pairs(name, {} if overrides is None else overrides)]
    planned = Study(Request.of(pairs, *OPTIONS), download=True)
    complete = planned.run()
    if not complete and planned.detached:
        notify(f"the study was submitted to SLURM. It goes on by itself, and its report will be in {planned.folder}")
        return Results(planned.manifest.results(), planned.folder)
    planned.report()
    results = load(planned.folder)
    if not complete:
        runs = results.runs.drop_duplicates(["arm", "seed"])
        unfinished = runs[~runs["status"].isin(SCORED)]
        cause = next(iter(unfinished["cause"].dropna()), "max_hours was spent.")
        raise RunFailed(f"{len(unfinished)} of {len(runs)} runs did not finish: {cause}", results)
    return results


def load(folder: str | os.PathLike[str]) -> Results:
    """Return the results in a report's folder, such as reports/reward_sparsity/cpu, without running anything."""
    path = Path(folder).expanduser().resolve()
    file = path if path.suffix == ".json" and path.is_file() else path / "results.json"
    if not file.is_file():
        inside = [each.parent for depth in range(1, 4) for each in sorted(path.glob("*/" * depth + "results.json"))]
        hint = f" Reports under it: {listed(inside, 10)}." if inside else ""
        raise InputError(f"{path} is not the folder of a study's report: it has no results.json.{hint}")
    try:
        return Results(StudyResults.load(file), file.parent)
    except Damaged as error:
        raise InputError(f"{file} is not the results.json of a report, or is damaged.") from error


def as_pairs(study: str, overrides: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Write overrides as the command line's keys and values, since each report gives the command that repeats it."""
    if not isinstance(overrides, Mapping):
        raise InputError(f'overrides maps keys to values, such as {{"algo": "ppo"}}, and is not {overrides!r}.')
    values = json.loads(json.dumps(flatten(overrides), default=_as_json))
    # For a setting None is null. An option, such as `out`, has no such value, and is left at its default.
    values = {key: value for key, value in values.items() if value is not None or key not in OPTIONS}
    if any(isinstance(value, list) for value in values.values()):  # the user's code says which settings hold lists
        loading.load(study, _as_text("scale", values["scale"]) if "scale" in values else None)
        import_named(values, Path(study).expanduser().parent)
    return [(key, _as_text(key, value)) for key, value in values.items()]


def _as_json(value: Any) -> Any:
    """Convert a path, a NumPy value or any collection to a type that JSON has."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise InputError(
        f"{value!r} cannot be a key's value, which is text, a number, a bool, None or a list. "
        'Name your own code as "module:name".'
    )


def _as_text(key: str, value: Any) -> str:
    """Write one key's value as the command line takes it. A list is a sweep, unless the key holds a list."""
    if isinstance(value, str):
        return value
    takes_list = key in ("seeds", "env.task_seeds") or (key in all_keys() and holds_list(all_keys()[key]))
    if takes_list or not isinstance(value, list):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    texts = [_as_text(key, each) for each in value]
    if key == "launcher.setup":
        return "\n".join(texts)
    if not texts:
        raise InputError(f"{key} is an empty list. Give it a value, or leave it out.")
    if len(texts) > 1 and (key in OPTIONS or key.startswith("launcher")):
        raise InputError(f"{key} takes one value, and not a list.")
    if len(values_in(key, ",".join(texts))) != len(texts):
        raise InputError(f"these values of {key} cannot be told apart by commas. Sweep them in the study's file.")
    return ",".join(texts)
