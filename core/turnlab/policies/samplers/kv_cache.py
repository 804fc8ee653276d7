"""The keys and values of episodes in play, and the layout of one pass that adds to them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from turnlab.policies.model.attention import Layout, causal, indices

Piece = tuple[list[int], int, list[int]]  # tokens, the position of the first, and the slots whose text they continue
BLOCK = 48  # tokens


class SlotKVCache:
    """A slot for each episode, in which a token's place is its position."""

    def __init__(self, slots: int, width: int) -> None:
        self.slots, self.width = slots, width
        self.stored: list[Tensor] = []  # each layer's keys, then its values: [slots, heads, width, size]

    def part(self, index: int, like: Tensor) -> Tensor:
        if index == len(self.stored):
            self.stored.append(like.new_zeros(self.slots, like.shape[1], self.width, like.shape[2]))
        return self.stored[index]

    def resize(self, kept: list[int], slots: int, width: int) -> None:
        """The slots that are kept come first."""
        for index, old in enumerate(self.stored):
            self.stored[index] = torch.nn.functional.pad(
                old[kept], (0, 0, 0, width - self.width, 0, 0, 0, slots - len(kept))
            )
        self.slots, self.width = slots, width


class DecodeBatch(Layout):
    """One pass of the model over some pieces, of which the last tokens are wanted."""

    def __init__(self, cache: SlotKVCache, pieces: list[Piece]) -> None:
        self.cache, self.pieces, self.parts_done = cache, pieces, 0
        self.ids, self.positions, self.wanted = [], [], list[int]()
        for tokens, start, _ in pieces:
            self.ids += tokens
            self.positions += range(start, start + len(tokens))
            self.wanted.append(len(self.ids) - 1)
        # Long pieces, such as a prompt that a group shares, are quicker to copy whole than token by token.
        copies = [len(tokens) for tokens, _, slots in pieces for _ in slots]
        self._in_blocks = sum(copies) > BLOCK * len(copies)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        keys, values = self._write(key.to(value.dtype)), self._write(value)
        if len(query) == len(self.wanted) and (not query.is_cpu or 3 * len(query) > self.cache.slots):
            return self._all_slots(query, keys, values, scale)
        counts = [1 if len(query) == len(self.wanted) else len(tokens) for tokens, _, _ in self.pieces]
        read = []
        for own, (tokens, start, slots) in zip(query.transpose(0, 1)[None].split(counts, 2), self.pieces, strict=True):
            end = start + len(tokens)
            read.append(causal(own, _slot(keys, slots[0], end), _slot(values, slots[0], end), scale))
        return torch.cat(read, 2)[0].transpose(0, 1)

    def _write(self, new: Tensor) -> Tensor:
        stored = self.cache.part(self.parts_done, new)
        self.parts_done += 1
        if self._in_blocks:
            blocks = new.transpose(0, 1).split([len(tokens) for tokens, _, _ in self.pieces], 1)
            for block, (tokens, start, own) in zip(blocks, self.pieces, strict=True):
                for slot in own:
                    stored[slot, :, start : start + len(tokens)] = block
            return stored
        sources, rows = self._writes
        copies = new if len(sources) == len(new) else new.index_select(0, sources)
        stored.view(-1, new.shape[2]).index_copy_(0, rows, copies.flatten(0, 1))
        return stored

    def _all_slots(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """A token for each of many slots: one call, idle slots and all, then costs less than a call for each."""
        slots, visible = self._decoding
        spread = query.new_zeros(len(keys), *query.shape[1:]).index_copy_(0, slots, query)
        by_key_head = spread.unflatten(1, (keys.shape[1], -1))  # heads that share keys pass for several queries
        width = visible.shape[-1]
        read = scaled_dot_product_attention(by_key_head, keys[:, :, :width], values[:, :, :width], visible, scale=scale)
        return read.flatten(1, 2).index_select(0, slots)

    @cached_property
    def _writes(self) -> tuple[Tensor, Tensor]:
        """Tokens, by their place in `ids`, and the rows of the flattened cache that their heads go to."""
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
        device = self.cache.stored[0].device
        last = {slots[0]: start + len(tokens) - 1 for tokens, start, slots in self.pieces}
        limits = indices([last.get(slot, 0) for slot in range(self.cache.slots)], device)
        visible = torch.arange(max(last.values()) + 1, device=device) <= limits[:, None, None, None]
        return indices(list(last), device), visible


def _slot(stored: Tensor, slot: int, end: int) -> Tensor:
    """`stored[slot : slot + 1, :, :end]`, in a third of the time."""
    (_, heads, _, size), strides = stored.shape, stored.stride()
    return stored.as_strided((1, heads, end, size), strides, slot * strides[0])
