"""The cache of what each episode has read, and the layout of a forward pass that extends it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from turnlab.policies.model import attention
from turnlab.policies.model.attention import AttentionRule, causal_attention, mask_of, masked_attention
from turnlab.policies.model.layout import Layout, Recurrence, indices

LONG_PIECE = 48  # tokens
CPU_CALL, GPU_CALL = 2**18, 2**29  # as many multiplications in attention take about as long as making a call
CPU_SCORES, GPU_SCORES = 2**23, 2**28  # the most scores in the padded call, which limits its memory
KEY_COST = 4  # reading a key from memory takes about as long as scoring it for this many queries


class Piece(NamedTuple):
    """Tokens that continue the text in some slots, which all hold the same text."""

    tokens: list[int]
    start: int  # the position of the first token
    slots: list[int]


class SlotKVCache:
    """A cache with a slot for each episode. It has keys and values by position, and recurrent layers' last states."""

    def __init__(self, model: Any, slots: int, width: int) -> None:
        self.model, self.slots, self.width = model, slots, width
        self.stored: list[Tensor] = []  # each attention layer's keys, then its values: [slots, heads, width, size]
        self.states: dict[int, list[Tensor]] = {}  # by recurrent layer: each of its states, [slots, ...]

    def part(self, index: int, like: Tensor) -> Tensor:
        if index == len(self.stored):
            self.stored.append(like.new_zeros(self.slots, like.shape[1], self.width, like.shape[2]))
        return self.stored[index]

    def resize(self, kept: list[int], slots: int, width: int) -> None:
        """Change the number of slots and their width. The slots in `kept` keep their contents, and come first."""
        for index, old in enumerate(self.stored):
            self.stored[index] = new = old.new_zeros(slots, old.shape[1], width, old.shape[3])
            new[: len(kept), :, : self.width] = old[kept]
        for states in self.states.values():
            states[:] = [state[kept + kept[:1] * (slots - len(kept))] for state in states]
        self.slots, self.width = slots, width

    def advance(self, run: Recurrence, layer: int, hidden: Tensor, slots: Tensor, begins: Tensor) -> Tensor:
        """Run a recurrent layer on a row of tokens for each slot. The rows in `begins` start from zeros."""
        own = self._transformers_cache.layers[layer]
        if layer not in self.states:  # this call makes transformers create the layer's states
            run(hidden[:1, :1], self._transformers_cache)
            self.states[layer] = [held[key].new_zeros(self.slots, *held[key].shape[1:]) for held, key in _states(own)]
        for (held, key), state in zip(_states(own), self.states[layer], strict=True):
            held[key] = state.index_select(0, slots).index_fill_(0, begins, 0)
        output = run(hidden, self._transformers_cache)
        for (held, key), state in zip(_states(own), self.states[layer], strict=True):
            state.index_copy_(0, slots, held[key])
            held[key] = held[key][:0].clone()  # frees the copy
        return output

    @cached_property
    def _transformers_cache(self) -> Any:
        return DynamicCache(config=self.model.config)


def _states(layer: Any) -> list[tuple[dict[int, Tensor], int]]:
    """Return the dictionary and the key of each state that a recurrent layer of transformers' cache holds."""
    kinds = (layer.conv_states, layer.recurrent_states)
    return [(held, key) for held in kinds for key, state in held.items() if state is not None]


class _Calls(NamedTuple):
    """A layer's calls of attention: a padded one over all slots for the short pieces, and one for each long piece."""

    sources: Tensor  # the query at each place of the padded call, flattened from [slots, queries]
    mask: Tensor | None  # [slots, 1, queries, keys], or None if no piece is short
    keys: slice  # the positions that the mask covers
    long: list[tuple[int, int, int, int]]  # each one's first query, count of queries, slot and end
    outputs: Tensor  # the place of each query in the joined outputs of all the calls


class DecodeBatch(Layout):
    """The layout of one forward pass that appends pieces of text to the cache, and outputs each one's last token."""

    def __init__(self, cache: SlotKVCache, pieces: list[Piece]) -> None:
        self.cache, self.pieces, self.parts_done = cache, pieces, 0
        self.ids, self.positions, self.wanted = [], [], list[int]()
        for tokens, start, _ in pieces:
            self.ids += tokens
            self.positions += range(start, start + len(tokens))
            self.wanted.append(len(self.ids) - 1)
        self._calls: dict[tuple[int, int | None], _Calls] = {}  # by the number of queries, and the window
        self._rows: dict[int, Tensor] = {}  # by the number of heads: the flattened cache's row for each token and head
        # On a CPU long pieces, such as a prompt that a group shares, are quicker to copy as blocks.
        copies = [len(tokens) for tokens, _, slots in pieces for _ in slots]
        self._in_blocks = sum(copies) > LONG_PIECE * len(copies)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        keys, values = self._write(key.to(value.dtype)), self._write(value)
        query, read = query.to(value.dtype), []
        if (kind := (query.shape[0], rule.window)) not in self._calls:
            self._calls[kind] = self._plan_calls(query, rule)
        calls = self._calls[kind]
        if calls.mask is not None:
            padded = query.index_select(0, calls.sources).unflatten(0, (self.cache.slots, -1)).transpose(1, 2)
            short = masked_attention(padded, keys[:, :, calls.keys], values[:, :, calls.keys], calls.mask, rule)
            read.append(short.transpose(1, 2).flatten(0, 1))
        by_head = query.transpose(0, 1)[None] if calls.long else query
        for first, count, slot, end in calls.long:
            long = causal_attention(
                by_head.narrow(2, first, count), _slot(keys, slot, end), _slot(values, slot, end), rule
            )
            read.append(long.squeeze(0).transpose(0, 1))
        return (torch.cat(read) if calls.long else read[0]).index_select(0, calls.outputs)

    def _plan_calls(self, query: Tensor, rule: AttentionRule) -> _Calls:
        """Divide the pieces between the padded call and calls of their own."""
        slots, ends = self.cache.slots, [start + len(tokens) for tokens, start, _ in self.pieces]
        counts = [1] * len(ends) if query.shape[0] == len(ends) else [len(piece.tokens) for piece in self.pieces]
        keys = slice(rule.first_seen(min(map(int.__sub__, ends, counts))), max(ends))
        widths = [end - rule.first_seen(end - count) for count, end in zip(counts, ends, strict=True)]
        depth = _padded_length(counts, widths, slots * (keys.stop - keys.start), query)
        sources, positions = [0] * (slots * depth), [keys.start] * (slots * depth)
        long, outputs, joined = [], list[int](), slots * depth
        for piece, count, end in zip(self.pieces, counts, ends, strict=True):
            if count <= depth:
                place = piece.slots[0] * depth
                sources[place : place + count] = range(len(outputs), len(outputs) + count)
                positions[place : place + count] = range(end - count, end)
            else:
                place, joined = joined, joined + count
                long.append((len(outputs), count, piece.slots[0], end))
            outputs += range(place, place + count)
        at, mask = indices([sources, positions], query.device), None
        if depth:
            mask = mask_of(at[1].view(slots, 1, depth), keys.start, keys.stop, rule.window, query.dtype)
        return _Calls(at[0], mask, keys, long, indices(outputs, query.device))

    def _write(self, new: Tensor) -> Tensor:
        stored = self.cache.part(self.parts_done, new)
        self.parts_done += 1
        if self._in_blocks and not attention.is_gpu(new):
            blocks = new.transpose(0, 1).split([len(tokens) for tokens, _, _ in self.pieces], 1)
            for block, (tokens, start, slots) in zip(blocks, self.pieces, strict=True):
                for slot in slots:
                    stored[slot, :, start : start + len(tokens)] = block
            return stored
        (sources, targets, positions), (count, heads, size) = self._copies, new.shape
        if heads not in self._rows:
            rows = (targets[:, None] * heads + np.arange(heads)) * self.cache.width + positions[:, None]
            self._rows[heads] = indices(rows.ravel(), new.device)
        copies = new if len(sources) == count else new.index_select(0, indices(sources, new.device))
        stored.view(-1, size).index_copy_(0, self._rows[heads], copies.flatten(0, 1))
        return stored

    @cached_property
    def _copies(self) -> np.ndarray:
        """Return the place in `ids`, the slot and the position of each token to cache: [3, tokens]."""
        sources, targets, positions = list[int](), list[int](), list[int]()
        for last, (tokens, start, slots) in zip(self.wanted, self.pieces, strict=True):
            for slot in slots:
                sources += range(last + 1 - len(tokens), last + 1)
                targets += [slot] * len(tokens)
                positions += range(start, start + len(tokens))
        return np.array([sources, targets, positions])

    def recur(self, run: Recurrence, hidden: Tensor, layer: int) -> Tensor:
        """Read the pieces in parts whose lengths are powers of two, since padding would enter a layer's state."""
        output = torch.empty_like(hidden)
        for places, slots, begins in self._parts:
            output[places] = self.cache.advance(run, layer, hidden[places], slots, begins).to(hidden.dtype)
        if followers := [(piece.slots[0], slot) for piece in self.pieces for slot in piece.slots[1:]]:
            sources, targets = indices(followers, hidden.device).unbind(1)
            for state in self.cache.states[layer]:
                state[targets] = state[sources]
        return output

    @cached_property
    def _parts(self) -> list[list[Tensor]]:
        """Return for each length of a part: its tokens' places in `ids`, its slots, and the rows that begin a text."""
        counts, starts, slots = np.array([(len(tokens), start, slots[0]) for tokens, start, slots in self.pieces]).T
        firsts, done, parts, device = np.array(self.wanted) + 1 - counts, 0 * counts, [], self.cache.model.device
        for size in (1 << power for power in reversed(range(int(counts.max()).bit_length()))):
            if (rows := counts & size > 0).any():
                places = (firsts + done)[rows, None] + np.arange(size)
                begins = np.flatnonzero((starts + done)[rows] == 0)
                parts.append([indices(each, device) for each in (places, slots[rows], begins)])
                done[rows] += size
        return parts


def _padded_length(counts: list[int], widths: list[int], padded_keys: int, query: Tensor) -> int:
    """Return the length up to which pieces should share the padded call, by estimated time; 0 if none should.

    A piece has `count` queries and `width` keys. The padded call has `padded_keys` over all its slots.
    """
    call, most_scores = (GPU_CALL, GPU_SCORES) if attention.is_gpu(query) else (CPU_CALL, CPU_SCORES)
    call_cost = call / (query.shape[1] * query.shape[2])  # like the costs below, in pairs of a query and a key
    separate_cost, best_saving, length = 0.0, 0.0, 0
    for count, width in sorted(zip(counts, widths, strict=True)):
        if count > 1 and count * padded_keys * query.shape[1] > most_scores:
            break
        separate_cost += call_cost + (count + KEY_COST) * width
        if (saving := separate_cost - call_cost - (count + KEY_COST) * padded_keys) > best_saving:
            best_saving, length = saving, count
    return length


def _slot(stored: Tensor, slot: int, end: int) -> Tensor:
    """Return `stored[slot : slot + 1, :, :end]`, in a third of the time that indexing takes."""
    (_, heads, _, size), strides = stored.shape, stored.stride()
    return stored.as_strided((1, heads, end, size), strides, slot * strides[0])
