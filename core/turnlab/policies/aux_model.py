"""A second model that is asked questions, on this machine or at an endpoint: a judge, or a writer of tasks."""

import base64
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.config import AuxModelConfig, ContextConfig, PolicyConfig
from turnlab.policies.model.weights import can_see
from turnlab.policies.sequences import common_length
from turnlab.types import Action, Chat, End, Episode, Observation, Rollout, Task, rng_for

AT_ONCE = 32  # prompts in a batch
MIN_ANSWER_PROBABILITY = 0.1  # the least probability that the two answers should have together
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
ELLIPSIS = "\n[...]\n"


def chat_of(instructions: str, text: str, images: Sequence[str] = ()) -> Chat:
    asked: dict[str, Any] = {"role": "user", "content": text}
    return [{"role": "system", "content": instructions}, asked | ({"images": list(images)} if images else {})]


class AuxModel:
    """A judge or a task writer, loaded from `folder`; or with no folder, reached at the endpoint of `config`."""

    def __init__(self, config: AuxModelConfig, folder: Path | None, like: PolicyConfig, train: bool = False) -> None:
        self.config, self.local = config, folder is not None
        self.policy: Any
        if folder:
            from turnlab.policies.language import LanguagePolicy

            settings = PolicyConfig(
                dtype=like.dtype, device=like.device, max_new_tokens=config.max_new_tokens, vision=can_see(folder)
            )
            settings.lora_rank = getattr(config, "lora_rank", None) if train else None
            settings.gradient_checkpointing, settings.batch_tokens = like.gradient_checkpointing, like.batch_tokens
            # A one-word answer is read where the answer begins, and not where the model would begin to reason.
            context = ContextConfig(thinking=None if config.writes else False)
            self.policy = LanguagePolicy.load(folder, settings, context, train)
            if train:
                self.policy.ready_to_train(seed=0)
        else:
            from turnlab.policies.endpoint import EndpointPolicy

            self.policy = EndpointPolicy(config, ContextConfig(), config.max_new_tokens, patient=True)
        self.sees = not self.local or bool(self.policy.vision)  # whether it takes images

    def check_endpoint(self) -> None:
        """Send an endpoint one request, so that a wrong address, model or key is found before any rollout."""
        if not self.local:
            (reply,) = self.write([chat_of("", "Say OK.")], 0)
            if reply.end is End.ENV_FAULT:
                raise InputError(reply.text)

    def fitted(self, chat: Chat, room: int) -> Chat:
        """Cut the middle from a question until it fits a local model's context, with `room` tokens to spare."""
        system, asked = chat
        text, keep = asked["content"], len(asked["content"]) // 2
        while self.local and keep and len(self.policy.format.context([system, asked], [])) + room > self.policy.limit:
            keep = keep * 3 // 4
            asked = asked | {"content": text[:keep] + ELLIPSIS + text[len(text) - keep :]}
        return [system, asked]

    def write(self, chats: Sequence[Chat], temperature: float, key: object = None) -> list[Action]:
        """Return a reply to each conversation. `key` seeds the sampling."""
        rollouts = []
        for number, chat in enumerate(chats):
            system, asked = self.fitted(chat, self.config.max_new_tokens)
            seen = Observation(asked["content"], tuple(map(base64.b64decode, asked.get("images", ()))))
            no_env: Any = None
            rollouts.append(Rollout(Episode(Task("", system["content"])), no_env, rng_for(key, key and number), seen))
        replies: list[Action] = []
        for start in range(0, len(rollouts), AT_ONCE):
            replies += self.policy.act(rollouts[start : start + AT_ONCE], temperature)
            self.policy.release()
        return replies

    def prefers(self, chats: Sequence[Chat], first: str, second: str) -> list[bool]:
        """Return for each conversation whether a local model is at least as likely to answer `first` as `second`."""
        layout = self.policy.format
        # A model may have been taught to reason under a template that shows no sign of it.
        may_think = "</think>" in layout.encoder.markers and not (layout.replies.closed or layout.replies.thought)
        pairs = []
        for chat in chats:
            pair = self._first_tokens(self.fitted(chat, 8), first, second)
            if may_think and _total_probability(pair) < MIN_ANSWER_PROBABILITY:
                after_thought = self._first_tokens(self.fitted(chat, 24), EMPTY_THOUGHT + first, EMPTY_THOUGHT + second)
                pair = max(pair, after_thought, key=_total_probability)
            pairs.append(pair)
        if pairs and fmean(map(_total_probability, pairs)) < MIN_ANSWER_PROBABILITY:
            warn_in_report(
                "judge_answers_otherwise",
                f"the judge gives {first} and {second} together a probability below {MIN_ANSWER_PROBABILITY:g}, so the "
                "likelier of the two says little. Train it with judge.tasks or judge.data, or set judge.explain=true.",
            )
        return [a >= b for a, b in pairs]

    def _first_tokens(self, chat: Chat, *answers: str) -> tuple[float, float]:
        """Return the log-probability of each of two answers at the first token where they differ."""
        import torch

        a, b = (next(self.policy.format.actions([*chat, {"role": "assistant", "content": text}])) for text in answers)
        shared = common_length(list(a.tokens), list(b.tokens))
        with torch.no_grad():
            scores, _ = self.policy.logprobs([dataclasses.replace(x, tokens=x.tokens[: shared + 1]) for x in (a, b)], 1)
        return float(scores[shared]), float(scores[-1])


def _total_probability(logprobs: tuple[float, float]) -> float:
    return sum(map(math.exp, logprobs))
