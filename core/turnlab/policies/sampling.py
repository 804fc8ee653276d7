"""Two samplers that give the same replies: a plain one for any model, and one that keeps its KV cache across turns."""

import logging
import random
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer, GenerationConfig

from turnlab.policies.forward import cache_argument, context_limit, logits_at, padded, target_logits
from turnlab.policies.models import computing, is_half
from turnlab.policies.sequences import merge
from turnlab.types import Action, generator


class Replies:
    """A batch of replies being drawn, each from its own generator. There is no top-k or top-p to bias the ratio."""

    def __init__(self, rngs: Sequence[random.Random], limits: list[int], stops: set[int], temperature: float) -> None:
        self.rngs, self.limits, self.stops, self.temperature = rngs, limits, stops, temperature
        self.tokens: list[list[int]] = [[] for _ in rngs]
        self.logprobs: list[list[float]] = [[] for _ in rngs]
        self.open = list(range(len(rngs)))

    def draw(self, logits: Tensor) -> list[int]:
        """Extend each open reply from its row of `logits`, [open, vocabulary]. Returns the last token of all."""
        logprobs = (logits / (self.temperature or 1.0)).log_softmax(-1)
        if self.temperature:
            cumulative = logprobs.exp().cpu().cumsum(-1, dtype=torch.float64)
            points = cumulative.new_tensor([[self.rngs[row].random()] for row in self.open]) * cumulative[:, -1:]
            chosen = torch.searchsorted(cumulative, points, right=True).clamp(max=logits.shape[1] - 1)
        else:
            chosen = logprobs.argmax(-1, keepdim=True)
        scores = logprobs.gather(1, chosen.to(logprobs.device))
        for row, (token,), (score,) in zip(self.open, chosen.tolist(), scores.tolist(), strict=True):
            self.tokens[row].append(token)
            self.logprobs[row].append(score)
        self.open = [
            row
            for row in self.open
            if self.tokens[row][-1] not in self.stops and len(self.tokens[row]) < self.limits[row]
        ]
        return [tokens[-1] for tokens in self.tokens]


class PlainSampler:
    """Reads each context afresh, through `generate` and the model's own kind of cache."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        def force(_: Tensor, logits: Tensor) -> Tensor:
            tokens = replies.draw(logits[replies.open].float())
            return torch.zeros_like(logits).scatter_(1, torch.tensor(tokens, device=logits.device)[:, None], 1.0)

        def finished(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.full((len(ids),), not replies.open, device=ids.device)

        ids = padded([context[::-1] for context in contexts], self.model.device).flip(1)
        mask = padded([[1] * len(context) for context in contexts], self.model.device).flip(1)
        published = self.model.generation_config  # its repetition penalty and the like would change the logits
        self.model.generation_config = GenerationConfig(max_new_tokens=max(replies.limits), pad_token_id=0)
        try:
            with computing(self.model):
                self.model.generate(ids, attention_mask=mask, logits_processor=[force], stopping_criteria=[finished])
        finally:
            self.model.generation_config = published

    def release(self) -> None:
        pass


class _RowCache(Cache):
    """Keys and values with no padding between turns: each row is written at its own positions."""

    def __init__(self) -> None:
        super().__init__(layers=[])
        self.stored: dict[tuple[int, int], Tensor] = {}  # (layer, keys or values) -> [rows, heads, capacity, size]
        self.positions = torch.zeros(0, 0)  # of the tokens in the next pass: [rows, tokens]
        self.width = 0

    def update(self, keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return self._write((layer, 0), keys), self._write((layer, 1), values)

    def _write(self, slot: tuple[int, int], new: Tensor) -> Tensor:
        old = self.stored.get(slot)
        if old is None or old.shape[2] < self.width:
            self.stored[slot] = new.new_zeros(*new.shape[:2], self.width + 64, new.shape[3])
            if old is not None:
                self.stored[slot][:, :, : old.shape[2]] = old
        rows = torch.arange(len(new), device=new.device)[:, None]
        self.stored[slot][rows, :, self.positions] = new.transpose(1, 2)
        return self.stored[slot][:, :, : self.width]

    def keep(self, rows: list[int]) -> None:
        self.stored = {slot: tensor[rows] for slot, tensor in self.stored.items()}


class CachedSampler:
    """Reads only what each context has gained since the episode's last turn, and a group's prompt once."""

    def __init__(self, model: Any) -> None:
        self.model, self.argument, self.limit = model, cache_argument(model), context_limit(model)
        self.release()

    def release(self) -> None:
        self._cache = _RowCache()
        self._read: dict[Hashable, list[int]] = {}  # by episode, in the order of the cache's rows

    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        if all(key in self._read for key in keys):
            rows = {key: row for row, key in enumerate(self._read)}
            if list(keys) != list(rows):
                self._cache.keep([rows[key] for key in keys])
            starts = [_common(self._read[key], context[:-1]) for key, context in zip(keys, contexts, strict=True)]
            logits = self._feed([context[start:] for context, start in zip(contexts, starts, strict=True)], starts)
        else:
            self.release()
            distinct = {context: row for row, context in enumerate(dict.fromkeys(map(tuple, contexts)))}
            copies = [distinct[tuple(context)] for context in contexts]
            logits = self._feed(list(distinct), [0] * len(distinct))[copies]
            self._cache.keep(copies)

        last = replies.draw(logits)
        while replies.open:  # a finished row writes its last token again, in the same place
            starts = [len(context) + len(tokens) - 1 for context, tokens in zip(contexts, replies.tokens, strict=True)]
            last = replies.draw(self._feed([[token] for token in last], starts, replies.open))
        self._read = {key: contexts[row] + replies.tokens[row][:-1] for row, key in enumerate(keys)}

    def _feed(self, tokens: Sequence[Sequence[int]], starts: list[int], rows: list[int] | None = None) -> Tensor:
        """Write each row's tokens from its start, and return the logits after the last, for `rows` or all."""
        device, dtype = self.model.device, self.model.dtype
        ids = padded(tokens, device)
        positions = torch.tensor(starts, device=device)[:, None] + torch.arange(ids.shape[1], device=device)
        self._cache.positions, self._cache.width = positions, max(starts) + ids.shape[1]
        # Padding lands after a row's real tokens, where the causal mask hides it until it is overwritten.
        ahead = torch.arange(self._cache.width, device=device) > positions[:, None, :, None]
        rows = rows or list(range(len(tokens)))
        return logits_at(
            self.model,
            rows,
            [len(tokens[row]) - 1 for row in rows],
            input_ids=ids,
            attention_mask=ahead.to(dtype) * torch.finfo(dtype).min,
            position_ids=positions.clamp(max=self.limit - 1),
            use_cache=True,
            **{self.argument: self._cache},
        )


def _common(a: list[int], b: list[int]) -> int:
    """The length of the longest common prefix."""
    length = min(len(a), len(b))
    return length if a[:length] == b[:length] else next(index for index in range(length) if a[index] != b[index])


@torch.no_grad()
def fast_paths_agree(model: Any) -> bool:
    """Whether the cache across turns and the sharing of prompts give this model's own results on a ragged batch."""
    contexts = [[1, 2, 3, 4, 5, 6, 7], [8, 9, 10], [8, 9, 10]]
    replies = Replies([generator(row) for row in range(3)], [2, 4, 3], set(), 1.0)
    try:
        windowed = getattr(model.config, "window_size", None)  # a short batch cannot show a window
        if windowed or any(type(layer) is not DynamicLayer for layer in DynamicCache(config=model.config).layers):
            return False
        CachedSampler(model).sample(range(3), contexts, replies)
        sequences = merge(Action("", *pair) for pair in zip(contexts, replies.tokens, strict=True))
        plain, shared = (target_logits(model, sequences, share).log_softmax(-1) for share in (False, True))
    except Exception:  # models refuse a custom cache or mask in many ways
        logging.getLogger(__name__).warning("Using the plain sampler, since the fast one raised:", exc_info=True)
        return False
    tokens = torch.tensor([[token] for reply in replies.tokens for token in reply], device=plain.device)
    sampled = plain.new_tensor([[score] for reply in replies.logprobs for score in reply])
    gaps = [(plain - shared).abs(), (plain.gather(1, tokens) - sampled).abs()]
    return all(gap.mean() < 0.25 if is_half(model) else gap.max() < 1e-3 for gap in gaps)
