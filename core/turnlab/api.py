"""Studies from Python. These raise exceptions where the command line exits, and leave signals alone."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from turnlab.config.registry import fresh_user_code
from turnlab.envs.alfworld import forget_games
from turnlab.errors import InputError
from turnlab.log import notify
from turnlab.report.results import Results
from turnlab.store.files import Damaged
from turnlab.store.results import SCORED, StudyResults
from turnlab.store.snapshots import require_unedited
from turnlab.study.request import STUDY_OPTIONS, Request
from turnlab.study.study import Study
from turnlab.study.values import as_pairs


class RunFailed(RuntimeError):
    """Some run of a study did not finish. The report has been written, and `results` holds what there is."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results

    def __reduce__(self) -> tuple[Any, ...]:
        return RunFailed, (str(self), self.results)  # so that it can come back from a process pool


def run(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Results:
    """Runs what the store lacks of a study, writes its report, and returns its results.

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
    planned = Study(Request.of(pairs, *STUDY_OPTIONS, "detach"), download=True)
    complete = planned.run()
    if not complete and planned.detached:
        notify(f"submitted. The study goes on by itself, and its report will be in {planned.folder}")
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
    """The results of a report's folder, such as reports/reward_sparsity/cpu. It runs nothing, and writes nothing."""
    path = Path(folder).expanduser().resolve()
    file = path if path.suffix == ".json" and path.is_file() else path / "results.json"
    if not file.is_file():
        inside = (each.parent for depth in range(1, 4) for each in sorted(path.glob("*/" * depth + "results.json")))
        hint = f" Reports under it: {', '.join(map(str, near))}." if (near := list(inside)[:10]) else ""
        raise InputError(f"{path} is not the folder of a study's report: it has no results.json.{hint}")
    try:
        return Results(StudyResults.load(file), file.parent)
    except Damaged as error:
        raise InputError(f"{file} is not the results.json of a report, or is damaged.") from error
