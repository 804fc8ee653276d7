"""The CNN or DOMNet as a trainable policy, and its warm start by behaviour cloning."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from turnlab.errors import InputError
from turnlab.recipes.wge import CONFIG_KEY, network_in
from turnlab.recipes.wge.models import CNN, DOMNet
from turnlab.training.config import SFTConfig
from turnlab.types import Action, Chat, End, Rollout, Truncation, replies, rng_for

WEIGHTS_FILE = "model.safetensors"


class NetworkPolicy:
    """A small network as a policy. Its features stand for an action's context, and its choice is one token."""

    exact, samples_apart, fast, truncation = True, False, False, Truncation()

    def __init__(self, source: str | Path, seed: int, device: str | None = None) -> None:
        """Load a network from a folder, or initialise the one of this name from the seed."""
        self.kind, self.version = str(network_in(source)), 0
        torch.manual_seed(seed)
        self.model: CNN | DOMNet = CNN() if self.kind == "cnn" else DOMNet()
        if isinstance(source, Path):
            try:
                self.model.load_state_dict(load_file(source / WEIGHTS_FILE))
            except (RuntimeError, SafetensorError) as error:
                cause = " ".join(str(error).split())[:300]
                raise InputError(
                    f"{source / WEIGHTS_FILE} does not hold the weights of {self.kind}: {cause}"
                ) from error
        self.model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")

    @torch.no_grad()
    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        observations = [rollout.observation._message for rollout in rollouts]
        inputs, actions = list(map(self.model.inputs, observations)), []
        rows = (self.model(inputs)[0] / (temperature or 1)).log_softmax(-1).cpu()
        for rollout, observation, action, row in zip(rollouts, observations, inputs, rows, strict=True):
            has_diverged = bool(row.isnan().any())
            if has_diverged or not temperature:
                token = int(row.argmax())
            else:
                (token,) = rollout.rng.choices(range(len(row)), row.exp().tolist())
            action = replace(action, tokens=[token], logprobs=[row[token].item()], version=self.version)
            text, end = ("", End.UNPARSEABLE) if has_diverged else (self.model.decode(token, observation), None)
            actions.append(replace(action, text=text, end=end))
        return actions

    def release(self) -> None:
        pass

    def demonstrated(self, *chats: Chat) -> list[Action]:
        """Return the turns of these episodes as this network's actions, leaving out any that it has no action for."""
        actions = []
        for observation, reply in chain.from_iterable(map(replies, chats)):
            if not observation.get(self.model.reads):
                raise InputError(
                    f'policy={self.kind} reads "{self.model.reads}", which a turn of the demonstrations lacks. Make '
                    "them with the env keys that docs/web.md gives for that network."
                )
            if (token := self.model.encode(reply, observation)) is not None:
                actions.append(replace(self.model.inputs(observation), text=reply, tokens=[token], logprobs=[0.0]))
        return actions

    def outputs(self, actions: Sequence[Action], temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actions' log-probabilities and entropies, each [turns], and the features for `model.value`."""
        logits, features = self.model(actions)
        logprobs = (logits / temperature).log_softmax(-1)
        tokens = torch.tensor([action.tokens for action in actions], device=logits.device)
        return logprobs.gather(1, tokens)[:, 0], -(logprobs.exp() * logprobs).sum(-1), features

    def logprobs(
        self, actions: Sequence[Action], temperature: float, entropy_grad: bool = False
    ) -> tuple[Tensor, Tensor]:
        logprobs, entropy, _ = self.outputs(actions, temperature)
        return logprobs, entropy if entropy_grad else entropy.detach()

    def num_tokens(self, actions: Sequence[Action]) -> int:
        return sum(map(self.model.num_tokens, actions))

    def sequence_turns(self, actions: Sequence[Action]) -> list[int]:
        return [len(actions)]

    def prompts(self, actions: Sequence[Action]) -> list[str]:
        return []

    def reference(self) -> NetworkPolicy:
        twin = copy.copy(self)
        twin.model = copy.deepcopy(self.model).requires_grad_(False)
        return twin

    def critic(self, own_model: bool = True) -> nn.Module:
        return _Critic(self.model, own_model)

    def save(self, folder: Path, trained: dict[str, Tensor] | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(trained or self.model.state_dict(), folder / WEIGHTS_FILE)
        (folder / "config.json").write_text(json.dumps({CONFIG_KEY: self.kind}))

    def sample_from(self, folder: Path) -> None:
        self.model.load_state_dict(load_file(folder / WEIGHTS_FILE))


class _Critic(nn.Module):
    """A value head on a copy of the network, or on the policy's network, into which it then sends no gradient."""

    def __init__(self, model: CNN | DOMNet, own_model: bool) -> None:
        super().__init__()
        self.own = copy.deepcopy(model) if own_model else None
        self._policy = [model]  # in a list, so that its weights are not counted among the critic's
        self.head = nn.Linear(model.width, 1, device=next(model.parameters()).device)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)

    def forward(self, actions: Sequence[Action]) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.own is not None):
            features = (self.own or self._policy[0])(actions)[1]
        values: Tensor = self.head(8 * nn.functional.normalize(features))  # so that one learning rate suits any width
        return values[:, 0]


def demonstrated_actions(policy: NetworkPolicy, chats: Sequence[Chat]) -> list[Action]:
    """Return the demonstrations' turns as the network's actions, and refuse demonstrations that give none."""
    if not (actions := policy.demonstrated(*chats)):
        raise InputError(f"no turn of the demonstrations is an action of policy={policy.kind}. See docs/web.md.")
    return actions


def clone(policy: NetworkPolicy, chats: Sequence[Chat], config: SFTConfig, seed: int) -> float:
    """Train on batches of demonstrated turns, and return the mean loss."""
    actions, size, losses = demonstrated_actions(policy, chats), config.batch_size, []
    orders = [rng_for(seed, "cloning", epoch).sample(actions, len(actions)) for epoch in range(config.epochs)]
    batches = [order[start : start + size] for order in orders for start in range(0, len(order), size)]
    optimiser = torch.optim.Adam(policy.model.parameters(), fused=True)
    for done, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = config.lr * config.lr_factor(done, len(batches))
        loss = -policy.logprobs(batch, 1.0)[0].mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0, error_if_nonfinite=True)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return fmean(losses)
