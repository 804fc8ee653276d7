"""The report of `compare`."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from turnlab.analysis import comparisons
from turnlab.analysis.comparisons import Rule, Unit
from turnlab.errors import InputError, unknown
from turnlab.logs.scores import Scores, at_one_budget, final_scores
from turnlab.report import formats, plots
from turnlab.report.page import Answer, Page, Table
from turnlab.report.plots import Drawing
from turnlab.stats import across_tasks
from turnlab.stats.estimates import Estimate
from turnlab.store.results import MAX_DRAWN, Presentation

FIGURES = ("scores", "differences", "curves", "profiles")


@dataclass
class Question:
    command: str
    score: str  # its name
    baseline: str | None
    rule: Rule
    at: float | None = None  # the step at which runs are scored; infinity for the end of each
    failed: float | None = None  # the score of a failed run; NaN leaves it out, and None withholds its arm's verdicts


def write_comparison(scores: Scores, question: Question, folder: Path) -> None:
    rows = at_one_budget(scores.rows, question.at)
    by_task, arms, rule = final_scores(rows, scores.last), list(rows.arm.unique()), question.rule
    if len(arms) > MAX_DRAWN:
        raise InputError(f"there are {len(arms)} arms, and the limit is {MAX_DRAWN}. Is arm= the right column?")
    failed = by_task.isna().any(axis=1).to_numpy()
    if failed.all():
        raise InputError("no run has a final score on every task, so their means cannot be compared.")
    if question.failed is not None:
        by_task = by_task.fillna(question.failed)
    runs = by_task.mean(axis=1, skipna=False).rename("score").reset_index()
    runs["status"] = np.where(failed, "failed", "done")
    by_seed, finished = (
        {arm: dict(own[own.arm == arm][["seed", "score"]].to_numpy()) for arm in arms}
        for own in (runs.dropna(), runs[~failed])
    )
    pairs, unit = _pairs(arms, question.baseline), Unit.fitting(runs.score.dropna())
    # Runs seldom fail at random, so the mean of those that are left flatters their arm.
    withheld = [question.failed is None and bool(runs.arm[failed].isin(pair).any()) for pair in pairs]
    compared, pairing = _compared(by_seed, pairs, rule, withheld)
    curves = learning_curves(rows, finished)
    notes = scores.notes + _notes(rows, runs, curves, question) + pairing
    if scores.last != "1":
        notes.insert(0, f"A run's score is the mean of the last {scores.last} of its scores. Change that with last=.")
    data = {
        "runs": runs,
        "summary": _summary(runs, by_task),
        "comparisons": compared,
    }
    grids = {arm: own.to_numpy() for arm, own in by_task.dropna().groupby("arm", sort=False)}
    if tasked := len(by_task.columns) > 1:
        improvements = across_tasks.improvements(grids, pairs, rule.better)
        data["comparisons"] = compared.join(improvements[~np.array(withheld, dtype=bool)])

    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in data.items():
        formats.write_csv(frame, folder / f"{name}.csv")
    figures = _figures(curves, by_seed, grids if tasked else {}, data["comparisons"], question)
    page = Page(
        question=f"Which arm has the {'highest' if rule.better == 'higher' else 'lowest'} {question.score}?",
        answer=Answer(_answer(compared, rule, unit)),
        commands={"To make this report": question.command},
        tables=_tables(data["summary"], data["comparisons"], question, unit, len(by_task.columns), scores.last),
        notes=notes,
        figures=plots.replace_all(figures, FIGURES, folder, Presentation()),
    )
    page.main_figure = "scores"
    formats.publish(replace(page, notes=[*notes, *(f"Read {line}" for line in scores.how)]), folder)
    for line in scores.how:  # first, so that many files do not push the answer off the screen
        print("Read", "".join(letter if letter.isprintable() else " " for letter in line))
    formats.show(page, folder, verbose=True)


def _answer(compared: pd.DataFrame, rule: Rule, unit: Unit) -> str:
    judged = compared[compared.verdict != comparisons.WITHHELD]
    if len(judged) == len(compared):
        return comparisons.tally(compared, rule, unit)
    said = "Arms with failed runs have no verdict, until failed= says how such runs count."
    return said if judged.empty else f"{said} Among the others: {comparisons.tally(judged, rule, unit)}"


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
        row = {"arm": arm, "n": mean.seeds, **mean.columns("mean", ""), "failed": sum(own.status == "failed")}
        if len(by_task.columns) > 1 and mean.seeds:
            row |= across_tasks.interquartile_mean(by_task.loc[arm].dropna().to_numpy()).columns("iqm")
        rows.append(row)
    return pd.DataFrame(rows)


def _compared(
    by_seed: dict[str, dict[str, float]], pairs: list[tuple[str, str]], rule: Rule, withheld: list[bool]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of comparisons.csv, and notes on the runs that have no partner."""
    notes = []
    for a, b in pairs if rule.paired else []:
        if by_seed[a] and by_seed[b] and not by_seed[a].keys() & by_seed[b].keys():
            raise InputError(
                f"paired=true, and '{a}' and '{b}' share no seed. Name the runs that belong together, with a seed "
                "column or {seed} in the path, or leave paired= out."
            )
        if unmatched := len(by_seed[a].keys() ^ by_seed[b].keys()):
            notes.append(f"{a} against {b} leaves out {unmatched} run(s) whose seed the other lacks.")
    differences = [Estimate.difference(by_seed[a], by_seed[b], rule.paired) for a, b in pairs]
    return pd.DataFrame(pairs, columns=["a", "b"]).join(comparisons.judged(differences, rule, withheld)), notes


def _notes(rows: pd.DataFrame, runs: pd.DataFrame, curves: dict[str, pd.DataFrame], question: Question) -> list[str]:
    if question.failed is None:
        fate = "Its arm gets no verdict until you add failed=SCORE to count it at that score, or failed=skip."
    else:
        fate = "It is left out." if math.isnan(question.failed) else f"It counts as {question.failed:g}."
    said = [
        f"{run.arm}, seed {run.seed}, lacks a final score{' on some task' * (rows.task.nunique() > 1)}. {fate}"
        for run in runs[runs.status == "failed"].itertuples()
    ]
    ends = rows.dropna(subset="score").groupby(["arm", "seed"]).step.max()
    if ends.nunique() > 1:
        said.append(f"Runs are scored at steps from {ends.min():.10g} to {ends.max():.10g}.")
    return said + [f"{arm} has no learning curve, as its seeds share no steps." for arm in curves if curves[arm].empty]


def _tables(
    summary: pd.DataFrame, compared: pd.DataFrame, question: Question, unit: Unit, tasks: int, last: str
) -> list[Table]:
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
    caption = f"Final {question.score}{f' over {tasks} tasks' * (tasks > 1)}"
    caption += f" at step {question.at:.10g}" if question.at not in (None, math.inf) else ""
    caption += f" (the mean of each run's last {last} of scores)" * (last != "1")
    caption += ", ± 95% Student t interval over seeds."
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
            tasks = run.groupby(["step", "task"]).score.mean().unstack()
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
