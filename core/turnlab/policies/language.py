"""A language or vision-language model from transformers, as a policy that writes its actions freely."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.config import ContextConfig, PolicyConfig, SamplerConfig
from turnlab.policies.model import loading, network
from turnlab.policies.model.critics import HeadCritic, ModelCritic
from turnlab.policies.model.forward import at_targets, context_limit, ends_with_head
from turnlab.policies.model.layout import accept_layouts
from turnlab.policies.model.weights import is_adapter
from turnlab.policies.samplers.cached import CachedSampler
from turnlab.policies.samplers.fast_paths import enable_fast_paths
from turnlab.policies.samplers.plain import PlainSampler, Replies, Sampler, require_same_policy, truncated
from turnlab.policies.samplers.vllm_sampler import VLLMSampler
from turnlab.policies.sequences import TokenSequence, merge
from turnlab.types import Action, Chat, End, Rollout, Truncation

CHECKED_REPLIES = 8  # how many of vLLM's first replies an evaluation rescores, to check them


class LanguagePolicy:
    def __init__(self, model: Any, tokenizer: Any, config: PolicyConfig, context: ContextConfig) -> None:
        self.model = model.eval()  # always: dropout would set the trainer's probabilities apart from the sampler's
        self.config, self.version = config, 0
        self.vision = getattr(model, "vision", None)
        self.format = ChatFormat(tokenizer, context, self.vision, loading.end_tokens(model))
        loading.require_template_embeddings(model, self.format)
        self.limit = min(context_limit(model), context.max_tokens or 2**31)
        self.fast = not self.vision and enable_fast_paths(model)
        model.ends_with_head = ends_with_head(model)
        self.exact = not network.is_half(model)  # bf16 rounds differently in a sampling pass and a training pass
        self.truncation = Truncation()  # that of training's rollouts, so that `logprobs` are those of their policy
        self.samples_apart = False  # whether the sampler has a separate copy of the weights
        self._copy_version = 0  # that copy's, which stays as it is while another thread trains the model
        self.concurrency = 0  # how many threads may call `act` at once, where the sampler batches their requests
        self._tokenising = threading.Lock()  # a tokenizer is not thread-safe
        self._check_next_replies = False  # whether to score them with `model`, as a check on vLLM
        self.peft: Any = None  # peft's wrapper around `model`, under LoRA
        self._base_model: Any = None  # under LoRA, the same weights with no adapter
        self.sampler = self._sampler_of(model)

    @classmethod
    def load(cls, folder: Path, config: PolicyConfig, context: ContextConfig, train: bool = True) -> LanguagePolicy:
        return cls(network.load_model(folder, config, train), loading.read_tokenizer(folder), config, context)

    def _sampler_of(self, model: Any) -> Sampler:
        return CachedSampler(model) if self.fast and accept_layouts(model) else PlainSampler(model)

    def ready_to_train(self, seed: int, adapter: Path | None = None) -> None:
        """Prepare the model for gradients. Under LoRA, training continues `adapter`, or else begins a new one."""
        self._check_next_replies = False  # the learner compares every batch
        # The fused forward pass bypasses LoRA and gradient checkpointing. The reference model copies this, to match.
        self.model.never_fused = bool(self.config.gradient_checkpointing or self.config.lora_rank)
        if self.config.gradient_checkpointing:
            network.recompute_layers(self.model)
        elif not self.config.lora_rank:
            network.recompute_pointwise(self.model)
        if adapter:
            self.load_adapter(adapter, train=True)
        elif self.config.lora_rank:
            self._base_model = network.copy_trainable(self.model.requires_grad_(False))
            text_only = not self.vision or isinstance(self.sampler, VLLMSampler)
            self.peft = network.add_adapter(self.model, self.config, seed, text_only)

    def load_adapter(self, folder: Path, train: bool = False) -> None:
        """Put a stored adapter on the model, and on vLLM's copy of it."""
        self.peft = network.load_adapter(self.model, folder, train)
        if isinstance(self.sampler, VLLMSampler):
            self.sampler.first_adapter = folder

    def merge_adapter(self) -> None:
        if self.peft:
            self.model, self.peft = self.peft.merge_and_unload(), None

    def use_vllm(self, config: SamplerConfig) -> None:
        """Sample through vLLM. Call this before `ready_to_train`, so that LoRA covers only layers that vLLM adapts."""
        loading.require_plain_names(Path(self.model.name_or_path))
        self.sampler = VLLMSampler(self.model, self.format.tokenizer, self.config, config, self.limit)
        self.exact, self.samples_apart, self.concurrency = False, True, self.config.batch_episodes
        self._check_next_replies = True

    def sample_from(self, folder: Path) -> None:
        """Make the sampler use the weights in `folder`, or its adapter on the initial weights, instead of `model`."""
        self._copy_version = self.version
        if isinstance(self.sampler, VLLMSampler):
            return self.sampler.load(folder)
        del self.sampler  # frees the last copy first
        self.samples_apart = True
        model = network.load_model(Path(self.model.name_or_path) if is_adapter(folder) else folder, self.config, False)
        if is_adapter(folder):
            network.load_adapter(model, folder)
        self.sampler = self._sampler_of(model)

    def save(self, folder: Path, trained: dict[str, Tensor] | None = None) -> None:
        """Save the model, or under LoRA only its adapter. `trained`, if given, replaces its trainable weights."""
        if self.peft:
            named = {f"base_model.model.{name}": weights for name, weights in trained.items()} if trained else None
            self.peft.save_pretrained(folder, state_dict=named, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)
        else:
            kept = self.model.state_dict()
            buffers = {name: buffer for name, buffer in self.model.named_buffers() if name in kept}
            loading.save_model(self.model, folder, buffers | trained if trained else None, self.format.stopping)
        self.format.tokenizer.save_pretrained(folder)
        if self.vision:
            self.vision.processor.save_pretrained(folder)

    def close(self) -> None:
        if isinstance(self.sampler, VLLMSampler):
            self.sampler.close()

    @torch.no_grad()
    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        # Earlier replies go in as the ids that were sampled: tokenising their text again could give others.
        with self._tokenising:
            contexts = {
                rollout: self.format.context(rollout.chat(), [turn.action.tokens for turn in rollout.episode.turns])
                for rollout in rollouts
            }
        fitting = [rollout for rollout in rollouts if len(contexts[rollout]) < self.limit]
        actions = self._sample(fitting, [contexts[rollout] for rollout in fitting], temperature) if fitting else {}
        return [actions.get(rollout) or Action("", end=End.OUT_OF_TOKENS) for rollout in rollouts]

    def _sample(self, rollouts: list[Rollout], contexts: list[list[int]], temperature: float) -> dict[Rollout, Action]:
        limits = [min(self.config.max_new_tokens, self.limit - len(context)) for context in contexts]
        rngs, stopping = [rollout.rng for rollout in rollouts], self.format.stopping
        images = [self.format.images(rollout.chat()) if self.vision else [] for rollout in rollouts]
        replies = Replies(
            rngs, limits, stopping.tokens, temperature, stopping.split_text, images, rollouts[0].truncation
        )
        self.sampler.sample(rollouts, contexts, replies)
        with self._tokenising:
            actions = list(map(self._action, rollouts, contexts, replies.tokens, replies.logprobs, images))
            if self._check_next_replies:
                self._check_next_replies = False
                self._check_sampler(actions[:CHECKED_REPLIES], replies)
        return dict(zip(rollouts, actions, strict=True))

    def _check_sampler(self, actions: list[Action], replies: Replies) -> None:
        """Score these replies with `model`, and fail if the sampler's log-probabilities are far from those scores."""
        scorer, temperature = copy.copy(self), replies.temperature or 1
        scorer.truncation = replies.truncation if replies.temperature else Truncation()
        scored = torch.cat([scorer.logprobs([action], temperature)[0].cpu() for action in actions])
        sampled = torch.tensor([logprob for action in actions for logprob in action.logprobs])
        require_same_policy(float((scored - sampled).abs().mean()), temperature)

    def _action(
        self, rollout: Rollout, context: list[int], tokens: list[int], logprobs: list[float], images: list[str]
    ) -> Action:
        end = None if self.format.stopping.reached(tokens) else End.OUT_OF_TOKENS
        if math.isnan(sum(logprobs)):  # training has diverged
            end = End.UNPARSEABLE
        reply = self.format.read(tuple(tokens), rollout.episode._tools)
        version = self._copy_version if self.samples_apart else self.version
        return Action(reply.action, context, tokens, logprobs, version, end, reply.reasoning, images)

    def release(self) -> None:
        self.sampler.release()

    def logprobs(
        self, actions: Sequence[Action], temperature: float, entropy_grad: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability and the entropy at each action token, both [tokens]."""
        return self.sequence_logprobs(merge(actions), temperature, entropy_grad)

    def sequence_logprobs(
        self, sequences: Sequence[TokenSequence], temperature: float, entropy_grad: bool = False
    ) -> tuple[Tensor, Tensor]:
        def score(logits: Tensor, tokens: Tensor) -> Tensor:  # [tokens, vocabulary] and [tokens], to [tokens, 2]
            logprobs = (truncated(logits, temperature, self.truncation, tokens) / temperature).log_softmax(-1)
            if entropy_grad:  # the floor keeps a token that the model rules out, at -inf, from making the gradient NaN
                entropy = -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1, keepdim=True)
            else:
                entropy = -logprobs.detach().exp().mul_(logprobs.detach()).nansum(-1, keepdim=True)
            return torch.cat([logprobs.gather(1, tokens[:, None]), entropy], 1)

        logprobs, entropy = at_targets(self.model, sequences, self.fast, score).unbind(1)
        return logprobs, entropy if entropy_grad else entropy.detach()

    def sequences(self, chat: Chat) -> list[TokenSequence]:
        """Tokenise a demonstration into training sequences, just as a rollout would have been."""
        return merge(self.format.actions(chat))

    def num_tokens(self, actions: Sequence[Action]) -> int:
        return sum(len(sequence.ids) for sequence in merge(actions))

    def sequence_turns(self, actions: Sequence[Action]) -> list[int]:
        return [sequence.turns for sequence in merge(actions)]

    def prompts(self, actions: Sequence[Action]) -> list[str]:
        return [self.format.encoder.decode(action.context) for action in actions]

    def reference(self) -> LanguagePolicy:
        """Return a frozen copy of this policy, for the KL term."""
        frozen = copy.copy(self)
        frozen.model = self._base_model or network.copy_trainable(self.model).requires_grad_(False)
        frozen.sampler = self._sampler_of(frozen.model)
        return frozen

    def critic(self, own_model: bool = True) -> nn.Module:
        return (ModelCritic if own_model else HeadCritic)(self.model, self.fast)
