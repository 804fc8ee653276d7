"""Pre-trains a small base model: first the skill, then a poor habit that RL can undo.

Each episode is expert, careless or random throughout. Noise on single steps would not do: the likeliest action would
still be the expert's, so greedy decoding would start at the ceiling.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from turnlab.errors import InputError
from turnlab.policies.config import ContextConfig, PolicyConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.sequences import TokenSequence
from turnlab.recipes.tiny.blank import new_model, new_tokenizer, new_vision_model
from turnlab.recipes.tiny.config import PretrainConfig
from turnlab.recipes.tiny.novice import NoviceLoss
from turnlab.tool_calls import describe_tools
from turnlab.types import Chat, rng_for

WARM_UP_SHARE = 0.03  # of a stage's updates
MUON_MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # the coefficients of Muon's quintic iteration


def blank_policy(chats: Sequence[Chat], config: PretrainConfig, context: ContextConfig, seed: int) -> LanguagePolicy:
    """Return an untrained policy, with a tokenizer that is trained on these conversations."""
    messages = [message for chat in chats for message in chat]
    texts = (message[part] for message in messages for part in ("feedback", "content") if part in message)
    tools = (describe_tools(message["tools"]) for message in messages if "tools" in message)
    tokenizer = new_tokenizer(chain(texts, tools), config.vocabulary)
    torch.manual_seed(seed)
    new = new_vision_model if any("images" in message for message in messages) else new_model
    return LanguagePolicy(new(tokenizer, config.heads, config.layers), tokenizer, PolicyConfig(), context)


def _tokenised(policy: LanguagePolicy, chats: Sequence[Chat], rng: random.Random) -> Iterator[list[TokenSequence]]:
    """Yield each conversation's sequences. By default, a vision model gets random `context` settings for each."""
    given = policy.format.config
    for chat in chats:
        if policy.vision and given == ContextConfig():
            kept: dict[str, Any] = {part: rng.random() < 0.6 for part in ("reasoning", "actions", "feedback")}
            policy.format.config = ContextConfig(k=rng.choice([1, 2, 4]), **kept)
        yield policy.sequences(chat)
    policy.format.config = given


def imitate(
    policy: LanguagePolicy,
    mixture: Sequence[tuple[Sequence[Chat], float]],
    *,
    updates: int,
    lr: float,
    batch_size: int,
    seed: int,
    novice: bool,
    on_update: Callable[[int, float], None],
) -> None:
    """Train on episodes, drawn from each set in `mixture` by its share: on their actions, or by `NoviceLoss`."""
    shares = [share for _, share in mixture]
    rng = rng_for(seed, "pretrain", shares)
    pools = [list(_tokenised(policy, chats, rng)) for chats, _ in mixture]
    novice_loss = NoviceLoss(policy) if novice else None
    longest = max((len(sequence.ids) for episode in chain(*pools) for sequence in episode), default=0)
    if novice and longest > policy.limit:
        raise InputError(
            f"an aimless episode has {longest:,} tokens, and a novice reads {policy.limit:,}. Shorten the "
            "observations, lower env.max_steps, or start from a published model."
        )

    # Muon for the layers' matrices, which is all that it is meant for; Adam for embeddings and norms.
    named = dict(policy.model.named_parameters())
    matrices = [named.pop(name) for name in list(named) if re.search("proj|fc[12]", name) and named[name].ndim == 2]
    others = [*named.values(), *(novice_loss.parameters() if novice_loss else [])]
    optimisers = [Muon(matrices, lr, 0.1), torch.optim.AdamW(others, lr=lr, betas=(0.9, 0.98), weight_decay=0.0)]
    for update in range(updates):
        batch = [sequence for pool in rng.choices(pools, shares, k=batch_size) for sequence in rng.choice(pool)]
        loss = novice_loss(batch) if novice_loss else -policy.sequence_logprobs(batch, 1.0)[0].mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = lr * min((update + 1) / (WARM_UP_SHARE * updates), 1 - update / updates)
            optimiser.step()
            optimiser.zero_grad()
        on_update(update + 1, loss.item())


def _orthogonal(matrix: Tensor) -> Tensor:
    """Orthogonalise a matrix approximately, by five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix, (a, b, c) = matrix / matrix.norm().clamp(min=1e-7), NEWTON_SCHULZ
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` in fp32. torch's works in bf16, which many CPUs emulate at thirty times the cost."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weights in (each for each in group["params"] if each.grad is not None):
            mean = (
                self.state[weights].setdefault("mean", torch.zeros_like(weights)).lerp_(weights.grad, 1 - MUON_MOMENTUM)
            )
            size = 0.2 * max(weights.shape) ** 0.5  # the size of an Adam step
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(_orthogonal(weights.grad.lerp(mean, MUON_MOMENTUM)), alpha=group["lr"] * size)
