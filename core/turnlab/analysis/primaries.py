"""Finds the arms that a comparison is about, and the default primary comparisons of a study that names none."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from turnlab.store.results import MAX_DRAWN, Presentation, Primary, StudyResults

Cell = dict[str, str]  # a level for each of some factors
ARM = "arm"  # stands for an extra arm's name in a cell; no factor may be called this
BATCH = 5  # the number of seeds that seeds=auto adds at a time


def looks(cap: int) -> list[int]:
    """Return the numbers of seeds at which seeds=auto tests the primary comparisons, such as [5, 10, 12] for 12."""
    return [*range(BATCH, cap, BATCH), cap]


def matching(side: Cell, arms: dict[str, Cell]) -> list[str]:
    """List the arms that have all the levels in `side`."""
    return [name for name, levels in arms.items() if side.items() <= levels.items()]


def matched_pairs(arm: Cell, against: Cell, arms: dict[str, Cell]) -> list[tuple[str, str]]:
    """Pair each arm that matches `arm` with each that matches `against` and has the same levels of other factors.

    An extra arm matches only a side that names it, even if an override has given it that side's levels.
    """
    ours, theirs = ([n for n in matching(side, arms) if (ARM in arms[n]) == (ARM in side)] for side in (arm, against))
    if not ours or not theirs:
        return []
    unnamed = list(arms[ours[0]].keys() & arms[theirs[0]].keys() - {*arm, *against})
    partners = defaultdict(list)
    for a in ours:
        partners[tuple(arms[a][factor] for factor in unnamed)].append(a)
    return [(a, b) for b in theirs for a in partners[tuple(arms[b][factor] for factor in unnamed)] if a != b]


def default_primaries(
    arms: dict[str, Cell], comparisons: Sequence[Sequence[str]], report: Presentation, test_set: str
) -> list[Primary]:
    """Compare the first factor's levels with the baseline, or else the extra arms with it, on the headline metric.

    `comparisons` holds each arm with its baseline. The first factor is the first in which any such two differ.
    A study with more than `MAX_DRAWN` such comparisons has no obvious question, and gets none.
    """
    pairs = [(arms[a], arms[b]) for a, b in comparisons]
    factors = dict.fromkeys(factor for cell in arms.values() for factor in cell if factor != ARM)
    varying = [name for name in factors if len({cell[name] for cell in arms.values() if name in cell}) > 1]
    sides = next(filter(None, (_differing_in(factor, pairs) for factor in varying)), pairs)
    distinct = {frozenset((repr(a), repr(b))): (a, b) for a, b in sides}
    if len(distinct) > MAX_DRAWN:
        return []
    return [
        Primary(a, b, matched_pairs(a, b, arms), report.metric, test_set, report.better, default=True)
        for a, b in distinct.values()
    ]


def _differing_in(factor: str, pairs: list[tuple[Cell, Cell]]) -> list[tuple[Cell, Cell]]:
    """Return the two sides of each pair that differs in this factor alone, or whose baseline is an extra arm."""
    sides = []
    for a, b in pairs:
        if ARM not in a and ARM in b:
            sides.append(({factor: a[factor]}, {ARM: b[ARM]}))
        elif ARM not in a and [name for name in a if a[name] != b[name]] == [factor]:
            sides.append(({factor: a[factor]}, {factor: b[factor]}))
    return sides


def cells_of(results: StudyResults) -> dict[str, Cell]:
    """Return each arm's levels, and under `ARM` the name of an extra arm."""
    levels = {name: arm["levels"] for name, arm in results.arms.items()}
    grid = {name: cell for name, cell in levels.items() if cell and len(cell) == len(results.factors)}
    if len({frozenset(cell.items()) for cell in grid.values()}) < len(grid):  # an override gave extra arms levels
        grid = {name: cell for name, cell in grid.items() if {*name.split(", ")} <= {*name_of(cell).split(", ")}}
    return {name: cell if name in grid else cell | {ARM: name} for name, cell in levels.items()}


def grid_of(results: StudyResults) -> dict[str, Cell]:
    """Return the levels of each arm that is a combination of the factors, and so is not an extra arm."""
    return {arm: cell for arm, cell in cells_of(results).items() if ARM not in cell}


def name_of(side: Cell) -> str:
    return ", ".join(level if factor == ARM else f"{factor}={level}" for factor, level in side.items())


def numbers(levels: Iterable[str]) -> dict[str, float]:
    """Return the value of each of a factor's levels that is a number, in rising order. Of equal ones, keep one."""
    found = {float(level): level for level in levels if re.fullmatch(r"[-+]?\d*\.?\d{1,18}(e[-+]?\d\d?)?", level)}
    return {level: value for value, level in sorted(found.items())}
