"""Splits samples into microbatches: as much as one forward and backward pass has memory for. That changes no result."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from turnlab.runtime.world import World
from turnlab.types import Sample, TrainablePolicy


class Microbatch(NamedTuple):
    samples: list[Sample]
    is_padding: bool = False  # processes communicate in every forward pass, so all must make as many


def microbatches(
    samples: Sequence[Sample], budget: int, policy: TrainablePolicy, world: World, whole: bool = False
) -> list[Microbatch]:
    """Return this process's microbatches of at most `budget` tokens. One sequence or `whole` episode may exceed it."""
    padded = world.shards and not policy.fast  # sequences are then padded to the longest in a microbatch

    def pieces(some: Sequence[Sample]) -> Iterator[Sample]:
        for sample in some:
            is_split = not whole and (padded or sample.num_tokens > budget)
            yield from _by_sequence(sample, policy) if is_split else [sample]

    by_process = [list(_packed(pieces(share), budget, padded)) for share in world.shares(samples)]
    local = [Microbatch(each) for each in by_process[world.rank]]
    if missing := max(map(len, by_process)) - len(local):
        local += [Microbatch([min(pieces(samples), key=lambda piece: piece.num_tokens)], is_padding=True)] * missing
    return local


def _by_sequence(sample: Sample, policy: TrainablePolicy) -> Iterator[Sample]:
    """Split a sample into its sequences. If earlier observations are dropped, an episode may fill many contexts."""
    first_turn = first_token = 0
    for turns in policy.sequence_turns(sample.actions):
        piece = copy.copy(sample)
        piece.actions = sample.actions[first_turn : first_turn + turns]
        piece.trained_turns = sample.trained_turns[first_turn : first_turn + turns]
        piece.num_tokens, tokens = policy.num_tokens(piece.actions), sum(piece.turn_lengths)
        for name, value in vars(sample).items():
            if isinstance(value, Tensor):
                setattr(piece, name, value[first_token : first_token + tokens])
        first_turn, first_token = first_turn + turns, first_token + tokens
        yield piece


def _packed(pieces: Iterator[Sample], budget: int, padded: bool) -> Iterator[list[Sample]]:
    """Pack neighbouring pieces into microbatches of at most `budget` tokens."""
    microbatch, lengths = list[Sample](), list[int]()
    for piece in pieces:
        lengths.append(piece.num_tokens)
        if microbatch and (len(lengths) * max(lengths) if padded else sum(lengths)) > budget:
            yield microbatch
            microbatch, lengths = [], [piece.num_tokens]
        microbatch.append(piece)
    if microbatch:
        yield microbatch
