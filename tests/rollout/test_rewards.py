import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import episode_with
from turnlab.errors import InputError
from turnlab.rollout.rewards import DENSITIES, RewardConfig, assign_rewards
from turnlab.types import End, rng_for

progress = st.lists(st.floats(0, 1) | st.none(), min_size=1, max_size=12)


def paid(density, steps, end=End.OUT_OF_STEPS):
    episode = episode_with(steps, end)
    assign_rewards([[episode]], RewardConfig(density), rng_for())
    return [turn.reward for turn in episode.turns]


@pytest.mark.parametrize(
    ("density", "rewards"),
    [("sparse", [0, 0, 0, 0, 1]), ("milestones", [0, 0, 1 / 3, 1 / 3, 1]), ("dense", [0.25, 0, 0.25, 0.25, 1.25])],
)
def test_a_won_quest_of_four_steps(density, rewards):
    assert paid(density, [0.25, 0.25, 0.5, 0.75, 1], End.WON) == pytest.approx(rewards)


def test_undoing_and_redoing_pays_once():  # T9
    assert paid("dense", [0.5, 0.25, 0.5, 0.25, 0.5]) == [0.5, 0, 0, 0, 0]
    assert paid("milestones", [1 - 2 / 3, 0, 1 / 3]) == [1 / 3, 0, 0]


@given(st.sampled_from(list(DENSITIES)), progress, progress, st.sampled_from([end for end in End if end != "won"]))
def test_every_win_outscores_every_loss(density, winning, losing, end):  # T9
    assert sum(paid(density, [*winning, 1], End.WON)) > sum(paid(density, losing, end))


def test_dense_reward_is_refused_where_not_even_a_win_gives_progress():
    with pytest.raises(InputError, match="reads progress"):
        paid("dense", [None, None], End.WON)


def test_shuffling_keeps_the_returns_but_not_their_owners():
    episodes = [episode_with([0.0, index / 20]) for index in range(20)]
    assign_rewards([episodes], RewardConfig("dense", shuffle=True), rng_for(0))
    returns = [episode.reward for episode in episodes]
    assert sorted(returns) == [index / 20 for index in range(20)] != returns
