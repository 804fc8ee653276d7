"""Adam on one network, the policy or a critic, whose weights may be sharded over processes."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from turnlab.algorithms.base import AlgoConfig
from turnlab.runtime.world import World


class Optimiser:
    def __init__(self, module: nn.Module, lr: float, config: AlgoConfig, world: World, prefix: str = "") -> None:
        self.module, self.max_grad_norm, self.world = module, config.max_grad_norm, world
        self.prefix = prefix  # of its metrics' names
        self.gradient_sync = world.gradient_sync(module)  # first, since sharding replaces the parameters
        self.trained = {name: weights for name, weights in module.named_parameters() if weights.requires_grad}
        betas, decay = (config.adam_beta1, config.adam_beta2), config.adam_weight_decay
        self.adam = torch.optim.AdamW(self.trained.values(), lr=lr, betas=betas, weight_decay=decay, fused=True)
        # Adam would allocate its moments at its first step. By then vLLM has taken all the free GPU memory.
        for weights in self.trained.values():
            moments = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
            self.adam.state[weights] = {"step": torch.zeros((), device=weights.device), **moments}

    def step(self) -> dict[str, float]:
        """Clip the gradient, take a step and clear it. A gradient that is not finite is skipped."""
        norm = nn.utils.clip_grad_norm_(self.trained.values(), self.max_grad_norm)
        finite = bool(norm.isfinite())
        if finite:
            self.adam.step()
        self.adam.zero_grad()
        return {f"{self.prefix}grad_norm": norm.item(), f"{self.prefix}skipped_share": float(not finite)}

    def state_dict(self) -> dict[str, Any]:
        """Gather the trained weights and Adam's state in the main process. Frozen weights are left out."""
        weights: dict[str, Tensor] = {name: each.detach() for name, each in self.trained.items()}
        return {"module": self.world.whole(weights), "optimiser": self.world.whole(self.adam.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_adam(self.adam, (state["module"][name] for name in self.trained), state["optimiser"], self.world)


def trained_weights(adam: torch.optim.Optimizer) -> list[Tensor]:
    return [weights.detach() for group in adam.param_groups for weights in group["params"]]


def load_adam(adam: torch.optim.Optimizer, saved_weights: Iterable[Tensor], state: Any, world: World) -> None:
    """Restore an optimiser's state and the weights that it trains. Under FSDP each process takes its shards."""
    adam.state.clear()  # or both sets of moments would be held at once
    moments = state["state"]
    for index, (weights, saved) in enumerate(zip(trained_weights(adam), saved_weights, strict=True)):
        weights.copy_(world.like(saved, weights))
        if index in moments:
            moments[index] = {name: world.like(value, weights) for name, value in moments[index].items()}
    adam.load_state_dict(state)
