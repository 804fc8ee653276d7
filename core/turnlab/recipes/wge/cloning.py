"""Behaviour cloning, which is the warm start of the CNN and of DOMNet."""

from collections.abc import Sequence
from statistics import fmean

import torch

from turnlab.errors import InputError
from turnlab.recipes.wge.networks.policy import NetworkPolicy
from turnlab.training.config import SFTConfig
from turnlab.types import Action, Chat, rng_for


def demonstrated_actions(policy: NetworkPolicy, chats: Sequence[Chat]) -> list[Action]:
    """Return the demonstrations' turns as the network's actions, and refuse demonstrations that give none."""
    if not (actions := policy.demonstrated(*chats)):
        raise InputError(f"no turn of the demonstrations is an action of policy={policy.kind}. See docs/networks.md.")
    return actions


def clone(policy: NetworkPolicy, chats: Sequence[Chat], config: SFTConfig, seed: int) -> float:
    """Train on batches of demonstrated turns, with a linearly falling learning rate, and return the mean loss."""
    actions, size, losses = demonstrated_actions(policy, chats), config.batch_size, []
    orders = [rng_for(seed, "cloning", epoch).sample(actions, len(actions)) for epoch in range(config.epochs)]
    batches = [order[start : start + size] for order in orders for start in range(0, len(order), size)]
    optimiser = torch.optim.Adam(policy.model.parameters(), fused=True)
    for done, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = config.lr * (1 - done / len(batches))
        loss = -policy.logprobs(batch, 1.0)[0].mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0, error_if_nonfinite=True)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return fmean(losses)
