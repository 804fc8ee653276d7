"""Estimates, for `plan detect=SIZE`, the seeds and hours that it takes to find a difference of that size."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import fmean, variance

from turnlab.analysis import answer, learning_speed
from turnlab.analysis.primaries import name_of
from turnlab.errors import InputError
from turnlab.stats.estimates import MOST_SEEDS, POWER, seeds_to_detect
from turnlab.store.jobs import Job
from turnlab.store.results import Primary, SearchResults, curves_of
from turnlab.study.study import Study


def seeds_to_find(study: Study, size: float) -> Iterator[str]:
    """Yield a line for each primary comparison, and one on what the most demanding of them costs."""
    results = study.manifest.results()
    headline, outcomes = results.report.metric, answer.outcomes(results)
    if results.is_rate(headline) and size > 1:
        raise InputError(f"detect is a difference in {headline}, such as 0.05 for 5 points, and not {size:g}.")
    if not outcomes:
        raise InputError("detect gives the seeds for the primary comparisons, and this study has none. Add `primary`.")
    trials, needs, lines = _trials(study), [], []
    for each in outcomes:
        primary, spread = each.primary, each.difference.spread if each.difference.varies else math.nan
        source = f"{each.difference.seeds} stored seeds"
        if each.difference.seeds < 2:
            spread, source = _spread_in_trials(trials, primary), f"the validation scores of {len(trials)} trials"
        if not answer.shares_unit(results, primary.metric):
            found = f"it is not in the unit of {headline}"
        elif not spread > 0:
            found = "its stored scores do not vary from seed to seed"
        else:
            needs.append(answer.seeds_for(partial(seeds_to_detect, size, spread), results, len(outcomes)))
            count = f"{needs[-1]:.0f}" if math.isfinite(needs[-1]) else f"over {MOST_SEEDS}"
            found = f"{count} seeds, since {source} give a standard deviation of {spread:.3g}"
        lines.append(f"  {name_of(primary.arm)} against {name_of(primary.against)}, in {primary.metric}: {found}")
    if not needs:
        raise InputError(
            "detect needs to know how much scores vary between seeds, and no stored runs or trials show that. "
            "Run the study with a few seeds first, such as seeds=3, or its search."
        )
    yield f"To find a difference of {size:g} with {POWER:.0%} power takes:"
    yield from lines
    seeds = max(needs)
    if math.isfinite(seeds):
        seconds = answer.seconds_for(results, int(seeds), results.arms)
        if math.isnan(seconds):  # the study has no finished run, so go by the search's
            seconds = seeds * len(results.arms) * fmean(job.result()["seconds"] for jobs in trials for job in jobs)
        keys = f"seeds=auto max_seeds={seeds}" if results.looks else f"seeds={seeds}"
        yield f"{keys} needs about {seconds / 3600:.2g} more worker hours."


def _trials(study: Study) -> list[list[Job]]:
    """Return the finished runs of each trial of the study's search, where it has two or more."""
    path = study.request.out / "reports" / study.file.name / "search" / "search.json"
    stored = SearchResults.load(path).trials if path.exists() else []
    finished = ([job for job in map(study.manifest.job, trial["runs"]) if job.done] for trial in stored)
    return [jobs for jobs in finished if len(jobs) > 1]


def _spread_in_trials(trials: list[list[Job]], primary: Primary) -> float:
    """Estimate the standard deviation of a primary's difference, as if each arm varied by seed as the trials do."""
    variances = []
    for jobs in trials if primary.metric in ("success", "validation_success", "score", "auc") else []:
        curves = [learning_speed.points_of(curves_of(job.metrics())) for job in jobs]
        scores = [learning_speed.auc(curve) if primary.metric == "auc" else curve[-1][1] for curve in curves]
        variances.append(variance(scores))
    weights = defaultdict[str, float](float)
    for a, b in primary.pairs:
        weights[a] += 1 / len(primary.pairs)
        weights[b] -= 1 / len(primary.pairs)
    return math.sqrt(fmean(variances) * sum(weight**2 for weight in weights.values())) if variances else math.nan
