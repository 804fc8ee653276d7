"""Behaviour cloning: the warm start of a network."""

from collections.abc import Sequence
from statistics import fmean

import torch

from turnlab.errors import InputError
from turnlab.recipes.wge.networks.policy import NetworkPolicy
from turnlab.training.config import SFTConfig
from turnlab.types import Action, Chat, rng_for


def demonstrated(policy: NetworkPolicy, chats: Sequence[Chat]) -> list[Action]:
    if not (actions := [action for chat in chats for action in policy.demonstrated(chat)]):
        raise InputError(f"no turn of the demonstrations is an action that {policy.kind} has; see docs/networks.md.")
    return actions


def clone(policy: NetworkPolicy, chats: Sequence[Chat], config: SFTConfig, seed: int) -> float:
    """On batches of turns, at a rate that falls linearly. Returns the mean loss."""
    actions, size, losses = demonstrated(policy, chats), config.batch_size, []
    orders = [rng_for(seed, "cloning", epoch).sample(actions, len(actions)) for epoch in range(config.epochs)]
    batches = [order[start : start + size] for order in orders for start in range(0, len(order), size)]
    optimiser = torch.optim.Adam(policy.model.parameters(), fused=True)
    for done, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = config.lr * (1 - done / len(batches))
        (loss := -policy.logprobs(batch, 1.0)[0].mean()).backward()
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0, error_if_nonfinite=True)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return fmean(losses)
