"""Holds the samplers against the trainer, and the trainer against transformers with nothing of ours in it."""

import importlib.util
import os
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from turnlab.policies.config import VLLM_PYTHON, ContextConfig, PolicyConfig, SamplerConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.network import load_adapter
from turnlab.policies.model.shapes import Shape
from turnlab.policies.model.weights import TINY
from turnlab.policies.samplers.vllm_process import VLLMProcess
from turnlab.runtime.stopwatch import Stopwatch
from turnlab.runtime.world import ALONE
from turnlab.tools.doctor.findings import Finding, not_tried, within
from turnlab.tools.doctor.models import play, saved_model
from turnlab.training.weight_sync import WeightSync
from turnlab.types import Action

# Wide enough for the savings of memory to act, with logits enough to be made in parts, and with shared keys.
SHAPE = Shape(2, 512, 512, 8, 2, 64, vocabulary=16_384, context=1024, tied=True)
NARROW = Shape(2, 64, 128, 2, 1, 32, vocabulary=1600, context=1024, tied=True)  # for bf16, in which many CPUs are slow
SPREAD = 0.05  # with smaller weights, a wrong context would hardly change a score
# The episodes share beginnings, end at different turns, and outgrow the sampler's first cache.
OBSERVATIONS = [[40, 9, 150], [40, 3], [40], [40, 17, 30], [140, 5], [140], [140], [140]]
REPLY = 20
LIMITS = {"float32": (1e-3, 1e-3), "bfloat16": (0.05, 0.1)}  # for log-probabilities, and for the gradient


def fast_paths(work: Path | None, device: str, dtype: str, rank: int | None) -> Finding:
    """With no folder to work in, on tiny, for which a CPU has a sampler of its own."""
    shape = NARROW if (device, dtype) == ("cpu", "bfloat16") else SHAPE
    folder = saved_model(work, shape, SPREAD * (SHAPE.hidden / shape.hidden) ** 0.5) if work else TINY
    config = PolicyConfig(device=device, dtype=dtype, lora_rank=rank, gradient_checkpointing=bool(rank))
    policy = LanguagePolicy.load(folder, config, ContextConfig())
    if not policy.fast:
        return Finding("failed", "the model refused them on loading; the line above has the reason")
    policy.ready_to_train(0)
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").to(device)
    if rank:
        _shake(policy)  # a new adapter does nothing
        with tempfile.TemporaryDirectory(dir=work) as adapter:
            policy.save(Path(adapter))
            load_adapter(plain, Path(adapter))

    actions = [action for episode in play(policy, OBSERVATIONS, REPLY) for action in episode]
    ours, theirs = policy.logprobs(actions, 1.0)[0], _turn_by_turn(plain.requires_grad_(), actions)
    advantages = torch.randn(len(ours), generator=torch.Generator().manual_seed(0)).to(device)
    for logprobs in (ours, theirs):
        (advantages * logprobs).mean().backward()
    trained = {name: weights.grad for name, weights in policy.model.named_parameters() if weights.requires_grad}
    gradient = torch.cat([each.flatten() for each in trained.values()])
    true = torch.cat([plain.get_parameter(name).grad.flatten() for name in trained])
    limit, gradient_limit = LIMITS[dtype]
    return within(
        {
            "sampler against trainer": (_gap(ours, _sampled(actions), dtype), limit),
            "trainer against plain": (_gap(ours, theirs, dtype), limit),
            "gradient against plain": (float((gradient - true).norm() / true.norm()), gradient_limit),
        }
    )


def vllm(work: Path, device: str) -> Finding:
    """One server serves an adapter and then whole weights. It sleeps in between, and gets new weights each time."""
    if not os.environ.get(VLLM_PYTHON) and not importlib.util.find_spec("vllm"):
        return not_tried(f"it is not installed, and {VLLM_PYTHON} is not set")
    folder, dtype = saved_model(work, SHAPE, SPREAD), "bfloat16" if device == "cuda" else "float32"
    gaps, servers = {}, set()
    try:
        for name, rank in {"an adapter": 8, "whole weights": None}.items():
            config = PolicyConfig(device=device, dtype=dtype, lora_rank=rank)
            with closing(LanguagePolicy.load(folder, config, ContextConfig())) as policy:
                policy.use_vllm(SamplerConfig("vllm"))
                policy.ready_to_train(0)
                weight_sync = WeightSync(policy, ALONE, dtype, Stopwatch())
                for when in ("before", "after"):
                    weight_sync.push()
                    actions = [action for episode in play(policy, OBSERVATIONS, REPLY) for action in episode]
                    with torch.no_grad():
                        gap = _gap(policy.logprobs(actions, 1.0)[0], _sampled(actions), dtype)
                    gaps[f"{when} a sync of {name}"] = gap, 2 * LIMITS[dtype][0]
                    _shake(policy)
            servers.add(VLLMProcess.kept)
    finally:
        VLLMProcess.stop_kept()
    finding = within(gaps)
    finding.detail += f", in {dtype} only" + ("" if len(servers) == 1 else "; it had to be started twice")
    finding.figures |= {"dtype": dtype, "starts": len(servers)}
    return finding


@torch.no_grad()
def _shake(policy: LanguagePolicy) -> None:
    """Stands for an update, and moves the scores by far more than the limits."""
    for weights in policy.model.parameters():
        if weights.requires_grad:
            weights += 0.02 * torch.randn_like(weights)
    policy.version += 1


def _turn_by_turn(model: Any, actions: list[Action]) -> Tensor:
    scores = []
    for action in actions:
        ids = torch.tensor([[*action.context, *action.tokens]], device=model.device)
        logits = model(ids[:, :-1], logits_to_keep=len(action.tokens)).logits[0]
        scores.append(logits.log_softmax(-1).gather(1, ids[0, len(action.context) :, None])[:, 0])
    return torch.cat(scores)


def _sampled(actions: list[Action]) -> Tensor:
    return torch.tensor([logprob for action in actions for logprob in action.logprobs])


def _gap(ours: Tensor, theirs: Tensor, dtype: str) -> float:
    """The largest; or in bf16, where any one token can be far off, the mean."""
    gaps = (ours.detach().cpu() - theirs.detach().cpu()).abs()
    return float(gaps.max() if dtype == "float32" else gaps.mean())
