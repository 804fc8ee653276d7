"""A study's tables, as cells of plain text that each format then escapes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.answer import Outcome
from turnlab.analysis.predictions import DOES_NOT_APPLY
from turnlab.report.page import EXPLORATORY, Table
from turnlab.report.tuning_text import what_was_tuned
from turnlab.report.units import HEADER, POINTS, Unit, brackets_note, cells, method
from turnlab.report.view import View, natural
from turnlab.stats.estimates import RATE, UNDECIDED, Estimate, judge
from turnlab.store.metrics import is_of_test_tasks, is_speed, k_of, sign_of
from turnlab.types import End

DENSITY = "reward.density"
MEANS = "Mean ± 95% Student t interval over seeds."
Data = dict[str, pd.DataFrame]  # by the name of the CSV file
Row = dict[Any, Any]
Columns = dict[str, Callable[[Row], str]]  # by heading: the function that writes a row's cell


def tables(view: View, data: Data, across: str, outcomes: Sequence[Outcome]) -> list[Table]:
    """Return the tables in the order of table.tex. `across` names what counts as a task, such as "3 test sets"."""
    made = [_predictions(view, data["predictions"])]
    made += [_matrix(view, data["summary"])] if len(view.test_sets) > 2 else []
    for test_set in view.test_sets:
        made += [_summary(view, test_set, _rows(data["summary"], test_set))]
        made += [*_exploratory(view, test_set, data), *_endings(view, test_set)]
    made += [*_across_tasks(view, data, across), _budgets(view, data["summary"]), *_densities(view), _workflows(view)]
    # These come last, since papers refer to the others by their numbers. The page shows them first.
    made += [_matrix(view, data["summary"])] if len(view.test_sets) == 2 else []
    made += [_primaries(view, outcomes, data["answer"])]
    provisional = "Provisional. " if any(run.status == "pending" for run in view.results.runs) else ""
    for table in made:
        caption = view.options.captions.get(table.name, table.caption)
        if table.caption.startswith(EXPLORATORY) and not caption.startswith(EXPLORATORY):
            caption = f"{EXPLORATORY}. {caption}"
        table.caption = provisional + caption + brackets_note(itertools.chain(*table.rows))
    return [table for table in made if table.rows]


def _rows(frame: pd.DataFrame, test_set: str) -> list[Row]:
    return frame[frame.test_set == test_set].to_dict("records") if len(frame) else []


def _by_arm(view: View, caption: str, header: list[str], rows: dict[str, list[str]], name: str = "") -> Table:
    """Make a table with a row for each arm, whose first columns name the arm."""
    named = [[*view.arm_cells(arm), *rows[arm]] for arm in view.arms if arm in rows]
    return Table(caption, [*view.arm_header(), *header], named, len(view.arm_header()), name=name)


def _mark_best(view: View, table: Table, column: int, test_set: str) -> Table:
    """Mark a column's best arm, and those not told apart from it. The table has a row for each arm."""
    finals, sign = frames.finals(view.results, test_set), sign_of(view.rule.better)
    means = {row: sign * fmean(finals[arm].values()) for row, arm in enumerate(view.arms) if finals[arm]}
    if len(means) > 1:
        top = max(means, key=means.__getitem__)
        others = [row for row in means if not math.isclose(means[row], means[top])]
        leads = {row: Estimate.difference(finals[view.arms[top]], finals[view.arms[row]], True) for row in others}
        tested = {row: lead for row, lead in leads.items() if lead.seeds > 1}
        verdicts = zip(tested, judge(list(tested.values()), None, view.rule.looks), strict=True)
        table.marks |= {(row, column): True for row in means if row not in others}
        table.marks |= {(row, column): False for row, each in verdicts if each.verdict == UNDECIDED}
    return table


def _written(columns: Columns, rows: list[Row]) -> dict[str, list[str]]:
    return {row["arm"]: [write(row) for write in columns.values()] for row in rows}


def _pair(view: View, row: Row) -> list[str]:
    return [view.arm(row["a"]), view.against(row["a"], row["b"])]


def _name(view: View, table: str, test_set: str) -> str:
    """Return the name by which report.captions knows a table. Those of the first test set need no suffix."""
    is_first, full_name = test_set == next(iter(view.test_sets)), f"{table}/{test_set}"
    return table if is_first and full_name not in view.options.captions else full_name


def _ratio(value: float) -> str:
    return "no reward" if math.isinf(value) else Unit(1, 2).write(value)


def _whole_number(value: float) -> str:
    return "-" if math.isnan(value) else "never" if math.isinf(value) else f"{value:,.0f}"


def _seeds(row: Row) -> str:
    trouble = [f"{row[status]} {status}" for status in ("diverged", "failed", "pending") if row[status]]
    return f"{row['n']} ({', '.join(trouble)})" if trouble else str(row["n"])


def _primaries(view: View, outcomes: Sequence[Outcome], answer: pd.DataFrame) -> Table:
    lines, rows = [], answer.to_dict("records")
    for primary, row in zip((each.primary for each in outcomes), rows, strict=True):
        measure = view.primary_measure(primary) + (" (lower is better)" if primary.better == "lower" else "")
        measure += " (chosen afterwards)" if row["chosen_afterwards"] else ""
        sides = view.side(primary.arm), view.side(primary.against)
        lines.append([*sides, measure, *cells(row, view.unit_of(primary.metric))])
    tested = method(replace(view.rule, better="higher"), view.unit, rows)  # each row says if lower is better
    caption = f"The primary comparisons, which answer the question, {tested}"
    return Table(caption, ["arm", "against", "measure", *HEADER], lines, 4, name="answer")


def _predictions(view: View, predicted: pd.DataFrame) -> Table:
    lines = []
    for row in predicted[predicted.verdict != DOES_NOT_APPLY].to_dict("records"):
        unit, sign = POINTS if row["of"] == "training" else view.unit, ""
        if isinstance(row["above"], str):
            wanted, sign = f"above {view.against(row['arm'], row['above'])}", "+"
        else:
            bound = "at_least" if pd.notna(row["at_least"]) else "at_most"
            wanted = f"{bound.replace('_', ' ')} {unit.write(row[bound])}"
        measured = unit.of(row, "mean", "", sign)
        lines.append([row["says"], view.arm(row["arm"]), f"{row['of']}: {wanted}", row["verdict"], measured])
    caption = (
        f"Predictions. final is {view.measure()} after RL, and training the mean success (%) of all batches. Each "
        "verdict goes by the mean over seeds, which is shown ± its 95% interval."
    )
    header = ["prediction", "arm", "expected", "verdict", "measured"]
    return Table(caption, header, lines, 4, prose=True, name="predictions")


def _matrix(view: View, summary: pd.DataFrame) -> Table:
    """Make the table of arms against test sets."""
    cell = {(row["arm"], row["test_set"]): view.unit.of(row, "mean", "") for row in summary.to_dict("records")}
    rows = {arm: [cell[arm, name] for name in view.test_sets] for arm in view.arms}
    header = list(map(view.title, view.test_sets))
    table = _by_arm(view, f"{view.measure()} on each test set. {MEANS}", header, rows, "test_sets")
    for column, test_set in enumerate(view.test_sets, table.text_columns):
        _mark_best(view, table, column, test_set)
    return table


def _summary(view: View, test_set: str, rows: list[Row]) -> Table:
    unit, caption = view.unit, f"{view.measure()} on {view.test_sets[test_set]}. {MEANS}"
    columns: Columns = {
        "seeds": _seeds,
        "start": lambda row: unit.write(row["start"]),
        "mean" if is_speed(view.metric) else "final": lambda row: unit.of(row, "mean", ""),
        "worst seed": lambda row: unit.write(row["worst_of_seeds"]),
        "best seed": lambda row: unit.write(row["best_of_seeds"]),
        "gain": lambda row: unit.of(row, "gain", sign="+"),
    }
    if is_speed(view.metric) or (view.results.program and all(math.isnan(row["start"]) for row in rows)):
        del columns["start"], columns["gain"]
    if view.metric == "to_threshold":
        caption += " A seed that never got there counts as taking them all."
    if is_of_test_tasks(view.metric):
        lists = {run.tasks[test_set]["list"] for run in view.results.runs if test_set in run.tasks}
        tasks = min((len(view.results.task_lists[index]) for index in lists), default=0)
        if any(_tasks_matter(row, tasks) for row in rows):
            columns["over tasks"] = lambda row: unit.span(row["tasks_ci_low"], row["tasks_ci_high"])
            caption += " The interval over tasks allows for the choice of test tasks too."
        for name in filter(k_of, rows[0]):
            if name != view.metric and any(pd.notna(row[name]) for row in rows):
                columns[name] = partial(POINTS.of, name=name)
    if DENSITY in view.results.factors and not view.results.program:
        columns["steps/reward"] = lambda row: _ratio(row["steps_per_reward"])
    for name, before_rl in (("published start", True), ("published", False)):
        if published := view.published(test_set, before_rl):
            columns[name] = partial(_published, {arm: unit.factor * score for arm, score in published.items()})
    if "published" in columns:
        caption += f" {view.published_note()}"
    table = _by_arm(view, caption, list(columns), _written(columns, rows), _name(view, "summary", test_set))
    return _mark_best(view, table, table.text_columns + list(columns).index("worst seed") - 1, test_set)


def _published(scores: dict[str, float], row: Row) -> str:
    """Write an arm's published score with the digits that its paper gives."""
    return f"{scores[row['arm']]:g}" if row["arm"] in scores else POINTS.write(math.nan)


def _tasks_matter(row: Row, tasks: int) -> bool:
    over_seeds, over_both = (row["ci_low"], row["ci_high"]), (row["tasks_ci_low"], row["tasks_ci_high"])
    return row["n"] > 2 and frames.tasks_matter(tasks, over_seeds, over_both)


def _exploratory(view: View, test_set: str, data: Data) -> Iterator[Table]:
    """Yield the tables of comparisons, of effects, and of the scores and comparisons by tag."""
    unit, where, tag = view.unit, view.test_sets[test_set], view.label(view.options.by or "")
    in_unit = f" in {unit.name}" if unit.name else ""

    rows = sorted(_rows(data["comparisons"], test_set), key=lambda row: view.arms.index(row["a"]))
    caption = f"{EXPLORATORY}: differences{in_unit} on {where}, {method(view.rule, unit, rows)}"
    lines = [[*_pair(view, row), *cells(row, unit)] for row in rows]
    yield Table(caption, ["arm", "against", *HEADER], lines, 3, name=_name(view, "comparisons", test_set))

    rows = _rows(data["effects"], test_set)
    caption = f"{EXPLORATORY}: main effects and interactions{in_unit} on {where}, averaged over the other factors and "
    caption += method(view.rule, unit, rows)
    lines = [[row["label"], *cells(row, unit)] for row in rows]
    yield Table(caption, ["effect", *HEADER], lines, 2, name=_name(view, "effects", test_set))

    rows = _rows(data["tag_summary"], test_set)
    rows.sort(key=lambda row: (natural(row["tag"]), view.arms.index(row["arm"])))
    lines = [[row["tag"], *view.arm_cells(row["arm"]), str(row["n"]), unit.of(row, "mean", "")] for row in rows]
    header = [tag, *view.arm_header(), "seeds", "final"]
    yield Table(f"{view.measure()} by {tag}, on {where}. {MEANS}", header, lines, len(header) - 2)

    rows = sorted(_rows(data["tag_comparisons"], test_set), key=lambda row: natural(row["tag"]))
    caption = f"{EXPLORATORY}: differences by {tag} on {where}, {method(view.rule, unit, rows)}"
    lines = [[row["tag"], *_pair(view, row), *cells(row, unit)] for row in rows]
    yield Table(caption, [tag, "arm", "against", *HEADER], lines, 4)


def _endings(view: View, test_set: str) -> Iterator[Table]:
    """Yield the table of how episodes ended, if they failed in several ways or the environment broke down."""
    seen = {end for run in view.results.runs for end in run.ends.get(test_set, {})}
    if End.ENV_FAULT not in seen and len(seen - {End.WON}) < 2:
        return
    kinds, rows = [end for end in End if end in seen], {}
    for arm, runs in view.results.runs_by_arm().items():
        counts = [run.ends[test_set] for run in runs if test_set in run.ends]
        shares = ([each.get(kind, 0) / sum(each.values()) for each in counts] for kind in kinds)
        rows[arm] = [POINTS.of(Estimate.of_mean(seeds, RATE).columns("mean"), "mean") for seeds in shares]
    caption = f"How episodes ended (%) after RL, on {view.test_sets[test_set]}. {MEANS}"
    if End.ENV_FAULT in seen:
        caption += " This table has every episode, and the others leave out the tasks that could not start."
    yield _by_arm(view, caption, [kind.replace("_", " ") for kind in kinds], rows)


def _workflows(view: View) -> Table:
    lines, runs = [], view.results.runs_by_arm()
    for arm in filter(runs.get, view.arms):
        for each in min(runs[arm], key=lambda run: run.seed).workflows:
            lines.append([view.arm(arm), ", ".join(each["fields"]), " → ".join(each["steps"]), f"{each['value']:.2f}"])
    caption = (
        "The best workflow that each arm's first seed learned for each set of fields. Its value is a running mean "
        "of its demonstration's episodes, from -1 for losses to 1 for wins."
    )
    return Table(caption, ["arm", "fields", "workflow", "value"], lines, 3, prose=True)


def _across_tasks(view: View, data: Data, over: str) -> Iterator[Table]:
    rows = {row["arm"]: [view.unit.of(row, "iqm")] for row in data["iqm"].to_dict("records")}
    yield _by_arm(view, f"{view.measure()} across {over}, ± 95% t interval over seeds.", ["interquartile mean"], rows)
    lines = [[*_pair(view, row), Unit(1, 2).of(row, "improvement")] for row in data["improvement"].to_dict("records")]
    caption = f"{EXPLORATORY}: the chance that a run beats one of the other arm on one of {over}"
    yield Table(f"{caption}, ± 95% t interval over seeds.", ["arm", "against", "P(improvement)"], lines, 2)


def _budgets(view: View, summary: pd.DataFrame) -> Table:
    """Make the table of what each arm's RL cost, and how fast it learned."""

    def reached(row: Row) -> str:
        episodes = _whole_number(row["to_threshold"])
        return "-" if math.isnan(row["auc"]) else f"{episodes} ({row['reached']} of {row['n']})"

    program, threshold = view.results.program, view.results.threshold
    columns: Columns = {"steps" if program else "episodes": lambda row: _whole_number(row["episodes"])}
    if "tokens" in summary and view.contexts_differ():
        columns["tokens"] = lambda row: _whole_number(row["tokens"])
    columns |= {
        "seconds": lambda row: _whole_number(row["seconds"]),
        "AUC": partial(view.unit_of("auc").of, name="auc"),
    }
    what = f", and its mean {view.measure('score')}" if program else " in RL, and its mean validation success (%)"
    caption = f"A run's budget{what} over that, ± 95% t interval over seeds."
    if view.is_on_training_tasks("auc", ""):
        caption += " Validation was on training tasks."
    if threshold is not None and summary.auc.notna().any():
        columns[f"steps to {threshold:g}" if program else f"episodes to {100 * threshold:g}%"] = reached
        caption += " The last column is the median, with the seeds that got there."
    if any(run.scored for run in view.results.runs):
        caption += " These are of the whole run, also where earlier weights were scored."
    caption = f"{caption} {what_was_tuned(view)}".rstrip()
    rows = _written(columns, summary.drop_duplicates("arm").to_dict("records"))
    return _by_arm(view, caption, list(columns), rows, "budget")


def _densities(view: View) -> Iterator[Table]:
    """Yield the table of steps per reward for each reward.density, if several arms share a density."""
    if DENSITY in view.results.factors and not view.results.program and len(view.arms) > len(view.levels_of(DENSITY)):
        density, lines = view.results.settings("reward", "density"), []
        for level in dict.fromkeys(density[arm] for arm in view.arms if density[arm]):
            runs = [run for run in view.results.runs if density[run.arm] == level]
            lines.append([view.level(DENSITY, level), _ratio(frames.steps_per_reward(runs))])
        header = [view.label(DENSITY), "steps per reward"]
        yield Table("Measured steps per reward, over all training episodes.", header, lines, 1)
