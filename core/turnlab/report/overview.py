"""Says what a study's arms and tasks are, briefly enough for the first screen of its page."""

from collections.abc import Sequence

from turnlab.report.view import View

MAX_GOAL = 120  # characters of the example task


def overview(view: View) -> dict[str, str]:
    """Return a line on the arms and one on the task, by their headings."""
    results = view.results
    factors = [
        f"{view.label(factor)} ({first_few([view.level(factor, level) for level in view.levels_of(factor)])})"
        for factor in results.factors
        if view.grid
    ]
    extra = first_few([view.arm(arm) for arm in view.arms if arm not in view.grid], "; ")
    arms = "; and ".join(filter(None, [" × ".join(factors), extra]))
    seeds = len({run.seed for run in results.runs})
    task = first_few(list(view.test_sets.values()), "; ", 2) + "."
    goals = (sample["goal"] for run in results.runs for samples in run.samples.values() for sample in samples)
    if goal := next(goals, ""):
        task += f" For example: “{goal[:MAX_GOAL]}{'…' * (len(goal) > MAX_GOAL)}”"
    return {"Arms": f"{arms}, with {seeds} seed{'s' * (seeds != 1)}.", "Task": task}


def first_few(names: Sequence[str], separator: str = ", ", count: int = 8) -> str:
    """Join the first `count` names, and say how many more there are."""
    return separator.join([*names[:count], *[f"and {len(names) - count} more"] * (len(names) > count)])
