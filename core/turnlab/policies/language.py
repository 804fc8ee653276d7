"""A causal language model from transformers, as a policy that writes its actions freely."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, DynamicLayer

from turnlab.policies import ContextConfig, PolicyConfig
from turnlab.policies.chat import ChatFormat
from turnlab.policies.forward import context_limit, target_logits
from turnlab.policies.sampling import CachedSampler, PlainSampler, Replies
from turnlab.policies.sequences import TokenSequence, merge
from turnlab.types import Action, Chat, End, Seat, generator


class LanguagePolicy:
    def __init__(self, model: Any, tokenizer: Any, config: PolicyConfig, context: ContextConfig) -> None:
        self.model = model.eval()  # always: dropout would set the trainer's probabilities apart from the sampler's
        self.config, self.version = config, 0
        self.format = ChatFormat(tokenizer, context.k)
        endings = model.generation_config.eos_token_id
        self.stops = self.format.stops | set(endings if isinstance(endings, list) else [endings]) - {None}
        self.limit = context_limit(model)
        self.fast = _fast_paths_agree(model)
        self._sampler = CachedSampler(model) if self.fast else PlainSampler(model)

    @classmethod
    def load(cls, folder: Path, config: PolicyConfig, context: ContextConfig) -> LanguagePolicy:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        return cls(model, AutoTokenizer.from_pretrained(folder), config, context)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.format.tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def act(self, seats: Sequence[Seat], temperature: float) -> list[Action]:
        contexts = {seat: self._context(seat) for seat in seats}
        actions = {seat: Action("", end=End.OUT_OF_TOKENS) for seat in seats}
        if fitting := [seat for seat in seats if len(contexts[seat]) < self.limit]:
            limits = [min(self.config.max_new_tokens, self.limit - len(contexts[seat])) for seat in fitting]
            replies = Replies([seat.rng for seat in fitting], limits, self.stops, temperature)
            self._sampler.sample(fitting, [contexts[seat] for seat in fitting], replies)
            for seat, tokens, logprobs in zip(fitting, replies.tokens, replies.logprobs, strict=True):
                stopped = tokens[-1] in self.stops
                end = End.UNPARSEABLE if math.isnan(sum(logprobs)) else None if stopped else End.OUT_OF_TOKENS
                text = self.format.tokenizer.decode(tokens[:-1] if stopped else tokens).strip()
                actions[seat] = Action(text, contexts[seat], tokens, logprobs, self.version, end)
        return list(actions.values())

    def _context(self, seat: Seat) -> list[int]:
        chat = [*seat.episode.chat(), {"role": "user", "content": seat.observation.text}]
        return self.format.context(chat, [turn.action.tokens for turn in seat.episode.turns])

    def release(self) -> None:
        self._sampler.release()

    def score(self, actions: Sequence[Action], temperature: float) -> tuple[Tensor, Tensor]:
        return self.score_sequences(merge(actions), temperature)

    def score_sequences(self, sequences: Sequence[TokenSequence], temperature: float) -> tuple[Tensor, Tensor]:
        logprobs = (target_logits(self.model, sequences, self.fast) / temperature).log_softmax(-1)
        tokens = [[sequence.ids[target]] for sequence in sequences for target in sequence.targets]
        entropy = torch.special.entr(logprobs.detach().exp()).sum(-1)
        return logprobs.gather(1, torch.tensor(tokens, device=logprobs.device))[:, 0], entropy

    def sequences(self, chat: Chat) -> list[TokenSequence]:
        """A written conversation, laid out as it would have been in play."""
        return merge(self.format.actions(chat))

    def cost(self, actions: Sequence[Action]) -> int:
        return sum(len(sequence.ids) for sequence in merge(actions))

    def frozen(self) -> LanguagePolicy:
        twin = copy.copy(self)
        twin.model = copy.deepcopy(self.model).requires_grad_(False)
        twin._sampler = type(self._sampler)(twin.model)
        return twin

    def critic(self) -> nn.Module:
        return _Critic(copy.deepcopy(self.model), self.fast)


class _Critic(nn.Module):
    """The policy's network with a one-number head, which starts at zero."""

    def __init__(self, model: Any, fast: bool) -> None:
        super().__init__()
        head = nn.Linear(model.get_output_embeddings().in_features, 1, device=model.device, dtype=model.dtype)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        model.set_output_embeddings(head)
        self.model, self.fast = model, fast

    def forward(self, actions: Sequence[Action]) -> Tensor:
        return target_logits(self.model, merge(actions), self.fast)[:, 0]


@torch.no_grad()
def _fast_paths_agree(model: Any) -> bool:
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
    return torch.allclose(plain, shared, atol=1e-3) and torch.allclose(plain.gather(1, tokens), sampled, atol=1e-3)
