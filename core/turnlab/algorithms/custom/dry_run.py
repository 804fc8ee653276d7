"""Tries an algorithm on made-up episodes, so that a hook's wrong shape is refused before any real one is played."""

from collections.abc import Callable

from turnlab.algorithms.base import Algorithm
from turnlab.algorithms.custom.hooks import EpisodeTokens, FromEpisodes, OfEpisodes, OwnWeights, WrongShape
from turnlab.algorithms.losses import Tokens
from turnlab.errors import InputError, unknown
from turnlab.plugins.usercode import located
from turnlab.types import Action, End, Episode, Observation, Sample, Step, Task, Turn

TURNS = ((3, 1, 4, 2, 6), (7, 2, 3))  # of each episode of each group: no two counts can be mistaken for each other


def try_hooks(algorithm: Algorithm) -> list[str]:
    """Returns a warning for any other exception, since a hook may read what only its own environment gives."""
    advantages, loss, average = algorithm.advantages, algorithm.loss, algorithm.average
    calls: dict[str, Callable[[], object]] = {}
    if isinstance(advantages, FromEpisodes):
        calls[advantages.name] = lambda: advantages(_groups())
    if isinstance(average, OwnWeights):
        calls[average.name] = lambda: average.weights(_groups()[0][0])
    if isinstance(loss, OfEpisodes):
        calls[loss.name] = lambda: _try_loss(loss, _groups()[0][0])
    raised = []
    for name, call in calls.items():
        try:
            call()
        except WrongShape as error:
            raise InputError(f"{error} That was on made-up episodes, before any run.") from error
        except Exception as error:
            if isinstance(error, AttributeError) and isinstance(error.obj, EpisodeTokens):
                raise InputError(f"in {name}: {unknown('tensor', error.name, vars(error.obj))}") from error
            raised.append(f"{name} raised {located(error)} on made-up episodes. Real ones may have what it lacked.")
    return raised


def _try_loss(loss: OfEpisodes, sample: Sample) -> None:
    import torch

    old = sample.old_logprobs
    logprobs, entropy = (old + 1e-4).requires_grad_(), (-old).requires_grad_()
    tokens = Tokens(logprobs, old, old - 0.1, torch.ones_like(old), entropy, sample.turn_lengths, [len(sample.actions)])
    with torch.enable_grad():
        if not loss.of_episode(tokens)[0].requires_grad:
            raise WrongShape(f"{loss.name} has no gradient: it must depend on tokens.logprobs or tokens.entropy.")


def _groups() -> list[list[Sample]]:
    """Make up the episodes. This imports torch, so it waits until there is a hook to try."""
    return [[_sample(number, turns) for turns in group] for number, group in enumerate(TURNS)]


def _sample(task: int, count: int) -> Sample:
    import torch

    seen = [Observation(f"Room {number}.") for number in range(count + 1)]
    turns = [
        Turn(seen[number], Action("go", [1], [2, 3], [-1.0, -1.0]), Step(seen[number + 1], 0.5), 1 / (count + number))
        for number in range(count)
    ]
    episode = Episode(Task(f"made-up/{task}", "Go."), turns=turns, end=End.WON if count % 2 else End.LOST)
    return Sample(episode, 3 * count, -torch.ones(2 * count), -torch.ones(2 * count))
