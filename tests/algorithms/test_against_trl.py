"""TRL's trainers are handed our batch, and work out their own advantages, loss and gradient from it."""

import copy

import pytest
import torch
import trl
import trl.rewards
from datasets import Dataset

from support import configured, gap, gradient, learner_of, prepared, rollouts, sample_with, slow, tiny
from turnlab.policies.model.weights import TINY
from turnlab.policies.sequences import merge
from turnlab.rollout.rewards import assign_rewards

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")

GROUP = 4
REWARDS = [2.0, 0.25, 0.0, 0.75, 1.0, 1.0, 1.0, 1.0, 0.0, 0.5, 0.0, 2.0]


def nudge(model, seed):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(1 + 0.05 * torch.randn_like(parameter))


def our_batch(config, tasks):
    """Sampled by a policy that has left its reference, so that the KL terms matter."""
    policy = tiny(config)
    learner = learner_of(policy, config)
    nudge(policy.model, 0)
    episodes = rollouts(policy, config, tasks[:3], GROUP, config.algo.temperature)
    for episode, reward in zip(episodes, REWARDS, strict=True):
        episode.turns[-1].reward = reward
    return learner, prepared(learner, [episodes[start : start + GROUP] for start in range(0, len(episodes), GROUP)])


def their_trainer(name, learner, samples, folder, settings=None, **extra):
    arguments = getattr(trl, f"{name}Config")(
        output_dir=folder,
        per_device_train_batch_size=len(samples),
        num_generations=GROUP,
        temperature=learner.config.temperature,
        beta=learner.config.kl,
        bf16=False,
        use_cpu=True,
        gradient_checkpointing=False,
        report_to="none",
        model_init_kwargs={"dtype": torch.float32},
        **settings or {},
    )
    trainer = getattr(trl, f"{name}Trainer")(
        model=str(TINY),
        reward_funcs=lambda completions, **_: REWARDS,
        args=arguments,
        train_dataset=Dataset.from_list([{"prompt": "unused"}] * len(samples)),
        **extra,
    )
    trainer.model.load_state_dict(copy.deepcopy(learner.policy.model.state_dict()))
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    return trainer


def assert_same(learner, samples, trainer, batch):
    ours = torch.stack([sample.advantages[0] for sample in samples])
    torch.testing.assert_close(ours, batch["advantages"], atol=1e-4, rtol=1e-4)
    metrics = learner.actor_backward(samples)
    trainer.compute_loss(trainer.model, batch).backward()
    assert gap(gradient(learner.policy.model), gradient(trainer.model)) < 1e-4
    return metrics


def their_batch(learner, samples, folder, settings=None, iterations=2):
    rollout = {"prompt_ids": [], "completion_ids": [], "logprobs": [], "env_mask": []}
    for sample in samples:
        (sequence,) = merge(sample.actions)
        first = sequence.targets[0]
        rollout["prompt_ids"].append(sequence.ids[:first])
        rollout["completion_ids"].append(sequence.ids[first:])
        rollout["logprobs"].append([0.0] * len(sequence.ids[first:]))
        rollout["env_mask"].append([int(label != -100) for label in sequence.labels()[first:]])
    trainer = their_trainer("GRPO", learner, samples, folder, settings, rollout_func=lambda *_: rollout)
    trainer.num_iterations = iterations  # with two it stores the old log-probabilities
    trainer.args.steps_per_generation = 1
    return trainer, trainer._generate_and_score_completions([{"prompt": "unused"}] * len(samples))


@pytest.mark.parametrize("after_a_step", [slow(False), True])
def test_grpo_on_multi_turn_episodes(tasks, tmp_path, after_a_step):
    learner, samples = our_batch(configured(algo="grpo", algo__kl=0.1, algo__temperature=0.7), tasks)
    trainer, batch = their_batch(learner, samples, tmp_path, iterations=2 if after_a_step else 1)
    if after_a_step:
        nudge(learner.policy.model, 1)
        trainer.model.load_state_dict(learner.policy.model.state_dict())
    assert (assert_same(learner, samples, trainer, batch)["clip_share"] > 0) == after_a_step


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dapo", {"loss_type": "dapo", "epsilon": 0.2, "epsilon_high": 0.28}),
        ("dr_grpo", {"loss_type": "dr_grpo", "scale_rewards": "none", "max_completion_length": 4 * 32}),
        ("gspo", {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 3e-4, "epsilon_high": 4e-4}),
        ("cispo", {"loss_type": "cispo", "epsilon_high": 5.0}),
    ],
)
@pytest.mark.slow
def test_a_preset_over_several_steps_on_one_batch(tasks, tmp_path, algo, settings):
    lr = 1e-6 if algo == "gspo" else 5e-4  # so that some tokens are clipped, and not all
    learner, samples = our_batch(configured(algo=algo, algo__temperature=1.3, algo__lr=lr, env__max_steps=4), tasks)
    trainer, batch = their_batch(learner, samples, tmp_path, settings)
    clipped = []
    for _ in range(4):
        clipped.append(assert_same(learner, samples, trainer, batch)["clip_share"])
        learner.actor_step(samples)
        trainer.model.load_state_dict(learner.policy.model.state_dict())
    assert clipped[0] == 0 < max(clipped) < 1


def test_the_overlong_penalty():
    theirs = trl.rewards.get_soft_overlong_punishment(max_completion_len=20, soft_punish_cache=4)
    config = configured(algo="dapo", env__max_steps=2, policy__max_new_tokens=10)
    episodes = [sample_with([1, length - 1], [0, 0]).episode for length in range(2, 24)]
    assign_rewards([episodes], config.reward, None)
    assert [episode.reward for episode in episodes] == pytest.approx(theirs([[0] * length for length in range(2, 24)]))
    assert config.train.dynamic_sampling


def test_rloo_on_single_turns(tasks, tmp_path, monkeypatch):
    """TRL's RLOO has no mask for observations, so the episodes are one turn long."""
    learner, samples = our_batch(configured(algo="rloo", algo__kl=0.1, algo__temperature=0.7, env__max_steps=1), tasks)
    trainer = their_trainer("RLOO", learner, samples, tmp_path)
    actions = [sample.actions[0] for sample in samples]
    generated = [list(a.context) for a in actions], [list(a.tokens) for a in actions], [a.text for a in actions]
    monkeypatch.setattr(trainer, "_generate", lambda prompts: generated)
    assert_same(
        learner, samples, trainer, trainer._generate_and_score_completions([{"prompt": "unused"}] * len(samples))
    )
