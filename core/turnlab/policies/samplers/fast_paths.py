"""Decides, by trying them on a short batch, whether a model may use the prefix tree and the cached sampler."""

import logging
from typing import Any

import torch

from turnlab.policies.model.attention import accept_layouts
from turnlab.policies.model.forward import PrefixTree, at_targets
from turnlab.policies.model.network import computing, is_half
from turnlab.policies.samplers.cached import CachedSampler
from turnlab.policies.samplers.plain import Replies
from turnlab.policies.sequences import merge
from turnlab.types import Action, rng_for

log = logging.getLogger(__name__)


def enable_fast_paths(model: Any) -> bool:
    checks = (
        (accept_layouts, "its attention is not of the kind that they replace"),
        (_every_layer_asks, "some of its layers go round them"),
        (_agree, "they failed their check against the plain ones"),
        (_agree_in_fp32, "they failed their check against the plain ones, in fp32"),
    )
    try:
        reason = next((reason for holds, reason in checks if not holds(model)), None)
    except Exception:  # models refuse an unusual input in many ways
        log.warning("%s takes the plain paths, since the fast ones raised:", type(model).__name__, exc_info=True)
        return False
    if reason:
        log.warning("%s takes the plain paths, and not the fast ones: %s.", type(model).__name__, reason)
    return not reason


@torch.no_grad()
def _every_layer_asks(model: Any) -> bool:
    """One that never got the layout would see later tokens, and rounding in bf16 could hide that."""
    tree = PrefixTree([[1, 2, 3]], model.device)
    with computing(model):
        model(**tree.inputs(model.device))
    return bool(tree.calls == model.config.get_text_config().num_hidden_layers)


def _agree_in_fp32(model: Any) -> bool:
    """The stricter check, for a model that computes in bf16 from weights in fp32."""
    if not is_half(model) or model.dtype != torch.float32:
        return True
    model.computes_in = torch.float32
    try:
        return _agree(model)
    finally:
        model.computes_in = torch.bfloat16


@torch.no_grad()
def _agree(model: Any) -> bool:
    contexts = [[1, 2, 3, 4, 5, 6, 7], [8, 9, 10], [8, 9, 10]]
    replies = Replies([rng_for(row) for row in range(3)], [2, 4, 3], set(), 1.0)
    CachedSampler(model).sample(range(3), contexts, replies)
    sequences = merge(Action("", *pair) for pair in zip(contexts, replies.tokens, strict=True))
    plain, packed = (at_targets(model, sequences, pack).log_softmax(-1) for pack in (False, True))
    tokens = torch.tensor([[token] for reply in replies.tokens for token in reply], device=plain.device)
    sampled = plain.new_tensor([[score] for reply in replies.logprobs for score in reply])
    gaps = [(plain - packed).abs(), (plain.gather(1, tokens) - sampled).abs()]
    return all(gap.mean() < 0.25 if is_half(model) else gap.max() < 1e-3 for gap in gaps)
