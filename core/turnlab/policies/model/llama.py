"""A small Llama's pass on a CPU, in a third of the operations, and with its last layer only where an output is read."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from turnlab.policies.model.attention import Layout, indices
from turnlab.policies.model.network import WIDE, is_half

LARGEST = 2**28  # parameters, which are copied for each batch
CPU = torch.device("cpu")
Product = Callable[[Tensor], Tensor]  # with one matrix of weights


def is_small_llama(model: Any) -> bool:
    """In fp32 on a CPU, with no adapter, bias or other departure."""
    config = model.config
    if type(model).__name__ != "LlamaForCausalLM" or model.device.type != "cpu" or is_half(model):
        return False
    projections = [part for name, part in model.named_modules() if name.endswith("_proj")]
    return (
        all(type(part) is nn.Linear and part.bias is None for part in projections)
        and type(model.lm_head) is nn.Linear
        and (model.dtype, config.hidden_act) == (torch.float32, "silu")
        and config.rope_parameters["rope_type"] in ("default", "llama3")  # others change with the length
        and model.num_parameters() <= LARGEST
    )


def trains_fused(model: Any) -> bool:
    """A wide model's copied weights would cost more than they save, and FSDP needs the model's own layers to run."""
    if getattr(model, "keeps_own_layers", False) or hasattr(model, "unshard"):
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
    """Of the model's weights as they are now. Gradients flow back to them, unless it is made in inference mode."""

    def __init__(self, model: Any) -> None:
        self.body, config = model.model, model.config
        self.size, self.epsilon = config.head_dim, config.rms_norm_eps
        self.layers = [self._fused(layer) for layer in self.body.layers]
        self.head = _product(
            model.lm_head.weight
        )  # for sampling; training calls the model's own, which may be a critic's
        self.turns = torch.zeros(0)  # each position's rotation: [positions, 1, size / 2], complex

    def _fused(self, layer: Any) -> _Layer:
        """A norm's weights go into the products after it, and features that rotate together adjoin."""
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
        """What the head reads, at the layout's `wanted` tokens: [wanted, width]."""
        ids, positions = indices([layout.ids, layout.positions], CPU)
        hidden, turns = self.body.embed_tokens(ids), self._turns(positions)
        for layer in self.layers:
            normal = self._normal(hidden)
            key, value = self._rotated(layer.key(normal), turns), layer.value(normal).view(len(hidden), -1, self.size)
            if layer is self.layers[-1] and len(layout.wanted) < len(hidden):  # no later layer looks at the others
                wanted = indices(layout.wanted, CPU)
                hidden, normal, turns = (each.index_select(0, wanted) for each in (hidden, normal, turns))
            query = self._rotated(layer.query(normal), turns)
            hidden = layer.output(layout.attend(query, key, value, None).flatten(1)).add_(hidden)
            normal = self._normal(hidden)
            hidden = layer.down(silu(layer.gate(normal)) * layer.up(normal)).add_(hidden)
        scaled: Tensor = self._normal(hidden) * self.body.norm.weight
        return scaled

    def _turns(self, positions: Tensor) -> Tensor:
        if len(self.turns) <= (last := int(positions.max())):
            cos, sin = self.body.rotary_emb(self.body.norm.weight, torch.arange(2 * last + 1)[None])
            self.turns = torch.complex(cos, sin)[0, :, None, : self.size // 2]
        return self.turns.index_select(0, positions)

    def _rotated(self, features: Tensor, turns: Tensor) -> Tensor:
        """From [tokens, heads × size] to [tokens, heads, size]."""
        pairs = torch.view_as_complex(features.view(len(features), -1, self.size // 2, 2))
        return torch.view_as_real(pairs * turns).flatten(2)

    def _normal(self, hidden: Tensor) -> Tensor:
        return hidden * (hidden * hidden).sum(1, keepdim=True).div_(hidden.shape[1]).add_(self.epsilon).rsqrt_()


def _product(weights: Tensor) -> Product:
    """A product with a few rows spends half its time rearranging a large matrix, so a sampler has that done once."""
    if torch.is_inference_mode_enabled() and weights.shape[1] >= WIDE and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weights)
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
    return partial(linear, weight=weights)
