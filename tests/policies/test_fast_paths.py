"""Each fast path against the plain way of getting the same numbers."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

from support import actions_of, by_the_book, configured, gap, gradient, policy_of, rollouts, tiny
from turnlab.policies.model import attention, forward, llama, network
from turnlab.policies.model.llama import is_small_llama, trains_fused
from turnlab.policies.model.prefix_tree import PrefixTree
from turnlab.policies.samplers.cached import CachedSampler
from turnlab.policies.samplers.fast_paths import enable_fast_paths
from turnlab.policies.samplers.plain import PlainSampler, Replies
from turnlab.types import Action, rng_for

TEXTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=8)


@pytest.fixture(scope="module", params=["qwen3", "llama"])
def policy(request):
    policy = policy_of(request.param, intermediate_size=32, num_key_value_heads=2, head_dim=6, initializer_range=0.3)
    assert policy.fast and is_small_llama(policy.model) == (request.param == "llama")
    assert trains_fused(policy.model) == (request.param == "llama")
    for name, weights in policy.model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weights, 0.5, 1.5)
    return policy


@given(TEXTS)
def test_a_tree_holds_each_distinct_prefix_once(texts):
    tree = PrefixTree(texts, "cpu")
    assert len(tree.ids) == len({tuple(text[: end + 1]) for text in texts for end in range(len(text))})
    for text, path in zip(texts, tree.paths, strict=True):
        assert [(tree.positions[place], tree.ids[place]) for place in path] == list(enumerate(text))


@settings(max_examples=15)
@given(texts=TEXTS)
def test_any_tree_gives_the_plain_scores_and_gradient(policy, texts):
    actions = [Action("", [1, *text[: len(text) // 2]], text[len(text) // 2 :]) for text in texts]
    assert_plain(policy, actions)


def assert_plain(policy, actions):
    fast, plain = policy.logprobs(actions, 0.7)[0], by_the_book(policy.model, actions, 0.7)
    assert gap(fast.detach(), plain.detach()) < 1e-4
    weights = torch.arange(len(fast)).cos()
    (fast * weights).sum().backward()
    ours = gradient(policy.model)
    (plain * weights).sum().backward()
    assert gap(ours, gradient(policy.model)) < 1e-4


@pytest.mark.parametrize("window", [None, 4, 200])
@pytest.mark.parametrize("as_on_gpu", [False, True])
@pytest.mark.parametrize(("count", "width"), [(1, 1), (1, 9), (5, 9), (128, 128), (129, 256), (300, 700)])
def test_attention_for_the_last_tokens_is_that_of_the_whole(monkeypatch, as_on_gpu, window, count, width):
    monkeypatch.setattr(attention, "is_gpu", lambda _: as_on_gpu)
    visible = torch.ones(width, width).tril().triu(1 - (window or width)).bool()
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, width, 8, requires_grad=True) for heads in (4, 2, 2))
    whole = scaled_dot_product_attention(query, key, value, visible, scale=0.5, enable_gqa=True)[:, :, -count:]
    ours = attention.causal_attention(query[:, :, -count:], key, value, attention.AttentionRule(0.5, window))
    assert gap(ours.detach(), whole.detach()) < 1e-4
    slopes = (torch.autograd.grad(each.square().sum(), (query, key, value)) for each in (ours, whole))
    assert gap(*(torch.cat([part.flatten() for part in each]) for each in slopes)) < 1e-4


@pytest.mark.parametrize(
    ("architecture", "extra", "in_parts"),
    [("llama", {}, True), ("bloom", {}, True), ("granite", {"logits_scaling": 0.2}, False)],
)
def test_logits_in_parts_give_the_same_numbers_and_are_not_kept(monkeypatch, architecture, extra, in_parts):
    policy = policy_of(architecture, intermediate_size=32, **extra)
    actions = [Action("", [1, 2, row], list(range(row, 12))) for row in range(4)]
    entropy, widths = policy.logprobs(actions, 0.7)[1], set()
    monkeypatch.setattr(forward, "LOGITS_AT_ONCE", 0)
    monkeypatch.setattr(forward, "ROWS_AT_ONCE", 5)
    assert_plain(policy, actions)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: widths.add(t.shape[-2:]) or t, lambda t: t):
        assert gap(policy.logprobs(actions, 0.7)[1], entropy) < 1e-4
    assert any(shape == (rows, policy.model.config.vocab_size) for shape in widths for rows in (5, 42)) != in_parts


@settings(max_examples=20)
@given(data=st.data())
@torch.no_grad()
def test_the_cache_gives_plain_replies_as_episodes_grow_shrink_part_and_end(policy, data):
    cached, plain = CachedSampler(policy.model), PlainSampler(policy.model)
    texts = {key: [1] for key in range(5)}
    for turn in range(3):
        for text in texts.values():
            kept = data.draw(st.just(len(text)) | st.integers(1, len(text)))
            text[kept:] = data.draw(st.sampled_from([[], [2], [3] * 9]))
        keys, limit = data.draw(st.permutations(list(texts))), data.draw(st.integers(1, 3))
        both = [
            Replies([rng_for(turn, key % 3) for key in keys], [limit + key % 2 for key in keys], set(), 1) for _ in "ab"
        ]
        for sampler, replies in zip((cached, plain), both, strict=True):
            sampler.sample(keys, [texts[key] for key in keys], replies)
        assert both[0].tokens == both[1].tokens
        assert gap(*(torch.tensor([score for row in replies.logprobs for score in row]) for replies in both)) < 1e-4
        texts = {key: texts[key] + reply for key, reply in zip(keys, both[0].tokens, strict=True)}
        texts = {key: texts[key] for key in keys[: data.draw(st.integers(1, len(keys)))]}


@torch.no_grad()
def test_the_sampler_reads_only_what_is_new_and_distinct(policy):
    sampler, read = CachedSampler(policy.model), []
    with policy.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel())):
        replies = Replies([rng_for(0), rng_for(0), rng_for(1)], [3, 3, 2], set(), 1)
        sampler.sample("abc", [[1, 2, 3, 4]] * 3, replies)
        assert read == [4, 2, 1]
        contexts = [[1, 2, 3, 4, *replies.tokens[0], 5, 6], [1, 2, 3, 4, *replies.tokens[2], 7]]
        sampler.sample("ac", contexts, Replies([rng_for(0)] * 2, [1, 1], set(), 1))
    assert read[3:] == [3 + 2]


@pytest.mark.parametrize(
    "extra",
    [{"attention_bias": True}, {"hidden_act": "gelu"}, {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}],
)
def test_an_unusual_llama_is_sampled_by_its_own_code(extra):
    policy = policy_of("llama", intermediate_size=32, **extra)
    assert policy.fast and not is_small_llama(policy.model)


def test_packed_weights_give_the_plain_replies(monkeypatch):
    monkeypatch.setattr(llama, "WIDE", 32)
    model = policy_of("llama", intermediate_size=48, num_key_value_heads=2, initializer_range=0.3).model
    both = [Replies([rng_for(row) for row in range(3)], [6, 2, 4], set(), 1) for _ in "ab"]
    with torch.no_grad():
        for sampler, replies in zip((CachedSampler, PlainSampler), both, strict=True):
            sampler(model).sample("abc", [[1, 2, 3], [1, 2, 3], [4]], replies)
    assert both[0].tokens == both[1].tokens
    assert gap(*(torch.tensor([score for row in replies.logprobs for score in row]) for replies in both)) < 1e-4


def test_a_fused_critic_has_the_plain_values_and_gradient():
    critic = policy_of("llama", intermediate_size=32, initializer_range=0.3).critic()
    torch.nn.init.normal_(critic.model.lm_head.weight)
    torch.nn.init.ones_(critic.model.lm_head.bias)
    assert trains_fused(critic.model)
    actions, found = [Action("", [1, 2, 3], [4, 5]), Action("", [1, 2, 3], [4, 6, 7]), Action("", [8], [9])], []
    for critic.fast in (True, False):
        (values := critic(actions)).square().sum().backward()
        found.append(torch.cat([values.detach(), gradient(critic)]))
    assert gap(*found) < 1e-4


def test_gradient_checkpointing_is_not_passed_over_by_the_fused_pass():
    assert trains_fused(tiny(configured()).model)
    assert not trains_fused(tiny(configured(policy__gradient_checkpointing=True)).model)


@pytest.mark.parametrize("rank", [None, 2])
def test_each_batch_is_sampled_from_the_weights_of_its_time(tasks, rank):
    config = configured(policy__lora_rank=rank, env__max_steps=2)
    policy = tiny(config)
    for _ in range(2):
        actions = actions_of(rollouts(policy, config, tasks[:2]))
        scores = by_the_book(policy.model, actions, 0.7)
        assert gap(torch.tensor([score for action in actions for score in action.logprobs]), scores.detach()) < 1e-4
        scores.sum().backward()
        torch.optim.Adam(policy.model.parameters(), 1e-3).step()


@pytest.mark.parametrize("architecture", ["nemotron", "doge", "phimoe"])
def test_a_model_that_ignores_the_layout_falls_back_even_in_bf16(architecture):
    """The first drops the layout, the second has a mask of its own, and the third has its window only in its mask."""
    extra = {"sliding_window": 64, "num_local_experts": 2} if architecture == "phimoe" else {}
    model = policy_of(architecture, intermediate_size=32, num_key_value_heads=2, **extra).model.bfloat16()
    model.computes_in = torch.bfloat16
    assert not enable_fast_paths(model)


def test_longrope_stops_where_it_would_change():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    extra = {"rope_parameters": rope, "original_max_position_embeddings": 100, "pad_token_id": 0}
    assert policy_of("phi3", intermediate_size=32, **extra).limit == 100


@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2", "qwen3"])
def test_redone_pointwise_steps_keep_less_repeat_no_product_and_change_nothing(monkeypatch, architecture):
    monkeypatch.setattr(network, "WIDE", 32)
    monkeypatch.setattr(llama, "WIDE", 32)
    policy, found = policy_of(architecture, intermediate_size=96, num_key_value_heads=2, head_dim=8), []
    actions = [Action("", list(range(200)), [5, 6])]
    for _ in range(2):
        kept = {}
        with FlopCounterMode(display=False) as flops:
            with torch.autograd.graph.saved_tensors_hooks(lambda t, kept=kept: kept.setdefault(id(t), t), lambda t: t):
                total = policy.logprobs(actions, 0.7)[0].sum()
            total.backward()
        size = sum({t.untyped_storage().data_ptr(): t.numel() for t in kept.values() if 201 in t.shape}.values())
        found.append((gradient(policy.model), flops.get_total_flops(), size))
        policy.ready_to_train(0)
    plain, redone = found
    assert gap(redone[0], plain[0]) < 1e-4
    assert redone[1] == plain[1]
    assert redone[2] < 0.8 * plain[2]

    frozen = policy.reference()
    before = frozen.logprobs(actions, 0.7)[0]
    for weights in policy.model.parameters():
        torch.nn.init.zeros_(weights)
    assert frozen.logprobs(actions, 0.7)[0].equal(before)  # a copy runs its own weights
