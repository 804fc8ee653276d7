"""WebRL and its baselines, against values worked out by hand."""

import math

import pytest
import torch

from support import configured, sample_with
from turnlab.algorithms.losses import Tokens, joined
from turnlab.errors import InputError
from turnlab.recipes.webrl.baselines import AWR, DigiRL, FilteredBC, Reinforce
from turnlab.recipes.webrl.by_turn import mixed_advantages
from turnlab.recipes.webrl.webrl import WebRL


def sample(values, final):
    """Turns of two tokens. The critic's output at a turn's second token is no state's value."""
    made = sample_with([2] * len(values), [0] * (len(values) - 1) + [final])
    made.values = torch.tensor([[value, 0.99] for value in values]).flatten().logit()
    return made


def by_turn(algo, *batch):
    return [each[::2].tolist() for each in algo.build().advantages([[each] for each in batch])]


def test_advantages_mix_one_step_with_the_discounted_outcome():
    first = 0.5 * (0.9 * 0.6 - 0.2) + 0.5 * (0.81 - 0.2)
    second = 0.5 * (0.9 * 0.5 - 0.6) + 0.5 * (0.9 - 0.6)
    assert mixed_advantages([0.2, 0.6, 0.5], 1, 0.9, 0.5) == pytest.approx([first, second, 0.5])
    assert by_turn(Reinforce(), sample([0.2, 0.6, 0.5], 1)) == [pytest.approx([first, second, 0.5], abs=1e-6)]
    assert mixed_advantages([0.2, 0.6], 0, 0.9, 1) == pytest.approx([0.34, -0.6])


def test_webrl_regresses_each_turn_s_log_ratio_on_its_advantage():
    algo, batch = WebRL(beta=0.5), [sample([0.5, 0.5], 0), sample([0.75], 1)]
    assert by_turn(algo, *batch) == [pytest.approx([-0.275, -0.5]), pytest.approx([0.25])]
    algorithm = algo.build()
    old, advantages = joined(batch, "old_logprobs"), torch.cat(algorithm.advantages([batch]))
    moved = old + torch.tensor([0.1, 0.2, -0.4, -0.6, 0.0, 0.0])
    losses, _ = algorithm.loss(
        Tokens(moved, old, old - 9, advantages, None, [2, 2, 2])
    )  # the start policy takes no part
    assert losses.view(3, 2).sum(1).tolist() == pytest.approx([0.425**2, 0, 0.25**2], abs=1e-6)

    batch[0].trained_turns = [False, True]
    assert (algorithm.average.weights(batch[0]).tolist(), algorithm.average.denominator(batch)) == ([0, 0, 1, 1], 2)


def test_awr_weights_by_the_exponent_up_to_a_limit():
    weights = by_turn(AWR(beta=0.25), sample([0.5], 1), sample([0.5], 0), sample([0.1], 1))
    assert [each for (each,) in weights] == pytest.approx([math.e**2, math.e**-2, 20])


def test_filtered_bc_clones_the_best_and_never_what_earned_nothing():
    assert by_turn(FilteredBC(), *(sample([0.5], final / 10) for final in range(1, 11))) == [[0]] * 7 + [[1]] * 3
    assert by_turn(FilteredBC(), *(sample([0.5], final) for final in [0] * 9 + [1])) == [[0]] * 9 + [[1]]


def test_digirl_clones_the_good_turns_of_the_most_surprising_wins():
    batch = [sample([0.1, 0.95, 0.5], 1), sample([0.6], 1), *(sample([0.1], 0) for _ in range(8))]
    assert by_turn(DigiRL(), *batch) == [[1, 0, 1]] + [[0]] * 9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo__value_low": 0.9}, "cannot be above"),
        ({"algo__critic": None}, "needs algo.critic"),
        ({"algo__clip_low": 0.2}, "clips nothing"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        configured(algo="webrl", **settings)
