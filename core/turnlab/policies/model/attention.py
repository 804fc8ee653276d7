"""Computes attention, with the sliding window, soft cap or sinks that a layer may have."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

CPU_CHUNK, GPU_CHUNK = 128, 1024  # the most queries in a call that needs a mask


class AttentionRule(NamedTuple):
    """How one layer attends."""

    scale: float | None = None
    window: int | None = None  # how many tokens a token sees, itself included
    softcap: float | None = None  # Gemma 2's bound on a score
    sinks: Tensor | None = None  # gpt-oss's extra score for each head, whose share of the attention reads nothing

    @property
    def has_kernel(self) -> bool:
        """Return whether SDPA can compute this attention."""
        return self.softcap is None and self.sinks is None

    def first_seen(self, position: int) -> int:
        """Return the position of the earliest token that the token at this position attends to."""
        return max(0, position + 1 - self.window) if self.window else 0


def is_gpu(tensor: Tensor) -> bool:
    """Return whether a tensor is on a device where a call costs more than some padding does."""
    return not tensor.is_cpu


def mask_of(positions: Tensor, first: int, end: int, window: int | None, dtype: torch.dtype) -> Tensor:
    """Return the additive mask, [*positions.shape, keys], of these queries for the keys from `first` up to `end`."""
    keys, queries = torch.arange(first, end, device=positions.device), positions[..., None]
    hidden = (keys > queries) | (keys <= queries - window) if window else keys > queries
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rule: AttentionRule) -> Tensor:
    """Compute attention under a mask, [queries, keys] or [rows, 1, queries, keys].

    The other tensors are [rows, heads, tokens, size]. Several heads of `query` may share one of `key` and `value`.
    """
    if not rule.has_kernel:
        return _attention_without_kernel(query, key, value, mask, rule)
    rows, heads, count, size = query.shape
    if heads > key.shape[1] and torch.is_inference_mode_enabled():  # heads that share keys act as more queries
        mask = mask.tile(heads // key.shape[1], 1) if mask is not None and count > 1 else mask
        folded = query.reshape(rows, key.shape[1], -1, size)
        return scaled_dot_product_attention(folded, key, value, mask, scale=rule.scale).reshape(rows, heads, count, -1)
    if is_gpu(query):
        return scaled_dot_product_attention(*_for_gpu_kernels(query, key, value), mask, scale=rule.scale)
    return scaled_dot_product_attention(query, key, value, mask, scale=rule.scale, enable_gqa=True)


def causal_attention(query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
    """Compute causal attention for the last tokens of rows of equal length. All are [rows, heads, tokens, size]."""
    count, on_gpu = query.shape[2], is_gpu(query)
    if first := rule.first_seen(key.shape[2] - count):
        key, value = key[:, :, first:], value[:, :, first:]
    width, chunk = key.shape[2], GPU_CHUNK if on_gpu else CPU_CHUNK
    if count == 1:
        return masked_attention(query, key, value, None, rule)
    if on_gpu and rule.has_kernel and not rule.first_seen(width - 1):  # its kernels then need no mask in memory
        bias, tensors = causal_lower_right(count, width) if count < width else None, _for_gpu_kernels(query, key, value)
        return scaled_dot_product_attention(*tensors, bias, is_causal=count == width, scale=rule.scale)
    if count > chunk:  # in pieces, which skips most of what is hidden and needs no mask of tokens × tokens
        pieces, end = [], width - count
        for piece in query.split(chunk, 2):
            end += piece.shape[2]
            pieces.append(causal_attention(piece, key[:, :, :end], value[:, :, :end], rule))
        return torch.cat(pieces, 2)
    mask = _causal_mask(chunk, 1 << width.bit_length(), rule.window, value.dtype, value.device)[-count:, -width:]
    return masked_attention(
        query, key, value, mask.clone() if on_gpu else mask, rule
    )  # a GPU's kernels need it aligned


def _attention_without_kernel(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rule: AttentionRule
) -> Tensor:
    """Compute `masked_attention` with a soft cap or sinks, which SDPA lacks."""
    rows, heads, count, size = query.shape
    scaled = (query * (rule.scale or size**-0.5)).reshape(rows, key.shape[1], -1, size)
    scores = (scaled @ key.mT).view(rows, heads, count, -1).float()
    if rule.softcap is not None:
        scores = rule.softcap * (scores / rule.softcap).tanh()
    if mask is not None:
        scores = scores + mask
    if rule.sinks is not None:
        scores = torch.cat([scores, rule.sinks.float().view(heads, 1, 1).expand(rows, -1, count, -1)], -1)
    shares = scores.softmax(-1)[..., : key.shape[2]].to(value.dtype)
    return (shares.reshape(*scaled.shape[:3], -1) @ value).view(rows, heads, count, -1)


def _for_gpu_kernels(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give the three tensors one dtype, and each head of `query` its own keys and values."""
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.to(value.dtype).repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    return query.to(value.dtype), key.to(value.dtype), value


@lru_cache
@torch.inference_mode(False)  # the cached mask is also saved for backward passes
def _causal_mask(count: int, width: int, window: int | None, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a matrix whose lower right corner, of any size, is a causal mask."""
    return mask_of(torch.arange(width - count, width, device=device), 0, width, window, dtype)
