"""Lets a model read many sequences as one row with no padding. A `Layout` says which tokens precede each token.

Only attention and recurrent layers look at other tokens, so the rest of the model's code runs unchanged.
"""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from turnlab.policies.model import attention
from turnlab.policies.model.attention import AttentionRule
from turnlab.policies.model.network import layers
from turnlab.policies.model.shapes import RECURRENT, SLIDING, layer_kinds, unusual_layers

IMPLEMENTATIONS = {"sdpa": "turnlab_sdpa", "eager": "turnlab_eager"}  # by what serves a call with no layout
CPU_SCAN_CHUNK = 32  # tokens; the work of a chunk grows as its square, and transformers' 64 suits a GPU
Recurrence = Callable[[Tensor, Any], Tensor]  # runs a layer on [rows, tokens, width], from a cache's states or None


def indices(numbers: ArrayLike, device: torch.device) -> Tensor:
    """Turn lists of integers into a tensor, through NumPy, which reads them several times as fast as torch."""
    return torch.as_tensor(np.asarray(numbers, dtype=np.int64), device=device)


class Layout(ABC):
    """The tokens of one forward pass, packed into a single row."""

    ids: list[int]
    positions: list[int]
    wanted: list[int]  # the places in `ids` whose output will be read, in order

    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        """Return one layer's attention. Tensors are [tokens, heads, size]; `query` may hold only `wanted` tokens."""

    @abstractmethod
    def recur(self, run: Recurrence, hidden: Tensor, layer: int) -> Tensor:
        """Return the output of the recurrent layer with this number. Tensors are [tokens, width]."""

    def inputs(self, device: torch.device) -> dict[str, Any]:
        return {
            "input_ids": indices([self.ids], device),
            "position_ids": indices([self.positions], device),
            "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # or the model builds one
            "use_cache": False,
            "token_layout": self,
        }


def layer_windows(model: Any) -> Sequence[int | str | None]:
    """Return what the config says of each layer: its sliding window, None for the whole context, or `recurrent`."""
    config = model.config.get_text_config()
    kinds = layer_kinds(config.to_dict() | {"num_hidden_layers": config.num_hidden_layers})
    return ["recurrent" if kind in RECURRENT else config.sliding_window if kind == SLIDING else None for kind in kinds]


def accept_layouts(model: Any) -> bool:
    """Route a model's attention and recurrent layers through any layout that it is given. Return whether they are."""
    own = model.config._attn_implementation
    if own in IMPLEMENTATIONS and model._can_set_attn_implementation():
        if unusual_layers(model.config.get_text_config().to_dict()):
            return False
        model.set_attn_implementation(IMPLEMENTATIONS[own])
        blocks, windows = layers(model), layer_windows(model)
        for number in (number for number, window in enumerate(windows) if window == "recurrent"):
            for part in blocks[number].children():
                if name := cache_argument(part):
                    part.forward = partial(_recurrent, part, number, name)
        if len(blocks) == len(windows) and hasattr(blocks[-1], "mlp"):  # a model with fewer blocks repeats them
            blocks[-1].forward = partial(_last_layer, blocks[-1])
    return model.config._attn_implementation in IMPLEMENTATIONS.values()


def cache_argument(module: nn.Module) -> str | None:
    """Return the name by which a module takes a cache, if it does. That differs between versions of transformers."""
    parameters = inspect.signature(module.forward).parameters
    return next((name for name in ("cache", "cache_params", "past_key_values") if name in parameters), None)


def _last_layer(layer: Any, *args: Any, **options: Any) -> Any:
    """Run the last layer's attention and MLP only at the wanted tokens, since no later layer reads the others."""
    layout, forward = options.get("token_layout"), partial(type(layer).forward, layer)
    if layout is None or len(layout.wanted) == len(layout.ids):
        return forward(*args, **options)
    wanted = indices(layout.wanted, next(layer.parameters()).device)

    def spread_output(_: Any, __: Any, output: Any) -> Any:
        if isinstance(output, tuple):  # a mixture of experts adds its router's scores
            return _spread(output[0], wanted, layout), *output[1:]
        return _spread(output, wanted, layout)

    if not attention.is_gpu(wanted):  # a GPU's padded call has every query anyway
        options["wanted_tokens"] = wanted
    with (
        layer.mlp.register_forward_pre_hook(lambda _, inputs: (inputs[0].index_select(1, wanted), *inputs[1:])),
        layer.mlp.register_forward_hook(spread_output),
    ):
        return forward(*args, **options)


def _spread(outputs: Tensor, wanted: Tensor, layout: Layout) -> Tensor:
    """Turn [1, wanted, ...] into [1, tokens, ...], with zeros at the other tokens."""
    return outputs.new_zeros(1, len(layout.ids), *outputs.shape[2:]).index_copy_(1, wanted, outputs)


def _recurrent(part: nn.Module, number: int, cache_name: str, *args: Any, **options: Any) -> Any:
    layout, forward = options.pop("token_layout", None), partial(type(part).forward, part)
    if layout is None:
        return forward(*args, **options)

    def run(rows: Tensor, cache: Any) -> Any:
        pads_to_a_chunk = rows.is_cpu and type(part).__name__.endswith("GatedDeltaNet")
        chunk = {"chunk_size": min(CPU_SCAN_CHUNK, rows.shape[1])} if pads_to_a_chunk else {}
        return forward(rows, **{cache_name: cache}, **chunk)

    return layout.recur(run, (args[0] if args else options["hidden_states"]).squeeze(0), number)[None]


def _attention(own: str, module: Any, *tensors: Tensor, token_layout: Layout | None = None, **options: Any) -> Any:
    if token_layout is None:
        eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
        return AttentionInterface().get(own, eager)(module, *tensors, **options)
    if (tensors[3] is not None and tensors[3].numel() > 1) or options.get("position_bias") is not None:
        raise NotImplementedError("this model's attention has a mask or a bias of its own")
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in tensors[:3])
    rule = AttentionRule(*map(options.get, ("scaling", "sliding_window", "softcap", "s_aux")))
    if (wanted := options.get("wanted_tokens")) is not None:
        return _spread(
            token_layout.attend(query.index_select(0, wanted), key, value, rule)[None], wanted, token_layout
        ), None
    return token_layout.attend(query, key, value, rule).contiguous()[None], None


for _own, _name in IMPLEMENTATIONS.items():
    AttentionInterface.register(_name, partial(_attention, _own))
    AttentionMaskInterface.register(_name, AttentionMaskInterface()[_own])
