"""A sampler that keeps a KV cache across turns, and puts only new, distinct tokens through the model."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from turnlab.policies.model.attention import Layout, causal, indices
from turnlab.policies.model.forward import logits_at
from turnlab.policies.model.llama import FusedLlama, is_small_llama
from turnlab.policies.samplers.plain import Replies, Sampler
from turnlab.policies.sequences import common_length

Piece = tuple[list[int], int, list[int]]  # tokens, the position of the first, and the slots whose text they continue
LONG_PIECE = 48  # tokens
GROWTH = 1.5  # the factor by which the cache grows when it is full


class SlotKVCache:
    """A KV cache with a slot for each episode, in which a token's index is its position."""

    def __init__(self, slots: int, width: int) -> None:
        self.slots, self.width = slots, width
        self.stored: list[Tensor] = []  # each layer's keys, then its values: [slots, heads, width, size]

    def part(self, index: int, like: Tensor) -> Tensor:
        if index == len(self.stored):
            self.stored.append(like.new_zeros(self.slots, like.shape[1], self.width, like.shape[2]))
        return self.stored[index]

    def resize(self, kept: list[int], slots: int, width: int) -> None:
        """Change the number of slots and their width. The slots in `kept` keep their contents, and come first."""
        for index, old in enumerate(self.stored):
            self.stored[index] = pad(old[kept], (0, 0, 0, width - self.width, 0, 0, 0, slots - len(kept)))
        self.slots, self.width = slots, width


class DecodeBatch(Layout):
    """The layout of one forward pass that appends pieces of text to the cache, and outputs each one's last token."""

    def __init__(self, cache: SlotKVCache, pieces: list[Piece]) -> None:
        self.cache, self.pieces, self.parts_done = cache, pieces, 0
        self.ids, self.positions, self.wanted = [], [], list[int]()
        for tokens, start, _ in pieces:
            self.ids += tokens
            self.positions += range(start, start + len(tokens))
            self.wanted.append(len(self.ids) - 1)
        # Long pieces, such as a prompt that a group shares, are quicker to copy as blocks than token by token.
        copies = [len(tokens) for tokens, _, slots in pieces for _ in slots]
        self._in_blocks = sum(copies) > LONG_PIECE * len(copies)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        keys, values = self._write(key.to(value.dtype)), self._write(value)
        if len(query) == len(self.wanted) and (not query.is_cpu or 3 * len(query) > self.cache.slots):
            return self._all_slots(query, keys, values, scale)
        counts = [1 if len(query) == len(self.wanted) else len(tokens) for tokens, _, _ in self.pieces]
        read = []
        for queries, (tokens, start, slots) in zip(
            query.transpose(0, 1)[None].split(counts, 2), self.pieces, strict=True
        ):
            end = start + len(tokens)
            read.append(causal(queries, _slot(keys, slots[0], end), _slot(values, slots[0], end), scale))
        return torch.cat(read, 2)[0].transpose(0, 1)

    def _write(self, new: Tensor) -> Tensor:
        stored = self.cache.part(self.parts_done, new)
        self.parts_done += 1
        if self._in_blocks:
            blocks = new.transpose(0, 1).split([len(tokens) for tokens, _, _ in self.pieces], 1)
            for block, (tokens, start, slots) in zip(blocks, self.pieces, strict=True):
                for slot in slots:
                    stored[slot, :, start : start + len(tokens)] = block
            return stored
        sources, rows = self._writes
        copies = new if len(sources) == len(new) else new.index_select(0, sources)
        stored.view(-1, new.shape[2]).index_copy_(0, rows, copies.flatten(0, 1))
        return stored

    def _all_slots(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """Attend for one token in each slot, in one call. With few idle slots, that beats a call for each slot."""
        slots, visible = self._decoding
        spread = query.new_zeros(len(keys), *query.shape[1:]).index_copy_(0, slots, query)
        by_key_head = spread.unflatten(1, (keys.shape[1], -1))  # heads that share keys act as several queries
        width = visible.shape[-1]
        read = scaled_dot_product_attention(by_key_head, keys[:, :, :width], values[:, :, :width], visible, scale=scale)
        return read.flatten(1, 2).index_select(0, slots)

    @cached_property
    def _writes(self) -> tuple[Tensor, Tensor]:
        """Return the indices in `ids` of the tokens to cache, and the flattened cache's row for each token and head."""
        sources, targets = list[int](), list[int]()
        for end, (tokens, _, slots) in zip(self.wanted, self.pieces, strict=True):
            for slot in slots:
                sources += range(end + 1 - len(tokens), end + 1)
                targets += [slot] * len(tokens)
        (_, heads, width, _), device = self.cache.stored[0].shape, self.cache.stored[0].device
        rows = (np.array(targets)[:, None] * heads + np.arange(heads)) * width + np.array(self.positions)[sources, None]
        return indices(sources, device), torch.as_tensor(rows.ravel(), device=device)

    @cached_property
    def _decoding(self) -> tuple[Tensor, Tensor]:
        """Return the slots that have a new token, and a mask of the positions that each slot may attend to."""
        device = self.cache.stored[0].device
        last = {slots[0]: start + len(tokens) - 1 for tokens, start, slots in self.pieces}
        limits = indices([last.get(slot, 0) for slot in range(self.cache.slots)], device)
        visible = torch.arange(max(last.values()) + 1, device=device) <= limits[:, None, None, None]
        return indices(list(last), device), visible


def _slot(stored: Tensor, slot: int, end: int) -> Tensor:
    """Return `stored[slot : slot + 1, :, :end]`, in a third of the time that indexing takes."""
    (_, heads, _, size), strides = stored.shape, stored.stride()
    return stored.as_strided((1, heads, end, size), strides, slot * strides[0])


class CachedSampler(Sampler):
    def __init__(self, model: Any) -> None:
        self.model = model
        self.release()

    def release(self) -> None:
        self._cache = SlotKVCache(0, 0)
        self._fused: FusedLlama | None = None
        self._slot: dict[Hashable, int] = {}  # each episode's slot in the cache
        self._read: dict[Hashable, list[int]] = {}  # the ids that each episode's slot holds

    @torch.inference_mode()
    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        assert not any(replies.images), "a vision-language model needs the plain sampler"
        self._make_room(keys, max(map(len, contexts)) + max(replies.limits))
        identical: dict[Hashable, list[int]] = {}  # rows with the same text so far, which is then read once
        for row, context in enumerate(contexts):
            identical.setdefault(tuple(context), []).append(row)
        known = [common_length(self._read[key], context[:-1]) for key, context in zip(keys, contexts, strict=True)]
        unread = [(rows, min(known[row] for row in rows)) for rows in identical.values()]
        texts = [list(context) for context in contexts]

        while unread:
            pieces = [(texts[rows[0]][at:], at, [self._slot[keys[row]] for row in rows]) for rows, at in unread]
            logits = self._logits(DecodeBatch(self._cache, pieces))
            piece = {row: number for number, (rows, _) in enumerate(unread) for row in rows}
            drawn, identical = replies.draw(logits[indices([piece[row] for row in replies.open], logits.device)]), {}
            for row in replies.open:
                texts[row].append(drawn[row])
                identical.setdefault((piece[row], drawn[row]), []).append(row)
            unread = [(rows, len(texts[rows[0]]) - 1) for rows in identical.values()]
        self._read.update(zip(keys, texts, strict=True))

    def _logits(self, batch: DecodeBatch) -> torch.Tensor:
        if self._fused:
            return self._fused.head(self._fused.last_hidden(batch))
        return logits_at(self.model, batch.wanted, batch.inputs(self.model.device))

    def _make_room(self, keys: Sequence[Hashable], width: int) -> None:
        """Give each key a slot that is wide enough for this turn, and shrink the cache once half of it is unused.

        Without lockstep, an episode may still be running and yet not be among `keys`.
        """
        sampling = set(keys)
        staying = [key for key in self._slot if key in sampling or getattr(key, "in_play", False)]
        new = [key for key in keys if key not in self._slot]
        needed, slots = len(staying) + len(new), self._cache.slots
        if not staying:
            self._fused = FusedLlama(self.model) if is_small_llama(self.model) else None
            self._cache = SlotKVCache(needed, int(width * GROWTH))
        elif width > self._cache.width or not slots // 2 < needed <= slots:
            wider = int(width * GROWTH) if width > self._cache.width else self._cache.width
            more = max(needed, int(slots * GROWTH)) if needed > slots else needed
            self._cache.resize([self._slot[key] for key in staying], more, wider)
            self._slot = {key: slot for slot, key in enumerate(staying)}
        self._slot = {key: self._slot[key] for key in staying}
        free = sorted(set(range(self._cache.slots)) - set(self._slot.values()))
        self._slot.update(zip(new, free, strict=False))
        self._read = {key: self._read.get(key, []) for key in self._slot}
