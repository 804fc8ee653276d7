"""The figures of what was logged during training."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from turnlab.report import plots
from turnlab.report.arrangement import Arrangement
from turnlab.report.layout import Look, looks
from turnlab.report.plots import Axis, Drawing, Line, Stack
from turnlab.report.view import View, natural
from turnlab.store.metrics import is_rate, split_of
from turnlab.store.results import MAX_DRAWN

X_LABELS = {"episodes": "RL episodes", "updates": "Updates", "seconds": "Seconds"}
X_LABELS |= {"steps": "Thousands of steps", "tokens": "Thousands of tokens"}
TRAINING_LABELS = {"success": "Training success (%)", "steps": "Steps in a training batch"}


def figures(view: View, arranged: Arrangement, logs: pd.DataFrame) -> Iterator[Drawing]:
    """Yield the figures that are drawn from `logs`, which has the scored runs' rows of curves.csv."""
    if not logs.episodes.any():
        return
    options, logged = view.options, [str(name) for name in logs.dropna(axis=1, how="all")]
    curves, how = _Curves(view, arranged, logs), plots.BANDS if options.seed_lines else plots.MEANS
    if options.smooth > 1:
        how += f" Each seed's curve is a centred moving average of {options.smooth} points, or fewer near its ends."

    def drawing(name: str, caption: str, metrics: list[str], x: str = options.x) -> Drawing:
        return Drawing(name, f"{caption} {how}", partial(curves.by_arm, metrics, x))

    wanted = dict.fromkeys(options.curves or [view.results.validated, view.metric])
    if metrics := [name for name in wanted if name in logged]:
        yield drawing("curves", "Learning curves.", metrics)
        if "seconds" in logs:
            caption = "Learning against wall time, each point at its seeds' mean time."
            yield drawing("time", caption, metrics[:1], "seconds")
        if "tokens" in logs and view.contexts_differ():
            caption = "Learning against the tokens in the contexts and replies of all turns so far."
            yield drawing("tokens", caption, metrics[:1], "tokens")
    tag = options.by or "part"  # a mixture whose headline is a learning speed has no report.by
    by_tag = sorted((name for name in logged if name.startswith(f"validation_success/{tag}=")), key=natural)
    if 1 < len(by_tag) <= MAX_DRAWN / len(arranged.panels):
        caption = f"Validation success by {view.label(tag)}. {how}"
        yield Drawing("tag_curves", caption, partial(curves.by_tag, tag, by_tag))
    if (length := "response_length") in logged and logs[length].max() > 1.1 * logs[length].min():
        yield drawing(length, "The mean length of a reply in training, with its reasoning.", [length])
    for name, what in (("reasoning", "The share of training turns"), ("reasoning_words", "The length of turns")):
        if columns := [column for column in logged if column.startswith(f"{name}/")]:
            yield drawing(name, f"{what} whose reasoning matches each expression, in a sample of each update.", columns)
    if "judged_success" in logged:
        caption = (
            "Success in training by the judge's word, and in truth. Where the judged rises and the true does not, the "
            f"policy is learning to please its judge. {how}"
        )
        yield Drawing("judged", caption, curves.judged)


class _Curves:
    """Draws logged metrics as the report's settings ask."""

    def __init__(self, view: View, arranged: Arrangement, logs: pd.DataFrame) -> None:
        self.view, self.options, self.arranged = view, view.options, arranged
        totals = logs.reindex(columns=["steps", "tokens"]).fillna(0).groupby([logs.arm, logs.seed]).cumsum() / 1000
        logs = logs.join(logs.assign(updates=logs["update"], **totals).filter(X_LABELS).add_prefix("x/"))
        self.logs = {str(arm): own.set_index(["update", "seed"]) for arm, own in logs.groupby("arm")}
        self.panels = arranged.panels_with(self.logs)

    def by_arm(self, metrics: Sequence[str], x: str, width: float) -> Figure:
        """Draw a row of the arms' panels for each metric."""
        stacks = [Stack(title, [self._panel(arms, metric, x) for metric in metrics]) for title, arms in self.panels]
        return self._draw(width, stacks, x, list(map(self._axis, metrics)), self._key(metrics))

    def by_tag(self, tag: str, metrics: Sequence[str], width: float) -> Figure:
        """Draw the arms' panels for each value of a tag."""
        x, stacks = self.options.x, []
        for metric in metrics:
            name = f"{self.view.label(tag)} {metric.removeprefix(f'validation_success/{tag}=')}"
            for title, arms in self.panels:
                stacks.append(Stack(f"{name}\n{title}".strip(), [self._panel(arms, metric, x)]))
        return self._draw(width, stacks, x, [self._axis("validation_success")], self._key(metrics))

    def judged(self, width: float) -> Figure:
        """Draw true and judged success, in a panel for each arm that has a judge."""
        by_metric, x = looks(["success", "judged_success"]), self.options.x
        stacks = [
            Stack(self.view.arm(arm), [[self._line(look, arm, metric, x) for metric, look in by_metric.items()]])
            for arm in self.view.arms
            if arm in self.logs and self.logs[arm].judged_success.notna().any()
        ]
        key = list(zip(("true", "judged"), by_metric.values(), strict=True))
        return self._draw(width, stacks, x, [Axis(TRAINING_LABELS["success"], (0, 100))], key)

    def _key(self, metrics: Sequence[str]) -> list[tuple[str, Look]]:
        """Return the legend of the arms that have a curve. One without RL has no metric of training."""
        return self.arranged.key([arm for arm, logs in self.logs.items() if logs[list(metrics)].count().any()])

    def _panel(self, arms: Sequence[str], metric: str, x: str) -> list[Line]:
        lines = (self._line(self.arranged.looks[arm], arm, metric, x) for arm in arms)
        return [line for line in lines if len(line.seeds)]

    def _line(self, look: Look, arm: str, metric: str, x: str) -> Line:
        """Return an arm's curve of a metric. A diverged run keeps its last value."""
        logs = self.logs[arm]
        seeds = logs[metric].unstack().dropna(how="all").ffill() * (100 if is_rate(metric) else 1)
        for window in [seeds.rolling(n, center=True) for n in range(3, min(self.options.smooth, len(seeds)) + 1, 2)]:
            seeds = window.mean().fillna(seeds)  # near the ends, a point keeps the mean of the widest window that fits
        places = logs[f"x/{x}"].groupby("update").mean().loc[seeds.index]
        seeds = seeds.set_axis(places)
        return Line(
            look,
            seeds[seeds.index > 0] if self.options.log_x else seeds,
            "seeds" if self.options.seed_lines else "band",
        )

    def _axis(self, metric: str) -> Axis:
        view = self.view
        label = view.axis_label(metric) if split_of(metric) == "validation" else view.measure(metric)
        is_headline = metric.endswith(view.metric) and metric != "steps"
        return self.arranged.axis(metric, TRAINING_LABELS.get(metric, label), is_headline)

    def _draw(self, width: float, stacks: list[Stack], x: str, ys: list[Axis], key: list[tuple[str, Look]]) -> Figure:
        program = self.view.results.program
        figure = plots.curves(width, stacks, (program["step"] or "Step") if program else X_LABELS[x], ys, key)
        if self.options.log_x:
            figure.axes[0].set_xscale("log")
            low, high = figure.axes[0].get_xlim()
            if high < 100 * low:  # with fewer than two of these ticks in view, Matplotlib takes evenly spaced ones
                figure.axes[0].xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            figure.axes[0].xaxis.set(major_formatter="{x:g}", minor_formatter="")
        else:
            figure.axes[0].set_xlim(left=0)
        return figure
