import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import configured, sample_with
from turnlab.algorithms.advantages import gae, token_rewards
from turnlab.algorithms.grpo import GRPO
from turnlab.algorithms.losses import ClippedSurrogate, ClippedValueLoss, Tokens, kl_estimate
from turnlab.algorithms.mm_grpo import MMGRPO
from turnlab.algorithms.ppo import PPO
from turnlab.algorithms.presets import ReinforcePP
from turnlab.algorithms.rloo import RLOO
from turnlab.errors import InputError

T = torch.tensor


def advantages(algo, returns):
    group = [sample_with([2], [value]) for value in returns]
    return [each[1].item() for each in algo.build().advantages([group])]


def test_group_advantages_by_hand():
    assert advantages(GRPO(), [1, 0, 0, 0]) == pytest.approx([value / 0.5001 for value in (0.75, -0.25, -0.25, -0.25)])
    assert advantages(MMGRPO(), [1, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], rel=1e-5)
    assert advantages(RLOO(), [2, 1, 0]) == [1.5, 0, -1.5]


def test_rloo_takes_the_kl_from_the_return():
    group = [sample_with([4], [1], drift=0.5), sample_with([4], [1])]
    assert [each[0].item() for each in RLOO(kl=0.1).build().advantages([group])] == pytest.approx([-0.2, 0.2])


@given(st.sampled_from([GRPO, RLOO, MMGRPO]), st.floats(-2, 2), st.integers(1, 9))
def test_equal_rewards_give_exactly_zero(algo, reward, size):  # T7
    assert advantages(algo(), [reward] * size) == [0.0] * size


def test_equal_returns_from_different_sums_give_exactly_zero():  # T7
    group = [sample_with([1, 1], [0.1, 0.2]), sample_with([1], [0.3])]
    assert not torch.cat(MMGRPO().build().advantages([group])).any()


@pytest.mark.parametrize("algo", ["grpo", "rloo", "mm_grpo"])
def test_a_group_of_one_is_refused(algo):  # T7
    with pytest.raises(InputError, match="group_size must be at least 2"):
        configured(algo=algo, algo__group_size=1)


def test_gae_by_hand():
    # Deltas: 0 + .9(.2) - .5 = -.32;  1 + .9(.1) - .2 = .89;  2 - .1 = 1.9, with no bootstrap after it.
    expected = [-0.32 + 0.45 * (0.89 + 0.45 * 1.9), 0.89 + 0.45 * 1.9, 1.9]
    assert gae(T([0.0, 1, 2]), T([0.5, 0.2, 0.1]), [0.9] * 3, lam=0.5).tolist() == pytest.approx(expected)


def test_ppo_carries_returns_across_turns_and_whitens_the_batch():  # T5
    a, b = sample_with([2, 1], [0.5, 1], drift=1.0), sample_with([1], [0])
    a.values, b.values = T([0.2, 0.2, 0.4]), T([0.3])
    found = PPO(kl=0.1).build().advantages([[a], [b]])
    assert token_rewards(a, kl=0).tolist() == [0, 0.5, 1]
    assert a.value_targets.tolist() == pytest.approx([1.2, 1.3, 0.9])
    raw = T([1.0, 1.1, 0.5, -0.3])
    torch.testing.assert_close(torch.cat(found), (raw - raw.mean()) / raw.std(correction=0))


def test_reinforce_pp_whitens_the_return_to_go_over_the_batch():
    a, b = sample_with([2, 1], [0.5, 1], drift=1.0), sample_with([1], [0])
    found = ReinforcePP(kl=0.1, gamma=0.5).build().advantages([[a], [b]])
    raw = T([-0.1 + 0.5 * 0.85, 0.4 + 0.5 * 0.9, 0.9, 0])
    torch.testing.assert_close(torch.cat(found), (raw - raw.mean()) / raw.std(correction=0))


def test_the_clip_stops_only_steps_that_gain():
    logprobs = T([1.5, 1.5, 0.5, 0.5, 1.25]).log().requires_grad_()
    tokens = Tokens(logprobs, torch.zeros(5), None, T([1.0, -1, 1, -1, 1]), None, [5])
    losses, metrics = ClippedSurrogate(0.2, 0.28)(tokens)
    clipped = metrics["clip_share"]
    assert losses.tolist() == pytest.approx([-1.28, 1.5, -0.5, 0.8, -1.25])
    assert clipped.tolist() == [True, False, False, True, False]
    losses.sum().backward()
    assert logprobs.grad.tolist() == pytest.approx([0, 1.5, -0.5, 0, -1.25])


def test_value_loss_and_kl_by_hand():
    sample = sample_with([2], [0])
    sample.values, sample.value_targets = T([0.0, 0]), T([2.0, 1])
    assert ClippedValueLoss(0.5)(T([2.0, 0.2]), [sample]).tolist() == pytest.approx([1.125, 0.32])
    assert kl_estimate(T([0.25]).log(), T([0.5]).log()).item() == pytest.approx(1 - math.log(2))


def test_mm_grpo_averages_within_turns_and_sums_over_them():
    long, short = sample_with([2, 4], [0, 1]), sample_with([1], [0])
    assert MMGRPO().build().average.weights(long).tolist() == [0.5, 0.5, 0.25, 0.25, 0.25, 0.25]
    assert MMGRPO(turns="mean").build().average.weights(long).tolist() == [0.25, 0.25, 0.125, 0.125, 0.125, 0.125]
    assert [algo().build().average.denominator([long, short]) for algo in (MMGRPO, RLOO, GRPO, PPO)] == [2, 2, 7, 7]
