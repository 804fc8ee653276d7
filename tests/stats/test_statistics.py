import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import ttost_ind, ttost_paired

from turnlab.stats import across_tasks
from turnlab.stats.estimates import Estimate, holm, judge, seeds_needed

A, B = np.array([3.0, 4.5, 4.1, 5.2, 3.3]), np.array([3.2, 4.0, 4.4, 4.7, 3.1])
DRAWS = 600
AT_MOST = 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / DRAWS)  # with the simulation's error


def difference(a, b, paired):
    return Estimate.difference(dict(enumerate(a)), dict(enumerate(b)), paired)


def test_the_tests_are_those_of_scipy_and_statsmodels():
    (paired,) = judge([difference(A, B, True)], 0.7)
    assert paired.p_adjusted == pytest.approx(stats.ttest_rel(A, B).pvalue)
    assert (paired.p_equivalent, paired.verdict) == (pytest.approx(ttost_paired(A, B, -0.7, 0.7)[0]), "equivalent")
    (welch,), theirs = judge([ours := difference(A, B[:3], False)], 0.7), stats.ttest_ind(A, B[:3], equal_var=False)
    assert (welch.p_adjusted, *ours.interval()) == pytest.approx((theirs.pvalue, *theirs.confidence_interval()))
    assert welch.p_equivalent == pytest.approx(ttost_ind(A, B[:3], -0.7, 0.7, usevar="unequal")[0])
    assert holm(raw := [0.04, 0.001, 0.9, 0.03, 0.6]) == pytest.approx(multipletests(raw, method="holm")[1])


@pytest.mark.parametrize("paired", [False, True])
def test_scores_that_do_not_vary_decide_nothing(paired):
    for b in ([0.1] * 3, [0.7] * 3, [0.5], []):
        each = difference([0.1] * 3, b, paired)
        assert judge([each], 0.05)[0].verdict == "undecided"
        assert math.isnan(seeds_needed(each, 0.05, 0.05)) or seeds_needed(each, 0.05, 0.05) == 6  # for the sign test


def test_a_gap_that_never_varies_gets_an_exact_test():
    for paired, chance in ((True, stats.binomtest(8, 8).pvalue), (False, 2 / math.comb(16, 8))):
        (found,) = judge([difference([1] * 8, [0] * 8, paired)], None)
        assert (found.verdict, found.p_adjusted) == ("better", pytest.approx(chance))


def test_the_seeds_needed_are_those_of_a_power_analysis():
    for effect in (0.3, 0.5, 1):
        wanted = TTestPower().solve_power(effect, alpha=0.05 / 3, power=0.8)
        assert seeds_needed(Estimate(effect, 4, 0.5, 3), None, 0.05 / 3) == math.ceil(wanted)
    assert seeds_needed(Estimate(0, 4, 0.5, 3), None, 0.05) == math.inf
    assert seeds_needed(Estimate(0.3, 4, 0.5, 3), 1, 0.05) < 20 < seeds_needed(Estimate(0.3, 4, 0.5, 3), None, 0.05)


@pytest.fixture(params=["normal", "td3"])
def population(request):
    if request.param == "normal":
        return np.random.default_rng(1).normal(size=10_000)
    scores = np.loadtxt(request.getfixturevalue("outside_data") / "td3-halfcheetah.txt")
    return scores / scores.std()


@pytest.mark.parametrize("paired", [False, True])
def test_false_verdicts_are_rare_and_real_gaps_are_found(population, paired):  # S6
    rng = np.random.default_rng(0)

    def rate(verdicts, seeds, gap, arms=2, margin=None):
        found = 0
        for first, *others in rng.choice(population, (DRAWS, arms, seeds)):
            findings = judge([difference(other + gap, first, paired) for other in others], margin)
            found += any(finding.verdict in verdicts for finding in findings)
        return found / DRAWS

    assert rate(("better", "worse"), 5, 0) < AT_MOST
    assert rate(("better", "worse"), 5, 0, arms=4) < AT_MOST
    assert rate(("equivalent",), 10, 1, margin=1) < AT_MOST
    assert rate(("better",), 10, 2) >= 0.9


def test_measures_across_tasks_by_hand():
    a, b = np.array([[0.0, 1, 2, 100], [3, 4, 5, 6]]), np.array([[0.0, 0, 9, 9]])
    mean = across_tasks.interquartile_mean(a)
    assert (mean.value, mean.error) == (3.5, 1.5)  # alone, the seeds give 1.5 and 4.5
    assert across_tasks.probability_of_improvement(a, b).value == (0.5 + 1 + 0 + 1 + 1 + 1 + 0 + 0) / 8
    assert across_tasks.profile(a, np.array([0, 4])).tolist() == [[0.75, 0.25], [1, 0.5]]


def test_intervals_across_tasks_cover_when_seeds_differ_as_wholes():  # S1, S2
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(300):
        a, b = rng.normal(size=(2, 5, 1)) + rng.normal(size=(2, 5, 12))
        bounds = across_tasks.interquartile_mean(a).interval(), across_tasks.probability_of_improvement(a, b).interval()
        covered += [low < true < high for (low, high), true in zip(bounds, (0, 0.5), strict=True)]
    assert all(covered / 300 > 0.91)
