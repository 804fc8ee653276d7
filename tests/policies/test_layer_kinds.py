"""Models with sliding windows, soft caps, sinks and recurrent layers, against the same model in plain transformers."""

from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from architectures import HYBRID, WINDOWED, disturb
from support import actions_of, by_the_book, configured, gap, policy_of, rollouts, slow
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model import attention, network
from turnlab.policies.model.forward import at_targets
from turnlab.policies.samplers.cached import CachedSampler
from turnlab.policies.samplers.plain import Replies
from turnlab.policies.sequences import merge
from turnlab.tools.doctor.models import sample_episodes
from turnlab.types import Action, rng_for

SMALL = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
RECURRENT = HYBRID | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "head_dim": 64}
OWN = {
    "gemma2": WINDOWED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    "gemma3_text": WINDOWED,
    "gpt_oss": WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "mistral": {"sliding_window": 16},
    "qwen3_5_text": RECURRENT,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def small(architecture):
    policy = policy_of(architecture, **SMALL | OWN[architecture])
    for name, weights in policy.model.named_parameters():
        if name.endswith("A_log"):  # a new layer forgets its state within a few tokens, which would hide a wrong one
            torch.nn.init.constant_(weights, -4)
    assert policy.fast
    return policy


@pytest.fixture(scope="module", params=OWN)
def folder(request, tmp_path_factory):
    small(request.param).save(folder := tmp_path_factory.mktemp(request.param))
    return folder


@pytest.fixture(params=["cpu", "as on a GPU"])
def either_device(request, monkeypatch):
    monkeypatch.setattr(attention, "is_gpu", lambda _: request.param != "cpu")


@pytest.mark.parametrize(
    "keys",
    [{}, {"context__k": 1, "policy__lora_rank": 2, "policy__gradient_checkpointing": True}, slow({"context__k": 2})],
)
def test_log_probabilities_and_gradients_are_those_of_plain_transformers(folder, tasks, tmp_path, either_device, keys):
    config = configured(env__max_steps=3, **keys)
    policy = LanguagePolicy.load(folder, config.policy, config.context)
    policy.ready_to_train(0)
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    if config.policy.lora_rank:
        disturb(policy)
        policy.save(tmp_path)
        network.load_adapter(plain, tmp_path, train=True)
    actions = actions_of(rollouts(policy, config, tasks[:2], members=2))
    assert isinstance(policy.sampler, CachedSampler) and len(actions) > 8
    assert min(len(action.context) for action in actions) > WINDOWED["sliding_window"]

    ours, expected = policy.logprobs(actions, 0.7)[0], by_the_book(plain, actions, 0.7)
    sampled = torch.tensor([score for action in actions for score in action.logprobs])
    assert max((ours - expected).abs().max(), (sampled - expected).abs().max()) < 1e-4
    for scores in (ours, expected):
        (scores * torch.arange(len(scores)).cos()).sum().backward()
    trained = {name: weights.grad for name, weights in policy.model.named_parameters() if weights.requires_grad}
    gradients = trained.values(), (plain.get_parameter(name).grad for name in trained)
    assert gap(*(torch.cat([part.flatten() for part in each]) for each in gradients)) < 1e-4


@pytest.fixture(scope="module", params=["gpt_oss", "qwen3_5_text"])
def model(request):
    return small(request.param).model


@settings(max_examples=20)
@given(data=st.data())
@torch.no_grad()
def test_the_cache_stays_right_as_episodes_join_grow_are_rewritten_and_end(model, data):
    sampler, texts = CachedSampler(model), {}
    for turn in range(3):
        keys = data.draw(st.lists(st.integers(0, 4), min_size=1, unique=True))
        for key in keys:
            text = texts.setdefault(key, [1])
            kept = data.draw(st.just(len(text)) | st.integers(1, len(text)))
            text[kept:] = data.draw(st.sampled_from([[], [2], [3, 4, 5] * 7]))
        replies = Replies([rng_for(turn, key % 3) for key in keys], [2 + key % 2 for key in keys], set(), 1)
        sampler.sample(keys, [texts[key] for key in keys], replies)
        actions = [Action("", texts[key], reply) for key, reply in zip(keys, replies.tokens, strict=True)]
        sampled = torch.tensor([score for row in replies.logprobs for score in row])
        assert gap(sampled, by_the_book(model, actions, 1)) < 1e-4
        texts |= {key: texts[key] + reply for key, reply in zip(keys, replies.tokens, strict=True)}


def test_a_recurrent_model_reads_each_token_once_in_sampling_and_once_in_training():
    policy, read = small("qwen3_5_text"), []
    layer = policy.model.model.layers[0].linear_attn.in_proj_qkv
    layer.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].shape[:2].numel()))
    (actions,) = sample_episodes(policy, [[30, 11, 7]], reply=4)
    assert sum(read) == 1 + (30 + 11 + 7 + 3 * 4 - 1)  # one token makes the layer's states, and the last is not read
    read.clear()
    policy.logprobs(actions, 1.0)
    assert read == [30 + 11 + 7 + 3 * 4 - 1]


def test_a_gpu_makes_one_call_of_attention_for_each_layer_of_a_pass(monkeypatch):
    policy, calls, kernel = small("gemma3_text"), Counter(), attention.scaled_dot_product_attention
    monkeypatch.setattr(attention, "is_gpu", lambda _: True)
    monkeypatch.setattr(
        attention, "scaled_dot_product_attention", lambda *a, **k: calls.update(["attention"]) or kernel(*a, **k)
    )
    policy.model.register_forward_pre_hook(lambda *_: calls.update(["passes"]))
    episodes = sample_episodes(policy, [[40, 3 + 9 * row, 50 - row] for row in range(8)], reply=3)
    at_targets(policy.model, merge(action for episode in episodes for action in episode), True)
    assert calls == {"passes": 3 * 3 + 1, "attention": 2 * (3 * 3 + 1)}


@torch.no_grad()
def test_a_template_that_rewrites_the_end_of_each_turn_makes_the_sampler_start_again_only_once():
    model, read = small("qwen3_5_text").model, []
    sampler, history, empty_thought = CachedSampler(model), list(range(10, 50)), [7, 8, 9]
    for turn in range(5):
        replies, context = Replies([rng_for(turn)], [2], set(), 1), history + empty_thought
        read.append(0)
        count = lambda _, ids: read.append(read.pop() + ids[0].numel())  # noqa: E731
        with model.get_input_embeddings().register_forward_pre_hook(count):
            sampler.sample("a", [context], replies)
        expected = by_the_book(model, [Action("", context, replies.tokens[0])], 1)
        assert gap(torch.tensor(replies.logprobs[0]), expected) < 1e-4
        history = [*history, *replies.tokens[0], *range(60, 68)]
    assert read == [40 + 4, 50 + 4, *[10 + 4] * 3]


@torch.no_grad()
def test_long_prompts_of_equal_length_are_not_scored_all_at_once(monkeypatch):
    policy, sizes, softmax = small("gpt_oss"), [], torch.Tensor.softmax
    monkeypatch.setattr(torch.Tensor, "softmax", lambda x, *a, **k: sizes.append(x.numel()) or softmax(x, *a, **k))
    sample_episodes(policy, [[8, 1200]] * 8, reply=1)
    assert max(sizes) < 8 * 4 * 1200 * 1200 / 10


def test_a_window_that_the_model_does_not_use_is_not_used_in_sampling():
    policy = policy_of("llama", **SMALL, sliding_window=8)
    (actions,) = sample_episodes(policy, [[30, 5]], reply=4)
    sampled = torch.tensor([score for action in actions for score in action.logprobs])
    assert gap(sampled, by_the_book(policy.model, actions, 1).detach()) < 1e-4
