"""A sampler that keeps its keys and values across turns, and puts only new, distinct tokens through the model."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from turnlab.policies.attention import Layout, causal
from turnlab.policies.forward import logits_at
from turnlab.policies.sampling import Replies
from turnlab.policies.sequences import common_length

Piece = tuple[list[int], int, list[int]]  # tokens, the position of the first, and the lanes whose text they continue
GROWTH = 1.5


class CachedSampler:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.release()

    def release(self) -> None:
        self._cache = _Cache(0, 0)
        self._lane: dict[Hashable, int] = {}  # by episode
        self._read: dict[Hashable, list[int]] = {}

    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        self._make_room(keys, max(map(len, contexts)) + max(replies.limits))
        twins: dict[Hashable, list[int]] = {}  # rows with the same text so far, which is then read once
        for row, context in enumerate(contexts):
            twins.setdefault(tuple(context), []).append(row)
        known = [common_length(self._read[key], context[:-1]) for key, context in zip(keys, contexts, strict=True)]
        unread = [(rows, min(known[row] for row in rows)) for rows in twins.values()]
        texts = [list(context) for context in contexts]

        while unread:
            step = _Step(self._cache, [(texts[r[0]][at:], at, [self._lane[keys[n]] for n in r]) for r, at in unread])
            ends = {row: end for (rows, _), end in zip(unread, step.ends, strict=True) for row in rows}
            logits = logits_at(self.model, [ends[row] for row in replies.open], step.inputs(self.model.device))
            drawn, twins = replies.draw(logits), {}
            for row in replies.open:
                texts[row].append(drawn[row])
                twins.setdefault((ends[row], drawn[row]), []).append(row)
            unread = [(rows, len(texts[rows[0]]) - 1) for rows in twins.values()]
        self._read = dict(zip(keys, texts, strict=True))

    def _make_room(self, keys: Sequence[Hashable], width: int) -> None:
        """For a whole turn. The lanes of episodes that have ended go once they are half of all."""
        if not all(key in self._read for key in keys):
            self._cache, self._read = _Cache(len(keys), int(width * GROWTH)), {key: [] for key in keys}
        elif width > self._cache.width or len(keys) <= self._cache.lanes // 2:
            wider = int(width * GROWTH) if width > self._cache.width else self._cache.width
            self._cache.resize([self._lane[key] for key in keys], wider)
        else:
            return
        self._lane = {key: lane for lane, key in enumerate(keys)}


class _Cache:
    """A lane for each episode, in which a token's place is its position."""

    def __init__(self, lanes: int, width: int) -> None:
        self.lanes, self.width = lanes, width
        self.stored: list[Tensor] = []  # each layer's keys, then its values: [lanes, heads, width, size]

    def part(self, index: int, like: Tensor) -> Tensor:
        if index == len(self.stored):
            self.stored.append(like.new_zeros(self.lanes, like.shape[1], self.width, like.shape[2]))
        return self.stored[index]

    def resize(self, kept: list[int], width: int) -> None:
        for index, old in enumerate(self.stored):
            self.stored[index] = torch.nn.functional.pad(old[kept], (0, 0, 0, width - self.width))
        self.lanes, self.width = len(kept), width


class _Step(Layout):
    """One pass of the model over some pieces."""

    def __init__(self, cache: _Cache, pieces: list[Piece]) -> None:
        self.cache, self.pieces, self.parts_done = cache, pieces, 0
        self.ids, self.positions, self.ends = [], [], list[int]()
        self.writes: list[tuple[int, int, int]] = []  # a token's place in `ids`, and a lane and position that get it
        for tokens, start, lanes in pieces:
            self.writes += [(len(self.ids) + n, lane, start + n) for lane in lanes for n in range(len(tokens))]
            self.ids += tokens
            self.positions += range(start, start + len(tokens))
            self.ends.append(len(self.ids) - 1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        keys, values = self._write(key.to(value.dtype)), self._write(value)
        if len(query) == len(self.pieces) and (not query.is_cpu or 2 * len(query) > self.cache.lanes):
            return self._all_lanes(query, keys, values, scale)
        queries = query.transpose(0, 1)[None].split([len(tokens) for tokens, _, _ in self.pieces], 2)
        read = []
        for own, (tokens, start, (lane, *_)) in zip(queries, self.pieces, strict=True):
            seen = slice(lane, lane + 1), slice(None), slice(start + len(tokens))
            read.append(causal(own, keys[seen], values[seen], scale))
        return torch.cat(read, 2)[0].transpose(0, 1)

    def _write(self, new: Tensor) -> Tensor:
        stored = self.cache.part(self.parts_done, new)
        self.parts_done += 1
        sources, lanes, positions = self._writes
        stored[lanes, :, positions] = new if len(sources) == len(new) else new[sources]
        return stored

    def _all_lanes(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """A token for most lanes: one call, idle lanes and all, then costs less than a call for each."""
        lanes, visible = self._decoding
        spread = query.new_zeros(len(keys), *query.shape[1:]).index_copy_(0, lanes, query)
        by_key_head = spread.unflatten(1, (keys.shape[1], -1))  # heads that share keys pass for several queries
        width = visible.shape[-1]
        read = scaled_dot_product_attention(by_key_head, keys[:, :, :width], values[:, :, :width], visible, scale=scale)
        return read.flatten(1, 2)[lanes]

    @cached_property
    def _writes(self) -> Sequence[Tensor]:
        return torch.tensor(self.writes, device=self.cache.stored[0].device).unbind(1)

    @cached_property
    def _decoding(self) -> tuple[Tensor, Tensor]:
        device = self.cache.stored[0].device
        last = {lanes[0]: start for _, start, lanes in self.pieces}
        limits = torch.tensor([last.get(lane, 0) for lane in range(self.cache.lanes)], device=device)
        visible = torch.arange(max(last.values()) + 1, device=device) <= limits[:, None, None, None]
        return torch.tensor(list(last), device=device), visible
