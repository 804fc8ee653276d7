"""Decides, by trying them on a short batch, whether a model may use the prefix tree and the cached sampler."""

from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from turnlab.log import warn
from turnlab.policies.model.attention import AttentionRule
from turnlab.policies.model.forward import at_targets
from turnlab.policies.model.layout import Recurrence, accept_layouts, layer_windows
from turnlab.policies.model.network import computing, is_half
from turnlab.policies.model.prefix_tree import PrefixTree
from turnlab.policies.samplers.cached import CachedSampler
from turnlab.policies.samplers.plain import Replies
from turnlab.policies.sequences import merge
from turnlab.types import Action, rng_for


class _Recorder(PrefixTree):
    """A short text's layout, which notes how far back each layer that uses it looks."""

    def __init__(self, device: torch.device) -> None:
        super().__init__([[1, 2, 3]], device)
        self.windows: list[int | str | None] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        self.windows.append(rule.window)
        return super().attend(query, key, value, rule)

    def recur(self, run: Recurrence, hidden: Tensor, layer: int) -> Tensor:
        self.windows.append("recurrent")
        return super().recur(run, hidden, layer)


def enable_fast_paths(model: Any) -> bool:
    """Switch a model to turnlab's attention, and return whether it then gives the same results as before."""
    own = model.config._attn_implementation
    try:
        obstacle = _obstacle(model)
    except Exception as error:  # models refuse an unusual input in many ways
        obstacle = f"they raised {type(error).__name__}: {error}"
    if obstacle:
        model.set_attn_implementation(own)
        warn(f"{type(model).__name__} runs more slowly, without turnlab's fast paths, since {obstacle}.")
    return not obstacle


@torch.no_grad()
def _obstacle(model: Any) -> str | None:
    """Return the reason why a model cannot use the fast paths, if there is one."""
    if not accept_layouts(model):
        return "some of its layers are of a kind that they do not handle"
    tree = _Recorder(model.device)
    with computing(model):
        model(**tree.inputs(model.device))
    # A layer that never got the layout would see later tokens, and rounding in bf16 could hide that.
    # One whose window is only in its mask would see too far back, and no short text would show that.
    if tree.windows != layer_windows(model):
        return "some of its layers bypass them, or do not have the window that its config gives"
    agrees = _agree(model)
    # Weights in fp32 allow the stricter check too, but a recurrent layer's GPU kernels are for bf16.
    allows_fp32 = model.dtype == torch.float32 and (model.device.type == "cpu" or "recurrent" not in tree.windows)
    if agrees and is_half(model) and allows_fp32:
        with patch.object(model, "computes_in", torch.float32):
            agrees = _agree(model)
    return None if agrees else "they failed their check against the plain ones"


def _agree(model: Any) -> bool:
    """Return whether the cached sampler and the prefix tree give the log-probabilities of a plain forward pass."""
    contexts = [[1, 2, 3, 4, 5, 6, 7], [8, 9, 10], [8, 9, 10]]
    replies = Replies([rng_for(row) for row in range(3)], [2, 4, 3], set(), 1.0)
    CachedSampler(model).sample(range(3), contexts, replies)
    sequences = merge(Action("", *pair) for pair in zip(contexts, replies.tokens, strict=True))
    plain, packed = (at_targets(model, sequences, pack).log_softmax(-1) for pack in (False, True))
    tokens = torch.tensor([[token] for reply in replies.tokens for token in reply], device=plain.device)
    sampled = plain.new_tensor([[score] for reply in replies.logprobs for score in reply])
    gaps = [(plain - packed).abs(), (plain.gather(1, tokens) - sampled).abs()]
    return all(gap.mean() < 0.25 if is_half(model) else gap.max() < 1e-3 for gap in gaps)
