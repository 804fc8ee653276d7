"""Writes the report of `compare`: tables, verdicts and figures for the scores of other trainers."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from turnlab.analysis import comparisons
from turnlab.analysis.comparisons import Rule
from turnlab.errors import InputError, unknown
from turnlab.logs.scores import Scores, at_one_budget, final_scores
from turnlab.report import formats, layout, plots, rendering, units
from turnlab.report.overview import first_few
from turnlab.report.page import Answer, Page, Table
from turnlab.report.plots import Drawing
from turnlab.report.units import Unit
from turnlab.stats import across_tasks
from turnlab.stats.estimates import Estimate
from turnlab.store.results import MAX_DRAWN, Presentation

FIGURES = ("scores", "differences", "curves", "profiles")
MAX_CURVE_POINTS = 500  # a figure cannot show more


@dataclass
class Question:
    """What the user asked `compare` to test, and how."""

    command: str
    score: str  # the name of the score
    baseline: str | None
    rule: Rule
    at: float | None = None  # the step at which runs are scored; infinity for the end of each
    failed: float | None = None  # the score of a failed run; NaN leaves it out, and None withholds its arm's verdicts


def write_comparison(scores: Scores, question: Question, folder: Path) -> None:
    """Score each run, compare the arms, write the report into the folder, and print it."""
    rows = at_one_budget(scores.rows, question.at)
    by_task, arms, rule = final_scores(rows, scores.last), list(rows.arm.unique()), question.rule
    if len(arms) > MAX_DRAWN:
        raise InputError(f"there are {len(arms)} arms, and the limit is {MAX_DRAWN}. Is arm= the right column?")
    failed = by_task.isna().any(axis=1).to_numpy()
    if failed.all():
        raise InputError("no run has a final score on every task. Keep only the tasks that the runs share.")
    if question.failed is not None:
        by_task = by_task.fillna(question.failed)
    runs = by_task.mean(axis=1, skipna=False).rename("score").reset_index()
    runs["status"] = np.where(failed, "failed", "done")
    by_seed = {arm: runs[runs.arm == arm].set_index("seed").score.dropna().to_dict() for arm in arms}
    grids = {arm: grid.to_numpy() for arm, grid in by_task.dropna().groupby("arm", sort=False)}
    if len(by_task.columns) == 1:
        grids = {}  # only several tasks have the measures across tasks

    pairs, unit = _pairs(arms, question.baseline), Unit.fitting(runs.score.dropna())
    # Runs seldom fail at random, so the mean of those that are left flatters their arm.
    withheld = [question.failed is None and bool(runs.arm[failed].isin(pair).any()) for pair in pairs]
    curves = learning_curves(rows, runs[~failed])
    notes = _notes(scores, rows, runs, curves, question) + (_unpaired_runs(by_seed, pairs) if rule.paired else [])
    differences = [Estimate.difference(by_seed[a], by_seed[b], rule.paired) for a, b in pairs]
    compared = pd.DataFrame(pairs, columns=["a", "b"]).join(comparisons.judged(differences, rule, withheld))
    if grids:
        compared = compared.join(across_tasks.improvements(grids, pairs, rule.better)[~np.array(withheld, dtype=bool)])
    summary = _summary(runs, grids)

    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in {"runs": runs, "summary": summary, "comparisons": compared}.items():
        formats.write_csv(frame, folder / f"{name}.csv")
    figures = _figures(curves, by_seed, grids, compared, question)
    page = Page(
        question=f"Which arm has the {'highest' if rule.better == 'higher' else 'lowest'} {question.score}?",
        answer=Answer(_answer(compared, rule, unit)),
        commands={"To make this report": question.command},
        tables=_tables(summary, compared, question, unit, len(by_task.columns), scores.last),
        notes=notes,
        overview={"Arms": first_few(list(arms)), "Task": first_few(list(map(str, by_task.columns))) if grids else ""},
        figures=rendering.replace_all(figures, FIGURES, folder, Presentation()),
    )
    page.main_figure = "scores"
    formats.publish(replace(page, notes=[*notes, *(f"Read {line}" for line in scores.how)]), folder)
    for line in scores.how:  # first, so that many files do not push the answer off the screen
        print("Read", " ".join(line.splitlines()))
    formats.show(page, folder, verbose=True)


def _answer(compared: pd.DataFrame, rule: Rule, unit: Unit) -> str:
    judged = compared[compared.verdict != comparisons.WITHHELD]
    if len(judged) == len(compared):
        return units.tally(compared, rule, unit)
    withheld = "Arms with failed runs have no verdict, until failed= says how such runs count."
    return withheld if judged.empty else f"{withheld} Among the others: {units.tally(judged, rule, unit)}"


def _pairs(arms: list[str], baseline: str | None) -> list[tuple[str, str]]:
    """Return each arm with the baseline or, without one, all pairs of arms."""
    if baseline is None:
        return list(itertools.combinations(arms, 2))
    named = next((arm for arm in arms if arm.casefold() == baseline.casefold()), None)
    if named is None:
        raise unknown("baseline", baseline, arms)
    return [(arm, named) for arm in arms if arm != named]


def _summary(runs: pd.DataFrame, grids: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the rows of summary.csv. `grids` has each arm's scores by run and task, if there are several tasks."""
    rows = []
    for arm, of_arm in runs.groupby("arm", sort=False):
        mean = Estimate.of_mean(of_arm.score.dropna())
        row = {"arm": arm, "n": mean.seeds, **mean.columns("mean", ""), "failed": sum(of_arm.status == "failed")}
        rows.append(row | (across_tasks.interquartile_mean(grids[arm]).columns("iqm") if arm in grids else {}))
    return pd.DataFrame(rows)


def _unpaired_runs(by_seed: dict[str, dict[str, float]], pairs: list[tuple[str, str]]) -> list[str]:
    """Return notes on the runs that a paired test leaves out, and refuse two arms that share no seed."""
    notes = []
    for a, b in pairs:
        if by_seed[a] and by_seed[b] and not by_seed[a].keys() & by_seed[b].keys():
            raise InputError(
                f"paired=true, and '{a}' and '{b}' share no seed. Name the runs that belong together, with a seed "
                "column or {seed} in the path, or leave paired= out."
            )
        if unmatched := len(by_seed[a].keys() ^ by_seed[b].keys()):
            notes.append(f"{a} against {b} leaves out {unmatched} run(s) whose seed the other lacks.")
    return notes


def _notes(
    scores: Scores, rows: pd.DataFrame, runs: pd.DataFrame, curves: dict[str, pd.DataFrame], question: Question
) -> list[str]:
    """Return the report's footnotes, which say how runs were read and scored."""
    notes = list(scores.notes)
    if scores.last != "1":
        notes.insert(0, f"A run's score is the mean of the last {scores.last} of its scores. Change that with last=.")
    if question.failed is None:
        handling = "Its arm gets no verdict until you add failed=SCORE to count it at that score, or failed=skip."
    else:
        handling = "It is left out." if math.isnan(question.failed) else f"It counts as {question.failed:g}."
    lacks = "lacks a final score on some task" if rows.task.nunique() > 1 else "lacks a final score"
    notes += [f"{run.arm}, seed {run.seed}, {lacks}. {handling}" for run in runs[runs.status == "failed"].itertuples()]
    ends = rows.dropna(subset="score").groupby(["arm", "seed"]).step.max()
    if ends.nunique() > 1:
        notes.append(f"Runs are scored at steps from {ends.min():.10g} to {ends.max():.10g}.")
    return notes + [f"{arm} has no learning curve, as its seeds share no steps." for arm in curves if curves[arm].empty]


def _tables(
    summary: pd.DataFrame, compared: pd.DataFrame, question: Question, unit: Unit, tasks: int, last: str
) -> list[Table]:
    """Return the table of each arm's mean and, if there are two arms or more, the table of their differences."""
    arms, pairs = summary.to_dict("records"), compared.to_dict("records")
    caption = f"Final {question.score} over {tasks} tasks" if tasks > 1 else f"Final {question.score}"
    if question.at not in (None, math.inf):
        caption += f" at step {question.at:.10g}"
    if last != "1":
        caption += f" (the mean of each run's last {last} of scores)"
    means = [["arm", "seeds", "mean", "interquartile mean"]]
    for row in arms:
        seeds = f"{row['n']} ({row['failed']} failed)" if row["failed"] else str(row["n"])
        means.append([row["arm"], seeds, unit.of(row, "mean", ""), unit.of(row, "iqm") if tasks > 1 else ""])
    gaps = [["arm", "against", *units.HEADER, "P(improvement)"]]
    for row in pairs:
        improvement = Unit(1, 2).of(row, "improvement") if tasks > 1 else ""
        gaps.append([row["a"], row["b"], *units.cells(row, unit), improvement])

    def table(caption: str, lines: list[list[str]], label_columns: int) -> Table:
        header, *rows = lines if tasks > 1 else [line[:-1] for line in lines]  # the last column needs several tasks
        return Table(caption + units.brackets_note(itertools.chain(*rows)), header, rows, label_columns)

    tables = [table(f"{caption}, ± 95% Student t interval over seeds.", means, 1)]
    if pairs:
        tables.append(table(f"Differences, {units.method(question.rule, unit, pairs)}", gaps, 3))
    return tables


def learning_curves(rows: pd.DataFrame, finished: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each arm's curves, averaged over tasks: a row for each step, and a column for each finished run."""
    curves = {}
    for arm, runs in finished.groupby("arm") if rows.step.nunique() > 1 else []:
        by_seed = rows[rows.arm == arm].groupby(["seed", "step", "task"]).score.mean()
        seeds = {seed: _interpolated(by_seed[seed].unstack()).mean(axis=1) for seed in runs.seed}
        curve = _interpolated(pd.DataFrame(seeds))
        curves[arm] = curve.iloc[np.linspace(0, len(curve) - 1, min(len(curve), MAX_CURVE_POINTS)).astype(int)]
    return curves


def _interpolated(columns: pd.DataFrame) -> pd.DataFrame:
    """Interpolate each column at the steps that the others were logged at, over the span that they all cover."""
    return columns.sort_index().interpolate("index", limit_area="inside").dropna()


def _figures(
    curves: dict[str, pd.DataFrame],
    by_seed: dict[str, dict[str, float]],
    grids: dict[str, np.ndarray],
    compared: pd.DataFrame,
    question: Question,
) -> Iterator[Drawing]:
    looks, score = layout.looks(by_seed), question.score

    def scores(width: float) -> Figure:
        figure, (axis,) = layout.rows_figure(width, list(by_seed), [""], score)
        for row, (arm, seeds) in enumerate(by_seed.items()):
            plots.seeds_in_row(axis, row, list(seeds.values()), looks[arm])
        axis.set_xlim(layout.around(score for seeds in by_seed.values() for score in seeds.values()))
        plots.seeds_key(figure, {})
        return figure

    def lines(seeds: dict[str, pd.DataFrame], x: str, y: str, share: bool = False) -> Callable[[float], Figure]:
        series = [(arm, looks[arm], seeds[arm]) for arm in looks if len(seeds.get(arm, ()))]
        return partial(plots.lines, series=series, x=x, y=y, share=share)

    yield Drawing("scores", f"Final {score}. {plots.SEEDS}", scores)
    if compared.ci_low.notna().any() and len(compared) <= MAX_DRAWN:
        labels = [f"{a} against {b}" for a, b in zip(compared.a, compared.b, strict=True)]
        name = f"Difference in {score}"
        draw = partial(plots.forest, labels=labels, compared={"": compared}, margin=question.rule.margin, name=name)
        yield Drawing("differences", f"Differences in final {score}. {plots.WHISKERS}", draw)
    if any(len(curve) for curve in curves.values()):
        yield Drawing("curves", f"Learning curves. {plots.BANDS}", lines(curves, "Step", score))
    if grids:
        caption = f"Performance profiles: the share of tasks above each score. {plots.BANDS}"
        yield Drawing("profiles", caption, lines(across_tasks.profiles(grids), score, "Share of tasks above", True))
