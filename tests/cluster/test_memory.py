"""The estimate of `plan`, against the real code on fake tensors."""

import pytest

from fake_memory import peak_of_a_warm_start, peak_of_an_update
from support import configured, exhaustive
from turnlab.policies.model.shapes import PUBLISHED
from turnlab.study.sizing.memory import peak_of

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")

SMALL, LARGE = "Qwen/Qwen2.5-1.5B-Instruct", "Qwen/Qwen2.5-7B-Instruct"
LORA, FP32 = {"policy__lora_rank": 32}, {"policy__dtype": "float32"}
FSDP = {"train__processes": 8, "train__parallel": "fsdp"}
PPO = {"algo": "ppo", "algo__minibatches": 1, "algo__epochs": 1}
KEPT = {"policy__gradient_checkpointing": False, "policy__batch_tokens": 4096}


def config_of(model, settings):
    """Each process has two microbatches, so that the second is made beside a gradient."""
    usual = {"policy": model, "policy__dtype": "bfloat16", "policy__gradient_checkpointing": True, "sampler": "vllm"}
    usual |= {"algo": "grpo", "algo__group_size": 2, "context__max_tokens": 8192, "env__max_steps": 4}
    episodes = 2 * max(1, settings.get("policy__batch_tokens", 16_384) // 8192) * settings.get("train__processes", 1)
    return configured(**usual | {"train__batch_size": episodes} | settings)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (SMALL, {}),
        exhaustive(LARGE, FSDP),
        exhaustive(LARGE, LORA),
        exhaustive(SMALL, LORA),
        exhaustive(LARGE, {}),
        exhaustive(LARGE, FSDP | PPO),
        exhaustive(LARGE, KEPT | LORA),
        exhaustive(SMALL, FSDP),
        exhaustive(SMALL, KEPT),
        exhaustive(SMALL, KEPT | FP32),
        exhaustive(SMALL, PPO | LORA),
        exhaustive(SMALL, FP32 | LORA),
    ],
    ids=str,
)
def test_the_estimate_of_an_update_is_within_a_fifth(model, settings):
    config = config_of(model, settings)
    estimate = peak_of("rl", config, 0).tensors
    loading, training = peak_of_an_update(PUBLISHED[model], config)
    assert 0.95 < estimate["training"] / training < 1.2
    assert 0.95 < max(estimate["loading"], estimate["training"]) / max(loading, training) < 1.2


@pytest.mark.parametrize(
    ("model", "settings"),
    [(LARGE, FSDP), exhaustive(LARGE, LORA), exhaustive(SMALL, {}), exhaustive(SMALL, LORA)],
    ids=str,
)
def test_the_estimate_of_a_warm_start_is_within_a_fifth(model, settings):
    config = config_of(model, settings | {"sft__demos": 8})
    estimate = peak_of("sft", config, 0).tensors["training"]
    assert 0.9 < estimate / peak_of_a_warm_start(PUBLISHED[model], config) < 1.2
