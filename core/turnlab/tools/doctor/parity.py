"""Compares the samplers' log-probabilities with the trainer's, and the trainer's with plain transformers'."""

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
from turnlab.tools.doctor import Result
from turnlab.tools.doctor.models import USUAL, sample_episodes, saved_model
from turnlab.training.weight_sync import WeightSync
from turnlab.types import Action

# Large enough that activations are recomputed and logits come in chunks, and with grouped-query attention.
SHAPE = Shape(2, 512, 512, 8, 2, 64, vocabulary=16_384, context=1024, tied=True)
NARROW = Shape(2, 64, 128, 2, 1, 32, vocabulary=1600, context=1024, tied=True)  # quicker, as for bf16 on a CPU
WEIGHT_STD = 0.05  # with smaller weights, a wrong context would hardly change a score
# The episodes share beginnings, end at different turns, and outgrow the sampler's first cache.
OBSERVATIONS = [[40, 9, 150], [40, 3], [40], [40, 17, 30], [140, 5], [140], [140], [140]]
REPLY_TOKENS = 20
LIMITS = {"float32": (1e-3, 1e-3), "bfloat16": (0.05, 0.1)}  # for log-probabilities, and for the gradient


def fast_paths(work: Path | None, device: str, dtype: str, rank: int | None, kind: str = USUAL) -> Result:
    """Check the in-process sampler and the trainer on a random model or, if `work` is None, on tiny."""
    shape = NARROW if (device, dtype) == ("cpu", "bfloat16") or kind != USUAL else SHAPE
    folder = saved_model(work, shape, WEIGHT_STD * (SHAPE.hidden / shape.hidden) ** 0.5, kind) if work else TINY
    config = PolicyConfig(device=device, dtype=dtype, lora_rank=rank, gradient_checkpointing=bool(rank))
    policy = LanguagePolicy.load(folder, config, ContextConfig())
    if not policy.fast:
        return Result("failed", "the fast paths failed their test on loading; the line above has the reason")
    policy.ready_to_train(0)
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").to(device)
    if rank:
        _perturb(policy)  # a new adapter does nothing
        with tempfile.TemporaryDirectory(dir=work) as adapter:
            policy.save(Path(adapter))
            load_adapter(plain, Path(adapter))

    actions = _sample_actions(policy)
    fast, reference = policy.logprobs(actions, 1.0)[0], _turn_by_turn(plain.requires_grad_(), actions)
    advantages = torch.randn(len(fast), generator=torch.Generator().manual_seed(0)).to(device)
    for logprobs in (fast, reference):
        (advantages * logprobs).mean().backward()
    trained = {name: weights.grad for name, weights in policy.model.named_parameters() if weights.requires_grad}
    gradient = torch.cat([each.flatten() for each in trained.values()])
    expected = torch.cat([plain.get_parameter(name).grad.flatten() for name in trained])
    limit, gradient_limit = LIMITS[dtype]
    gaps = {"sampler against trainer": (_gap(fast, _sampled(actions), dtype), limit)}
    gaps["trainer against plain"] = _gap(fast, reference, dtype), limit
    gaps["gradient against plain"] = float((gradient - expected).norm() / expected.norm()), gradient_limit
    return _within_limits(gaps)


def vllm(work: Path, device: str) -> Result:
    """Check vLLM against the trainer, before and after it gets new weights: first an adapter's, and then all."""
    if not os.environ.get(VLLM_PYTHON) and not importlib.util.find_spec("vllm"):
        return Result("not_tried", f"vLLM is not installed, and {VLLM_PYTHON} is not set")
    folder, dtype = saved_model(work, SHAPE, WEIGHT_STD), "bfloat16" if device == "cuda" else "float32"
    gaps, servers = {}, set()
    try:
        for name, rank in {"an adapter": 8, "all weights": None}.items():
            config = PolicyConfig(device=device, dtype=dtype, lora_rank=rank)
            with closing(LanguagePolicy.load(folder, config, ContextConfig())) as policy:
                policy.use_vllm(SamplerConfig("vllm"))
                policy.ready_to_train(0)
                weight_sync = WeightSync(policy, ALONE, dtype, Stopwatch())
                for when in ("before", "after"):
                    weight_sync.push()
                    actions = _sample_actions(policy)
                    with torch.no_grad():
                        gap = _gap(policy.logprobs(actions, 1.0)[0], _sampled(actions), dtype)
                    gaps[f"{when} a sync of {name}"] = gap, 2 * LIMITS[dtype][0]
                    _perturb(policy)
            servers.add(VLLMProcess.kept)
    finally:
        VLLMProcess.stop_kept()
    result = _within_limits(gaps)
    result.detail += f", in {dtype} only" + ("" if len(servers) == 1 else "; vLLM had to be started twice")
    result.figures |= {"dtype": dtype, "starts": len(servers)}
    return result


def _within_limits(gaps: dict[str, tuple[float, float]]) -> Result:
    """Pass if every named gap is within its limit. A gap that is NaN fails."""
    figures = {name: {"gap": gap, "limit": limit} for name, (gap, limit) in gaps.items()}
    over = [f"{name} {gap:.2g} (at most {limit:g})" for name, (gap, limit) in gaps.items() if not gap <= limit]
    if over:
        return Result("failed", ", ".join(over), figures)
    return Result("passed", ", ".join(f"{name} {gap:.2g}" for name, (gap, _) in gaps.items()), figures)


def _sample_actions(policy: LanguagePolicy) -> list[Action]:
    return [action for episode in sample_episodes(policy, OBSERVATIONS, REPLY_TOKENS) for action in episode]


@torch.no_grad()
def _perturb(policy: LanguagePolicy) -> None:
    """Add noise to the trained weights in place of an update, which moves log-probabilities far beyond the limits."""
    for weights in policy.model.parameters():
        if weights.requires_grad:
            weights += 0.02 * torch.randn_like(weights)
    policy.version += 1


def _turn_by_turn(model: Any, actions: list[Action]) -> Tensor:
    """Compute the actions' log-probabilities in the plainest way, with a forward pass for each turn."""
    scores = []
    for action in actions:
        ids = torch.tensor([[*action.context, *action.tokens]], device=model.device)
        logits = model(ids[:, :-1], logits_to_keep=len(action.tokens)).logits[0]
        scores.append(logits.log_softmax(-1).gather(1, ids[0, len(action.context) :, None])[:, 0])
    return torch.cat(scores)


def _sampled(actions: list[Action]) -> Tensor:
    return torch.tensor([logprob for action in actions for logprob in action.logprobs])


def _gap(first: Tensor, second: Tensor, dtype: str) -> float:
    """Return the largest absolute difference; or the mean in bf16, where any one token can be far off."""
    gaps = (first.detach().cpu() - second.detach().cpu()).abs()
    return float(gaps.max() if dtype == "float32" else gaps.mean())
