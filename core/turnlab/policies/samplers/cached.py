"""A sampler that keeps a cache across turns, and puts only new, distinct tokens through the model."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from turnlab.policies.model.forward import logits_at
from turnlab.policies.model.layout import indices
from turnlab.policies.model.llama import FusedLlama, is_small_llama
from turnlab.policies.samplers.kv_cache import DecodeBatch, Piece, SlotKVCache
from turnlab.policies.samplers.plain import Replies, Sampler
from turnlab.policies.sequences import common_length

GROWTH = 1.5  # the factor by which the cache grows when it is full


class CachedSampler(Sampler):
    """A sampler that keeps each episode's keys, values and recurrent states from one turn to the next.

    A recurrent state cannot be wound back, and some chat templates rewrite the end of a turn in the next one. Once that
    has happened, the state that is kept is the one from just before that end.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.release()

    def release(self) -> None:
        self._cache = SlotKVCache(self.model, 0, 0)
        self._fused: FusedLlama | None = None
        self._slot: dict[Hashable, int] = {}  # each episode's slot in the cache
        self._read: dict[Hashable, list[int]] = {}  # the ids that each episode's slot holds
        self._lengths: dict[Hashable, int] = {}  # of each episode's last context
        self._rewritten = 0  # how many tokens at the end of a context may change, for a recurrent model

    @torch.inference_mode()
    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        assert not any(replies.images), "a vision-language model needs the plain sampler"
        self._make_room(keys, max(map(len, contexts)) + max(replies.limits))
        identical: dict[Hashable, list[int]] = {}  # rows with the same text so far, which is then read once
        for row, context in enumerate(contexts):
            identical.setdefault(tuple(context), []).append(row)
        known = list(map(self._known, keys, contexts))
        for rows in identical.values():
            rows.sort(key=known.__getitem__)  # the first one's slot is read on from, and copied to the others
        unread = [(rows, known[rows[0]]) for rows in identical.values()]
        texts = [list(context) for context in contexts]
        self._lengths.update(zip(keys, map(len, contexts), strict=True))
        if not self._rewritten:
            self._extend(keys, texts, unread, replies)
            return self._read.update(zip(keys, texts, strict=True))

        stable = [(rows, at, end) for rows, at in unread if at < (end := len(texts[rows[0]]) - self._rewritten)]
        if stable:
            self._logits([Piece(texts[rows[0]][at:end], at, self._slots(keys, rows)) for rows, at, end in stable])
        for rows, _, end in stable:
            for row in rows:
                known[row] = end
        kept = copy.deepcopy(self._cache.states)
        self._extend(keys, texts, [(rows, known[rows[0]]) for rows, _ in unread], replies)
        self._cache.states = kept
        self._read.update((key, context[:end]) for key, context, end in zip(keys, contexts, known, strict=True))

    def _extend(
        self, keys: Sequence[Hashable], texts: list[list[int]], unread: list[tuple[list[int], int]], replies: Replies
    ) -> None:
        """Draw the replies onto `texts`. `unread` has each set of rows with one text, and how much of it is cached."""
        while unread:
            logits = self._logits([Piece(texts[rows[0]][at:], at, self._slots(keys, rows)) for rows, at in unread])
            piece = {row: number for number, (rows, _) in enumerate(unread) for row in rows}
            drawn = replies.draw(logits[indices([piece[row] for row in replies.open], logits.device)])
            identical: dict[tuple[int, int], list[int]] = {}
            for row in replies.open:
                texts[row].append(drawn[row])
                identical.setdefault((piece[row], drawn[row]), []).append(row)
            unread = [(rows, len(texts[rows[0]]) - 1) for rows in identical.values()]

    def _slots(self, keys: Sequence[Hashable], rows: list[int]) -> list[int]:
        return [self._slot[keys[row]] for row in rows]

    def _known(self, key: Hashable, context: list[int]) -> int:
        """Return how many of a context's tokens need not be read again."""
        known = common_length(self._read[key], context[:-1])
        if not self._cache.states or known == len(self._read[key]):
            return known
        self._rewritten = max(self._rewritten, self._lengths[key] - known, 1)
        return 0

    def _logits(self, pieces: list[Piece]) -> torch.Tensor:
        batch = DecodeBatch(self._cache, pieces)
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
            self.release()
            self._fused = FusedLlama(self.model) if is_small_llama(self.model) else None
            self._cache = SlotKVCache(self.model, needed, int(width * GROWTH))
        elif width > self._cache.width or not slots // 2 < needed <= slots:
            wider = int(width * GROWTH) if width > self._cache.width else self._cache.width
            more = max(needed, int(slots * GROWTH)) if needed > slots else needed
            self._cache.resize([self._slot[key] for key in staying], more, wider)
            self._slot = {key: slot for slot, key in enumerate(staying)}
        self._slot = {key: self._slot[key] for key in staying}
        free = sorted(set(range(self._cache.slots)) - set(self._slot.values()))
        self._slot.update(zip(new, free, strict=False))
        self._read = {key: self._read.get(key, []) for key in self._slot}
