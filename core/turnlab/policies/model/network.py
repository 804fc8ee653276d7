"""Prepares a transformers model for use: its device, its precision, LoRA and gradient checkpointing."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.pytorch_utils import Conv1D

from turnlab.errors import InputError
from turnlab.policies.chat.images import Vision, load_processor
from turnlab.policies.config import PolicyConfig
from turnlab.policies.model.loading import read_model

GATED_MLPS = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP")
WIDE = 512  # the hidden size from which matrix products dominate a layer's time


def device(config: PolicyConfig) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if config.device and not present[config.device]:
        raise InputError(f"policy.device={config.device}, and torch finds no such device here.")
    return config.device or next(name for name in present if present[name])


def load_model(folder: Path, config: PolicyConfig, train: bool) -> Any:
    """Load a model that computes in `config.dtype`. Trained weights stay in fp32, as bf16 rounds small steps away."""
    dtype = getattr(torch, config.dtype)
    shape = AutoConfig.from_pretrained(folder)
    with_vision = hasattr(shape, "vision_config") and (config.vision or type(shape) not in MODEL_FOR_CAUSAL_LM_MAPPING)
    kind = AutoModelForImageTextToText if with_vision else AutoModelForCausalLM
    model = read_model(kind, folder, torch.float32 if train and not config.lora_rank else dtype)
    if getattr(shape.get_text_config(), "attn_logit_softcapping", None):  # older transformers lets SDPA ignore the cap
        model.set_attn_implementation("eager")
    model.computes_in = dtype
    if with_vision:
        model.vision = Vision(model, load_processor(folder), config.image_tiles)
    return model.to(device(config)).eval()


def computing(model: Any) -> torch.autocast:
    """Return the autocast context for a forward pass. Its cache is off, as it would hold an unsharded weight copy."""
    return torch.autocast(model.device.type, torch.bfloat16, is_half(model), cache_enabled=False)


def is_half(model: Any) -> bool:
    return getattr(model, "computes_in", None) is torch.bfloat16


def add_adapter(model: Any, config: PolicyConfig, seed: int, text_only: bool = False) -> Any:
    """Put LoRA on every linear layer but the head, and on a mixture's experts, in place. Return peft's wrapper.

    `text_only` leaves out any vision tower and its connector.
    """
    import peft

    assert config.lora_rank
    torch.manual_seed(seed)
    scope = model.get_decoder() if text_only and hasattr(model.config, "vision_config") else model
    within = set(scope.modules()) - {model.get_output_embeddings()}
    parts = {name: part for name, part in model.named_modules() if part in within}
    # transformers stacks the experts' matrices in three dimensions, which peft's "all-linear" skips.
    experts = [
        f"{name}.{matrix}"
        for name, part in parts.items()
        for matrix, weights in part.named_parameters(recurse=False)
        if weights.ndim == 3 and holds_experts(part)
    ]
    linear = [name for name, part in parts.items() if isinstance(part, nn.Linear | Conv1D)]
    settings = peft.LoraConfig(
        r=config.lora_rank,
        lora_alpha=config.lora_alpha or 2 * config.lora_rank,
        target_modules=linear,
        target_parameters=experts or None,
        task_type="CAUSAL_LM",
    )
    wrapper = peft.get_peft_model(model, settings)
    # peft shortens the names, and would load a short one, such as up_proj, onto the experts too, at twice the rank.
    wrapper.active_peft_config.target_modules = set(linear)
    return wrapper.eval()


def holds_experts(part: nn.Module) -> bool:
    return "Experts" in type(part).__name__


def load_adapter(model: Any, folder: Path, train: bool = False) -> Any:
    """Put a saved adapter on the model, unmerged, since bf16 weights would round it away. Return peft's wrapper."""
    import peft

    return peft.PeftModel.from_pretrained(model, folder, is_trainable=train).eval()


def copy_trainable(model: Any) -> Any:
    """Copy a model, sharing its frozen weights with the original. Under LoRA that takes next to no memory."""
    return copy.deepcopy(model, {id(weights): weights for weights in model.parameters() if not weights.requires_grad})


def layers(module: nn.Module) -> list[nn.Module]:
    """Return the transformer blocks in a module."""
    names = {name for part in module.modules() for name in getattr(part, "_no_split_modules", None) or []}
    return [part for part in module.modules() if type(part).__name__ in names]


def recompute_layers(model: Any) -> None:
    """Turn on gradient checkpointing. transformers' version needs training mode, which would also turn dropout on."""
    if not layers(model):
        raise InputError(f"{type(model).__name__} does not name its layers. Set policy.gradient_checkpointing=false.")
    for layer in layers(model):
        layer.forward = partial(_recomputed, layer.forward)


def recompute_pointwise(model: Any) -> None:
    """Recompute a wide model's norms and gates in the backward pass, which is cheap and saves a third of its memory."""
    for part in model.modules():
        if type(part).__name__ in GATED_MLPS and part.down_proj.out_features >= WIDE:
            part.forward = partial(_gated, part)
        elif type(part).__name__.endswith("RMSNorm") and any(len(weights) >= WIDE for weights in part.parameters()):
            part.forward = partial(_recomputed, part.forward)


def _gated(mlp: Any, hidden: torch.Tensor) -> Any:
    """Run a gated MLP, recomputing only its activation in the backward pass, and none of its matrix products."""
    projected = mlp.gate_proj(hidden), mlp.up_proj(hidden)
    return _recomputed(lambda gate, up: mlp.down_proj(mlp.act_fn(gate) * up), *projected)


def _recomputed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
