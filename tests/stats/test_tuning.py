"""The estimates behind a search, and the search itself on simulated runs."""

import numpy as np
import pytest

from benchmarks import tuning
from turnlab.stats.tuning import expected_best, smoothed

GRID = np.linspace(0, 1, 9)[:, None]


def test_the_expected_best_score_is_that_of_opda():
    assert expected_best([1, 0]) == pytest.approx([0.5, 0.75])
    theirs = [0.28, 0.448, 0.5248, 0.56896, 0.598528]  # from EmpiricalDistribution.average_tuning_curve, in opda 0.8.0
    assert expected_best([0.1, 0.7, 0.4, 0.4, -0.2]) == pytest.approx(theirs)


def test_a_lucky_score_among_poor_neighbours_does_not_win_in_any_unit():
    points = np.repeat(GRID, 2, axis=0)
    scores = np.array([0, 0.2, 0.5, 1, 0.1, 0, 0.1, 0.3, 0.2, 0.6, 0.9, 0.4, 0.5, 0.9, 0.9, 0.4, 0.2, 0.6])
    assert scores.reshape(9, 2).mean(axis=1).argmax() == 1
    assert (estimates := smoothed(points, scores, GRID)).argmax() == 6
    assert smoothed(points, 300 * scores - 1000, GRID) == pytest.approx(300 * estimates - 1000)


def test_scores_on_which_the_seeds_agree_are_left_as_they_are():
    scores = np.array([0.1, 0.9, 0.1, 0.2, 0.5, 0.7, 0.8, 0.7, 0.4])
    assert smoothed(np.repeat(GRID, 2, axis=0), np.repeat(scores, 2), GRID) == pytest.approx(scores, abs=0.01)
    assert list(smoothed(GRID[:2], [3, 3], GRID[:2])) == [3, 3]


@pytest.mark.slow
def test_the_search_has_half_the_regret_of_plain_tpe_on_the_same_runs():
    ours = tuning.regrets(lambda method, seed: tuning.tuned(method, 6, 3, seed), keys=1, repeats=300)
    plain = tuning.regrets(lambda method, _: tuning.tuned_by_plain_tpe(method, 6, 3), keys=1, repeats=300)
    assert ours.mean() <= plain.mean() / 2


@pytest.mark.slow
def test_copies_of_a_method_are_told_apart_only_if_they_share_their_settings():
    own, shared, _ = tuning.told_apart(trials=12, seeds=2, repeats=150)
    assert own.mean() <= 0.05 + 2 * own.std() / np.sqrt(len(own))  # with the simulation's error
    assert shared.mean() > 3 * own.mean()
