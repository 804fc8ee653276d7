"""A study's results for Python: the report's tables as data frames, and the way to each run's turns and weights."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from turnlab.analysis.comparisons import without_seeds
from turnlab.errors import InputError, unknown
from turnlab.store.jobs import Job
from turnlab.store.results import SCORED, RunResult, StudyResults
from turnlab.store.rollouts import TRAIN, episodes_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from turnlab.report.build import Report

TURN_COLUMNS = ["split", "update", "task", "episode", "turn", "observation", "action", "reward", "advantage"]
TURN_COLUMNS += ["group", "end", "reasoning"]
NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?"  # as a level's name has it


def _table(name: str, row: str) -> cached_property[pd.DataFrame]:
    table = cached_property(lambda results: results._frame(name))
    table.__doc__ = f"Return a row for each {row}."
    return table


class Results:
    """What `turnlab.run` and `turnlab.load` return. Each table has the columns of the report's CSV file of its name."""

    def __init__(self, stored: StudyResults, folder: Path) -> None:
        self._stored, self._folder = stored, folder

    @property
    def folder(self) -> Path:
        """Return the report's folder, which has its page and figures. `turnlab.load` takes it."""
        return self._folder

    answer = _table("answer", "primary comparison")
    runs = _table("runs", "run and test set")
    curves = _table("curves", "run and update")
    tasks = _table("tasks", "run, test set and task")
    endings = _table("endings", "run, test set, ending and length, before and after RL")
    summary = _table("summary", "arm and test set")
    comparisons = _table("comparisons", "exploratory comparison of two arms, on each test set")
    effects = _table("effects", "main effect or interaction, on each test set")
    tag_summary = _table("tag_summary", "arm, test set and value of the tag in report.by")
    tag_comparisons = _table("tag_comparisons", "comparison, test set and value of the tag in report.by")
    iqm = _table("iqm", "arm, with its interquartile mean across tasks")
    improvement = _table("improvement", "pair of arms, with the chance that the first beats the second")
    predictions = _table("predictions", "prediction and arm")
    warnings = _table("warnings", "reason to doubt the other tables")

    def _frame(self, name: str) -> pd.DataFrame:
        """Return the table of a CSV file, with a numeric factor or tag as numbers, and `null` among them as NaN."""
        frame = without_seeds(self._report.data[name])
        for factor in frame.columns.intersection([*self._stored.factors, "tag"]):
            levels = frame[factor].mask(frame[factor] == "null")
            if levels.notna().any() and levels.dropna().astype(str).str.fullmatch(NUMBER).all():
                frame[factor] = pd.to_numeric(levels)
        has_counts = name == "curves" and not self._stored.program
        return frame.astype({"update": int, "episodes": int}) if has_counts else frame

    def figure(self, name: str, column: bool = False) -> Figure:
        """Draw one of the report's figures, such as "curves", two columns wide or with `column` one."""
        from turnlab.report.figures import figures
        from turnlab.report.layout import style

        report = self._report
        drawings = {each.name: each for each in figures(report.view, report.data, report.grids, report.across)}
        if name not in drawings:
            raise unknown("figure of this report", name, drawings)
        with style(report.view.options):
            return drawings[name].draw(report.view.options.widths[0 if column else 1])

    def turns(self, run_id: str) -> pd.DataFrame:
        """Return a row for each stored turn of a run: of a sample of its training episodes, and all test episodes."""
        run, job = self._find(run_id, "turns")
        if job.kind == "command":
            raise InputError("a study of a `command` stores no episodes. model() gives the folder of a run.")
        if not run.evaluations:
            raise InputError("this report does not say where its episodes are. Write it again with `turnlab report`.")
        beside = job.path.with_name
        tests = {name: (Job(beside(before)), Job(beside(after))) for name, (before, after) in run.evaluations.items()}
        splits = [episodes_of(job, {}, TRAIN), *(episodes_of(job, tests, name) for name in tests)]
        rows = [
            {"split": episode.split, "update": episode.update, "task": episode.task, "episode": episode.number}
            | {"turn": number, "observation": turn.observation, "action": turn.action, "reward": turn.reward}
            | {"advantage": turn.advantage, "group": episode.group, "end": episode.end, "reasoning": turn.reasoning}
            for episodes in splits
            for episode in sorted(episodes, key=lambda episode: episode.update)
            for number, turn in enumerate(episode.turns)
        ]
        return pd.DataFrame(rows, columns=TURN_COLUMNS).astype({"reward": float, "advantage": float})

    def model(self, run_id: str, update: int | None = None) -> Path:
        """Return the folder of a run's last weights, or those of an update that it kept. Under LoRA, the adapter."""
        run, job = self._find(run_id, "model")
        if job.kind == "command" and update is None:
            return job.output
        if job.kind != "rl":
            raise InputError(f"turnlab did not train {run_id}, so it has kept no weights of it.")
        if not job.done:
            raise InputError(f"{run_id} has not finished, so it has no weights: it is {run.status}.")
        if not job.available:
            raise InputError(
                f"the weights of {run_id} are gone, as after keep=none or a purge: {job.loss()}. "
                f"To train them again, delete {job.path} and run the study."
            )
        last, kept = job.last_update(), list(map(int, job.result().get("kept", {})))
        if update is not None and update not in (last, *kept):
            others = f", and of {', '.join(map(str, kept))}" if kept else ""
            raise InputError(
                f"{run_id} has kept only the weights of its last update, {last}{others}, and not of {update!r}. "
                "train.save_every and train.save_best keep more."
            )
        return job.weights(last if update is None else int(update))

    def _find(self, run_id: str, method: str) -> tuple[RunResult, Job]:
        runs = {run.run_id: run for run in self._stored.runs}
        if not isinstance(run_id, str):
            raise InputError(f"{method}() takes one run_id, such as runs.run_id[0], and not a {type(run_id).__name__}.")
        if run_id not in runs:
            raise InputError(f"{unknown('run', run_id, runs)} The ids are in the column run_id of `runs`.")
        # A report's folder is OUT/reports/STUDY/SCALE.
        job = Job(self._folder.parent.parent.parent / "results" / "runs" / run_id)
        if not job.path.exists() and runs[run_id].status in SCORED:
            raise InputError(f"{run_id} is not in {job.path.parent}, where the store of this report's folder would be.")
        # Arms that differ only in how they are scored share a run. Each of their evaluations is named for its arm.
        sharing = [run for run in self._stored.runs if run.run_id == run_id]
        evaluations = dict(sharing[0].evaluations)
        for run in sharing[1:]:
            pairs = run.evaluations.items()
            evaluations |= {f"{name} ({run.arm})": pair for name, pair in pairs if pair not in evaluations.values()}
        return replace(sharing[0], evaluations=evaluations), job

    @cached_property
    def _report(self) -> Report:
        from turnlab.report.build import Report

        return Report(self._stored)

    def __repr__(self) -> str:
        from turnlab.report.formats import as_text

        return as_text(self._report.page())

    def _repr_html_(self) -> str:
        from turnlab.report.formats import for_notebook

        return for_notebook(self._report.page())
