"""The learning rate's warm-up and decay, and the entropy bonus."""

import pytest
import torch
import transformers

from support import actions_of, assembled, collect, configured, gap, gradient, learner_of, prepared, slow, tiny
from turnlab.algorithms.custom.config import own_algorithm
from turnlab.config.registry import ALGORITHMS
from turnlab.recipes.wge.algorithms import A2C
from turnlab.store.jobs import Job
from turnlab.training.loop import train
from turnlab.training.state import Budget, Spent, State, learning_rate

FOR_LANGUAGE = [name for name, kind in ALGORITHMS.items() if not issubclass(kind, A2C)]


def rates(count, **settings):
    config = configured(algo__lr=1.0, **settings)
    algo, budget = config.algo, Budget(config.train.updates, config.train.max_episodes)
    history = tuple(Spent(update, 40 * update) for update in range(count))
    return [learning_rate(algo, budget, State(history[:update])) for update in range(1, count + 1)]


def test_the_rate_rises_and_then_stays_or_decays():
    assert rates(3) == [1, 1, 1]
    assert rates(6, algo__warmup_updates=4) == [0.25, 0.5, 0.75, 1, 1, 1]
    linear = {"algo__warmup_updates": 2, "algo__lr_schedule": "linear"}
    assert rates(6, train__updates=6, **linear) == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])
    assert rates(6, train__max_episodes=240, **linear) == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])


@pytest.mark.parametrize("name", ["linear", "cosine"])
def test_the_decay_is_that_of_transformers(name):
    theirs = transformers.get_scheduler(name, torch.optim.SGD([torch.zeros(1)], 1.0), 3, 20).lr_lambdas[0]
    ours = rates(20, train__updates=20, algo__warmup_updates=3, algo__lr_schedule=name)
    assert ours[3:] == pytest.approx([theirs(step) for step in range(3, 20)])


@pytest.mark.parametrize("algo", ["ppo", slow("grpo"), slow("webrl")])
def test_the_first_of_four_warm_up_updates_is_one_at_a_quarter_of_the_rate(tmp_path, tasks, algo):
    def trained(name, **settings):
        short = {"train__updates": 1, "train__batch_size": 8, "algo__group_size": 4, "env__max_steps": 4}
        config = configured(algo=algo, reward__density="dense", **short, **settings)
        (folder := tmp_path / name).mkdir()
        train(assembled(policy := tiny(config), config, tasks, folder=folder))
        assert Job(folder).metrics()[1]["train/lr"] == 1e-4
        return torch.nn.utils.parameters_to_vector(policy.model.parameters())

    warmed = trained("warmed", algo__lr=4e-4, algo__warmup_updates=4)
    assert torch.equal(warmed, trained("quarter", algo__lr=1e-4))
    assert not torch.equal(warmed, torch.nn.utils.parameters_to_vector(tiny().model.parameters()))


@pytest.mark.parametrize("algo", FOR_LANGUAGE)
def test_the_bonus_adds_the_gradient_of_the_entropy_even_where_no_episode_has_an_advantage(tasks, algo):
    def backward(weight):
        config = configured(algo=algo, algo__group_size=2, env__max_steps=2, algo__entropy_weight=weight)
        learner = learner_of(policy, config)
        samples = prepared(learner, groups)
        learner.actor_backward(samples)
        return gradient(policy.model), config.algo, samples

    policy = tiny()
    groups = collect(policy, configured(algo=algo, algo__group_size=2, env__max_steps=2), tasks[:1])[1]  # no rewards
    without, (bonus, algorithm, samples) = backward(0.0)[0], backward(0.5)
    entropies = []
    for action in actions_of(sample.episode for sample in samples):
        logits = policy.model(torch.tensor([[*action.context, *action.tokens]])).logits[0, len(action.context) - 1 : -1]
        entropies.append(torch.distributions.Categorical(logits=logits / algorithm.temperature).entropy())
    average = algorithm.build().average
    weights = torch.cat([average.weights(each) for each in samples]) / average.denominator(samples)
    (-0.5 * (weights * torch.cat(entropies)).sum()).backward()
    assert gap(bonus - without, gradient(policy.model)) < 1e-3


def test_a_user_s_advantage_function_takes_the_entropy_bonus():
    assert own_algorithm("mine:plain", lambda returns: returns)(entropy_weight=0.1).entropy_weight == 0.1
