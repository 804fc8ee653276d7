"""The drawing of tokens, which all samplers share, and the plain sampler that works for any model."""

import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig

from turnlab.errors import InputError
from turnlab.policies.chat.images import image_inputs
from turnlab.policies.chat.stopping import StopText
from turnlab.policies.model.forward import padded
from turnlab.policies.model.layout import cache_argument
from turnlab.policies.model.network import computing
from turnlab.policies.model.shapes import SLIDING, layer_kinds
from turnlab.types import Truncation

MAX_ROUNDING_GAP = 0.2  # in mean log-probability per token, at a temperature of 1


def truncated(logits: Tensor, temperature: float, truncation: Truncation, sampled: Tensor | None = None) -> Tensor:
    """Return the logits, [rows, vocabulary], with −∞ for each token that top-k and then top-p rule out. Ties stay.

    Each row's `sampled` token stays too. An update may move it out of the set, and its loss must remain finite.
    """
    if not temperature or not truncation.given():
        return logits
    width = logits.shape[1]
    likeliest = logits.detach().topk(min(truncation.top_k or width, width)).values
    least = likeliest[:, -1:]
    if (top_p := truncation.top_p or 1) < 1:
        mass = (likeliest / temperature).softmax(-1).cumsum(-1)
        least = likeliest.gather(1, (mass[:, :-1] < top_p).sum(-1, keepdim=True))
    is_ruled_out = logits < least
    if sampled is not None:
        is_ruled_out.scatter_(1, sampled[:, None], False)
    return logits.masked_fill(is_ruled_out, -torch.inf)


def choose(logits: Tensor, temperature: float, points: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Sample a token for each row, using its uniform draw in `points`. Return the tokens and their log-probabilities.

    The work stays on the device, since the probabilities of one step can be a hundred megabytes.
    """
    logprobs = (logits / (temperature or 1.0)).log_softmax(-1)
    if temperature:
        probabilities = logprobs.exp().cpu() if logits.is_mps else logprobs.exp()  # MPS has no float64
        cumulative = probabilities.cumsum(-1, dtype=torch.float64)
        reached = cumulative.new_tensor(points)[:, None] * cumulative[:, -1:]
        chosen = torch.searchsorted(cumulative, reached, right=True).clamp(max=logits.shape[1] - 1).to(logits.device)
    else:
        chosen = logprobs.argmax(-1, keepdim=True)
    return chosen[:, 0], logprobs.gather(1, chosen)[:, 0]


def require_same_policy(gap: float, temperature: float) -> None:
    """Fail if a sampler's log-probabilities are further from the trainer's, on average, than rounding explains."""
    limit = MAX_ROUNDING_GAP / min(temperature, 1)  # a low temperature magnifies the rounding too
    if gap > limit:
        raise InputError(
            f"the sampler is not running the trainer's model: their log-probabilities differ by {gap:.2g} a token, "
            f"and rounding explains at most {limit:.2g}. Use sampler=transformers, or policy.dtype=float32."
        )


@dataclass
class Replies:
    """A batch of replies being drawn, each with its random generator."""

    rngs: Sequence[random.Random]
    limits: list[int]  # the most tokens in each reply
    stops: set[int]
    temperature: float
    stop_text: StopText | None = None  # one that may take several tokens
    images: Sequence[Sequence[str]] = ()  # those in each reply's context
    truncation: Truncation = Truncation()

    def __post_init__(self) -> None:
        self.tokens: list[list[int]] = [[] for _ in self.rngs]
        self.logprobs: list[list[float]] = [[] for _ in self.rngs]
        self.open = list(range(len(self.rngs)))  # the rows that have not stopped

    def draw(self, logits: Tensor) -> list[int]:
        """Extend each open reply from its row of `logits`, [open, vocabulary]. Return every reply's last token."""
        points = [self.rngs[row].random() for row in self.open] if self.temperature else []
        chosen, scores = choose(truncated(logits, self.temperature, self.truncation), self.temperature, points)
        for row, token, score in zip(self.open, chosen.tolist(), scores.tolist(), strict=True):
            self.tokens[row].append(token)
            self.logprobs[row].append(score)
        self.open = [
            row
            for row in self.open
            if self.tokens[row][-1] not in self.stops and len(self.tokens[row]) < self.limits[row]
        ]
        if self.stop_text:
            self.open = [row for row in self.open if not self.stop_text.ends(self.tokens[row])]
        return [tokens[-1] for tokens in self.tokens]

    def take(self, row: int, tokens: list[int], logprobs: list[float]) -> None:
        """Store a reply that another program drew, cut where `draw` would have ended it."""
        for token, score in zip(tokens, logprobs, strict=True):
            self.tokens[row].append(token)
            self.logprobs[row].append(score)
            if token in self.stops or (self.stop_text and self.stop_text.ends(self.tokens[row])):
                break


class Sampler(ABC):
    @abstractmethod
    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        """Fill `replies` with a reply to each context. Each of `keys` identifies an episode across its turns."""

    def release(self) -> None:  # noqa: B027
        """Free the memory that was kept for episodes, since they are all over."""


class PlainSampler(Sampler):
    """A sampler that reads each context from its start, through transformers' `generate`."""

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
        inputs = {"attention_mask": mask, **image_inputs(self.model, ids, replies.images)}
        if set(layer_kinds(self.model.config.get_text_config().to_dict())) == {SLIDING}:
            # The default cache would drop older tokens even if the model ignores that key of its config, as Llama does.
            inputs[cache_argument(self.model) or "past_key_values"] = DynamicCache()
        published = self.model.generation_config  # its repetition penalty and the like would change the logits
        self.model.generation_config = GenerationConfig(max_new_tokens=max(replies.limits), pad_token_id=0)
        try:
            with computing(self.model):
                self.model.generate(ids, **inputs, logits_processor=[force], stopping_criteria=[finished])
        finally:
            self.model.generation_config = published
