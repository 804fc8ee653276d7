"""What makes a large model fit: adapters, half precision and recomputed layers."""

import dataclasses
import re
import resource
from itertools import filterfalse
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from architectures import ARCHITECTURES, disturb, random_model
from support import actions_of, collect, configured, gap, gradient, learn, learner_of, prepared, rollouts, tiny
from turnlab.analysis.run_warnings import large_mismatch
from turnlab.errors import InputError
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.weights import TINY
from turnlab.study import preflight
from turnlab.types import Action, Episode


def scored(tasks, **settings):
    config = configured(algo__group_size=3, env__max_steps=2, **settings)
    policy = tiny(config)
    _, groups = collect(policy, config, tasks[:2])
    for member, episode in enumerate(episode for group in groups for episode in group):
        episode.turns[-1].reward = float(member)
    return learner_of(policy, config), groups


@pytest.mark.parametrize("critic", ["model", "head"])
def test_under_lora_the_reference_and_critic_share_the_untouched_base(tasks, critic):
    learner, groups = scored(tasks, algo="ppo", algo__critic=critic, algo__lr=1e-2, policy__lora_rank=4)
    policy, actions = learner.policy, actions_of(groups[0])
    start = tiny().logprobs(actions, 1)[0]
    losses = [learn(learner, groups)["critic_loss"] for _ in range(3)]
    assert losses[-1] < losses[0]
    assert not torch.allclose(policy.logprobs(actions, 1)[0], start, atol=1e-2)
    with policy.peft.disable_adapter():
        assert torch.equal(learner.reference.logprobs(actions, 1)[0], policy.logprobs(actions, 1)[0])
    assert torch.allclose(learner.reference.logprobs(actions, 1)[0], start, atol=1e-5)

    base = {id(weights) for weights in policy.model.parameters() if not weights.requires_grad}
    assert {id(weights) for weights in learner.reference.model.parameters()} == base
    assert {id(weights) for weights in learner.critic.module.parameters() if not weights.requires_grad} <= base
    assert all("lora_" in name for name in learner.state_dict()["updates"][1]["module"])


@pytest.mark.parametrize("rank", [None, 4])
def test_recomputed_layers_give_the_same_gradient_and_keep_less(tasks, rank):
    actions, gradients, kept = actions_of(rollouts(tiny(), configured(env__max_steps=3), tasks[:2], 2)), [], []
    for recompute in (False, True):
        policy, sizes = tiny(configured(policy__gradient_checkpointing=recompute, policy__lora_rank=rank)), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            total = policy.logprobs(actions, 0.7)[0].sum()
        total.backward()
        gradients.append(gradient(policy.model))
        kept.append(sum(sizes))
    assert gap(*gradients) < 1e-4
    assert kept[1] < kept[0] / 2


@pytest.mark.parametrize("rank", [None, 4])
def test_bf16_computes_in_half_and_trains_in_full(tasks, rank):
    learner, groups = scored(tasks, algo="ppo", policy__dtype="bfloat16", policy__lora_rank=rank)
    assert learner.policy.fast
    metrics = learn(learner, groups)
    assert 1e-5 < metrics["mismatch"] < 0.05
    assert metrics["clip_share"] == metrics["skipped_share"] == 0
    for weights in learner.policy.model.parameters():
        assert weights.dtype == (torch.float32 if weights.requires_grad else torch.bfloat16)


def test_a_sampler_s_gap_is_corrected_up_to_the_cap_and_reported(tasks):
    learner, groups = scored(tasks, algo="mm_grpo")
    learner.policy.exact = False
    turns = [turn for group in groups for episode in group for turn in episode.turns]
    true = [turn.action for turn in turns]

    def with_ratio(ratio):
        for turn, action in zip(turns, true, strict=True):
            turn.action = dataclasses.replace(
                action, logprobs=(torch.tensor(action.logprobs) - torch.tensor(ratio).log()).tolist()
            )
        metrics = learner.actor_backward(prepared(learner, groups))
        return gradient(learner.policy.model), metrics

    plain, metrics = with_ratio(1.0)
    assert not large_mismatch([metrics["mismatch"]])
    for ratio, weight, truncated in ((0.5, 0.5, 0), (1.5, 1.5, 0), (5.0, 2.0, 1)):
        corrected, metrics = with_ratio(ratio)
        assert gap(corrected, weight * plain) < 1e-4
        assert (metrics["truncated_share"], metrics["clip_share"]) == (truncated, 0)
        assert "from the trainer's" in large_mismatch([None, metrics["mismatch"]])


def test_running_out_of_memory_names_the_setting(tasks):
    learner, groups = scored(tasks, policy__batch_tokens=10**9)
    for turn in (turn for group in groups for episode in group for turn in episode.turns):
        turn.action = dataclasses.replace(turn.action, context=[turn.action.tokens[0]] * 200_000)
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27, before[1]))
    try:
        with pytest.raises(InputError, match=r"Lower policy\.batch_tokens"):
            learn(learner, groups)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


LARGE = "Qwen/Qwen2.5-7B-Instruct"


def test_the_default_rates_suit_the_model_and_lora(tmp_path):
    def rates(**settings):
        config = configured(algo="ppo", **settings)
        return config.algo.lr, config.algo.critic_lr, config.sft.lr

    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(10**8)
    assert rates(policy=LARGE) == rates(policy=str(tmp_path)) == (1e-6, 1e-5, 1e-5)
    assert rates(policy=LARGE, policy__lora_rank=8) == (1e-5, 1e-4, 1e-4)
    assert rates(policy=LARGE, algo__critic="head", sft__lr=1e-4) == (1e-6, 1e-3, 1e-4)
    assert rates() == rates(policy=str(TINY)) == (1e-4, 1e-3, 1e-4)
    assert configured(policy=LARGE, algo="webrl", algo__curriculum=False).algo.critic_lr == 1e-5
    assert configured(judge=LARGE, judge__tasks=8).judge.lr == 1e-5


def test_only_a_rate_that_was_given_gets_a_warning():
    assert not list(preflight.warnings(configured(policy=LARGE, algo="ppo", sft__demos=4)))
    (warning,) = preflight.warnings(configured(policy=LARGE, algo__lr=1e-4, sft__lr=1))
    assert warning.startswith("algo.lr=0.0001 suits tiny")


def test_the_default_length_of_a_reply_suits_the_model_and_the_environment(tmp_path):
    def tokens(policy, **settings):
        return configured(policy=policy, **settings).policy.max_new_tokens

    (tmp_path / "rows.jsonl").write_text("".join(f'{{"prompt": "{n}?", "answer": "{n}"}}\n' for n in range(20)))
    dataset = {"env": "dataset", "env__data": str(tmp_path / "rows.jsonl"), "env__test_tasks": 2}
    assert [tokens("tiny"), tokens("novice"), tokens(str(TINY)), tokens("tiny", **dataset)] == [32] * 4
    assert [tokens(LARGE), tokens(LARGE, env="shop"), tokens(str(TINY), **dataset)] == [256, 1024, 1024]
    assert tokens(LARGE, **dataset) == tokens(LARGE, context__thinking=True) == 4096
    assert tokens("endpoint", endpoint__url="http://localhost/v1", endpoint__model="m", **dataset) == 4096
    assert tokens(LARGE, policy__max_new_tokens=32) == 32
    assert configured(policy=LARGE, algo="dapo", env__max_steps=2).reward.overlong_limit == 512


def test_a_gross_mismatch_with_a_sampler_of_its_own_fails_the_update(tasks):
    learner, groups = scored(tasks, algo__temperature=1.0)
    learner.policy.exact, learner.policy.samples_apart = False, True
    for turn in (turn for group in groups for episode in group for turn in episode.turns):
        turn.action = dataclasses.replace(turn.action, logprobs=[each - 0.3 for each in turn.action.logprobs])
    with pytest.raises(InputError, match=r"differ by 0\.3 a token"):
        learn(learner, groups)
    learner.policy.version = 1  # replies from older weights are meant to differ
    assert learn(learner, groups)["mismatch"] > 0.2


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.slow
def test_a_lora_update_reaches_every_linear_layer_and_expert_of_the_language_model(tmp_path, architecture):
    config, folder = configured(policy__lora_rank=4, algo__lr=1e-2), random_model(architecture, tmp_path / "base")

    def loaded():
        return LanguagePolicy.load(folder, config.policy, config.context)

    policy, before = loaded(), loaded().model.state_dict()
    policy.ready_to_train(0)
    episodes = [
        Episode._of_actions([Action("", list(range(9)), list(range(first, first + 60)), [-5.0] * 60)], [reward])
        for first, reward in ((10, 1.0), (100, 0.0))
    ]
    learn(learner_of(policy, config), [episodes])
    policy.save(tmp_path / "adapter")
    again = loaded()
    again.load_adapter(tmp_path / "adapter")
    actions = actions_of(episodes)
    assert torch.allclose(again.logprobs(actions, 1)[0], policy.logprobs(actions, 1)[0], atol=1e-4)

    again.merge_adapter()
    after = again.model.state_dict()
    matrices = {name for name, weights in before.items() if weights.ndim > 1 and not name.endswith("bias")}
    frozen = re.compile(r"embed_tokens|lm_head|conv1d|\.(router|gate)\.weight|vision_tower|multi_modal_projector")
    assert {name for name in before if not torch.equal(before[name], after[name])} == set(
        filterfalse(frozen.search, matrices)
    )
    for name in (name for name in matrices if ".experts." in name):
        assert (before[name] != after[name]).flatten(1).any(1).all()


@pytest.mark.slow
def test_a_lora_warm_start_in_bf16_is_kept_whole_and_is_the_reference_of_rl(turnlab):
    base = AutoModelForCausalLM.from_pretrained(TINY, dtype=torch.bfloat16)
    for part in (base, AutoTokenizer.from_pretrained(TINY)):
        part.save_pretrained("base")
    line = "train scale=smoke policy=./base policy.lora_rank=4 policy.dtype=bfloat16 sft.demos=4 sft.lr=1e-5"
    status, output = turnlab(
        f"{line} algo.lr=0 train.updates=1 train.log_kl=true eval.tasks=2 train.validation_tasks=0"
    )
    assert status == 0, output
    (adapter,) = Path("results/runs").glob("sft-*/model/adapter_model.safetensors")
    factors, before, after = map(load_file, (adapter, "base/model.safetensors", "model/model.safetensors"))
    layer = "model.layers.0.mlp.down_proj"
    update = 2 * factors[f"base_model.model.{layer}.lora_B.weight"] @ factors[f"base_model.model.{layer}.lora_A.weight"]
    before, after = before[f"{layer}.weight"], after[f"{layer}.weight"]
    assert gap(after - before, update) < 0.01
    assert gap((before + update).bfloat16().float() - before, update) > 0.5  # what merging into bf16 would lose

    config = configured(policy__lora_rank=4, policy__dtype="bfloat16")
    policy = LanguagePolicy.load(Path("base"), config.policy, config.context)
    policy.ready_to_train(0, adapter.parent)
    reference = policy.reference()
    disturb(policy)
    kept = reference.model.get_parameter(f"{layer}.lora_B.default.weight")
    assert torch.equal(kept, factors[f"base_model.model.{layer}.lora_B.weight"])
    assert not torch.equal(kept, policy.model.get_parameter(f"{layer}.lora_B.default.weight"))


@pytest.mark.slow
def test_a_lora_run_keeps_an_adapter_and_exports_a_whole_model(turnlab):
    line = "train scale=smoke policy.lora_rank=4 sft.demos=4 algo.lr=1e-2 reward.density=dense"
    status, output = turnlab(f"{line} train.updates=1 train.validation_tasks=0 eval.tasks=1")
    assert status == 0, output
    (adapter,) = Path("results/runs").glob("rl-*/model")
    assert not (adapter / "model.safetensors").exists()
    (start,) = Path("results/runs").glob("sft-*/model")
    ids = torch.arange(20, 60)[None]
    base, warm, adapted, merged = (
        AutoModelForCausalLM.from_pretrained(folder)(ids).logits for folder in (TINY, start, adapter, "model")
    )
    assert torch.allclose(adapted, merged, atol=1e-3)
    assert not torch.allclose(adapted, warm, atol=1e-2)
    assert not torch.allclose(warm, base, atol=1e-3)
