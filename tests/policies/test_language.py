from types import SimpleNamespace

import pytest
import torch

from support import (
    SMOLLM2,
    actions_of,
    by_the_book,
    can_fetch,
    configured,
    gap,
    gradient,
    policy_of,
    rollouts,
    slow,
    tiny,
)
from turnlab.errors import InputError
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.weights import TINY, locate
from turnlab.policies.samplers.plain import PlainSampler, Replies
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.types import End

ARCHITECTURES = {  # and whether the fast paths hold for each
    "gpt2": ({}, True),
    "gpt_neox": ({"intermediate_size": 32}, True),
    "qwen3": ({"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}, True),
    "granite": ({"intermediate_size": 32, "logits_scaling": 0.2}, True),
    "mixtral": ({"intermediate_size": 32, "num_key_value_heads": 2}, True),
    "opt": ({"ffn_dim": 32, "word_embed_proj_dim": 32}, True),
    "mistral": ({"intermediate_size": 32, "num_key_value_heads": 2, "sliding_window": 16}, True),
    "bloom": ({}, False),
    "mamba": ({}, False),
}
QUICK = ("gpt2", "granite", "mixtral", "bloom")


@torch.no_grad()
def assert_ratio_is_one(policy, episodes, tolerance=1e-4):
    actions = actions_of(episodes)
    sampled = torch.tensor([score for action in actions for score in action.logprobs])
    for scored in (policy.logprobs(actions, 0.7)[0], by_the_book(policy.model, actions, 0.7)):
        assert ((scored - sampled).exp() - 1).abs().max() < tolerance


@pytest.mark.parametrize("k", [None, 1])
def test_sampler_and_trainer_agree_on_ragged_batches(tasks, k):  # T2, T4
    config = configured(context__k=k)
    policy = tiny(config)
    episodes = rollouts(policy, config, tasks[:3], members=3)
    assert len({len(episode.turns) for episode in episodes}) > 1
    assert_ratio_is_one(policy, episodes)


def test_shared_prompts_and_merged_turns_leave_the_gradient_alone(tasks):
    policy = tiny()
    actions = actions_of(rollouts(policy, configured(env__max_steps=3), tasks[:2], members=3))
    policy.logprobs(actions, 0.7)[0].sum().backward()
    fast = gradient(policy.model)
    by_the_book(policy.model, actions, 0.7).sum().backward()
    assert gap(fast, gradient(policy.model)) < 1e-4


def test_episodes_depend_on_the_seed_and_not_on_the_batch_or_sampler(tasks):  # T12
    def texts(policy, seed=0, at_once=128):
        episodes = rollouts(
            policy, configured(policy__batch_episodes=at_once, env__max_steps=4), tasks[:3], 2, seed=seed
        )
        return [action.tokens for action in actions_of(episodes)]

    policy = tiny()
    assert policy.fast
    first = texts(policy)
    assert first == texts(policy, at_once=1) != texts(policy, seed=1)
    policy.model.generation_config.repetition_penalty = 5.0
    policy.sampler = PlainSampler(policy.model)
    assert texts(policy) == first


def test_tokens_are_drawn_in_proportion():
    evenly_spread = [SimpleNamespace(random=lambda row=row: (row + 0.5) / 60) for row in range(60)]
    drawn = Replies(evenly_spread, [1] * 60, set(), 0.5).draw(torch.tensor([[1.0, 0, 2, 1]]).log().expand(60, 4))
    assert drawn == [0] * 10 + [2] * 40 + [3] * 10


@pytest.mark.parametrize("architecture", [name if name in QUICK else slow(name) for name in ARCHITECTURES])
def test_other_architectures_are_exact_or_fall_back(tasks, architecture):
    extra, fast = ARCHITECTURES[architecture]
    config, policy = configured(env__max_steps=3), policy_of(architecture, **extra)
    assert policy.fast == fast
    episodes = rollouts(policy, config, tasks[:2], members=2)
    assert [len(episode.turns) for episode in episodes] == [3] * 4
    assert_ratio_is_one(policy, episodes)
    policy.logprobs(actions_of(episodes), 0.7)[0].sum().backward()
    ours = gradient(policy.model)
    by_the_book(policy.model, actions_of(episodes), 0.7).sum().backward()
    assert gap(ours, gradient(policy.model)) < 1e-4
    assert policy.critic()(actions_of(episodes)).tolist() == [0] * sum(len(a.tokens) for a in actions_of(episodes))


@pytest.mark.parametrize(("name", "stop"), [(SMOLLM2, "<|im_end|>"), ("distilbert/distilgpt2", "\n")])
@pytest.mark.slow
def test_published_models(tasks, name, stop):
    if name == SMOLLM2 and not can_fetch(name):  # the nearest that every mirror has
        name, stop = "openai-community/gpt2", "\n"
    config = configured(env__max_steps=2, policy__max_new_tokens=4)
    try:
        policy = LanguagePolicy.load(locate(name, download=True), config.policy, config.context)
    except InputError as error:
        pytest.skip(str(error))
    assert policy.fast
    assert_ratio_is_one(policy, rollouts(policy, config, tasks[:1], members=2), tolerance=1e-3)
    (demonstration,) = rollouts(ScriptedPolicy(0), config, tasks[:1])
    (sequence,) = policy.sequences(demonstration.chat())
    trained = policy.format.tokenizer.decode([sequence.ids[target] for target in sequence.targets])
    assert trained == "".join(turn.action.text + stop for turn in demonstration.turns)


def test_a_cut_off_reply_or_a_full_context_ends_the_episode_as_out_of_tokens(tasks):  # T8
    config = configured(policy__max_new_tokens=1)
    (episode,) = rollouts(tiny(config), config, tasks[:1])
    assert (episode.end, len(episode.turns), episode.success) == (End.OUT_OF_TOKENS, 1, False)

    policy = tiny()
    policy.limit = len(episode.turns[0].action.context) + 8
    (episode,) = rollouts(policy, configured(), tasks[:1])
    assert episode.end is End.OUT_OF_TOKENS
    assert all(len(action.context) + len(action.tokens) <= policy.limit for action in actions_of([episode]))


@pytest.mark.slow
def test_tiny_is_small_and_reads_24_turns_of_the_longest_text(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert sum(path.stat().st_size for path in TINY.iterdir()) < 5e6
    config, policy = configured(env__task="w8-o12-q8", env__engine="zmachine"), tiny()
    (episode,) = rollouts(ScriptedPolicy(1.0), config, [config.env.make_task(1)])
    assert len(episode.turns) == 24
    assert len(policy.sequences(episode.chat())[0].ids) < policy.limit
