"""Measures and tests a study's primary comparisons: the rows of answer.csv."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd

from turnlab.analysis import comparisons, frames, primaries
from turnlab.stats import estimates, sequential
from turnlab.stats.estimates import ALPHA, UNDECIDED, Decision, Estimate
from turnlab.store.metrics import split_of
from turnlab.store.results import SCORED, Primary, StudyResults

COLUMNS = ["arm", "against", "metric", "test_set", *comparisons.COLUMNS, "arm_mean", "against_mean"]
COLUMNS += ["tasks_ci_low", "tasks_ci_high", "chosen_afterwards"]
MOST_SEEDS_SIMULATED = 100  # with more seeds than this, the last look of seeds=auto hardly gets stricter
UNTESTED = Decision()


@dataclass
class Outcome:
    """The scores, difference and verdict of one primary comparison."""

    primary: Primary
    scores: pd.DataFrame  # for each seed that counts, the mean of the side `arm` and of the side `against`
    difference: Estimate
    margin: float | None
    decision: Decision = UNTESTED
    seeds_needed: float = math.nan
    wants_batch: int = 0  # under seeds=auto: the seeds that its arms must have before it is looked at again
    over_tasks: Estimate | None = None  # the difference, with the test tasks taken as a random sample too
    tasks: int = 0

    @property
    def verdict(self) -> str:
        return self.decision.verdict_if(self.primary.better)

    @property
    def chosen_afterwards(self) -> bool:
        """Say whether the comparison was chosen after any of its seeds had already been scored."""
        return not set(self.scores.index) <= set(self.primary.foreseen)


def primaries_of(results: StudyResults) -> list[Primary]:
    """Return the stored primaries. A results file that has no such entry gets the default ones."""
    if results.primary is not None:
        return results.primary
    cells, first_set = primaries.cells_of(results), next(iter(results.test_sets))
    return primaries.default_primaries(cells, results.comparisons, results.report, first_set)


def shares_unit(results: StudyResults, metric: str) -> bool:
    """Say whether a metric is in the headline's unit, as the margin is."""
    alike = {metric, results.report.metric}
    return len(alike) == 1 or all(map(results.is_rate, alike)) or alike == {"score", "auc"}


def seeds_for(needed_at: Callable[[float], float], results: StudyResults, family: int) -> float:
    """Return how many seeds decide a primary comparison in a family of this size, whatever the others show.

    `needed_at` gives the seeds for a significance level. Under seeds=auto, more seeds make the last look stricter.
    """
    seeds = needed_at(ALPHA / family)
    for _ in range(2 if results.looks else 0):
        if math.isfinite(seeds):
            looks = primaries.looks(min(int(seeds), MOST_SEEDS_SIMULATED))
            seeds = needed_at(ALPHA / family / sequential.penalties(looks, family)[-1])
    return seeds


def outcomes(results: StudyResults) -> list[Outcome]:
    """Test the primary comparisons, as one family for Holm's correction."""
    family = []
    for primary in primaries_of(results):
        scores = _side_scores(results, primary)
        margin = results.margin if shares_unit(results, primary.metric) else None
        family.append(Outcome(primary, scores, _difference(results, scores, primary), margin))
    if results.looks and family:
        _judge_in_batches(results, family)
    else:
        p_values = [each.difference.test(each.margin) for each in family]
        decisions = estimates.decide([each.difference for each in family], p_values)
        for each, decision in zip(family, decisions, strict=True):
            each.decision = decision
    for each in family:
        if each.verdict == UNDECIDED:
            needed_at = partial(estimates.seeds_needed, each.difference, each.margin)
            each.seeds_needed = seeds_for(needed_at, results, len(family))
        if (by_task := _differences_by_task(results, each)) is not None:
            each.over_tasks = estimates.over_seeds_and_tasks(by_task).within(each.difference.bounds)
            each.tasks = by_task.shape[1]
    return family


def _side_scores(results: StudyResults, primary: Primary) -> pd.DataFrame:
    """Return the mean score of each side of a comparison, for every seed that all of the compared arms have."""
    finals = frames.finals(results, primary.test_set, primary.metric, primary.arms)
    by_seed = pd.DataFrame(finals, dtype=float).dropna().sort_index()
    arms, against = map(list, zip(*primary.pairs, strict=True))
    return pd.DataFrame({"arm": by_seed[arms].mean(axis=1), "against": by_seed[against].mean(axis=1)})


def _difference(results: StudyResults, scores: pd.DataFrame, primary: Primary) -> Estimate:
    bounds = estimates.of_differences(frames.bounds(results, primary.metric))
    return Estimate.of_mean(scores.arm - scores.against, bounds)


def _judge_in_batches(results: StudyResults, family: list[Outcome]) -> None:
    """Follow the rule of seeds=auto on the stored runs. A batch is looked at only once all its runs are scored."""
    scored = {arm: {run.seed for run in runs if run.status in SCORED} for arm, runs in results.runs_by_arm().items()}
    first = min((run.seed for run in results.runs), default=0)
    differences = []  # for each primary, at each look that it has reached
    for each in family:
        shared_seeds = set.intersection(*(scored[arm] for arm in each.primary.arms))
        ends = [first + count for count in results.looks if shared_seeds.issuperset(range(first, first + count))]
        differences.append([_difference(results, each.scores[each.scores.index < end], each.primary) for end in ends])
    padded = [looks or [Estimate.of_mean([])] for looks in differences]
    judged = sequential.judge_in_batches(padded, [each.margin for each in family], results.looks)
    for each, looks, (difference, decision) in zip(family, differences, judged, strict=True):
        if looks:
            each.scores, each.difference, each.decision = each.scores[: difference.seeds], difference, decision
        if each.verdict == UNDECIDED and len(looks) < len(results.looks) and (difference.seeds or not looks):
            each.wants_batch = results.looks[len(looks)]


def _differences_by_task(results: StudyResults, outcome: Outcome) -> np.ndarray | None:
    """Return a comparison's differences as [seeds, tasks], or None unless its arms were tested on the same tasks."""
    primary, runs = outcome.primary, {(run.arm, run.seed): run for run in results.runs}
    compared = [runs[arm, seed] for pair in primary.pairs for arm in pair for seed in outcome.scores.index]
    if (grid := frames.task_grid(compared, primary.test_set, primary.metric)) is None:
        return None
    arm, against = grid.reshape(len(primary.pairs), 2, len(outcome.scores), -1).mean(0)
    return np.asarray(arm - against)


def as_frame(found: Sequence[Outcome]) -> pd.DataFrame:
    """Return the rows of answer.csv."""
    rows = []
    for each in found:
        primary = each.primary
        row = comparisons.comparison_row(each.difference, each.decision, primary.better, each.seeds_needed)
        row |= {"arm": primaries.name_of(primary.arm), "against": primaries.name_of(primary.against)}
        row |= {"metric": primary.metric, "test_set": split_of(primary.metric) or primary.test_set}
        row |= dict(each.scores.mean().add_suffix("_mean")) | {"chosen_afterwards": each.chosen_afterwards}
        row["tasks_ci_low"], row["tasks_ci_high"] = (each.over_tasks or Estimate.of_mean([])).interval()
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)


def seconds_for(results: StudyResults, seeds: int, arms: Iterable[str]) -> float:
    """Estimate one worker's time to bring each of these arms up to this many seeds, from the runs so far."""
    costs = defaultdict(list)
    for run in results.runs:
        if run.status in SCORED:
            costs[run.arm].append(run.total_seconds or run.seconds or 0)
    usual = fmean(map(fmean, costs.values())) if costs else math.nan
    return sum(max(0, seeds - len(costs[arm])) * (fmean(costs[arm]) if costs[arm] else usual) for arm in arms)
