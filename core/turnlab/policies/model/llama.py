"""A faster forward pass for a small Llama on a CPU. It runs the last layer only where an output is read."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from turnlab.policies.model.attention import AttentionRule
from turnlab.policies.model.layout import Layout, indices
from turnlab.policies.model.network import WIDE, is_half

MAX_PARAMETERS = 2**28  # since they are copied for each batch
CPU = torch.device("cpu")
Product = Callable[[Tensor], Tensor]  # multiplies rows by one matrix of weights


def is_small_llama(model: Any) -> bool:
    """Return whether `FusedLlama` can run a model: a small, standard Llama in fp32 on a CPU, with no adapter."""
    config = model.config
    if type(model).__name__ != "LlamaForCausalLM" or model.device.type != "cpu" or is_half(model):
        return False
    projections = [part for name, part in model.named_modules() if name.endswith("_proj")]
    return (
        all(type(part) is nn.Linear and part.bias is None for part in projections)
        and type(model.lm_head) is nn.Linear
        and (model.dtype, config.hidden_act) == (torch.float32, "silu")
        and config.rope_parameters["rope_type"] in ("default", "llama3")  # others change with the length
        and model.num_parameters() <= MAX_PARAMETERS
    )


def trains_fused(model: Any) -> bool:
    """Return whether training uses `FusedLlama`. That is slower for a wide model, and would bypass FSDP."""
    if getattr(model, "never_fused", False) or hasattr(model, "unshard"):
        return False
    return is_small_llama(model) and model.config.hidden_size < WIDE


class _Layer(NamedTuple):
    query: Product
    key: Product
    value: Product
    output: Product
    gate: Product
    up: Product
    down: Product


class FusedLlama:
    """A Llama's current weights, rearranged for fewer operations. Gradients flow back to the model's weights."""

    def __init__(self, model: Any) -> None:
        self.body, config = model.model, model.config
        self.size, self.epsilon = config.head_dim, torch.tensor(config.rms_norm_eps)
        self.layers = [self._fused(layer) for layer in self.body.layers]
        self.head = _product(model.lm_head.weight)  # for sampling; training calls the model's, which may be a critic's
        self.rotations = torch.zeros(0)  # RoPE at each position: [positions, 1, size / 2], complex

    def _fused(self, layer: Any) -> _Layer:
        """Fold a layer's norm weights into its projections, and put the features that RoPE pairs side by side."""
        attention, mlp = layer.self_attn, layer.mlp
        query, key = (
            part.weight.unflatten(0, (-1, 2, self.size // 2)).transpose(1, 2).flatten(0, 2)
            for part in (attention.q_proj, attention.k_proj)
        )
        first, second = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        return _Layer(
            query=_product(query * first),
            key=_product(key * first),
            value=_product(attention.v_proj.weight * first),
            output=_product(attention.o_proj.weight),
            gate=_product(mlp.gate_proj.weight * second),
            up=_product(mlp.up_proj.weight * second),
            down=_product(mlp.down_proj.weight),
        )

    def last_hidden(self, layout: Layout) -> Tensor:
        """Return the last hidden state at the layout's `wanted` tokens: [wanted, width]."""
        ids, positions = indices([layout.ids, layout.positions], CPU)
        hidden = self.body.embed_tokens(ids)
        rotations = self._rotations(max(layout.positions)).index_select(0, positions)
        for layer in self.layers:
            normed = self._rms_norm(hidden)
            key = self._rotated(layer.key(normed), rotations)
            value = layer.value(normed).view(key.shape)
            if layer is self.layers[-1] and len(layout.wanted) < len(layout.ids):  # no later layer sees the others
                wanted = indices(layout.wanted, CPU)
                hidden, normed, rotations = (each.index_select(0, wanted) for each in (hidden, normed, rotations))
            query = self._rotated(layer.query(normed), rotations)
            hidden = layer.output(layout.attend(query, key, value, AttentionRule()).flatten(1)).add_(hidden)
            normed = self._rms_norm(hidden)
            hidden = layer.down(_gated(layer.gate(normed), layer.up(normed))).add_(hidden)
        scaled: Tensor = self._rms_norm(hidden) * self.body.norm.weight
        return scaled

    def _rotations(self, last: int) -> Tensor:
        if self.rotations.shape[0] <= last:
            cos, sin = self.body.rotary_emb(self.body.norm.weight, torch.arange(2 * last + 1)[None])
            self.rotations = torch.complex(cos, sin)[0, :, None, : self.size // 2]
        return self.rotations

    def _rotated(self, features: Tensor, rotations: Tensor) -> Tensor:
        """Apply RoPE, and reshape [tokens, heads × size] to [tokens, heads, size]."""
        pairs = torch.view_as_complex(features.view(features.shape[0], -1, self.size // 2, 2))
        return torch.view_as_real(pairs * rotations).flatten(2)

    def _rms_norm(self, hidden: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(hidden, dim=1, keepdim=True)
        return hidden * torch.addcmul(self.epsilon, length, length, value=1 / hidden.shape[1]).rsqrt_()


def _gated(gate: Tensor, up: Tensor) -> Tensor:
    return silu(gate) * up if gate.requires_grad else silu(gate, inplace=True).mul_(up)


def _product(weights: Tensor) -> Product:
    """Return a function that multiplies by these weights. For sampling, wide weights are prepacked for oneDNN."""
    if torch.is_inference_mode_enabled() and weights.shape[1] >= WIDE and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weights)
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
    return partial(linear, weight=weights)
