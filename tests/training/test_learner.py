import copy
import dataclasses

import pytest
import torch

from support import backward_passes, collect, configured, gap, gradient, learn, learner_of, prepared, tiny
from turnlab.config.registry import ALGORITHMS
from turnlab.recipes.wge.algorithms import A2C

FOR_LANGUAGE = [name for name, kind in ALGORITHMS.items() if not issubclass(kind, A2C)]
SAMPLED = {}  # groups of tiny's episodes, by temperature


def scored(tasks, **settings):
    config = configured(algo__group_size=3, env__max_steps=3, **settings)
    policy = tiny(config)
    if config.algo.temperature not in SAMPLED:
        SAMPLED[config.algo.temperature] = collect(policy, config, tasks[:2])[1]
    groups = copy.deepcopy(SAMPLED[config.algo.temperature])
    for group in groups:
        for member, episode in enumerate(group):
            episode.turns[-1].reward = float(member)
    return learner_of(policy, config), groups


@pytest.mark.parametrize("algo", FOR_LANGUAGE)
def test_the_gradient_is_the_same_for_any_split_of_the_batch(tasks, algo):  # T6
    learner, groups = scored(tasks, algo=algo)
    samples = prepared(learner, groups)
    for optimiser, backward in backward_passes(learner):
        learner.batch_tokens = 10**6
        backward(samples)
        whole = gradient(optimiser.module)
        for learner.batch_tokens in (1, 2 * max(sample.num_tokens for sample in samples)):
            backward(samples[::-1])
            assert gap(gradient(optimiser.module), whole) < 1e-4


def test_the_length_of_observations_changes_no_advantage(tasks):  # T5
    learner, groups = scored(tasks, algo="ppo", algo__gamma=0.9, algo__lam=0.8, algo__kl=0)
    torch.nn.init.constant_(learner.critic.module.model.get_output_embeddings().bias, 0.3)  # the same values for both

    def advantages():
        return [sample.advantages.tolist() for sample in prepared(learner, groups)]

    before = advantages()
    for turn in (turn for group in groups for episode in group for turn in episode.turns):
        turn.action = dataclasses.replace(turn.action, context=[*turn.action.context, *[300] * 17])
    assert advantages() == before


@pytest.mark.parametrize("algo", FOR_LANGUAGE)
def test_a_step_favours_the_better_episodes(tasks, algo):
    learner, groups = scored(tasks, algo=algo, algo__lr=1e-5)

    def preference():
        best, worst = ([turn.action for group in groups for turn in group[member].turns] for member in (-1, 0))
        return (learner.policy.logprobs(best, 0.7)[0].sum() - learner.policy.logprobs(worst, 0.7)[0].sum()).item()

    before = preference()
    metrics = learn(learner, groups)
    assert preference() > before
    assert metrics["mismatch"] < 1e-5
    assert learner.policy.version == 1


def test_the_critic_learns_the_returns(tasks):
    learner, groups = scored(tasks, algo="ppo", algo__lr=0)
    losses = [learn(learner, groups)["critic_loss"] for _ in range(8)]
    assert losses[-1] < 0.7 * losses[0]


def test_a_non_finite_gradient_leaves_the_weights_alone(tasks):  # T10
    learner, groups = scored(tasks, algo="ppo")
    groups[0][0].turns[0].reward = float("nan")
    before = [
        weights.clone() for optimiser in (learner.critic, learner.actor) for weights in optimiser.module.parameters()
    ]
    metrics = learn(learner, groups)
    assert metrics["skipped_share"] == metrics["critic_skipped_share"] == 1
    after = [weights for optimiser in (learner.critic, learner.actor) for weights in optimiser.module.parameters()]
    assert all(map(torch.equal, before, after))
    assert not any(value.any() for state in learner.actor.adam.state.values() for value in state.values())


@pytest.mark.parametrize(("algo", "extra"), [("mm_grpo", {}), ("grpo", {"algo__kl": 0}), ("rloo", {"algo__kl": 0})])
def test_episodes_with_no_signal_are_skipped_and_change_no_gradient(tasks, monkeypatch, algo, extra):
    learner, groups = scored(tasks, algo=algo, **extra)
    for episode in groups[0]:
        episode.turns[-1].reward = 1.0
    samples = prepared(learner, groups)
    assert learner.drop_zero_loss(samples) == [samples[3], samples[5]]  # the one between is the group's mean
    loss = learner.actor_backward(samples)["loss"]
    fast = gradient(learner.policy.model)
    monkeypatch.setattr(learner, "drop_zero_loss", list)
    assert learner.actor_backward(samples)["loss"] == pytest.approx(loss, abs=1e-6)
    assert gap(fast, gradient(learner.policy.model)) < 1e-4


def test_a_batch_with_no_signal_still_has_its_kl_term_and_adam_s_momentum(tasks):
    for kl in (0, 1):
        learner, groups = scored(tasks, algo="grpo", algo__kl=kl)
        learn(learner, groups)
        for episode in (episode for group in groups for episode in group):
            episode.turns[-1].reward = 1.0
        samples = prepared(learner, groups)
        assert len(learner.drop_zero_loss(samples)) == (6 if kl else 1)
        before = learner.policy.model.lm_head.weight.clone()
        assert (learner.step(samples)["grad_norm"] > 0) == bool(kl)
        assert not before.equal(learner.policy.model.lm_head.weight)


def test_a_single_step_needs_no_pass_for_the_old_log_probabilities(tasks):
    learner, groups = scored(tasks, algo="grpo")
    learner.policy.exact, gradients, passes = False, [], []
    for turn in (turn for group in groups for episode in group for turn in episode.turns):
        turn.action = dataclasses.replace(turn.action, logprobs=[score - 0.3 for score in turn.action.logprobs])
    learner.policy.model.lm_head.register_forward_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    for _ in range(2):
        learner.actor_backward(prepared(learner, groups))
        gradients.append(gradient(learner.policy.model))
        learner.old_logprobs_from_step = False
    assert passes == [True, False, True]
    assert gap(*gradients) < 1e-4
