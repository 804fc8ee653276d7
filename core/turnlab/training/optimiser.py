"""Adam on one network, the policy or a critic, whose weights may be sharded over processes."""

from typing import Any

import torch
from torch import Tensor, nn

from turnlab.runtime.world import World


class Optimiser:
    def __init__(self, module: nn.Module, lr: float, max_grad_norm: float, world: World, prefix: str = "") -> None:
        self.module, self.max_grad_norm, self.world = module, max_grad_norm, world
        self.prefix = prefix  # of its metrics' names
        self.gradient_sync = world.gradient_sync(module)  # first, since sharding replaces the parameters
        self.trained = {name: weights for name, weights in module.named_parameters() if weights.requires_grad}
        self.adam = torch.optim.Adam(self.trained.values(), lr=lr, fused=True)
        # Adam would make these at its first step. By then vLLM has taken whatever of the card seemed to be free.
        for weights in self.trained.values():
            moments = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
            self.adam.state[weights] = {"step": torch.zeros((), device=weights.device), **moments}

    def set_learning_rate(self, lr: float) -> None:
        for group in self.adam.param_groups:
            group["lr"] = lr

    def step(self) -> dict[str, float]:
        """On the gradient so far, which is then cleared. One that is not finite would wreck every weight: no step."""
        norm = nn.utils.clip_grad_norm_(self.trained.values(), self.max_grad_norm)
        finite = bool(norm.isfinite())
        if finite:
            self.adam.step()
        self.adam.zero_grad()
        return {f"{self.prefix}grad_norm": norm.item(), f"{self.prefix}skipped_share": float(not finite)}

    def state_dict(self) -> dict[str, Any]:
        """Whole, for the main process. Frozen weights, such as those under LoRA, are not in it."""
        weights: dict[str, Tensor] = {name: each.detach() for name, each in self.trained.items()}
        return {"module": self.world.whole(weights), "optimiser": self.world.whole(self.adam.state_dict())}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.state.clear()  # or both sets of moments would be held at once
        moments = state["optimiser"]["state"]
        for index, (name, weights) in enumerate(self.trained.items()):
            weights.copy_(self.world.like(state["module"][name], weights))
            if index in moments:
                moments[index] = {key: self.world.like(value, weights) for key, value in moments[index].items()}
        self.adam.load_state_dict(state["optimiser"])
