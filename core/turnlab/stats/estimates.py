"""Intervals, tests and power analysis over training seeds, which are a study's only independent samples."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special  # scipy.stats would add most of a second to each command

ALPHA, POWER = 0.05, 0.8
MOST_SEEDS = 1000
BY_SEED = " (by seed)"  # ends the name of a column with each seed's value, which CSV files leave out
UNDECIDED = "undecided"
Bounds = tuple[float, float]  # the lowest and highest possible value
UNBOUNDED: Bounds = (-math.inf, math.inf)
RATE: Bounds = (0, 1)


def of_differences(bounds: Bounds) -> Bounds:
    """Return the bounds of the difference between two scores that each lie within `bounds`."""
    return bounds[0] - bounds[1], bounds[1] - bounds[0]


class PValues(NamedTuple):
    difference: float  # the null hypothesis is that there is no difference
    equivalence: float  # the null hypothesis is that the difference is beyond the margin


@dataclass(frozen=True)
class Estimate:
    """An estimated mean or difference, with a standard error that follows Student's t distribution."""

    value: float
    seeds: int  # for a difference, those of the arm with fewer
    error: float = math.nan
    freedom: float = math.nan  # the degrees of freedom
    exact_p: float = math.nan  # of the sign or permutation test, which is used if the seeds do not vary
    values: tuple[float, ...] = ()  # one for each seed, where there are such
    bounds: Bounds = UNBOUNDED  # at which the interval is cut off

    @classmethod
    def of_mean(cls, values: ArrayLike, bounds: Bounds = UNBOUNDED) -> "Estimate":
        sample = np.asarray(values, dtype=float)
        seeds = len(sample)
        if seeds < 2:
            return cls(sample.mean() if seeds else math.nan, seeds)
        error = sample.std(ddof=1) / math.sqrt(seeds)
        return cls(sample.mean(), seeds, error, seeds - 1, 2 * 0.5**seeds, tuple(sample), bounds)

    @classmethod
    def welch(cls, a: ArrayLike, b: ArrayLike) -> "Estimate":
        """Estimate the difference between the means of two independent samples, whose variances may differ."""
        first, second = cls.of_mean(a), cls.of_mean(b)
        value, seeds = first.value - second.value, min(first.seeds, second.seeds)
        if seeds < 2:
            return cls(value, seeds)
        if not first.varies and not second.varies:
            total = first.seeds + second.seeds
            return cls(value, seeds, 0.0, total - 2, 2 / math.comb(total, seeds))
        error = math.hypot(first.error, second.error)
        return cls(value, seeds, error, error**4 / (first.error**4 / first.freedom + second.error**4 / second.freedom))

    @classmethod
    def difference(cls, a: Mapping[Any, float], b: Mapping[Any, float], paired: bool) -> "Estimate":
        """Estimate `a` minus `b`, from their scores by seed. Pairing leaves out the seeds that only one of them has."""
        if paired:
            return cls.of_mean([score - b[seed] for seed, score in a.items() if seed in b])
        return cls.welch(list(a.values()), list(b.values()))

    def within(self, bounds: Bounds) -> "Estimate":
        return replace(self, bounds=bounds)

    def interval(self) -> tuple[float, float]:
        """Return the 95% Student t interval. A bootstrap would be far too narrow on a few seeds."""
        if math.isnan(self.freedom):
            return math.nan, math.nan
        half = _quantile(self.freedom) * self.error
        return float(max(self.value - half, self.bounds[0])), float(min(self.value + half, self.bounds[1]))

    def test(self, margin: float | None) -> PValues:
        """Test this difference against 0, and by two one-sided tests against ± `margin`."""
        size = abs(self.value)
        if not self.varies:
            return PValues(self.exact_p if size > 1e-12 else math.nan, math.nan)
        equivalence = special.stdtr(self.freedom, (size - margin) / self.error) if margin else math.nan
        return PValues(2 * special.stdtr(self.freedom, -size / self.error), equivalence)

    @property
    def spread(self) -> float:
        """Return the standard deviation over seeds."""
        return self.error * math.sqrt(self.seeds)

    def columns(self, name: str, prefix: str | None = None) -> dict[str, Any]:
        """Return the value, its interval and each seed's value, by the names of their columns in a data frame."""
        (low, high), prefix = self.interval(), f"{name}_" if prefix is None else prefix
        return {name: self.value, f"{prefix}ci_low": low, f"{prefix}ci_high": high, f"{name}{BY_SEED}": self.values}

    @property
    def varies(self) -> bool:
        """Say whether the seeds differ. Discrete scores can all be equal by chance, and a t test then gives p = 0."""
        return self.error > 1e-12 * max(abs(self.value), 1e-3)


@cache
def _quantile(freedom: float) -> float:
    return float(special.stdtrit(freedom, 1 - ALPHA / 2))


def means_and_intervals(seeds: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean of each row of [points, seeds], and from three seeds on the ends of its t interval."""
    counts = np.isfinite(seeds).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.nansum(seeds, 1) / counts
        errors = np.sqrt(np.nansum((seeds - means[:, None]) ** 2, 1) / (counts - 1) / counts)
    halves = errors * [_quantile(count - 1) if count > 2 else math.nan for count in counts]
    return means, np.maximum(means - halves, bounds[0]), np.minimum(means + halves, bounds[1])


def holm(p_values: ArrayLike) -> list[float]:
    """Adjust a family of p-values by Holm's method. A NaN still counts towards the size of the family."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw)  # statsmodels' version takes no NaN, and is slow
    adjusted = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return list(adjusted[np.argsort(order)])


@dataclass(frozen=True)
class Decision:
    """The verdict on one comparison, and its p-values after Holm's correction."""

    verdict: str = UNDECIDED  # `better` here means that the difference is above 0
    p_adjusted: float = math.nan
    p_equivalent: float = math.nan

    def verdict_if(self, better: str) -> str:
        """Return the verdict for a score of which `higher` or `lower` is better."""
        opposites = {"better": "worse", "worse": "better"} if better == "lower" else {}
        return opposites.get(self.verdict, self.verdict)


def decide(differences: Sequence[Estimate], p_values: Sequence[PValues]) -> list[Decision]:
    """Give each comparison of one family its verdict, after Holm's correction."""
    p_adjusted, p_equivalent = holm([p.difference for p in p_values]), holm([p.equivalence for p in p_values])
    decisions = []
    for difference, p, q in zip(differences, p_adjusted, p_equivalent, strict=True):
        direction = "better" if difference.value > 0 else "worse"
        decisions.append(Decision(direction if p < ALPHA else "equivalent" if q < ALPHA else UNDECIDED, p, q))
    return decisions


def judge(differences: Sequence[Estimate], margin: float | None, looks: int = 1) -> list[Decision]:
    """Test one family of comparisons. Each p is multiplied by `looks`, the times that the growing data were tested."""
    return decide(differences, [PValues(*np.multiply(looks, each.test(margin))) for each in differences])


def seeds_needed(difference: Estimate, margin: float | None, level: float) -> float:
    """Return how many seeds show a difference or equivalence with `POWER`, if the observed mean and spread are true."""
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
    return _seeds_for_effect_size(round(size / spread, 2), level / 2)


@cache
def _seeds_for_effect_size(effect: float, level: float) -> float:
    def has_power(seeds: int) -> bool:
        shift, critical = effect * math.sqrt(seeds), special.stdtrit(seeds - 1, 1 - level)
        return not special.nctdtr(seeds - 1, shift, critical) > 1 - POWER  # it is NaN far out in the tail

    return 2 + bisect.bisect_left(range(2, MOST_SEEDS), True, key=has_power) if has_power(MOST_SEEDS) else math.inf


def unseen_failure_rate(seeds: int) -> float:
    """Return the 95% upper bound on a failure rate, if none of this many seeds failed. For five seeds it is 45%."""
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
    freedom = max(1.0, freedom)
    least_error = over_seeds.error * _quantile(over_seeds.freedom) / _quantile(freedom)
    return Estimate(over_seeds.value, seeds, max(error, least_error), freedom)
