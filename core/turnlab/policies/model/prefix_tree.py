"""The layout of a training pass, in which the beginnings that sequences share are read once."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from turnlab.policies.model import attention
from turnlab.policies.model.attention import AttentionRule, causal_attention, mask_of, masked_attention
from turnlab.policies.model.layout import Layout, Recurrence, indices
from turnlab.policies.sequences import common_length

CPU_PADDING, GPU_PADDING = 200, 2048  # as many tokens of padding cost about as much as one more call


def similar_lengths(lengths: Sequence[int], padding: int = CPU_PADDING) -> Iterator[list[int]]:
    """Group indices into batches that need at most that much padding."""
    bucket: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if sum(lengths[index] - lengths[other] for other in bucket) > padding:
            yield bucket
            bucket = []
        bucket.append(index)
    yield bucket


class PrefixTree(Layout):
    """A layout that holds each prefix of the texts once. Gradients reach a prefix from all its continuations."""

    def __init__(self, texts: Sequence[list[int]], device: torch.device) -> None:
        self.ids, self.positions = [], []
        self.paths: list[list[int]] = [[] for _ in texts]  # where in `ids` each text's tokens are
        self._added, self._branches = list[int](), list[list[int]]()  # for each text that adds tokens: how many; path
        last, path = list[int](), list[int]()
        for index in sorted(range(len(texts)), key=texts.__getitem__):  # sorted neighbours share the longest prefix
            known, last = common_length(last, texts[index]), texts[index]
            self.paths[index] = path = [*path[:known], *range(len(self.ids), len(self.ids) + len(last) - known)]
            self.ids += last[known:]
            self.positions += range(known, len(last))
            if known < len(last):
                self._added.append(len(last) - known)
                self._branches.append(path)
        self.wanted = list(range(len(self.ids)))
        self._widths = [len(path) for path in self._branches]
        self._seen = indices(np.concatenate(self._branches), device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        def attend_rows(*rows: Tensor) -> Tensor:
            query, key, value = (each.transpose(1, 2) for each in rows)
            return causal_attention(query, key, value, rule).transpose(1, 2)

        if attention.is_gpu(query):
            return self._in_rows(attend_rows, query, key, value)
        keys, values = (_by_head(part.index_select(0, self._seen), self._widths) for part in (key, value))
        if len(query) < len(self.ids):
            return self._attend_wanted(query, keys, values, rule)
        return _by_token(
            [causal_attention(*each, rule) for each in zip(_by_head(query, self._added), keys, values, strict=True)]
        )

    def recur(self, run: Recurrence, hidden: Tensor, layer: int) -> Tensor:
        return self._in_rows(lambda rows: run(rows, None), hidden)

    def _in_rows(self, compute: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Call a causal function on whole branches, as rows padded on the right, and return its output by token."""
        shapes, sources, outputs = self._rows
        parts = (each.index_select(0, sources).split([rows * width for rows, width in shapes]) for each in tensors)
        batches = zip(shapes, *parts, strict=True)
        computed = [compute(*(each.unflatten(0, shape) for each in batch)).flatten(0, 1) for shape, *batch in batches]
        return torch.cat(computed).index_select(0, outputs)

    @cached_property
    def _rows(self) -> tuple[list[tuple[int, int]], Tensor, Tensor]:
        """Return the shape of each batch of rows, the token at each place in them all, and a place for each token."""
        shapes, sources = [], list[int]()
        for bucket in similar_lengths(self._widths, GPU_PADDING if attention.is_gpu(self._seen) else CPU_PADDING):
            shapes.append((len(bucket), width := self._widths[bucket[-1]]))
            for path in (self._branches[index] for index in bucket):
                sources += path + path[-1:] * (width - len(path))
        first_places = np.unique(sources, return_index=True)[1]
        return shapes, indices(sources, self._seen.device), indices(first_places, self._seen.device)

    def _attend_wanted(
        self, query: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], rule: AttentionRule
    ) -> Tensor:
        """Attend for the `wanted` tokens only. They are scattered through a branch, so they need an explicit mask."""
        edges = [bisect_left(self.wanted, edge) for edge in accumulate(self._added, initial=0)]
        counts = [end - start for start, end in pairwise(edges)]
        positions = indices([self.positions[place] for place in self.wanted], query.device)
        masks = mask_of(positions, 0, max(self._widths), rule.window, query.dtype).split(counts)
        branches = zip(_by_head(query, counts), keys, values, masks, strict=True)
        return _by_token(
            [masked_attention(q, k, v, mask[:, : k.shape[2]], rule) for q, k, v, mask in branches if q.shape[2]]
        )


def _by_head(tensor: Tensor, lengths: list[int]) -> Sequence[Tensor]:
    """Split [tokens, heads, size] into pieces of [1, heads, length, size]."""
    return tensor.transpose(0, 1)[None].split_with_sizes(lengths, 2)


def _by_token(pieces: list[Tensor]) -> Tensor:
    return torch.cat(pieces, 2).squeeze(0).transpose(0, 1)
