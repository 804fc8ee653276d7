"""A study's tables, as plain text cells that each format then escapes."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import HEADER, POINTS, Unit, brackets_note, cells, method
from turnlab.report import predictions
from turnlab.report.page import Table
from turnlab.report.view import View, natural
from turnlab.stats.estimates import RATE, Estimate
from turnlab.store.metrics import is_of_test_tasks, is_speed, k_of
from turnlab.types import End

DENSITY = "reward.density"
BARS = "Mean ± 95% Student t interval over seeds."
EXPLORATORY = "Exploratory"  # starts the caption of every comparison but the primary ones
Data = dict[str, pd.DataFrame]
Row = dict[Any, Any]


def tables(view: View, data: Data, across: str, primaries: Table) -> list[Table]:
    """Return them in the order of table.tex. `across` says what the measures across tasks are over."""
    made = [_matrix(view, data["summary"])] if len(view.test_sets) > 2 else []
    for test_set in view.test_sets:
        made += _on_test_set(
            view,
            test_set,
            {
                name: _rows(frame, test_set)
                for name, frame in data.items()
                if name in ("summary", "comparisons", "effects")
            },
        )
        made += [*_tagged(view, test_set, data), *_endings(view, test_set)]
    made += [*_across(view, data, across), _speeds(view, data["summary"]), *_densities(view), *_workflows(view)]
    if len(view.test_sets) == 2:  # last, since papers refer to the others by their numbers. The page has it first.
        made.append(_matrix(view, data["summary"]))
    made.append(primaries)  # for the same reason
    made = [predictions.table(view, data["predictions"]), *made] if len(data["predictions"]) else made
    provisional = "Provisional. " * any(run.status == "pending" for run in view.results.runs)
    for table in made:
        caption = view.options.captions.get(table.name, table.caption)
        if table.caption.startswith(EXPLORATORY) and not caption.startswith(EXPLORATORY):
            caption = f"{EXPLORATORY}. {caption}"
        table.caption = provisional + caption + brackets_note(itertools.chain(*table.rows))
    return [table for table in made if table.rows]


def _rows(frame: pd.DataFrame, test_set: str) -> list[Row]:
    return frame[frame.test_set == test_set].to_dict("records") if len(frame) else []


def _ratio(value: float) -> str:
    return "-" if math.isnan(value) else "no reward" if math.isinf(value) else f"{value:.2f}"


def _seeds(row: Row) -> str:
    trouble = [f"{row[status]} {status}" for status in ("diverged", "failed", "pending") if row[status]]
    return f"{row['n']} ({', '.join(trouble)})" if trouble else str(row["n"])


def _by_arm(view: View, caption: str, header: list[str], rows: dict[str, list[str]], name: str = "") -> Table:
    named = [[*view.cells(arm), *rows[arm]] for arm in view.arms if arm in rows]
    return Table(caption, [*view.heading(), *header], named, len(view.heading()), name=name)


def _matrix(view: View, summary: pd.DataFrame) -> Table:
    cell = {(row["arm"], row["test_set"]): view.unit.of(row, "mean", "") for row in summary.to_dict("records")}
    rows = {arm: [cell[arm, name] for name in view.test_sets] for arm in view.arms}
    header = [view.word(name) + " (on training tasks)" * view.repeats(view.metric, name) for name in view.test_sets]
    return _by_arm(view, f"{view.measure()} on each test set. {BARS}", header, rows, "test_sets")


def _on_test_set(view: View, test_set: str, data: dict[str, list[Row]]) -> Iterator[Table]:
    unit, where, published = view.unit, view.test_sets[test_set], view.published(test_set)
    is_first = test_set == next(iter(view.test_sets))  # whose tables also go by the bare names
    name_of = {
        table: table if is_first and f"{table}/{test_set}" not in view.options.captions else f"{table}/{test_set}"
        for table in ("summary", "comparisons", "effects")
    }
    columns: dict[str, Callable[[Row], str]] = {
        "seeds": _seeds,
        "start": lambda row: unit.write(row["start"]),
        "final": lambda row: unit.of(row, "mean", ""),
        "worst seed": lambda row: unit.write(row["worst_of_seeds"]),
        "best seed": lambda row: unit.write(row["best_of_seeds"]),
        "gain": lambda row: unit.of(row, "gain", sign="+"),
    }
    caption = f"{view.measure()} on {where}. {BARS}"
    if is_speed(view.metric):
        columns = {"mean" if name == "final" else name: write for name, write in columns.items()}
        del columns["start"], columns["gain"]
        caption += " A seed that never got there counts as taking them all." * (view.metric == "to_threshold")
    if _tasks_matter(view, test_set, data["summary"]):
        columns["over tasks"] = _over_tasks(unit)
        caption += " The interval over tasks allows for the choice of test tasks too."
    for name in data["summary"][0]:
        if (
            k_of(name)
            and view.metric != name
            and is_of_test_tasks(view.metric)
            and not all(math.isnan(row[name]) for row in data["summary"])
        ):
            columns[name] = partial(POINTS.of, name=name)
    if DENSITY in view.results.factors:
        columns["steps/reward"] = lambda row: _ratio(row["steps_per_reward"])
    if published:
        columns["published"] = lambda row: Unit(100, 0).write(published.get(row["arm"], math.nan))
    header, rows = list(columns), {row["arm"]: [write(row) for write in columns.values()] for row in data["summary"]}
    yield _by_arm(
        view, f"{caption} {view.published_note()}" if published else caption, header, rows, name_of["summary"]
    )

    points = f" in {unit.name}" * bool(unit.name)
    found = {(row["a"], row["b"]): cells(row, unit) for row in data["comparisons"]}
    lines = [[view.arm(a), view.against(a, b), *found[a, b]] for a, b in view.pairs]
    caption = f"Exploratory: differences{points} on {where}, {method(view.rule, unit, data['comparisons'])}"
    yield Table(caption, ["arm", "against", *HEADER], lines, 3, name=name_of["comparisons"])

    lines = [[row["label"], *cells(row, unit)] for row in data["effects"]]
    caption = f"Exploratory: main effects and interactions{points} on {where}, averaged over the other factors and "
    caption += method(view.rule, unit, data["effects"])
    yield Table(caption, ["effect", *HEADER], lines, 2, name=name_of["effects"])


def _tasks_matter(view: View, test_set: str, summary: list[Row]) -> bool:
    lists = {run.tasks[test_set]["list"] for run in view.results.runs if test_set in run.tasks}
    tasks = min((len(view.results.task_lists[index]) for index in lists), default=0)
    return any(
        frames.tasks_matter(tasks, (row["ci_low"], row["ci_high"]), (row["tasks_ci_low"], row["tasks_ci_high"]))
        for row in summary
        if "tasks_ci_low" in row and row["n"] > 2
    )


def _over_tasks(unit: Unit) -> Callable[[Row], str]:
    return lambda row: "-" if math.isnan(row["tasks_ci_low"]) else unit.span(row["tasks_ci_low"], row["tasks_ci_high"])


def _tagged(view: View, test_set: str, data: Data) -> Iterator[Table]:
    tag, where = view.word(view.options.by or ""), view.test_sets[test_set]
    means = sorted(
        _rows(data["tag_summary"], test_set), key=lambda row: (natural(row["tag"]), view.arms.index(row["arm"]))
    )
    rows = [[row["tag"], *view.cells(row["arm"]), str(row["n"]), view.unit.of(row, "mean", "")] for row in means]
    header = [tag, *view.heading(), "seeds", "final"]
    yield Table(f"{view.measure()} by {tag}, on {where}. {BARS}", header, rows, len(header) - 2)
    compared = sorted(_rows(data["tag_comparisons"], test_set), key=lambda row: natural(row["tag"]))
    rows = [
        [row["tag"], view.arm(row["a"]), view.against(row["a"], row["b"]), *cells(row, view.unit)] for row in compared
    ]
    caption = f"Exploratory: differences by {tag} on {where}, {method(view.rule, view.unit, compared)}"
    yield Table(caption, [tag, "arm", "against", *HEADER], rows, 4)


def _endings(view: View, test_set: str) -> Iterator[Table]:
    """The causes of failure. Where the environment broke down, also success with that counted as one of them."""
    ends = {
        arm: [run.ends[test_set] for run in own if test_set in run.ends]
        for arm, own in frames.by_arm(view.results).items()
    }
    kinds = [end for end in End if any(end in counts for own in ends.values() for counts in own)]
    if End.ENV_FAULT in kinds or len(set(kinds) - {End.WON}) > 1:
        shares = {
            arm: [[counts.get(kind, 0) / sum(counts.values()) for counts in own] for kind in kinds]
            for arm, own in ends.items()
        }
        rows = {
            arm: [POINTS.of(Estimate.of_mean(seeds).within(RATE).columns("mean"), "mean") for seeds in own]
            for arm, own in shares.items()
        }
        caption = f"How episodes ended (%) after RL, on {view.test_sets[test_set]}. {BARS}"
        if End.ENV_FAULT in kinds:
            caption += " This table has every episode, and the others leave out the tasks that could not start."
        yield _by_arm(view, caption, [kind.replace("_", " ") for kind in kinds], rows)


def _workflows(view: View) -> Iterator[Table]:
    rows = []
    for arm in view.arms:
        first = min((run for run in view.results.runs if run.arm == arm), key=lambda run: run.seed, default=None)
        for each in first.workflows if first else []:
            rows.append([view.arm(arm), ", ".join(each["fields"]), " → ".join(each["steps"]), f"{each['value']:.2f}"])
    if rows:
        caption = (
            "The best workflow that each arm's first seed learned for each set of fields. Its value is a running mean "
            "of its demonstration's episodes, from -1 for losses to 1 for wins."
        )
        yield Table(caption, ["arm", "fields", "workflow", "value"], rows, 3, prose=True)


def _across(view: View, data: Data, over: str) -> Iterator[Table]:
    rows = {row["arm"]: [view.unit.of(row, "iqm")] for row in data["iqm"].to_dict("records")}
    bars = "± 95% t interval over seeds."
    yield _by_arm(view, f"{view.measure()} across {over}, {bars}", ["interquartile mean"], rows)
    lines = [
        [view.arm(row["a"]), view.against(row["a"], row["b"]), Unit(1, 2).of(row, "improvement")]
        for row in data["improvement"].to_dict("records")
    ]
    caption = f"Exploratory: the chance that a run beats one of the other arm on one of {over}, {bars}"
    yield Table(caption, ["arm", "against", "P(improvement)"], lines, 2)


def _speeds(view: View, summary: pd.DataFrame) -> Table:
    def whole(value: float) -> str:
        return "-" if math.isnan(value) else "never" if math.isinf(value) else f"{value:,.0f}"

    def reached(row: Row) -> str:
        return "-" if math.isnan(row["auc"]) else f"{whole(row['to_threshold'])} ({row['reached']} of {row['n']})"

    threshold = view.results.threshold if summary.auc.notna().any() else None
    costs = ["episodes", *["tokens"] * ("tokens" in summary and view.contexts_differ()), "seconds"]
    rows = {
        row["arm"]: [*(whole(row[cost]) for cost in costs), POINTS.of(row, "auc")]
        + ([reached(row)] if threshold else [])
        for row in summary.drop_duplicates("arm").to_dict("records")
    }
    caption = "A run's budget in RL, and its mean validation success (%) over that, ± 95% t interval over seeds."
    caption += " Validation was on training tasks." * view.repeats("auc", "")
    header = [*costs, "AUC"]
    if threshold:
        caption += " The last column is the median, with the seeds that got there."
        header.append(f"episodes to {100 * threshold:g}%")
    if any(run.scored for run in view.results.runs):
        caption += " These are of the whole run, also where earlier weights were scored."
    if trials := set(view.results.tuning.get("trials", {}).values()) - {None}:
        caption += f" Each arm's settings are the best of {' or '.join(map(str, sorted(trials)))} trials."
    return _by_arm(view, caption, header, rows, "budget")


def _densities(view: View) -> Iterator[Table]:
    """With one arm to a density, the first table has said it."""
    results = view.results
    if DENSITY in results.factors and len(view.arms) > len(view.levels_of(DENSITY)):
        density = {name: results.arms[name]["config"]["reward"]["density"] for name in view.arms}
        own = {level: [run for run in results.runs if density[run.arm] == level] for level in set(density.values())}
        rows = [
            [view.level(DENSITY, d), _ratio(frames.steps_per_reward(own[d]))] for d in dict.fromkeys(density.values())
        ]
        header = [view.word(DENSITY), "steps per reward"]
        yield Table("Measured steps per reward, over all training episodes.", header, rows, 1)
