"""The report of `compare`."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from turnlab.analysis import across_tasks, comparisons, formats, plots
from turnlab.analysis.comparisons import Rule, Unit
from turnlab.analysis.outside import Scores, final_scores
from turnlab.analysis.page import Answer, Page, Table
from turnlab.analysis.plots import Drawing
from turnlab.analysis.statistics import Estimate
from turnlab.settings import InputError, unknown
from turnlab.store.results import MAX_DRAWN, Presentation

FIGURES = ("scores", "differences", "curves", "profiles")


@dataclass
class Question:
    command: str
    score: str  # its name
    baseline: str | None
    rule: Rule


def write_comparison(scores: Scores, question: Question, folder: Path) -> None:
    by_task, arms, rule = final_scores(scores.rows), list(scores.rows.arm.unique()), question.rule
    if len(arms) > MAX_DRAWN:
        raise InputError(f"there are {len(arms)} arms, and the limit is {MAX_DRAWN}. Is arm= the right column?")
    runs = by_task.mean(axis=1, skipna=False).rename("score").reset_index()
    runs["status"] = np.where(runs.score.isna(), "failed", "done")
    if (done := runs.dropna()).empty:
        raise InputError("no run has a final score on every task, so their means cannot be compared.")
    by_seed = {arm: dict(done[done.arm == arm][["seed", "score"]].to_numpy()) for arm in arms}
    pairs, unit = _pairs(arms, question.baseline), Unit.fitting(done.score)
    compared, pairing = _compared(scores.rows, runs, pairs, rule)
    curves = learning_curves(scores.rows, by_seed)
    notes = scores.notes + _notes(scores.rows, runs, curves) + pairing
    data = {
        "runs": runs,
        "summary": _summary(runs, by_task),
        "comparisons": compared,
    }
    grids = {arm: own.to_numpy() for arm, own in by_task.dropna().groupby("arm", sort=False)}
    if tasked := len(by_task.columns) > 1:
        data["comparisons"] = data["comparisons"].join(across_tasks.improvements(grids, pairs, rule.better))

    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in data.items():
        formats.write_csv(frame, folder / f"{name}.csv")
    figures = _figures(curves, by_seed, grids if tasked else {}, data["comparisons"], question)
    page = Page(
        question=f"Which arm has the {'highest' if rule.better == 'higher' else 'lowest'} {question.score}?",
        answer=Answer(comparisons.tally(data["comparisons"], rule, unit)),
        commands={"To make this report": question.command},
        tables=_tables(data["summary"], data["comparisons"], question, unit, len(by_task.columns)),
        notes=notes,
        figures=plots.replace_all(figures, FIGURES, folder, Presentation()),
    )
    page.main_figure = "scores"
    formats.publish(replace(page, notes=[*notes, *(f"Read {line}" for line in scores.how)]), folder)
    for line in scores.how:  # first, so that many files do not push the answer off the screen
        print("Read", "".join(letter if letter.isprintable() else " " for letter in line))
    formats.show(page, folder, verbose=True)


def _pairs(arms: list[str], baseline: str | None) -> list[tuple[str, str]]:
    if baseline is None:
        return list(itertools.combinations(arms, 2))
    if not (named := [arm for arm in arms if arm.casefold() == baseline.casefold()]):
        raise unknown("baseline", baseline, arms)
    return [(arm, named[0]) for arm in arms if arm != named[0]]


def _summary(runs: pd.DataFrame, by_task: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for arm, own in runs.groupby("arm", sort=False):
        mean = Estimate.of_mean(own.score.dropna())
        row = {"arm": arm, "n": mean.seeds, **mean.columns("mean", ""), "failed": len(own) - mean.seeds}
        if len(by_task.columns) > 1 and mean.seeds:
            row |= across_tasks.interquartile_mean(by_task.loc[arm].dropna().to_numpy()).columns("iqm")
        rows.append(row)
    return pd.DataFrame(rows)


def _compared(
    rows: pd.DataFrame, runs: pd.DataFrame, pairs: list[tuple[str, str]], rule: Rule
) -> tuple[pd.DataFrame, list[str]]:
    """The rows of comparisons.csv, and notes on how runs were paired."""
    scores = {arm: own.set_index("seed").score for arm, own in runs.groupby("arm")}
    numbered = rows.groupby("arm").numbered.all()
    differences, notes = [], []
    for a, b in pairs:
        first, second = scores[a], scores[b]
        if rule.paired and first.index.intersection(second.index).empty and first.count() and second.count():
            if not (numbered[a] and numbered[b]):
                raise InputError(f"paired=true, and '{a}' and '{b}' share no seed.")
            if len(first) != len(second):
                raise InputError(
                    f"paired=true, and without seeds the {len(first)} runs of '{a}' cannot be matched with the "
                    f"{len(second)} of '{b}'. Add a seed column to each file."
                )
            second = second.set_axis(first.index)  # they come from different files, so only their order pairs them
        first, second = first.dropna(), second.dropna()
        if rule.paired and (unmatched := len(first.index.symmetric_difference(second.index))):
            notes.append(f"{a} against {b} leaves out {unmatched} run(s) whose seed the other lacks.")
        differences.append(Estimate.difference(first.to_dict(), second.to_dict(), rule.paired))
    if rule.paired and pairs and rows.numbered.any():
        notes.append("Where a file has no seed column, runs are paired by their order in it.")
    return pd.DataFrame(pairs, columns=["a", "b"]).join(comparisons.judged(differences, rule)), notes


def _notes(rows: pd.DataFrame, runs: pd.DataFrame, curves: dict[str, pd.DataFrame]) -> list[str]:
    said = [
        f"{run.arm}, seed {run.seed}, lacks a final score{' on some task' * (rows.task.nunique() > 1)}. It counts as "
        "failed, and is left out of the mean."
        for run in runs[runs.score.isna()].itertuples()
    ]
    ends = rows[~rows["empty"]].groupby(["arm", "seed"]).step.max()
    if ends.nunique() > 1:
        said.append(f"Budgets are unequal: runs end at steps from {ends.min():.10g} to {ends.max():.10g}.")
    for run in runs.dropna().itertuples():
        if (end := ends[run.arm, run.seed]) < 0.75 * ends[run.arm].max():
            said.append(f"{run.arm}, seed {run.seed}, stops early, at step {end:.10g}. Its score there is in the mean.")
    said += [f"{arm} has no learning curve, as its seeds share no steps." for arm in curves if curves[arm].empty]
    return said


def _tables(summary: pd.DataFrame, compared: pd.DataFrame, question: Question, unit: Unit, tasks: int) -> list[Table]:
    def written(row: dict[Any, Any], name: str, unit: Unit) -> list[str]:
        return [unit.of(row, name)] if tasks > 1 else []

    rows = [
        [
            row["arm"],
            f"{row['n']} ({row['failed']} failed)" if row["failed"] else str(row["n"]),
            unit.of(row, "mean", ""),
            *written(row, "iqm", unit),
        ]
        for row in summary.to_dict("records")
    ]
    caption = f"Final {question.score}{f' over {tasks} tasks' * (tasks > 1)}, ± 95% Student t interval over seeds."
    made = [Table(caption, ["arm", "seeds", "mean", *["interquartile mean"] * (tasks > 1)], rows, 1)]
    rows = [
        [row["a"], row["b"], *comparisons.cells(row, unit), *written(row, "improvement", Unit(1, 2))]
        for row in compared.to_dict("records")
    ]
    header = ["arm", "against", *comparisons.HEADER, *["P(improvement)"] * (tasks > 1)]
    caption = f"Differences, {comparisons.method(question.rule, unit, compared.to_dict('records'))}"
    made += [Table(caption, header, rows, 3)] * bool(rows)
    for table in made:
        table.caption += comparisons.brackets_note(itertools.chain(*table.rows))
    return made


def learning_curves(rows: pd.DataFrame, finished: dict[str, dict[str, float]]) -> dict[str, pd.DataFrame]:
    """For each arm with finished runs, a row for each step and a column for each seed: its mean over the tasks."""
    if rows.step.nunique() < 2:
        return {}
    curves = {}
    for arm, own in rows.groupby("arm"):
        seeds = {}
        for seed, run in own[own.seed.isin(finished[arm])].groupby("seed"):
            tasks = run.pivot(index="step", columns="task", values="score")
            seeds[seed] = _interpolated(tasks).mean(axis=1)
        if seeds:
            curves[arm] = _aligned(pd.DataFrame(seeds), finished[arm])
    return curves


def _interpolated(series: pd.DataFrame) -> pd.DataFrame:
    """Columns may be logged at different steps. Each is interpolated at the others', over the span that all cover."""
    return series.sort_index().interpolate("index", limit_area="inside").dropna()


def _aligned(seeds: pd.DataFrame, finished: dict[str, float]) -> pd.DataFrame:
    """At no more steps than a figure can show."""
    shared = _interpolated(seeds[list(finished)])
    return shared.iloc[np.unique(np.linspace(0, len(shared) - 1, min(len(shared), 500)).astype(int))]


def _figures(
    curves: dict[str, pd.DataFrame],
    by_seed: dict[str, dict[str, float]],
    grids: dict[str, np.ndarray],
    compared: pd.DataFrame,
    question: Question,
) -> Iterator[Drawing]:
    looks, score = plots.looks(by_seed), question.score

    def scores(width: float) -> Figure:
        figure, (axis,) = plots.rows_figure(width, list(by_seed), [""], score)
        for row, (arm, own) in enumerate(by_seed.items()):
            plots.seeds_in_row(axis, row, list(own.values()), looks[arm])
        axis.set_xlim(plots.around(score for own in by_seed.values() for score in own.values()))
        plots.seeds_key(figure, {})
        return figure

    def lines(seeds: dict[str, pd.DataFrame], x: str, y: str, share: bool = False) -> Callable[[float], Figure]:
        return partial(
            plots.lines,
            series=[(arm, looks[arm], seeds[arm]) for arm in looks if len(seeds.get(arm, ()))],
            x=x,
            y=y,
            share=share,
        )

    yield Drawing("scores", f"Final {score}. {plots.SEEDS}", scores)
    if compared.ci_low.notna().any() and len(compared) <= MAX_DRAWN:
        labels = [f"{a} against {b}" for a, b in zip(compared.a, compared.b, strict=True)]
        draw = partial(
            plots.forest,
            labels=labels,
            compared={"": compared},
            margin=question.rule.margin,
            name=f"Difference in {score}",
        )
        yield Drawing("differences", f"Differences in final {score}. {plots.WHISKERS}", draw)
    if any(len(curve) for curve in curves.values()):
        yield Drawing("curves", f"Learning curves. {plots.BANDS}", lines(curves, "Step", score))
    if grids:
        caption = f"Performance profiles: the share of tasks above each score. {plots.BANDS}"
        yield Drawing("profiles", caption, lines(across_tasks.profiles(grids), score, "Share of tasks above", True))
