"""The presets that TRL lacks, against values worked out by hand; and the keys that choose parts."""

import math
from dataclasses import replace

import pytest
import torch

from support import (
    configured,
    gap,
    gradient,
    learn,
    learner_of,
    prepared,
    rewarded,
    rollouts,
    sample_with,
    slow,
    tiny,
)
from turnlab.algorithms.losses import Tokens
from turnlab.config.unused import idle, unread
from turnlab.errors import InputError
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.settings import identity
from turnlab.types import Observation

T = torch.tensor


def algorithm(name, **settings):
    return configured(algo=name, **{f"algo__{key}": value for key, value in settings.items()}).algo.build()


def in_states(states, rewards):
    sample = sample_with([1] * len(rewards), rewards)
    for turn, state in zip(sample.episode.turns, states, strict=True):
        turn.observation = Observation("Done.", state=state)
    return sample


def values(tensors):
    return [value for each in tensors for value in each.tolist()]


def test_gigpo():
    group = [in_states("aab", [0, 0, 1]), in_states("ac", [0, 0])]
    other_task = [in_states("a", [5]), in_states("a", [5])]
    # Returns 1 and 0. From state a: 0.25, 0.5 and 0, with mean 0.25 and deviation 0.25. States b and c are alone.
    plain = algorithm("gigpo", gamma=0.5, normalise=False, step_weight=2).advantages
    assert values(plain([group, other_task])) == [0.5, 1, 0.5, -1, -0.5, 0, 0]
    assert plain.metrics([group]) == {"lone_state_share": 0.4}
    half = 0.5**0.5
    expected = [half, half + 1, half, -half - 1, -half]
    assert values(algorithm("gigpo", gamma=0.5).advantages([group])) == pytest.approx(expected, abs=1e-5)


def test_rebn_discounts_by_turn_and_standardises_over_turns():
    batch = [[sample_with([3, 1], [0, 4])], [sample_with([2], [0])]]  # returns 2, 4 and 0
    assert values(algorithm("rebn", gamma=0.5).advantages(batch)) == pytest.approx([0, 0, 0, 1, -1, -1], abs=1e-5)


def test_turn_ppo():
    made, sample = algorithm("turn_ppo", gamma=0.5, lam=0.5, value_clip=9), sample_with([2, 3], [1, 2])
    sample.values = T([0.4, 99, 0.8, 99, 99])
    # δ = 1 + 0.4 − 0.4 and 2 − 0.8; so A = 1 + 0.25 × 1.2, and 1.2.
    (advantages,) = made.advantages([[sample]])
    assert advantages.tolist() == pytest.approx([1.3, 1.3, 1.2, 1.2, 1.2])
    assert made.advantages.metrics([[sample]])["explained_variance"] == pytest.approx(1 - 0.05**2 / 0.15**2, abs=1e-4)

    weights, outputs = made.average.weights(sample), T([0.7, 5, 0, 5, 5], requires_grad=True)
    (made.critic.loss(outputs, [sample]) * weights).sum().backward()
    assert outputs.grad.tolist() == pytest.approx([0.7 - 1.7, 0, 0 - 2, 0, 0])

    # No token's ratio passes 1.2, and the second turn's does: 1.1³.
    logprobs = T([1.05, 1.0, 1.1, 1.1, 1.1]).log().requires_grad_()
    losses, metrics = made.loss(Tokens(logprobs, torch.zeros(5), None, advantages, None, [2, 3]))
    (losses * weights).sum().backward()
    assert losses.tolist() == pytest.approx([-1.05 * 1.3] * 2 + [-1.2 * 1.2] * 3)
    assert logprobs.grad.tolist() == pytest.approx([-1.05 * 1.3] * 2 + [0] * 3)
    assert metrics["clip_share"].tolist() == [False] * 2 + [True] * 3


@pytest.mark.parametrize(("discount", "targets"), [("token", [0.125, 0.25, 0.5, 1]), ("turn", [0.5, 0.5, 1, 1])])
def test_a_discount_by_token_or_by_turn(discount, targets):
    sample = sample_with([2, 2], [0, 1])
    sample.values = torch.zeros(4)
    whitened = [
        algorithm(name, gamma=0.5, discount=discount).advantages([[sample]])[0] for name in ("ppo", "reinforce_pp")
    ]
    assert sample.value_targets.tolist() == targets
    assert whitened[0].equal(whitened[1])


@pytest.mark.parametrize(
    ("average", "weights"),
    [
        ("tokens", [1 / 5] * 5),
        ("episodes", [1 / 8] * 4 + [1 / 2]),
        ("turns", [1 / 2, 1 / 6, 1 / 6, 1 / 6, 1 / 2]),
        ("sum", [1 / 2] * 5),
        ("constant", [1 / (2 * 12 * 32)] * 5),
    ],
)
def test_averages(average, weights):
    made, samples = algorithm("grpo", average=average).average, [sample_with([1, 3], [0, 0]), sample_with([1], [0])]
    assert values(made.weights(each) / made.denominator(samples) for each in samples) == pytest.approx(weights)


def test_a_preset_is_its_parts(tasks):
    shared, found = {"algo__group_size": 3, "algo__kl": 0.1, "env__max_steps": 3}, []
    for settings in (
        {"algo": "rloo", "algo__loss": "cispo"},
        {"algo": "cispo", "algo__advantage": "rloo", "algo__average": "sum"},
    ):
        config = configured(**shared, **settings)
        learner = learner_of(tiny(config), config)
        learner.actor_backward(prepared(learner, rewarded(config, tasks)))
        found.append(gradient(learner.policy.model))
    assert gap(*found) == 0


def test_a_small_pass_does_not_split_an_episode_whose_ratio_is_one_number(tasks):
    found = []
    for budget in (100_000, 200):
        config = configured(
            algo="gspo", algo__group_size=3, context__k=1, env__max_steps=4, policy__batch_tokens=budget
        )
        learner = learner_of(tiny(config), config)
        samples = prepared(learner, rewarded(config, tasks))
        for sample in samples:
            sample.old_logprobs = sample.old_logprobs + torch.linspace(-0.1, 0.1, len(sample.old_logprobs))
        learner.actor_backward(samples)
        found.append(gradient(learner.policy.model))
    assert gap(*found) < 1e-4


def test_an_update_logs_how_far_it_moved_and_how_good_its_critic_was(tasks):
    logged = {}
    for lr in (0, 1e-3):
        config = configured(algo="ppo", algo__group_size=2, algo__lr=lr, env__max_steps=3)
        learner, groups = learner_of(tiny(config), config), rewarded(config, tasks)
        logged[lr] = learn(learner, groups)
    actions = [turn.action for turn in groups[0][0].turns]  # the one episode in eight
    logratio = learner.policy.logprobs(actions, 0.7)[0] - T([each for action in actions for each in action.logprobs])
    assert logged[1e-3]["update_kl"] == pytest.approx((logratio.exp() - logratio - 1).mean().item(), rel=1e-3)
    assert logged[0]["update_kl"] < 1e-6 < logged[1e-3]["update_kl"]
    assert math.isclose(logged[0]["explained_variance"], 0, abs_tol=1e-6)  # a new critic says 0 everywhere


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "rebn", "algo__advantage": "gigpo"}, "group_size must be at least 2"),
        ({"algo": "ppo", "algo__loss": "turn_ppo"}, "takes a turn as one action"),
        ({"algo__average": "token"}, "Did you mean 'tokens'"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        configured(**settings)


def test_a_key_that_no_part_reads_is_named_and_is_in_no_id():
    given = {"algo.gamma": 0.5, "algo.critic_lr": 1.0, "algo.weight_cap": 2.0}
    config = configured(algo="grpo", **given)
    assert (set(unread(given, config)), identity(config.algo)) == (set(given), identity(configured(algo="grpo").algo))
    assert set(unread(given | {"algo.clip_high": 1}, configured(algo="cispo", algo__advantage="ppo"))) == {
        "algo.clip_high"
    }
    assert idle({"algo.loss": "cispo"}, configured(algo__loss="cispo"))
    assert unread({"algo.loss": "cispo"}, configured(algo="webrl"))


@pytest.mark.parametrize(
    "env",
    [{"env__task": "w2-o3-q4"}, slow({"env__task": "w2-o3-q4", "env__engine": "zmachine"}), slow({"env": "alfworld"})],
)
def test_a_game_names_its_states_by_more_than_its_replies(env, request):
    env = env | ({"env__data": str(request.getfixturevalue("games"))} if "env" in env else {})
    config = configured(**env)
    task = config.env.make_task(config.env.seeds("test", 1)[0])
    (won,) = rollouts(ScriptedPolicy(0), config, [task])
    assert len({turn.observation.state for turn in won.turns}) == len(won.turns)
    game = replace(config.env).open()
    first, after = game.reset(task), game.step("dance").observation
    assert (first.text != after.text, first.state == after.state == won.turns[0].observation.state) == (True, True)
