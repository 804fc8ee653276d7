"""Uncertainty over training seeds, which are the only independent samples that a study has."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats
from statsmodels.stats.weightstats import CompareMeans

ALPHA, POWER = 0.05, 0.8
MOST_SEEDS = 1000
BY_SEED = " (by seed)"  # ends the name of a column that holds a tuple, and that only tables read
UNDECIDED = "undecided"
Bounds = tuple[float, float]  # of all the values that there can be
UNBOUNDED: Bounds = (-math.inf, math.inf)
RATE: Bounds = (0, 1)


def of_differences(bounds: Bounds) -> Bounds:
    """Return the bounds of a difference between two scores that have these."""
    return bounds[0] - bounds[1], bounds[1] - bounds[0]


def interval(values: ArrayLike, bounds: Bounds = UNBOUNDED) -> tuple[float, float]:
    """The 95% Student t interval of the mean; a bootstrap is far too narrow on a few seeds. One seed gives none."""
    return Estimate.of_mean(values).within(bounds).interval()


class PValues(NamedTuple):
    apart: float  # against "there is no difference"
    within: float  # against "the difference is beyond the margin"


@dataclass(frozen=True)
class Estimate:
    """A value whose error follows Student's t."""

    value: float
    seeds: int  # of the arm with fewer, if there are two
    error: float = math.nan
    freedom: float = math.nan
    chance: float = math.nan  # of a difference with one sign in every seed, if the arms are alike
    values: tuple[float, ...] = ()  # each seed's own, where it has one
    bounds: Bounds = UNBOUNDED  # at which its interval is cut off

    @classmethod
    def of_mean(cls, values: ArrayLike) -> "Estimate":
        sample = np.asarray(values, dtype=float)
        if len(sample) < 2:
            return cls(sample.mean() if len(sample) else math.nan, len(sample))
        count = len(sample)
        return cls(
            sample.mean(), count, sample.std(ddof=1) / math.sqrt(count), count - 1, 2 * 0.5**count, tuple(sample)
        )

    @classmethod
    def welch(cls, a: ArrayLike, b: ArrayLike) -> "Estimate":
        first, second = cls.of_mean(a), cls.of_mean(b)
        value, seeds = first.value - second.value, min(first.seeds, second.seeds)
        if seeds < 2:
            return cls(value, seeds)
        if not first.varies and not second.varies:
            total = first.seeds + second.seeds
            return cls(value, seeds, 0.0, total - 2, 2 / math.comb(total, seeds))
        both = CompareMeans.from_data(np.asarray(a, dtype=float), np.asarray(b, dtype=float))
        return cls(value, seeds, both.std_meandiff_separatevar, both.dof_satt())

    @classmethod
    def difference(cls, a: Mapping[Any, float], b: Mapping[Any, float], paired: bool) -> "Estimate":
        """`a` less `b`, each by seed. Pairs leave out the seeds that only one has."""
        if paired:
            return cls.of_mean([score - b[seed] for seed, score in a.items() if seed in b])
        return cls.welch(list(a.values()), list(b.values()))

    def within(self, bounds: Bounds) -> "Estimate":
        return replace(self, bounds=bounds)

    def interval(self) -> tuple[float, float]:
        if math.isnan(self.freedom):
            return math.nan, math.nan
        half = _quantile(self.freedom) * self.error
        return float(max(self.value - half, self.bounds[0])), float(min(self.value + half, self.bounds[1]))

    def test(self, margin: float | None) -> PValues:
        """Test this difference against 0, and by two one-sided tests against ± `margin`."""
        size = abs(self.value)
        if not self.varies:
            return PValues(self.chance if size > 1e-12 else math.nan, math.nan)
        within = special.stdtr(self.freedom, (size - margin) / self.error) if margin else math.nan
        return PValues(2 * special.stdtr(self.freedom, -size / self.error), within)

    @property
    def spread(self) -> float:
        """The standard deviation over seeds."""
        return self.error * math.sqrt(self.seeds)

    def columns(self, name: str, prefix: str | None = None) -> dict[str, Any]:
        """For a CSV file, except the last, which is for tables."""
        (low, high), prefix = self.interval(), f"{name}_" if prefix is None else prefix
        return {name: self.value, f"{prefix}ci_low": low, f"{prefix}ci_high": high, f"{name}{BY_SEED}": self.values}

    @property
    def varies(self) -> bool:
        """Scores are discrete, so they can all be equal by chance. A t test would then give a p of 0."""
        return self.error > 1e-12 * max(abs(self.value), 1e-3)


@cache
def _quantile(freedom: float) -> float:
    return float(stats.t.ppf(1 - ALPHA / 2, freedom))


def holm(p_values: ArrayLike) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at `ALPHA`. A missing one still counts."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw)  # statsmodels' own takes no NaN, and collects all garbage at each call
    adjusted = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return list(adjusted[np.argsort(order)])


@dataclass(frozen=True)
class Finding:
    verdict: str  # `better` here means that the difference is above 0
    p_adjusted: float
    p_equivalent: float  # adjusted too

    def verdict_if(self, better: str) -> str:
        """Return the verdict for a score of which `higher` or `lower` is better."""
        opposites = {"better": "worse", "worse": "better"} if better == "lower" else {}
        return opposites.get(self.verdict, self.verdict)


def findings(differences: Sequence[Estimate], p_values: Sequence[PValues]) -> list[Finding]:
    """Give each comparison of one family its verdict, after Holm's correction."""
    apart, within = holm([each.apart for each in p_values]), holm([each.within for each in p_values])
    found = []
    for each, p, q in zip(differences, apart, within, strict=True):
        direction = "better" if each.value > 0 else "worse"
        found.append(Finding(direction if p < ALPHA else "equivalent" if q < ALPHA else UNDECIDED, p, q))
    return found


def judge(differences: Sequence[Estimate], margin: float | None, looks: int = 1) -> list[Finding]:
    """Test one family of comparisons. If the data were looked at several times as they grew, each p is multiplied."""
    return findings(differences, [PValues(*np.multiply(looks, each.test(margin))) for each in differences])


def seeds_needed(difference: Estimate, margin: float | None, level: float) -> float:
    """Return the seeds that reach either verdict with `POWER`, if the difference and spread seen so far are true."""
    size = abs(difference.value)
    if not difference.varies:  # the sign test, if every further seed is the same again
        is_testable = difference.values and size > 1e-12
        return max(difference.seeds + 1, math.floor(math.log2(2 / level)) + 1) if is_testable else math.nan
    needed = seeds_to_detect(size, difference.spread, level)
    if margin and size < margin:  # each of the two tests is one-sided
        needed = min(needed, seeds_to_detect(margin - size, difference.spread, 2 * level))
    return max(difference.seeds + 1, needed)


def seeds_to_detect(size: float, spread: float, level: float) -> float:
    """Return the seeds with which a two-sided paired t test at `level` finds a difference of `size` with `POWER`."""
    return _seeds(round(size / spread, 2), level / 2)


def unseen_failure_rate(seeds: int) -> float:
    """Return the highest rate of failures that could well show in none of this many seeds: 45% for five."""
    return float(1 - ALPHA ** (1 / seeds))


def over_seeds_and_tasks(scores: np.ndarray) -> Estimate:
    """Estimate the mean of [seeds, tasks], with the tasks taken as a random sample too.

    Seeds and tasks are crossed random effects, so the variance is (MS_seed + max(0, MS_task − MS_residual)) / (seeds ×
    tasks), with Satterthwaite's degrees of freedom. The interval is never narrower than that over seeds alone.
    """
    (seeds, tasks), over_seeds = scores.shape, Estimate.of_mean(scores.mean(1))
    if min(seeds, tasks) < 2:
        return Estimate(over_seeds.value, seeds)
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    freedoms = np.array([seeds - 1, tasks - 1, (seeds - 1) * (tasks - 1)])
    of_seeds, of_tasks = tasks * scores.mean(1).var(ddof=1), seeds * scores.mean(0).var(ddof=1)
    squares = np.array([of_seeds, of_tasks, -(residuals**2).sum() / freedoms[2]])
    if of_tasks + squares[2] <= 1e-12 * of_tasks:
        return Estimate(over_seeds.value, seeds, over_seeds.error, over_seeds.freedom)
    error, freedom = math.sqrt(squares.sum() / scores.size), squares.sum() ** 2 / (squares**2 / freedoms).sum()
    least_error = over_seeds.error * _quantile(over_seeds.freedom) / _quantile(freedom := max(1.0, freedom))
    return Estimate(over_seeds.value, seeds, max(error, least_error), freedom)


@cache
def _seeds(effect: float, level: float) -> float:
    def enough(seeds: int) -> bool:
        shift, critical = effect * math.sqrt(seeds), special.stdtrit(seeds - 1, 1 - level)
        return not special.nctdtr(seeds - 1, shift, critical) > 1 - POWER  # NaN far out in the tail

    if not enough(MOST_SEEDS):
        return math.inf
    return 2 + bisect.bisect_left(range(2, MOST_SEEDS), True, key=enough)
