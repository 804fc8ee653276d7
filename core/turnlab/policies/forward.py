"""Runs a causal model over sequences, and returns its output at the action tokens only."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from turnlab.policies.models import computing
from turnlab.policies.sequences import TokenSequence


def cache_argument(model: Any) -> str:
    """transformers renamed `past_key_values` to `cache`."""
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Padded on the right, where a causal model needs no mask."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)


def logits_at(model: Any, rows: Sequence[int], columns: Sequence[int], **inputs: Any) -> Tensor:
    """[len(rows), vocabulary]. Picked just before the head, so any scaling that the model does after it applies."""
    where = (torch.tensor(rows, device=model.device), torch.tensor(columns, device=model.device))
    head = model.get_output_embeddings()
    with computing(model), head.register_forward_pre_hook(lambda _, args: (args[0][where][None], *args[1:])):
        logits: Tensor = model(**inputs).logits[0]
    return logits.float()


def target_logits(model: Any, sequences: Sequence[TokenSequence], share_prompts: bool) -> Tensor:
    """The logits that predict each target of each sequence, in order: [targets, vocabulary]."""
    prompts = [tuple(sequence.ids[: sequence.targets[0] - 1]) for sequence in sequences]
    sharded = hasattr(model, "unshard")  # by FSDP, whose processes must all call the model equally often
    recomputes = getattr(model, "recomputes", False) and torch.is_grad_enabled()  # which would write a cache twice
    share_prompts = share_prompts and not sharded and not recomputes
    shared = _SharedPrompts(model, prompts) if share_prompts and len(set(prompts)) < len(prompts) else None
    skip = [len(prompt) if shared else 0 for prompt in prompts]
    rests = [sequence.ids[start:-1] for sequence, start in zip(sequences, skip, strict=True)]

    pieces: dict[int, Tensor] = {}
    for bucket in [list(range(len(rests)))] if sharded else _similar_lengths([len(rest) for rest in rests]):
        ids = padded([rests[index] for index in bucket], model.device)
        inputs = shared.continuing(bucket, ids.shape[1]) if shared else {"use_cache": False}
        rows = [row for row, index in enumerate(bucket) for _ in sequences[index].targets]
        columns = [target - 1 - skip[index] for index in bucket for target in sequences[index].targets]
        logits = logits_at(model, rows, columns, input_ids=ids, **inputs)
        pieces.update(zip(bucket, logits.split([len(sequences[index].targets) for index in bucket]), strict=True))
    return torch.cat([pieces[index] for index in range(len(sequences))])


def _similar_lengths(lengths: list[int], waste: int = 200) -> Iterator[list[int]]:
    """Indices in batches that each hold at most `waste` tokens of padding, about the fixed cost of one more pass."""
    bucket: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if sum(lengths[index] - lengths[other] for other in bucket) > waste:
            yield bucket
            bucket = []
        bucket.append(index)
    yield bucket


class _SharedPrompts:
    """Each distinct prompt, encoded once. Gradients flow back into it from all its continuations."""

    def __init__(self, model: Any, prompts: list[tuple[int, ...]]) -> None:
        distinct = list(dict.fromkeys(prompts))
        self.model, self.argument = model, cache_argument(model)
        self.row = torch.tensor([distinct.index(prompt) for prompt in prompts], device=model.device)
        self.length = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
        self.encoded = DynamicCache()
        ids = padded(distinct, model.device)
        logits_at(model, [0], [0], input_ids=ids, use_cache=True, **{self.argument: self.encoded})

    def continuing(self, indices: list[int], width: int) -> dict[str, Any]:
        """Model inputs for `width` more tokens after each of these prompts."""
        row, length = self.row[indices], self.length[indices, None]
        longest = int(length.max())
        past = DynamicCache()
        for index, layer in enumerate(self.encoded.layers):
            keys, values = (part[:, :, :longest].index_select(0, row) for part in (layer.keys, layer.values))
            past.update(keys, values, index)
        column = torch.arange(longest + width, device=row.device)
        return {
            self.argument: past,
            "use_cache": True,
            "attention_mask": (column < length) | (column >= longest),
            "position_ids": (length + column[:width]).clamp(max=context_limit(self.model) - 1),  # padding may overrun
        }


def context_limit(model: Any) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31
