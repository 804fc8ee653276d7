"""The figures of test episodes: how they ended, how long they were, and scores by a task's difficulty."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from turnlab.analysis import per_task
from turnlab.analysis.primaries import numbers
from turnlab.report import plots
from turnlab.report.arrangement import Arrangement, Data, joined
from turnlab.report.layout import COLOURS, Look
from turnlab.report.plots import BEFORE, Axis, Categories, Drawing, Line, Stack
from turnlab.report.view import View, natural
from turnlab.store.metrics import k_of
from turnlab.store.results import MAX_DRAWN

MAX_ENDINGS = 8  # the rarer ones are drawn together
MIN_TASKS = 5  # for a point of `steps_needed`
MAX_BARS = 60  # in a panel; `tags` is a heat map if it would have more
EPISODES = "Test episodes (%)"


def figures(view: View, arranged: Arrangement, data: Data) -> Iterator[Drawing]:
    """Yield each of these figures that has something to show."""
    tasks, endings, options = data["tasks"], data["endings"], view.options
    if endings.ending[endings.ending != "won"].nunique() > 1:
        yield _failures(view, arranged, endings)
    if view.metric in tasks and len(tasks := tasks.dropna(subset=view.metric)) and f"tag/{options.by}" in tasks:
        tagged = tasks.assign(x=per_task.tag_values(tasks, options.by))
        if fits_bars(arranged, tagged.x):
            yield _by_difficulty(view, arranged, tagged, "tags", view.label(options.by or ""))
        if f"tag/{options.and_by}" in tasks:
            yield from _two_tags(view, arranged, tagged.assign(y=per_task.tag_values(tasks, options.and_by)))
    if "fewest_steps" in tasks and view.metric in tasks:
        won = tasks.assign(x=per_task.steps_needed(tasks))
        won = won[won.groupby(["test_set", "x"]).task.transform("nunique") >= MIN_TASKS]
        if len(won := won[won.groupby("test_set").x.transform("nunique") > 1]):
            drawing = _by_difficulty(
                view, arranged, won.assign(x=won.x.map("{:g}".format)), "steps_needed", "steps needed"
            )
            drawing.caption += " A task needs the fewest steps in which any run won it. Tasks that no run won are left"
            drawing.caption += f" out, and so are points of fewer than {MIN_TASKS} tasks."
            yield drawing
    if (after := endings[endings.when == "after"].dropna(subset="steps")).steps.nunique() > 2:
        yield _steps(view, arranged, after.astype({"steps": int}))
    if data["runs"].filter(regex=r"^pass@(?!1$)\d+$").notna().any(axis=None):
        yield _pass_at_k(view, arranged, data["runs"].dropna(subset="success"))


def fits_bars(arranged: Arrangement, values: pd.Series) -> bool:
    """Say whether a tag's values suit lines, as numbers do, or are few enough for a bar for each arm."""
    count = values.nunique()
    return bool(len(numbers(values.unique())) == count or count * max(map(len, arranged.panels.values())) <= MAX_BARS)


def _by_test_set(view: View, frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the title and the rows of each test set that has any."""
    for name in dict.fromkeys([*view.test_sets, *view.results.test_sets]):
        if len(own := frame[frame.test_set == name]):
            yield view.title(name, "success") if len(view.results.test_sets) > 1 else "", own


def _percentages(endings: pd.DataFrame, rows: list[str], column: str) -> pd.DataFrame:
    """Return the percentage of episodes with each value of a column of endings.csv, as means over seeds."""
    counts = endings.groupby([*rows, "seed", column]).episodes.sum().unstack(fill_value=0)
    return (100 * counts.div(counts.sum(axis=1), axis=0)).groupby(rows).mean()


def _failures(view: View, arranged: Arrangement, endings: pd.DataFrame) -> Drawing:
    counts = endings[endings.ending != "won"].groupby("ending").episodes.sum()
    kinds = sorted(counts.nlargest(MAX_ENDINGS).index)
    colours = dict(zip(kinds, COLOURS[:6] + COLOURS[7:], strict=False))  # the palette's grey is too like the next two
    colours |= ({"other": "0.4"} if len(counts) > MAX_ENDINGS else {}) | {"won": "0.88"}
    drawn = endings.ending.where(endings.ending.isin(list(colours)), "other")
    rows = endings.assign(ending=drawn, arm=endings.arm.map(arranged.arms.index))
    tables = [(title, _percentages(own, ["arm", "when"], "ending")) for title, own in _by_test_set(view, rows)]
    caption = "How test episodes ended, as means over seeds."
    caption += " The thin bar is before RL, and the thick one after it." if (endings.when == "before").any() else ""
    if any(kind.endswith((": loop", ": invalid actions")) for kind in kinds):
        caption += " An episode is a loop if its last turns repeat, unless at least half of its actions were invalid."
    labels = [view.arm(arm) for arm in arranged.arms]
    return Drawing("failures", caption, partial(plots.shares, rows=labels, colours=colours, tables=tables, x=EPISODES))


def _by_difficulty(view: View, arranged: Arrangement, tasks: pd.DataFrame, name: str, x: str) -> Drawing:
    """Draw the headline, and its gain if it has any, for each value in the column `x` of these rows of tasks.csv."""
    ys, stacks, is_numeric = {view.metric: arranged.headline()}, [], len(numbers(tasks.x.unique())) == tasks.x.nunique()
    gains = tasks[view.metric] - tasks.get(f"{view.metric}_start", tasks[view.metric])
    word = "change" if view.rule.better == "lower" else "gain"
    if name == "tags" and gains.abs().max() > 0:
        ys["gain"] = Axis(f"{word.title()} in RL ({view.unit.name or view.measure()})")
    for title, own in _by_test_set(view, tasks.assign(gain=gains.where(tasks.arm.isin(view.results.trained)))):
        counts = own.groupby(["x", "arm"]).task.nunique().groupby("x").max()
        in_order = {value: float(index) for index, value in enumerate(sorted(counts.index, key=natural))}
        place = numbers(counts.index) if is_numeric else in_order
        ticks = {at: f"{value}\n({counts[value]})" for value, at in place.items()}
        means = view.unit.factor * own.assign(x=own.x.map(place)).groupby(["arm", "x", "seed"])[list(ys)].mean()
        for panel, arms in arranged.panels_with(set(own.arm)):
            kind: plots.Kind = "band" if is_numeric else "bars"
            lines = [[Line(arranged.looks[arm], means.loc[arm][y].unstack(), kind) for arm in arms] for y in ys]
            stacks.append(Stack(joined(title, panel), lines, ticks))
    caption = f"{view.measure()}{f', and its {word} in RL,' * (len(ys) - 1)} by {x}. Brackets count the test tasks. "
    caption += plots.MEANS if is_numeric else f"Bars are means, and whiskers {plots.INTERVALS}"
    key = [(label, look if is_numeric else look | plots.SWATCH) for label, look in arranged.key(set(tasks.arm))]
    return Drawing(name, caption, partial(plots.curves, stacks=stacks, x=f"{x} (tasks)", ys=[*ys.values()], key=key))


def _two_tags(view: View, arranged: Arrangement, tasks: pd.DataFrame) -> Iterator[Drawing]:
    """Yield a heat map for each arm and test set, of the headline by the columns `x` and `y` of these tasks."""
    by_seed = tasks.groupby(["test_set", "arm", "x", "y", "seed"])[view.metric].agg(["mean", "size"])
    cells = by_seed.groupby(level=[0, 1, 2, 3]).agg({"mean": "mean", "size": "max"}).reset_index()
    texts = [f"{view.unit.write(mean)} ({size})" for mean, size in zip(cells["mean"], cells["size"], strict=True)]
    maps = [
        (joined(title, view.arm(arm)), own[own.arm == arm])
        for title, own in _by_test_set(view, cells.assign(_value=view.unit.factor * cells["mean"], _text=texts))
        for arm in filter(set(own.arm).__contains__, arranged.arms)
    ]
    x, y = (
        Categories(column, view.label(tag or ""), {value: value for value in sorted(cells[column], key=natural)})
        for column, tag in (("x", view.options.by), ("y", view.options.and_by))
    )
    if max(len(maps), len(x.ticks), len(y.ticks)) <= MAX_DRAWN:
        caption = f"{view.measure()} by {x.label} and {y.label}, as means over seeds. Brackets count the test tasks."
        draw = partial(plots.heat_maps, maps=maps, y=y, x=x, scale=arranged.headline(), least=0.29)
        yield Drawing("two_tags", caption, draw)


def _steps(view: View, arranged: Arrangement, endings: pd.DataFrame) -> Drawing:
    """Draw each arm's histogram of the test episodes' lengths, as an outline."""
    looks: dict[str, Look] = {arm: look | {"marker": ""} for arm, look in arranged.in_one_panel().items()}
    looks, stacks = {arm: look for arm, look in looks.items() if arm in set(endings.arm)}, []
    for title, own in _by_test_set(view, endings):
        steps = range(own.steps.min() - 1, own.steps.max() + 2)  # an empty bin at each end closes the outline
        shares = _percentages(own, ["arm"], "steps").reindex(columns=steps, fill_value=0).T
        lines = [Line(looks[arm] | {"drawstyle": "steps-mid"}, shares[[arm]], "marks") for arm in shares]
        stacks.append(Stack(title, [lines], {step: str(step) for step in steps[1:-1]}))
    key, ys = [(view.arm(arm), look) for arm, look in looks.items()], [Axis(EPISODES, (0, 100))]
    caption = "Histograms of the number of steps in a test episode, won or not, as means over seeds."
    return Drawing("steps", caption, partial(plots.curves, stacks=stacks, x="Steps", ys=ys, key=key))


def _pass_at_k(view: View, arranged: Arrangement, runs: pd.DataFrame) -> Drawing:
    names, stacks = dict(sorted(({k_of(name): name for name in filter(k_of, runs)} | {1: "success"}).items())), []
    for title, own in _by_test_set(view, runs):
        after, before = (
            100
            * own.set_index(["arm", "seed"])
            .reindex(columns=[name + end for name in names.values()])
            .T.set_axis(list(names))
            for end in ("", "_start")
        )
        after, looks = after.dropna(how="all"), arranged.looks
        for panel, arms in arranged.panels_with(set(own.arm)) if len(after) > 1 else ():
            lines = [Line(looks[arm], after[arm], "band") for arm in arms]
            for arm in filter(view.results.trained.__contains__, arms):
                lines.append(Line(BEFORE | {"color": looks[arm]["color"]}, before[arm], "marks"))
            stacks.append(Stack(joined(title, panel), [lines], {k: str(k) for k in after.index}))
    key = arranged.key(set(runs.arm)) + [("before RL", BEFORE)] * bool(view.results.trained)
    caption = f"pass@k: the share of test tasks that are won in at least one of k attempts. {plots.MEANS}"
    ys = [Axis("pass@k (%)", (0, 100))]
    return Drawing("pass_at_k", caption, partial(plots.curves, stacks=stacks, x="Attempts, k", ys=ys, key=key))
