"""The group-sequential test behind `seeds=auto`.

The scores are looked at after each batch of seeds, and a comparison stops at the first look that decides it. The 5% is
spread over the looks by the Pocock-type spending function of Lan and DeMets (1983),

    spent(t) = alpha * ln(1 + (e - 1) * t),    where t is the share of the cap's seeds that has been used.

It spends early, since a study of five seeds with a large effect is the usual case. The published bounds are for a known
variance, and are slightly too loose for a t test on few seeds. So the bounds here are found for the t statistic itself.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import special

from turnlab.stats.estimates import ALPHA, UNDECIDED, Decision, Estimate, PValues, decide

SIMULATIONS = 400_000  # the number of simulated studies from which the bounds are read


@cache
def levels(looks: tuple[int, ...], alpha: float) -> list[float]:
    """Return the p-value below which each look finds a difference, so that all looks together err at the rate `alpha`.

    `looks` holds the number of seeds at each. For looks at 5, 10, 15 and 20 seeds, the levels are 0.016 to 0.018.
    """
    if len(looks) == 1:
        return [alpha]
    rng, found = np.random.default_rng(0), []
    sums, squares = np.zeros(SIMULATIONS), np.zeros(SIMULATIONS)  # of the simulated studies that have not stopped
    for before, seeds in itertools.pairwise((0, *looks)):
        new, share = seeds - before, _spent(seeds / looks[-1], alpha) - _spent(before / looks[-1], alpha)
        batch = rng.normal(0, math.sqrt(new), len(sums))
        sums, squares = sums + batch, squares + batch**2 / new + rng.gamma((new - 1) / 2, 2, len(sums))
        t = np.abs(sums) / np.sqrt((seeds * squares - sums**2) / (seeds - 1))
        # Two standard errors fewer may stop than the share allows, so that the simulation errs on the safe side.
        may_stop = max(0, share * SIMULATIONS - 2 * math.sqrt(share * SIMULATIONS))
        bound = np.quantile(t, 1 - may_stop / len(t)) if before and may_stop else math.inf
        found.append(max(share, float(2 * special.stdtr(seeds - 1, -bound))))
        goes_on = t < -special.stdtrit(seeds - 1, found[-1] / 2)
        sums, squares = sums[goes_on], squares[goes_on]
    return found


def _spent(share_of_seeds: float, alpha: float) -> float:
    return alpha * math.log(1 + (math.e - 1) * share_of_seeds)


def penalties(looks: Sequence[int], family: int) -> list[float]:
    """Return the factor by which each look's p-values are multiplied, before Holm's correction over the family."""
    strictest = ALPHA / family
    return [strictest / level for level in levels(tuple(looks), strictest)]


def judge_in_batches(
    family: Sequence[Sequence[Estimate]], margins: Sequence[float | None], looks: Sequence[int]
) -> list[tuple[Estimate, Decision]]:
    """Return each comparison's estimate and decision at the look that decided it, or else at its latest look.

    `family` holds each comparison's estimates at the looks that it has reached, of which there is at least one. A
    comparison keeps the smallest p-value of its looks so far, which lets Holm's method pass the level of a decided
    comparison on to the others (Maurer and Bretz, 2013).
    """
    latest, decisions = [estimates[0] for estimates in family], [Decision()] * len(family)
    smallest = [PValues(math.nan, math.nan)] * len(family)
    for look, penalty in enumerate(penalties(looks, len(family))):
        for index, estimates in enumerate(family):
            if decisions[index].verdict == UNDECIDED and look < len(estimates):
                latest[index] = estimates[look]
                p_values = np.multiply(penalty, estimates[look].test(margins[index]))
                smallest[index] = PValues(*np.fmin(smallest[index], p_values))
        updated = zip(decisions, decide(latest, smallest), strict=True)
        decisions = [new if old.verdict == UNDECIDED else old for old, new in updated]
    return list(zip(latest, decisions, strict=True))
