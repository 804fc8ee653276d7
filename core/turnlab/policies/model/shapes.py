"""A model's sizes, from its config.json alone. Nothing here imports torch, or needs the weights."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.policies.config import POLICIES
from turnlab.policies.model.weights import SHIPPED

# The kinds of layer that the fast paths handle, as `layer_types` names them.
FULL, SLIDING, RECURRENT = "full_attention", "sliding_attention", ("linear_attention", "conv")


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int  # the width of the feed-forward layers that one token goes through
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    tied: bool = False  # whether the head shares the embedding's weights
    stored_intermediate: int = 0  # the total width of a mixture's experts
    vision_parameters: int = 0
    experts: int = 0
    unusual_layers: str = ""  # the kinds that keep it from the fast paths

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def layer_parameters(self) -> int:
        attention = 2 * (self.attention_width + self.kv_width)
        return self.hidden * (attention + 3 * (self.stored_intermediate or self.intermediate))

    @property
    def head_parameters(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        """Count the parameters, leaving out norms and biases, which are under a thousandth of them."""
        embedding = 0 if self.tied else self.head_parameters
        return embedding + self.layers * self.layer_parameters + self.head_parameters + self.vision_parameters

    def lora_parameters(self, rank: int) -> int:
        inputs = 2 * self.experts if self.experts else 3  # an expert's gate and up projections are one matrix
        feed_forward = inputs * self.hidden + 3 * (self.stored_intermediate or self.intermediate)
        widths = 4 * self.hidden + 2 * (self.attention_width + self.kv_width) + feed_forward
        return self.layers * rank * widths


# The models of the shipped studies, so that those can be sized with no network or licence.
PUBLISHED = {
    "Qwen/Qwen2.5-1.5B-Instruct": Shape(28, 1536, 8960, 12, 2, 128, 151_936, 32_768, tied=True),
    "Qwen/Qwen2.5-7B-Instruct": Shape(28, 3584, 18_944, 28, 4, 128, 152_064, 32_768),
    "Qwen/Qwen3-8B": Shape(36, 4096, 12_288, 32, 8, 128, 151_936, 40_960),
    "Qwen/Qwen3-VL-4B-Thinking": Shape(
        36, 2560, 9728, 32, 8, 128, 151_936, 262_144, tied=True, vision_parameters=415_347_712
    ),
    "meta-llama/Llama-3.1-8B-Instruct": Shape(32, 4096, 14_336, 32, 8, 128, 128_256, 131_072),
}
PUBLISHED["Qwen/Qwen3-VL-4B-Instruct"] = PUBLISHED["Qwen/Qwen3-VL-4B-Thinking"]


@cache
def shape_of(name: str, revision: str | None = None) -> Shape | None:
    """Return the sizes of a shipped model, a folder or a Hugging Face id; or None if no config can be read."""
    folder = SHIPPED.get(name) or Path(name).expanduser()
    if not folder.is_dir() and name in (*PUBLISHED, *POLICIES):
        return PUBLISHED.get(name)
    try:
        path = folder / "config.json" if folder.is_dir() else _config_from_hub(name, revision)
        return _read(json.loads(path.read_text(encoding="utf-8")))
    except Exception:  # the hub's client raises many kinds; and loading the model says what is wrong with a file
        return None


def layer_kinds(config: dict[str, Any]) -> list[str]:
    """Return the kind of each layer. In an older config they are all alike, and other keys say which that is."""
    implied = {"sliding_window": SLIDING, "attention_chunk_size": "chunked_attention", "window_size": "local_attention"}
    kind = next((kind for key, kind in implied.items() if config.get(key)), FULL)
    return config.get("layer_types") or [kind] * config.get("num_hidden_layers", 1)


def unusual_layers(config: dict[str, Any]) -> str:
    """Name the kinds of layer in a model that the fast paths do not handle."""
    return ", ".join(sorted(set(layer_kinds(config)) - {FULL, SLIDING, *RECURRENT}))


def _config_from_hub(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, "config.json", revision=revision))


def _read(file: dict[str, Any]) -> Shape:
    config = file | file.get("text_config", {})

    def given(*names: str, among: dict[str, Any] = config) -> int:
        return next((int(among[name]) for name in names if among.get(name)), 0)

    hidden, heads = given("hidden_size", "n_embd"), given("num_attention_heads", "n_head")
    intermediate = given("intermediate_size") or 8 * hidden // 3  # as many weights as GPT-2's two matrices
    experts, expert = given("num_experts", "num_local_experts", "n_routed_experts"), given("moe_intermediate_size")
    vision = file.get("vision_config", {})
    vision_layers = given("num_hidden_layers", "depth", among=vision)
    return Shape(
        layers=config.get("num_hidden_layers") or config["n_layer"],
        hidden=hidden,
        intermediate=(expert or intermediate) * given("num_experts_per_tok") if experts else intermediate,
        heads=heads,
        kv_heads=given("num_key_value_heads") or heads,
        head_size=given("head_dim") or hidden // heads,
        vocabulary=config["vocab_size"],
        context=given("max_position_embeddings", "n_positions") or 8192,
        tied=bool(config.get("tie_word_embeddings", True)),
        stored_intermediate=(expert or intermediate) * experts,
        experts=experts,
        unusual_layers=unusual_layers(config),
        vision_parameters=12 * vision_layers * given("hidden_size", among=vision) ** 2,
    )
