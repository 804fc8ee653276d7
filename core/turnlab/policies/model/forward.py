"""Runs a causal model over sequences, and returns its output at the action tokens only."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from turnlab.policies.chat.images import image_inputs
from turnlab.policies.model.layout import indices
from turnlab.policies.model.llama import FusedLlama, trains_fused
from turnlab.policies.model.network import computing
from turnlab.policies.model.prefix_tree import PrefixTree, similar_lengths
from turnlab.policies.sequences import TokenSequence

Score = Callable[[Tensor, Tensor], Tensor]  # from logits and the tokens that they predict, to a row for each
LOGITS_AT_ONCE = 2**22
ROWS_AT_ONCE = 256  # the fewest rows in a chunk; with fewer, a large head would be read too often


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Stack rows into a tensor, padded on the right, where a causal model needs no mask."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)


def logits_at(model: Any, places: Sequence[int], inputs: dict[str, Any]) -> Tensor:
    """Run the model, and return its logits only at these indices of the flattened batch: [places, vocabulary]."""
    head, layout = model.get_output_embeddings(), inputs.get("token_layout")
    where = indices(places, model.device)
    if isinstance(layout, PrefixTree) and trains_fused(model):
        rows = torch.searchsorted(indices(layout.wanted, where.device), where)
        logits: Tensor = head(FusedLlama(model).last_hidden(layout).index_select(0, rows)[None])
        return logits.squeeze(0)

    def pick(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (args[0].flatten(0, 1).index_select(0, where)[None], *args[1:])

    with computing(model), head.register_forward_pre_hook(pick, prepend=True):
        logits = model(**inputs).logits
    return logits.squeeze(0).float()


def _scores_at(model: Any, places: Sequence[int], inputs: dict[str, Any], score: Score, tokens: Tensor) -> Tensor:
    """Return `score` of the logits at `places`. To save memory, large logits are chunked and recomputed in backward."""
    rows = max(ROWS_AT_ONCE, LOGITS_AT_ONCE // model.config.get_text_config().vocab_size)
    if len(places) <= rows or not getattr(model, "ends_with_head", False):
        return score(logits_at(model, places, inputs), tokens)
    head, picked = model.get_output_embeddings(), list[Tensor]()

    def part(hidden: Tensor, chosen: Tensor) -> Tensor:
        return score(head.forward(hidden).float(), chosen)

    def keep_hidden(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        picked.append(args[0].squeeze(0))
        return (args[0][:, :1], *args[1:])

    def in_parts(*_: Any) -> Tensor:  # within the model's call, since only there does FSDP hold the head's weights
        parts = zip(picked.pop().split(rows), tokens.split(rows), strict=True)
        return torch.cat([checkpoint(part, *pair, use_reentrant=False) for pair in parts])[None]

    with head.register_forward_pre_hook(keep_hidden), head.register_forward_hook(in_parts):
        return logits_at(model, places, inputs)


@torch.no_grad()
def ends_with_head(model: Any) -> bool:
    """Return whether a model's logits are its head's output unchanged. Some models scale or cap that output."""
    probe = torch.tensor([[[-1000.1, 1000.1]]], device=model.device)
    inputs = {"input_ids": padded([[0, 0]], model.device), "use_cache": False}
    with model.get_output_embeddings().register_forward_hook(lambda *_: probe.clone()):
        try:
            return logits_at(model, [0], inputs).equal(probe[0])
        except Exception:  # whatever it does after the head, it did not expect this shape
            return False


def at_targets(model: Any, sequences: Sequence[TokenSequence], packed: bool, score: Score | None = None) -> Tensor:
    """Return a row for each target of each sequence, in order: the logits that predict it, or their `score`."""
    pieces: dict[int, Tensor] = {}
    for numbers, places, inputs in (_as_tree if packed else _in_rows)(model, sequences):
        batch = [sequences[number] for number in numbers]
        tokens = indices([each.ids[target] for each in batch for target in each.targets], model.device)
        rows = _scores_at(model, places, inputs, score, tokens) if score else logits_at(model, places, inputs)
        pieces.update(zip(numbers, rows.split([len(each.targets) for each in batch]), strict=True))
    return torch.cat([pieces[index] for index in range(len(sequences))])


_Calls = Iterator[tuple[Sequence[int], list[int], dict[str, Any]]]  # which sequences, their targets' places, inputs


def _as_tree(model: Any, sequences: Sequence[TokenSequence]) -> _Calls:
    """Yield one forward pass, which holds all the sequences as a prefix tree."""
    tree = PrefixTree([sequence.ids[:-1] for sequence in sequences], model.device)
    places = [path[target - 1] for each, path in zip(sequences, tree.paths, strict=True) for target in each.targets]
    tree.wanted = sorted(set(places))
    yield range(len(sequences)), places, tree.inputs(model.device)


def _in_rows(model: Any, sequences: Sequence[TokenSequence]) -> _Calls:
    """Yield a padded forward pass for each group of sequences of similar length."""
    sharded = hasattr(model, "unshard")  # by FSDP, whose processes must all call the model equally often
    lengths = [len(sequence.ids) for sequence in sequences]
    for bucket in [list(range(len(sequences)))] if sharded else similar_lengths(lengths):
        ids = padded([sequences[index].ids[:-1] for index in bucket], model.device)
        places = [row * ids.shape[1] + at - 1 for row, index in enumerate(bucket) for at in sequences[index].targets]
        images = image_inputs(model, ids, [sequences[index].images for index in bucket])
        yield bucket, places, {"input_ids": ids, "use_cache": False, **images}


def context_limit(model: Any) -> int:
    """Return a model's longest context. For LongRoPE that is the original one, past which earlier scores change."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    first = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
    return first or getattr(config, "max_position_embeddings", None) or 2**31
