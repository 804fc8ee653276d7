"""A user's function or method as an algorithm's advantage, loss or average. What it returns is checked at each call."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from turnlab.algorithms.advantages import Advantage, SampleGroups, within_groups
from turnlab.algorithms.losses import Loss, OverEpisodes, Scored, Tensor, Tokens, concatenate
from turnlab.errors import InputError, unknown
from turnlab.plugins.usercode import located
from turnlab.settings import is_number
from turnlab.types import Action, End, Episode, Observation, Sample, Step, Task, Turn


class WrongShape(InputError):
    """A hook's result has the wrong form. That does not depend on the episodes, so a dry run can find it."""


@dataclass
class Hook:
    """The user's `function` in the place of one part. `name` is what messages call it."""

    name: str
    function: Callable[..., Any]

    part: ClassVar[str]
    arguments: ClassVar[tuple[str, ...]]

    def dry_run(self) -> str | None:
        """Call the hook on made-up episodes, and refuse a wrong shape. Return a warning for any other exception."""
        try:
            self.try_on_made_up_episodes()
        except WrongShape as error:
            raise InputError(f"{error} That was on made-up episodes, before any run.") from error
        except Exception as error:
            if isinstance(error, AttributeError) and isinstance(error.obj, EpisodeTokens):
                raise InputError(f"in {self.name}: {unknown('tensor', error.name, vars(error.obj))}") from error
            return f"{self.name} raised {located(error)} on made-up episodes. Real ones may have what it lacked."
        return None

    def try_on_made_up_episodes(self) -> None:
        raise NotImplementedError

    def _call_with_metrics(self, argument: Any) -> tuple[Any, dict[str, Tensor]]:
        """Call a hook that may return its result alone, or paired with a dict of metrics."""
        import torch

        result = self.function(argument)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            return result, {}
        try:
            metrics = {f"algo/{key}": torch.as_tensor(value) for key, value in result[1].items()}
        except (TypeError, ValueError, RuntimeError) as error:
            raise WrongShape(f"each metric of {self.name} must be a number or a tensor: {error}") from error
        return result[0], {key: values.detach().double().cpu().flatten() for key, values in metrics.items()}


class ReturnsHook(Hook, Advantage):
    """The hook `advantages(returns)`, which maps one group's returns to an advantage for each episode."""

    part, arguments = "advantage", ("returns",)
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return within_groups(groups, self._from_returns)

    def _from_returns(self, returns: Tensor) -> Tensor:
        result = self.function(returns)
        if _length(result) != len(returns):
            raise WrongShape(
                f"{self.name} gave {_length(result) or 'no list of'} advantages for {len(returns)} returns."
            )
        advantages = returns.new_tensor([float(advantage) for advantage in result])
        if not advantages.isfinite().all():
            given = f"{self.name} gave {advantages.tolist()} for the returns {returns.tolist()}"
            raise InputError(f"{given}. Advantages must be finite.")
        return advantages

    def dry_run(self) -> None:
        """Skip the dry run, which would make every plan import torch for a hook whose shape is hard to get wrong."""

    def try_on_made_up_episodes(self) -> None:
        self([[_made_up(turns) for turns in (3, 1, 4)]])


class TurnsHook(Hook, Advantage):
    """The hook `turn_advantages(groups)`, which maps the batch's episodes to an advantage for each turn."""

    part, arguments = "advantage", ("groups",)
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        result, self._metrics = self._call_with_metrics([[sample.episode for sample in group] for group in groups])
        rule = f"{self.name} must give a list for each group, in it a list for each episode, and a number for each turn"
        if _length(result) != len(groups):
            raise WrongShape(f"{rule}. For {len(groups)} group(s) it gave {_described(result)}.")
        advantages = []
        for group, of_group in zip(groups, result, strict=True):
            if _length(of_group) != len(group):
                raise WrongShape(f"{rule}. For a group of {len(group)} it gave {_described(of_group)}.")
            advantages += [_spread(sample, by_turn, rule) for sample, by_turn in zip(group, of_group, strict=True)]
        return advantages

    def metrics(self, groups: SampleGroups) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self._metrics.items()}

    def try_on_made_up_episodes(self) -> None:
        # The numbers of groups, episodes and turns differ, so a hook that mixes them up gives a wrong shape.
        self([[_made_up(turns, task=0) for turns in (3, 1, 4, 2, 6)], [_made_up(turns, task=1) for turns in (7, 2, 3)]])


@dataclass(frozen=True)
class EpisodeTokens:
    """The argument of `episode_loss`. Each field is a tensor over one episode's action tokens."""

    logprobs: Tensor
    old_logprobs: Tensor
    ref_logprobs: Tensor
    advantages: Tensor
    entropy: Tensor
    turn: Tensor


class LossHook(Hook, Loss):
    """The hook `episode_loss(tokens)`, which gives the loss of each of one episode's action tokens."""

    part, arguments = "loss", ("tokens",)
    reads_reference = needs_whole_episodes = needs_entropy_gradient = True

    def __call__(self, tokens: Tokens) -> Scored:
        losses, metrics = [], defaultdict(list)
        for episode in tokens.by_episode():
            episode_losses, episode_metrics = self._of_episode(episode)
            losses.append(episode_losses)
            for name, values in episode_metrics.items():
                metrics[name].append(values)
        if not any(each.requires_grad for each in losses):  # all may be masked, but backward needs a graph
            losses[0] = losses[0] + 0 * tokens.logprobs[0]
        return concatenate(losses), {name: concatenate(values) for name, values in metrics.items()}

    def _of_episode(self, tokens: Tokens) -> Scored:
        import torch

        given = EpisodeTokens(**{name: getattr(tokens, name) for name in EpisodeTokens.__annotations__})
        losses, metrics = self._call_with_metrics(given)
        if not isinstance(losses, torch.Tensor) or losses.shape != tokens.logprobs.shape:
            gave = f"one of shape {list(losses.shape)}" if isinstance(losses, torch.Tensor) else _described(losses)
            raise WrongShape(
                f"{self.name} must give one number for each token, as a tensor. For {len(tokens.logprobs)} it gave "
                f"{gave}. To give all tokens one loss, use loss.expand_as(logprobs)."
            )
        return losses, metrics

    def try_on_made_up_episodes(self) -> None:
        import torch

        sample = _made_up(turns=3)
        old = sample.old_logprobs
        logprobs, entropy = (old + 1e-4).requires_grad_(), (-old).requires_grad_()
        tokens = Tokens(logprobs, old, old - 0.1, torch.ones_like(old), entropy, sample.turn_lengths)
        with torch.enable_grad():
            if not self._of_episode(tokens)[0].requires_grad:
                raise WrongShape(f"{self.name} has no gradient: it must depend on tokens.logprobs or tokens.entropy.")


class WeightsHook(Hook, OverEpisodes):
    """The hook `token_weights(episode)`, which gives the weight of an episode's losses in the average."""

    part, arguments = "average", ("episode",)

    def weights(self, sample: Sample) -> Tensor:
        result = self.function(sample.episode)
        by_turn = [result] * len(sample.episode.turns) if _length(result) is None else result
        return _spread(sample, by_turn, f"{self.name} must give one weight, or a list with one for each turn")

    def try_on_made_up_episodes(self) -> None:
        self.weights(_made_up(turns=3))


def _spread(sample: Sample, by_turn: Any, rule: str) -> Tensor:
    """Check that a hook gave one finite number for each turn, and return each repeated over its turn's tokens."""
    turns = len(sample.episode.turns)
    if _length(by_turn) != turns or not all(is_number(value) and _length(value) is None for value in by_turn):
        raise WrongShape(f"{rule}. For an episode of {turns} turn(s) it gave {_described(by_turn)}.")
    numbers = [float(value) for value in by_turn]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{rule}, and all must be finite. For task {sample.episode.task.id} it gave {numbers}.")
    return sample.spread(numbers)


def _length(value: Any) -> int | None:
    """Return the length of a list, an array or a tensor, and None for anything else."""
    dimensions: int = getattr(value, "ndim", 0)
    return len(value) if isinstance(value, list | tuple) or dimensions else None


def _described(value: Any) -> str:
    return f"{value!r:.80}" if (_length(value) or 0) < 9 else f"{_length(value)} items"


def _made_up(turns: int, task: int = 0) -> Sample:
    """Make up a sample for a dry run. Each of its turns has two action tokens."""
    import torch

    episode = Episode(Task(f"made-up/{task}", "Go."), end=End.WON if turns % 2 else End.LOST)
    for number in range(turns):
        action, step = Action("go", [1], [2, 3], [-1.0, -1.0]), Step(Observation(f"Room {number + 1}."), 0.5)
        episode.turns.append(Turn(Observation(f"Room {number}."), action, step, reward=1 / (turns + number)))
    return Sample(episode, 3 * turns, -torch.ones(2 * turns), -torch.ones(2 * turns))
