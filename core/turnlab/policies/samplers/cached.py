"""A sampler that keeps its keys and values across turns, and puts only new, distinct tokens through the model."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from turnlab.policies.model.attention import indices
from turnlab.policies.model.forward import logits_at
from turnlab.policies.model.llama import FusedLlama, is_small_llama
from turnlab.policies.samplers.kv_cache import DecodeBatch, SlotKVCache
from turnlab.policies.samplers.plain import Replies
from turnlab.policies.sequences import common_length

GROWTH = 1.5


class CachedSampler:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.release()

    def release(self) -> None:
        self._cache = SlotKVCache(0, 0)
        self._fused: FusedLlama | None = None
        self._slot: dict[Hashable, int] = {}  # by episode
        self._read: dict[Hashable, list[int]] = {}

    @torch.inference_mode()
    def sample(
        self,
        keys: Sequence[Hashable],
        contexts: list[list[int]],
        replies: Replies,
        images: Sequence[Sequence[str]] = (),
    ) -> None:
        assert not any(images), "a model that sees takes the plain sampler"
        self._make_room(keys, max(map(len, contexts)) + max(replies.limits))
        twins: dict[Hashable, list[int]] = {}  # rows with the same text so far, which is then read once
        for row, context in enumerate(contexts):
            twins.setdefault(tuple(context), []).append(row)
        known = [common_length(self._read[key], context[:-1]) for key, context in zip(keys, contexts, strict=True)]
        unread = [(rows, min(known[row] for row in rows)) for rows in twins.values()]
        texts = [list(context) for context in contexts]

        while unread:
            pieces = [(texts[rows[0]][at:], at, [self._slot[keys[row]] for row in rows]) for rows, at in unread]
            logits = self._logits(DecodeBatch(self._cache, pieces))
            piece = {row: number for number, (rows, _) in enumerate(unread) for row in rows}
            drawn, twins = replies.draw(logits[indices([piece[row] for row in replies.open], logits.device)]), {}
            for row in replies.open:
                texts[row].append(drawn[row])
                twins.setdefault((piece[row], drawn[row]), []).append(row)
            unread = [(rows, len(texts[rows[0]]) - 1) for rows in twins.values()]
        self._read.update(zip(keys, texts, strict=True))

    def _logits(self, batch: DecodeBatch) -> torch.Tensor:
        if self._fused:
            return self._fused.head(self._fused.last_hidden(batch))
        return logits_at(self.model, batch.wanted, batch.inputs(self.model.device))

    def _make_room(self, keys: Sequence[Hashable], width: int) -> None:
        """For a whole turn. A new episode gets the slot of one that has ended, and those go once they are half of all.

        Without lockstep, an episode may be in play and not among `keys`.
        """
        asking = set(keys)
        staying = [key for key in self._slot if key in asking or getattr(key, "in_play", False)]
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
