"""Pre-training of a stand-in base model: first the skill, then a poor habit that RL can undo.

Whole episodes are expert, careless or aimless. Noise on single steps would not do: the likeliest action would still
be the expert's, so greedy decoding would start at the ceiling.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch

from turnlab.errors import InputError
from turnlab.policies.config import ContextConfig, PolicyConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.sequences import TokenSequence
from turnlab.recipes.tiny.blank import new_model, new_tokenizer, new_vision_model
from turnlab.recipes.tiny.config import PretrainConfig
from turnlab.recipes.tiny.muon import Muon
from turnlab.recipes.tiny.novice import NoviceLoss
from turnlab.tool_calls import describe_tools
from turnlab.types import Chat, rng_for

WARM_UP = 0.03  # of a phase's updates


def blank_policy(chats: Sequence[Chat], config: PretrainConfig, context: ContextConfig, seed: int) -> LanguagePolicy:
    messages = [message for chat in chats for message in chat]
    texts = (message[part] for message in messages for part in ("feedback", "content") if part in message)
    tools = (describe_tools(message["tools"]) for message in messages if "tools" in message)
    tokenizer = new_tokenizer(chain(texts, tools), config.vocabulary)
    torch.manual_seed(seed)
    new = new_vision_model if any("images" in message for message in messages) else new_model
    return LanguagePolicy(new(tokenizer, config.heads, config.layers), tokenizer, PolicyConfig(), context)


def _laid_out(policy: LanguagePolicy, chats: Sequence[Chat], rng: random.Random) -> Iterator[list[TokenSequence]]:
    """Unless it is told of one, a model that sees learns under contexts of every kind, as a real one would have."""
    given = policy.format.config
    for chat in chats:
        if policy.vision and given == ContextConfig():
            kept: dict[str, Any] = {part: rng.random() < 0.6 for part in ("reasoning", "actions", "feedback")}
            policy.format.config = ContextConfig(k=rng.choice([1, 2, 4]), **kept)
        yield policy.sequences(chat)
    policy.format.config = given


def imitate(
    policy: LanguagePolicy,
    plays: Sequence[tuple[Sequence[Chat], float]],
    *,
    updates: int,
    lr: float,
    batch_size: int,
    seed: int,
    novice: bool,
    on_update: Callable[[int, float], None],
) -> None:
    """Train on the actions of episodes, drawn from each kind of play by its share. A novice has a loss of its own."""
    shares = [share for _, share in plays]
    rng = rng_for(seed, "pretrain", shares)
    pools = [list(_laid_out(policy, chats, rng)) for chats, _ in plays]
    novice_loss = NoviceLoss(policy) if novice else None
    if novice and (longest := max(len(each.ids) for pool in pools for own in pool for each in own)) > policy.limit:
        raise InputError(
            f"an aimless episode has {longest:,} tokens, and a novice reads {policy.limit:,}. Shorten the "
            "observations, lower env.max_steps, or start from a published model."
        )

    # Muon for the layers' matrices, which is all that it is meant for; Adam for embeddings and norms.
    named = dict(policy.model.named_parameters())
    matrices = [named.pop(name) for name in list(named) if re.search("proj|fc[12]", name) and named[name].ndim == 2]
    others = [*named.values(), *(novice_loss.parameters() if novice_loss else [])]
    optimisers = [
        Muon(matrices, lr, 0.1),
        torch.optim.AdamW(others, lr=lr, betas=(0.9, 0.98), weight_decay=0.0),
    ]
    for update in range(updates):
        batch = [sequence for pool in rng.choices(pools, shares, k=batch_size) for sequence in rng.choice(pool)]
        loss = novice_loss(batch) if novice_loss else -policy.sequence_logprobs(batch, 1.0)[0].mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = lr * min((update + 1) / (WARM_UP * updates), 1 - update / updates)
            optimiser.step()
            optimiser.zero_grad()
        on_update(update + 1, loss.item())
