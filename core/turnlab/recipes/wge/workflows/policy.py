"""Follows the lattices of demonstrations, and learns which of their steps win."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from turnlab.data.dom import Page
from turnlab.recipes.wge.workflows.lattice import Lattice, Node
from turnlab.types import Action, Chat, End, Episode, Rollout

RATE, BASELINE_RATE = 0.8, 0.1
SHOWN = 6  # workflows in a report


@dataclass
class _Walk:
    lattice: Lattice | None
    at: int = 0
    visits: list[tuple[Node, list[float]]] = field(default_factory=list)  # each with the gradient of log p(move)


def gradient(chances: Sequence[float], given: Sequence[float]) -> list[float]:
    """Of log p(a) by each step's logit, from π(z) and p(a | z)."""
    total = sum(chance * each for chance, each in zip(chances, given, strict=True))
    return [chance * each / total - chance for chance, each in zip(chances, given, strict=True)]


class WorkflowPolicy:
    def __init__(self, chats: Sequence[Chat], specific_logit: float = 1.0) -> None:
        lattices = (Lattice(chat, specific_logit) for chat in chats)
        self.lattices = [lattice for lattice in lattices if lattice.nodes]
        self._walks: dict[int, _Walk] = {}  # by the id of an episode, until `learn`

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        return [self._act(rollout) for rollout in rollouts]

    def _act(self, rollout: Rollout) -> Action:
        """Steps that name no move on this page are passed over. With none left, it gives up."""
        assert rollout.observation.dom
        page = Page(rollout.observation.dom)
        if not rollout.episode.turns:
            alike = [lattice for lattice in self.lattices if lattice.fields == tuple(sorted(page.fields))]
            self._walks[id(rollout.episode)] = _Walk(rollout.rng.choice(alike) if alike else None)
        walk = self._walks[id(rollout.episode)]
        node = walk.lattice.nodes[walk.at] if walk.lattice and walk.at < len(walk.lattice.nodes) else Node([], [])
        if not any(sets := [edge.step.moves(page) for edge in node.edges]):
            return Action("", end=End.OUT_OF_STEPS)
        top = max(logit for logit, moves in zip(node.logits, sets, strict=True) if moves)
        weights = [math.exp(logit - top) if moves else 0.0 for logit, moves in zip(node.logits, sets, strict=True)]
        ((edge, moves),) = rollout.rng.choices(list(zip(node.edges, sets, strict=True)), weights)
        move, walk.at, total = rollout.rng.choice(moves), edge.to, sum(weights)
        given = [
            (each.to == edge.to and move in own) / max(len(own), 1) for each, own in zip(node.edges, sets, strict=True)
        ]
        walk.visits.append((node, gradient([weight / total for weight in weights], given)))
        return Action(str(move))

    def release(self) -> None:
        pass

    def learn(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            outcome = 1 if episode.success else -1
            for node, slopes in self._walks[id(episode)].visits if episode.end is not End.ENV_FAULT else []:
                lead = RATE * (outcome - node.baseline)
                node.logits = [logit + lead * slope for logit, slope in zip(node.logits, slopes, strict=True)]
                node.baseline += BASELINE_RATE * (outcome - node.baseline)
        self._walks.clear()

    def best(self) -> list[dict[str, Any]]:
        """For each set of fields, the likeliest path of the lattice that has lately won most."""
        chosen: dict[tuple[str, ...], Lattice] = {}
        for lattice in sorted(self.lattices, key=lambda lattice: -lattice.nodes[0].baseline):
            chosen.setdefault(lattice.fields, lattice)
        return [
            {
                "fields": list(fields),
                "steps": list(map(str, lattice.best())),
                "value": round(lattice.nodes[0].baseline, 2),
            }
            for fields, lattice in list(chosen.items())[:SHOWN]
        ]

    def state_dict(self) -> list[Any]:
        return [(node.logits, node.baseline) for lattice in self.lattices for node in lattice.nodes]

    def load_state_dict(self, state: list[Any]) -> None:
        for node, saved in zip((node for lattice in self.lattices for node in lattice.nodes), state, strict=True):
            node.logits, node.baseline = saved
