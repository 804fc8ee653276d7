"""Measures and tests a study's primary comparisons: the rows of answer.csv."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd

from turnlab.analysis import frames, primaries
from turnlab.stats import estimates, sequential
from turnlab.stats.estimates import ALPHA, BY_SEED, UNDECIDED, Estimate, Finding
from turnlab.store.metrics import is_rate, split_of
from turnlab.store.results import SCORED, Primary, StudyResults

COLUMNS = ["arm", "against", "metric", "test_set", "n", "diff", "ci_low", "ci_high", "p_adjusted", "verdict"]
COLUMNS += ["p_equivalent", "seeds_needed", "arm_mean", "against_mean", "tasks_ci_low", "tasks_ci_high"]
COLUMNS += ["chosen_afterwards", f"diff{BY_SEED}"]
LONGEST_SIMULATED = 100  # seeds; the last look hardly gets stricter beyond that
UNTESTED = Finding(UNDECIDED, math.nan, math.nan)


@dataclass
class Outcome:
    """What came of one primary comparison."""

    primary: Primary
    scores: pd.DataFrame  # for each seed that counts, the mean of the side `arm` and of the side `against`
    difference: Estimate
    finding: Finding
    margin: float | None
    seeds_needed: float = math.nan
    wants_batch: int = 0  # under seeds=auto: the seeds that its arms must have before it is looked at again
    over_tasks: Estimate | None = None
    tasks: int = 0

    @property
    def verdict(self) -> str:
        return self.finding.verdict_if(self.primary.better)

    @property
    def seeds_seen_first(self) -> int:
        """The number of its seeds that had been scored before it was chosen."""
        return len(set(self.scores.index) - set(self.primary.foreseen))


def primaries_of(results: StudyResults) -> list[Primary]:
    """Return the stored primaries. A results file that has no such entry gets the default ones."""
    if results.primary is not None:
        return results.primary
    cells, first_set = primaries.cells_of(results), next(iter(results.test_sets))
    return primaries.default_primaries(cells, results.comparisons, results.report, first_set)


def shares_unit(results: StudyResults, metric: str) -> bool:
    """Say whether a metric is in the headline's unit, as the margin is."""
    return metric == results.report.metric or (is_rate(metric) and is_rate(results.report.metric))


def seeds_for(needed_at: Callable[[float], float], results: StudyResults, family: int) -> float:
    """Return the seeds that decide a primary whatever the others show, given the seeds that each level of p needs.

    Under seeds=auto that number becomes the cap, and a higher cap makes the last look stricter.
    """
    seeds = needed_at(ALPHA / family)
    for _ in range(2 if results.looks else 0):
        if math.isfinite(seeds):
            looks = primaries.looks(min(int(seeds), LONGEST_SIMULATED))
            seeds = needed_at(ALPHA / family / sequential.penalties(looks, family)[-1])
    return seeds


def outcomes(results: StudyResults) -> list[Outcome]:
    """Test the primaries as one family."""
    family = []
    for primary in primaries_of(results):
        scores = side_scores(results, primary)
        margin = results.margin if shares_unit(results, primary.metric) else None
        family.append(Outcome(primary, scores, _difference(scores, primary), UNTESTED, margin))
    if results.looks and family:
        _judge_in_batches(results, family)
    else:
        p_values = [each.difference.test(each.margin) for each in family]
        judged = estimates.findings([each.difference for each in family], p_values)
        for each, finding in zip(family, judged, strict=True):
            each.finding = finding
    for each in family:
        if each.verdict == UNDECIDED:
            each.seeds_needed = seeds_for(
                partial(estimates.seeds_needed, each.difference, each.margin), results, len(family)
            )
        if (by_task := _differences_by_task(results, each)) is not None:
            each.over_tasks = estimates.over_seeds_and_tasks(by_task).within(each.difference.bounds)
            each.tasks = by_task.shape[1]
    return family


def side_scores(results: StudyResults, primary: Primary) -> pd.DataFrame:
    """Average each side over its arms, within each seed that all of them have."""
    finals = frames.finals(results, primary.test_set, primary.metric, primary.arms)
    by_seed = pd.DataFrame(finals, dtype=float).dropna().sort_index()
    arms, against = map(list, zip(*primary.pairs, strict=True))
    return pd.DataFrame({"arm": by_seed[arms].mean(axis=1), "against": by_seed[against].mean(axis=1)})


def _difference(scores: pd.DataFrame, primary: Primary) -> Estimate:
    bounds = estimates.of_differences(frames.bounds(primary.metric))
    return Estimate.of_mean(scores.arm - scores.against).within(bounds)


def _judge_in_batches(results: StudyResults, family: list[Outcome]) -> None:
    """Follow the rule of seeds=auto on the stored runs. A batch is looked at only once all its runs are scored."""
    scored = defaultdict[str, set[int]](set)
    for run in results.runs:
        scored[run.arm] |= {run.seed} if run.status in SCORED else set()
    whole = [
        [seeds for seeds in results.looks if all(scored[arm].issuperset(range(seeds)) for arm in each.primary.arms)]
        for each in family
    ]
    estimates = [
        [_difference(each.scores[each.scores.index < seeds], each.primary) for seeds in own] or [Estimate.of_mean([])]
        for each, own in zip(family, whole, strict=True)
    ]
    judged = sequential.judge_in_batches(estimates, [each.margin for each in family], results.looks)
    for each, own, (difference, finding) in zip(family, whole, judged, strict=True):
        if own:
            each.scores, each.difference, each.finding = each.scores[: difference.seeds], difference, finding
        if each.verdict == UNDECIDED and len(own) < len(results.looks) and (difference.seeds or not own):
            each.wants_batch = results.looks[len(own)]


def _differences_by_task(results: StudyResults, outcome: Outcome) -> np.ndarray | None:
    """Return the difference as [seeds, tasks], where all its arms were tested on the same tasks."""
    primary, runs = outcome.primary, {(run.arm, run.seed): run for run in results.runs}
    own = [runs[arm, seed] for pair in primary.pairs for arm in pair for seed in outcome.scores.index]
    if (grid := frames.task_grid(own, primary.test_set, primary.metric)) is None:
        return None
    arm, against = grid.reshape(len(primary.pairs), 2, len(outcome.scores), -1).mean(0)
    return np.asarray(arm - against)


def as_frame(found: Sequence[Outcome]) -> pd.DataFrame:
    rows = []
    for each in found:
        primary, difference, finding = each.primary, each.difference, each.finding
        names = primaries.name_of(primary.arm), primaries.name_of(primary.against)
        over_tasks = each.over_tasks.interval() if each.over_tasks else (math.nan, math.nan)
        rows.append(
            [
                *(*names, primary.metric, split_of(primary.metric) or primary.test_set),
                *(difference.seeds, difference.value, *difference.interval(), finding.p_adjusted, each.verdict),
                *(finding.p_equivalent, each.seeds_needed, *each.scores.mean(), *over_tasks),
                *(bool(each.seeds_seen_first), difference.values),
            ]
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def seconds_for(results: StudyResults, seeds: int, arms: Iterable[str]) -> float:
    """Estimate one worker's time to bring each of these arms up to this many seeds, from the runs so far."""
    costs = defaultdict(list)
    for run in results.runs:
        if run.status in SCORED:
            costs[run.arm].append(run.total_seconds or run.seconds or 0)
    usual = fmean(map(fmean, costs.values())) if costs else math.nan
    return sum(max(0, seeds - len(costs[arm])) * (fmean(costs[arm]) if costs[arm] else usual) for arm in arms)
