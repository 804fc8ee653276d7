"""Makes random models with tiny's tokenizer, and samples episodes from them."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.loading import read_tokenizer
from turnlab.policies.model.shapes import FULL, RECURRENT, SLIDING, Shape
from turnlab.policies.model.weights import TINY
from turnlab.policies.samplers.plain import Replies
from turnlab.types import Action, rng_for

WINDOWED = {"layer_types": [SLIDING, FULL], "sliding_window": 32}
# An architecture with each kind of layer that has a fast path, and its settings for a model of two layers.
KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "full attention": ("qwen2", {}),
    "a sliding window": ("gemma3_text", WINDOWED),
    "a soft cap": ("gemma2", WINDOWED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 32}),
    "attention sinks": ("gpt_oss", WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 2}),
    "a recurrent layer": (
        "qwen3_5_text",
        {"layer_types": [RECURRENT[0], FULL], "linear_num_key_heads": 1, "linear_num_value_heads": 2},
    ),
}
USUAL = "full attention"


def random_model(shape: Shape, dtype: torch.dtype = torch.float32, std: float = 0.02, kind: str = USUAL) -> Any:
    """Build a model whose weights are random, with the standard deviation `std`."""
    architecture, settings = KINDS[kind]
    config = AutoConfig.for_model(
        architecture,
        **settings,
        head_dim=shape.head_size,
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        vocab_size=shape.vocabulary,
        max_position_embeddings=shape.context,
        tie_word_embeddings=shape.tied,
        initializer_range=std,
        pad_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=dtype)


def saved_model(work: Path, shape: Shape, std: float = 0.02, kind: str = USUAL) -> Path:
    """Return the folder of a random model, which is saved there on the first call."""
    folder = work / f"{KINDS[kind][0]}-{shape.parameters}-{std:g}"
    if not folder.exists():
        random_model(shape, std=std, kind=kind).save_pretrained(folder)
        read_tokenizer(TINY).save_pretrained(folder)
    return folder


@torch.no_grad()
def sample_episodes(policy: LanguagePolicy, observations: list[list[int]], reply: int) -> list[list[Action]]:
    """Sample an episode for each list of observation lengths. Each four share a first observation, like a group."""
    episodes: list[list[Action]] = [[] for _ in observations]
    texts: list[list[int]] = [[] for _ in observations]
    for turn in range(max(map(len, observations))):
        rows = [row for row, lengths in enumerate(observations) if turn < len(lengths)]
        for row in rows:
            seen = rng_for(turn, row if turn else row // 4).choices(range(10, 1000), k=observations[row][turn])
            texts[row] = texts[row] + seen
        replies = Replies([rng_for("reply", turn, row) for row in rows], [reply] * len(rows), set(), 1.0)
        policy.sampler.sample(rows, [texts[row] for row in rows], replies)
        for row, tokens, logprobs in zip(rows, replies.tokens, replies.logprobs, strict=True):
            episodes[row].append(Action("", texts[row], tokens, logprobs))
            texts[row] = texts[row] + tokens
    policy.release()
    return episodes
