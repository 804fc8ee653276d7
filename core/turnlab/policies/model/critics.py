"""PPO's critics, which give a value before each action token. Every value starts at zero."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from turnlab.policies.model.forward import at_targets
from turnlab.policies.model.network import copy_trainable
from turnlab.policies.sequences import merge
from turnlab.types import Action


def _zero_head(model: Any) -> nn.Linear:
    head = nn.Linear(model.get_output_embeddings().in_features, 1, device=model.device)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


class ModelCritic(nn.Module):
    """A critic that is a copy of the policy's model, with a value head in place of its language head."""

    def __init__(self, model: Any, fast: bool) -> None:
        super().__init__()
        self.model, self.fast = copy_trainable(model), fast
        self.model.set_output_embeddings(_zero_head(model))

    def forward(self, actions: Sequence[Action]) -> Tensor:
        return at_targets(self.model, merge(actions), self.fast)[:, 0]


class HeadCritic(nn.Module):
    """A critic that is a linear head on the policy's last hidden state, and sends no gradient into the policy."""

    def __init__(self, model: Any, fast: bool) -> None:
        super().__init__()
        self.head, self.fast = _zero_head(model), fast
        self._policy = [model]  # in a list, so that its weights do not count as this module's

    def forward(self, actions: Sequence[Action]) -> Tensor:
        (model,) = self._policy
        with torch.no_grad(), model.get_output_embeddings().register_forward_hook(lambda _, inputs, __: inputs[0]):
            hidden = at_targets(model, merge(actions), self.fast)
        values: Tensor = self.head(nn.functional.normalize(hidden))  # so that one learning rate suits any width
        return values[:, 0]
