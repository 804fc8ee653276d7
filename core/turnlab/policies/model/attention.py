"""Lets a model read many sequences as one row with no padding. A `Layout` says which tokens each token attends to.

Everything but attention treats each token alone, so the model's code runs unchanged.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, DynamicLayer

IMPLEMENTATION = "turnlab_sdpa"
QUERY_CHUNK = 128  # the most queries in one call, on a CPU


def indices(numbers: Sequence[int] | Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Turn lists of integers into a tensor, through NumPy, which reads them several times as fast as torch."""
    return torch.as_tensor(np.array(numbers, dtype=np.int64), device=device)


class Layout(ABC):
    """The tokens of one forward pass, packed into a single row, with the attention among them."""

    ids: list[int]
    positions: list[int]
    wanted: list[int]  # the places in `ids` whose output will be read, in order
    calls = 0  # how many of the model's layers have called `attend`

    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Return one layer's attention. Tensors are [tokens, heads, size]; `query` may hold only `wanted` tokens."""

    def inputs(self, device: torch.device) -> dict[str, Any]:
        return {
            "input_ids": indices([self.ids], device),
            "position_ids": indices([self.positions], device),
            "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # or the model builds one
            "use_cache": False,
            "token_layout": self,
        }


def accept_layouts(model: Any) -> bool:
    """Switch a model to turnlab's attention if no layer has a limited context. Return whether it was switched."""
    windowed = getattr(model.config, "window_size", None)
    if windowed or any(type(layer) is not DynamicLayer for layer in DynamicCache(config=model.config).layers):
        return False
    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(IMPLEMENTATION)
    return bool(model.config._attn_implementation == IMPLEMENTATION)


def _attention(module: Any, *tensors: Tensor, token_layout: Layout | None = None, **options: Any) -> Any:
    if token_layout is None:
        return AttentionInterface()["sdpa"](module, *tensors, **options)
    masked = tensors[3] is not None and tensors[3].numel() > 1
    if masked or any(options.get(name) is not None for name in ("sliding_window", "softcap", "position_bias", "s_aux")):
        raise NotImplementedError("this model's attention is not standard causal attention")
    token_layout.calls += 1
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in tensors[:3])
    return token_layout.attend(query, key, value, options.get("scaling"))[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, AttentionMaskInterface()["sdpa"])


def causal(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Compute causal attention for the last tokens of one sequence. All are [1, heads, tokens, size]."""
    count, width = query.shape[2], key.shape[2]
    if not query.is_cpu:
        return _by_kernel(query, key, value, scale)
    if count > QUERY_CHUNK:  # in pieces, which skips most of the hidden half and needs no mask of tokens × tokens
        pieces, end = [], width - count
        for piece in query.split(QUERY_CHUNK, 2):
            end += piece.shape[2]
            pieces.append(causal(piece, key[:, :, :end], value[:, :, :end], scale))
        return torch.cat(pieces, 2)
    mask = _causal_mask(1 << width.bit_length(), value.dtype)[-count:, -width:] if count > 1 else None
    return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)


def _by_kernel(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Compute `causal` with GPU kernels, which need no mask, but want one dtype and a key head for each query head."""
    repeats = query.shape[1] // key.shape[1]
    key, value = (part.to(value.dtype).repeat_interleave(repeats, 1) for part in (key, value))
    count, width = query.shape[2], key.shape[2]
    mask = causal_lower_right(count, width) if 1 < count < width else None
    return scaled_dot_product_attention(query.to(value.dtype), key, value, mask, is_causal=count == width, scale=scale)


@lru_cache
@torch.inference_mode(False)  # the cached mask is also saved for backward passes
def _causal_mask(width: int, dtype: torch.dtype) -> Tensor:
    """Return a matrix whose lower right corner, of any size, is a causal mask."""
    return torch.full((QUERY_CHUNK, width), -torch.inf, dtype=dtype).triu(width - QUERY_CHUNK + 1)
