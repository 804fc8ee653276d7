"""Times sampling and an update in bf16, on a GPU with a random model of Qwen2.5-1.5B's shape."""

import gc
import time
from collections.abc import Callable
from typing import Any

import torch

from turnlab.config.resolving import resolve
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.loading import read_tokenizer
from turnlab.policies.model.shapes import PUBLISHED, Shape
from turnlab.policies.model.weights import TINY
from turnlab.policies.samplers.plain import require_same_policy
from turnlab.runtime.stopwatch import GB, peak_gb, reset_gpu_peak
from turnlab.study.sizing.memory import rl_peak
from turnlab.tools.doctor import Result
from turnlab.tools.doctor.models import random_model, sample_episodes
from turnlab.training.learner import Learner
from turnlab.types import Action, Episode, rng_for

QWEN = "Qwen/Qwen2.5-1.5B-Instruct"
SMALL = Shape(2, 64, 128, 2, 1, 32, vocabulary=1600, context=2048, tied=True)
TURNS = 4
# Dense bf16 TFLOP/s from NVIDIA's data sheets, by the first of these that is in a card's name.
DATA_SHEET = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "L40S": 362}


def measure(device: str, rank: int | None) -> Result:
    """Measure the tokens a second of sampling and of a GRPO update, their peak memory and their share of FLOP/s."""
    on_gpu = device == "cuda"
    shape, count, seen, reply = (PUBLISHED[QWEN], 64, 224, 32) if on_gpu else (SMALL, 8, 28, 4)
    settings = {"policy.dtype": "bfloat16", "policy.lora_rank": rank, "policy.gradient_checkpointing": True}
    settings |= {"algo": "grpo", "algo.group_size": 4, "algo.temperature": 1, "train.batch_size": count}
    settings |= {"env": "corridor", "env.max_steps": TURNS, "context.max_tokens": TURNS * (seen + reply)}
    config = resolve(settings | {"policy.device": device})
    estimate = rl_peak(config, shape, 0)
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        if (free := torch.cuda.mem_get_info()[0]) < 1.1 * estimate.card:
            return Result(
                "not_tried", f"the test needs about {estimate.card / GB:.0f} GB, and {free / GB:.0f} are free"
            )
    reset_gpu_peak()
    with torch.device(device):  # built in memory, since its file would take 6 GB
        model = random_model(shape, torch.bfloat16 if rank else torch.float32)
    model.computes_in = torch.bfloat16
    policy = LanguagePolicy(model, read_tokenizer(TINY), config.policy, config.context)
    policy.ready_to_train(0)
    learner = Learner(policy, config.algo, config.policy.batch_tokens, config.sampler.ratio_cap)

    def update(episodes: list[list[Action]]) -> dict[str, float]:
        scored = [Episode._of_actions(actions, [row % 2] * TURNS) for row, actions in enumerate(episodes)]
        samples = learner.prepare([scored[first : first + 4] for first in range(0, len(scored), 4)], rng_for(0))
        return learner.optimise(samples, learner.algorithm.advantages(samples), 1e-6, rng_for(0))

    update(sample_episodes(policy, [[seen] * TURNS] * 4, 2))  # the first call of a kernel loads it
    episodes, sampling = _timed(lambda: sample_episodes(policy, [[seen] * TURNS] * count, reply), device)
    metrics, training = _timed(lambda: update(episodes), device)
    require_same_policy(metrics["mismatch"], config.algo.temperature)
    tokens, sampled = count * TURNS * (seen + reply), count * TURNS * reply
    peak = peak_gb()["gpu" if on_gpu else "host"]
    read = tokens - (count - count // 4) * seen  # a group's first observation is read once
    flops = _flops(shape, read, sampled, TURNS * (seen + reply), bool(rank)) / training
    best, source = _peak_flops(device)
    figures = {
        "model": f"the shape of {QWEN}" if on_gpu else f"{shape.parameters:,} parameters",
        "sampled_tokens_per_second": sampled / sampling,
        "trained_tokens_per_second": tokens / training,
        "peak_gb": peak,
        "estimated_peak_gb": estimate.tensors[estimate.when] / GB if on_gpu else None,
        "tflops": flops / 1e12,
        "share_of_peak_flops": flops / best,
        "peak_flops_from": source,
        "mismatch": metrics["mismatch"],
    }
    detail = f"{sampled / sampling:,.0f} tokens a second sampled and {tokens / training:,.0f} trained, at "
    detail += f"{flops / best:.1%} of peak FLOP/s, in {peak:.1f} GB"
    if metrics["skipped_share"]:
        return Result("failed", f"the gradient was not finite; {detail}", figures)
    return Result("passed", detail, figures)


def _flops(shape: Shape, tokens: int, sampled: int, length: int, lora: bool) -> float:
    """Count the FLOPs of the reference's forward pass and the policy's two passes, but not of recomputed layers."""
    products = 2 * (tokens * shape.layers * shape.layer_parameters + sampled * shape.head_parameters)
    attention = 2 * tokens * shape.layers * shape.attention_width * length
    return products * (3 if lora else 4) + attention * 4  # frozen weights get no gradient


def _peak_flops(device: str) -> tuple[float, str]:
    """Return the device's peak FLOP/s in bf16, and where that figure comes from."""
    name = torch.cuda.get_device_name() if device == "cuda" else ""
    for card, tflops in DATA_SHEET.items():
        if card in name and "MIG" not in name:
            return tflops * 1e12, "the data sheet"
    size = 8192 if device == "cuda" else 512
    square = torch.randn(size, size, device=device, dtype=torch.bfloat16)
    seconds = min(_timed(lambda: square @ square, device)[1] for _ in range(5))
    return 2 * size**3 / seconds, "a large matrix product"


def _timed(work: Callable[[], Any], device: str) -> tuple[Any, float]:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    started = time.perf_counter()
    result = work()
    synchronize()
    return result, time.perf_counter() - started
