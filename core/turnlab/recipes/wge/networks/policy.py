"""A network as a policy that can be trained."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from turnlab.errors import InputError
from turnlab.recipes.wge.networks import KEY, network_in
from turnlab.recipes.wge.networks.base import Network
from turnlab.recipes.wge.networks.cnn import CNN
from turnlab.recipes.wge.networks.domnet import DOMNet
from turnlab.types import Action, Chat, End, Rollout, replies

KINDS: dict[str, tuple[type[Network], str]] = {"cnn": (CNN, "images"), "domnet": (DOMNet, "dom")}  # and what it reads
WEIGHTS = "model.safetensors"


class NetworkPolicy:
    exact, samples_apart, fast = True, False, False

    def __init__(self, source: str | Path, seed: int, device: str | None = None) -> None:
        """From a folder; or by a network's name, new from the seed."""
        self.kind, self.version = str(network_in(source)), 0
        torch.manual_seed(seed)
        self.model = KINDS[self.kind][0]()
        if isinstance(source, Path):
            try:
                self.model.load_state_dict(load_file(source / WEIGHTS))
            except (RuntimeError, SafetensorError) as error:
                cause = " ".join(str(error).split())[:300]
                raise InputError(f"{source / WEIGHTS} does not hold the weights of {self.kind}: {cause}") from error
        self.model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")

    @torch.no_grad()
    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        seen = [rollout.observation._message for rollout in rollouts]
        inputs, actions = list(map(self.model.inputs, seen)), []
        rows = (self.model(inputs)[0] / (temperature or 1)).log_softmax(-1).cpu()
        for rollout, message, action, row in zip(rollouts, seen, inputs, rows, strict=True):
            if not (sound := not row.isnan().any()) or not temperature:
                token = int(row.argmax())
            else:
                (token,) = rollout.rng.choices(range(len(row)), row.exp().tolist())
            text, end = (self.model.written(token, message), None) if sound else ("", End.UNPARSEABLE)
            chosen = {"tokens": [token], "logprobs": [row[token].item()], "version": self.version}
            actions.append(replace(action, text=text, end=end, **chosen))  # type: ignore[arg-type]
        return actions

    def release(self) -> None:
        pass

    def demonstrated(self, chat: Chat) -> list[Action]:
        """Its turns, but for any that this network has no action for."""
        if not all(seen.get(KINDS[self.kind][1]) for seen, _ in replies(chat)):
            raise InputError(f'{self.kind} reads "{KINDS[self.kind][1]}", and a demonstration has a turn without.')
        return [
            replace(self.model.inputs(seen), text=reply, tokens=[token], logprobs=[0.0])
            for seen, reply in replies(chat)
            if (token := self.model.token(reply, seen)) is not None
        ]

    def outputs(self, actions: Sequence[Action], temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        """Log-probability and entropy, each [turns], and the features for `model.value`."""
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
        save_file(trained or self.model.state_dict(), folder / WEIGHTS)
        (folder / "config.json").write_text(json.dumps({KEY: self.kind}))

    def sample_from(self, folder: Path) -> None:
        self.model.load_state_dict(load_file(folder / WEIGHTS))


class _Critic(nn.Module):
    """A head that starts at zero: on a copy of the network, or on the policy's own, into which it sends no gradient."""

    def __init__(self, model: Network, own_model: bool) -> None:
        super().__init__()
        self.own, self._policy = copy.deepcopy(model) if own_model else None, [model]
        self.head = nn.Linear(model.width, 1, device=next(model.parameters()).device)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)

    def forward(self, actions: Sequence[Action]) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.own is not None):
            features = (self.own or self._policy[0])(actions)[1]
        values: Tensor = self.head(8 * nn.functional.normalize(features))  # so that one rate suits any width
        return values[:, 0]
