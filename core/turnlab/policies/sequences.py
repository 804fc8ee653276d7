"""Merges turns that extend each other's context into one sequence, so that the model reads an episode once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from turnlab.types import Action


@dataclass
class TokenSequence:
    ids: list[int]
    targets: list[int]  # the positions in `ids` that hold action tokens
    images: Sequence[str] = ()
    turns: int = 1

    def labels(self) -> list[int]:
        """Return the ids, with the -100 that losses ignore in place of every token that is not an action's."""
        chosen = set(self.targets)
        return [token if position in chosen else -100 for position, token in enumerate(self.ids)]


def merge(actions: Iterable[Action]) -> list[TokenSequence]:
    """Return sequences whose targets are the actions' tokens in order, each after exactly the context that it had."""
    sequences: list[TokenSequence] = []
    for action in actions:
        ids = [*action.context, *action.tokens]
        targets = list(range(len(action.context), len(ids)))
        last = sequences[-1] if sequences else None
        nests = last and len(last.ids) <= len(action.context) and ids[: len(last.ids)] == last.ids
        if last and nests and [*action.images[: len(last.images)]] == [*last.images]:  # placeholders all look alike
            last.ids, last.targets, last.images = ids, last.targets + targets, action.images
            last.turns += 1
        else:
            sequences.append(TokenSequence(ids, targets, action.images))
    return sequences


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Return the length of the longest common prefix."""
    length = min(len(a), len(b))
    return length if a[:length] == b[:length] else next(index for index in range(length) if a[index] != b[index])
