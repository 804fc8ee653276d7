"""A user's function or method as an algorithm's advantage, loss or average. What it returns is checked at each call."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from turnlab.algorithms.advantages import Advantage, SampleGroups, flattened, within_groups
from turnlab.algorithms.losses import Loss, OverEpisodes, Scored, Tensor, Tokens
from turnlab.errors import InputError
from turnlab.settings import is_number
from turnlab.types import Sample

Hook = Callable[..., Any]


class WrongShape(InputError):
    """Whatever the episodes are, so it can be found on made-up ones."""


@dataclass
class FromReturns(Advantage):
    """`advantages(returns)`"""

    name: str
    hook: Hook
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return within_groups(groups, lambda sample: sample.reward, self._from_returns)

    def _from_returns(self, returns: Tensor) -> Tensor:
        advantages = self.hook(returns)
        if _length(advantages) != len(returns):
            raise WrongShape(
                f"{self.name} gave {_length(advantages) or 'no list of'} advantages for {len(returns)} returns."
            )
        advantages = returns.new_tensor([float(advantage) for advantage in advantages])
        if not advantages.isfinite().all():
            raise InputError(f"{self.name} gave {advantages.tolist()} for the returns {returns.tolist()}.")
        return advantages


@dataclass
class FromEpisodes(Advantage):
    """`turn_advantages(groups)`"""

    name: str
    hook: Hook
    logged: dict[str, float] = field(default_factory=dict)
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        answer, metrics = _with_metrics(self.hook([[sample.episode for sample in group] for group in groups]))
        wanted = (
            f"{self.name} must give a list for each group, in it a list for each episode, and a number for each turn"
        )
        if _length(answer) != len(groups):
            raise WrongShape(f"{wanted}. For {len(groups)} group(s) it gave {_in_words(answer)}.")
        for group, own in zip(groups, answer, strict=True):
            if _length(own) != len(group):
                raise WrongShape(f"{wanted}. For a group of {len(group)} it gave {_in_words(own)}.")
        self.logged = {name: float(values.mean()) for name, values in _as_tensors(metrics, self.name).items()}
        by_episode = [own for of_group in answer for own in of_group]
        return [_by_turn(*pair, wanted) for pair in zip(flattened(groups), by_episode, strict=True)]

    def metrics(self, groups: SampleGroups) -> dict[str, float]:
        return self.logged


@dataclass(frozen=True)
class EpisodeTokens:
    """What `episode_loss` is given. Each is a tensor over one episode's action tokens."""

    logprobs: Tensor
    old_logprobs: Tensor
    ref_logprobs: Tensor
    advantages: Tensor
    entropy: Tensor
    turn: Tensor


@dataclass
class OfEpisodes(Loss):
    """`episode_loss(tokens)`"""

    name: str
    hook: Hook
    reads_reference = needs_whole_episodes = needs_entropy_gradient = True

    def __call__(self, tokens: Tokens) -> Scored:
        import torch

        losses, logged = [], defaultdict(list)
        for own in tokens.by_episode():
            of_tokens, metrics = self.of_episode(own)
            losses.append(of_tokens)
            for name, values in metrics.items():
                logged[name].append(values)
        if not any(each.requires_grad for each in losses):  # as where all are masked; backward needs a graph
            losses[0] = losses[0] + 0 * tokens.logprobs[0]
        return torch.cat(losses), {name: torch.cat(values) for name, values in logged.items()}

    def of_episode(self, own: Tokens) -> Scored:
        given = EpisodeTokens(own.logprobs, own.old_logprobs, own.ref_logprobs, own.advantages, own.entropy, own.turn)
        answer, metrics = _with_metrics(self.hook(given))
        return _for_each_token(answer, own, self.name), _as_tensors(metrics, self.name)


@dataclass
class OwnWeights(OverEpisodes):
    """`average(episode)`"""

    name: str
    hook: Hook

    def weights(self, sample: Sample) -> Tensor:
        answer = self.hook(sample.episode)
        by_turn = [answer] * len(sample.episode.turns) if _length(answer) is None else answer
        return _by_turn(sample, by_turn, f"{self.name} must give one weight, or a list with one for each turn")


def require_arguments(name: str, function: Hook, arguments: Sequence[str]) -> None:
    if inspect.iscoroutinefunction(function):
        raise InputError(f"{name} cannot be async.")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        takes = f"{name} is called with ({', '.join(arguments)}), and takes {inspect.signature(function)}."
        raise InputError(f"{takes} A class's settings are parameters of its __init__.") from error


def _with_metrics(answer: Any) -> tuple[Any, Mapping[Any, Any]]:
    paired = isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)
    return (answer[0], answer[1]) if paired else (answer, {})


def _as_tensors(metrics: Mapping[Any, Any], name: str) -> dict[str, Tensor]:
    import torch

    try:
        return {
            f"algo/{key}": torch.as_tensor(value).detach().double().cpu().flatten() for key, value in metrics.items()
        }
    except (TypeError, ValueError, RuntimeError) as error:
        raise WrongShape(f"each metric of {name} must be a number or a tensor: {error}") from error


def _by_turn(sample: Sample, values: Any, wanted: str) -> Tensor:
    turns = len(sample.episode.turns)
    if _length(values) != turns or not all(is_number(value) and _length(value) is None for value in values):
        raise WrongShape(f"{wanted}. For an episode of {turns} turn(s) it gave {_in_words(values)}.")
    numbers = [float(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{wanted}, and finite ones. For task {sample.episode.task.id} it gave {numbers}.")
    return sample.spread(numbers)


def _for_each_token(losses: Any, tokens: Tokens, name: str) -> Tensor:
    import torch

    if not isinstance(losses, torch.Tensor) or losses.shape != tokens.logprobs.shape:
        gave = f"one of shape {list(losses.shape)}" if isinstance(losses, torch.Tensor) else _in_words(losses)
        raise WrongShape(
            f"{name} must give one number for each token, as a tensor. For {len(tokens.logprobs)} it gave {gave}. "
            "To give all tokens one loss, use loss.expand_as(logprobs)."
        )
    return losses


def _length(value: Any) -> int | None:
    """Of a list, an array or a tensor."""
    dimensions: int = getattr(value, "ndim", 0)
    return len(value) if isinstance(value, list | tuple) or dimensions else None


def _in_words(value: Any) -> str:
    return f"{value!r:.80}" if (_length(value) or 0) < 9 else f"{_length(value)} items"
