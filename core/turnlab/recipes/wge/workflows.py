"""Workflows (Liu et al., arXiv 1802.08802), which narrow exploration to moves that resemble a demonstration's.

A step, such as Click(Near(Text(Field(user)))), allows a set of moves on any page, and a workflow is a sequence of
steps. A demonstration's lattice is the graph of all workflows that agree with it. The workflow policy follows the
lattices, and learns which of their steps win.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from turnlab.data.dom import Move, Page, normalised
from turnlab.types import Action, Chat, End, Episode, Rollout, replies

ANY_FIELD = "*"
MAX_PHRASE_WORDS = 3
MAX_SKIPPED_MOVES = 5
MAX_STEPS_PER_NODE = 50
LEARNING_RATE, BASELINE_RATE = 0.8, 0.1
MAX_WORKFLOWS_IN_REPORT = 6


class Anchor(NamedTuple):
    """A selector of leaves: those that have a tag (Tag), that have a text (Text), or that contain a text (Like)."""

    test: str
    words: str
    of_field: bool = False  # if true, `words` names a field of the goal, and stands for that field's value

    def __str__(self) -> str:
        argument = f"Field({self.words})" if self.of_field else json.dumps(self.words, ensure_ascii=False)
        return f"{self.test}({argument})"

    def leaf_indices(self, page: Page) -> set[int]:
        if self.test == "Tag":
            return {at for at, leaf in enumerate(page.leaves) if leaf.tag == self.words}
        words = normalised(page.fields.get(self.words, "")) if self.of_field else self.words
        if not words:
            return set()
        return {at for at, text in enumerate(page.texts) if (words == text if self.test == "Text" else words in text)}


class WorkflowStep(NamedTuple):
    anchor: Anchor
    relation: str = ""  # Near, SameRow or SameCol selects the anchor's neighbours; otherwise the anchor is acted on
    css: str = ""  # a class that the neighbours must have
    field: str = ""  # the field of the goal to type, or ANY_FIELD; a click has none

    def __str__(self) -> str:
        narrowed = f"{self.anchor}, .{self.css}" if self.css else str(self.anchor)
        where = f"{self.relation}({narrowed})" if self.relation else narrowed
        return f"Type({where}, Field({self.field}))" if self.field else f"Click({where})"

    @property
    def quotes_page(self) -> bool:
        return self.anchor.test != "Tag" and not self.anchor.of_field

    def moves(self, page: Page) -> list[Move]:
        """Return the moves that this step allows on a page."""
        indices = self.anchor.leaf_indices(page)
        if self.relation:
            indices = set().union(*(page.related[self.relation][at] for at in indices))
        leaves = [page.leaves[at] for at in sorted(indices) if not self.css or self.css in page.leaves[at].classes]
        if not self.field:
            return list(dict.fromkeys(Move(leaf.number) for leaf in leaves))
        texts = [value for name, value in page.fields.items() if self.field in (name, ANY_FIELD)]
        return list(dict.fromkeys(Move(leaf.number, text) for leaf in leaves if leaf.editable for text in texts))


def _anchors(page: Page, at: int) -> Iterator[Anchor]:
    """Yield every anchor that selects the leaf at this index."""
    yield Anchor("Tag", page.leaves[at].tag)
    text, words = page.texts[at], page.texts[at].split()
    candidates = [(name, True, normalised(value)) for name, value in page.fields.items()]
    for length in range(1, MAX_PHRASE_WORDS + 1):
        phrases = [" ".join(words[start : start + length]) for start in range(len(words) - length + 1)]
        candidates += [(phrase, False, phrase) for phrase in phrases]
    for written, of_field, value in candidates:
        if value and value in text:
            yield Anchor("Like", written, of_field)
        if value and value == text:
            yield Anchor("Text", written, of_field)


def steps_with(move: Move, page: Page) -> list[WorkflowStep]:
    """Return every step that allows this move on this page."""
    typed_fields = [name for name, value in page.fields.items() if value == move.text]
    fields = [""] if move.text is None else [*typed_fields, ANY_FIELD]
    selectors = []
    for at, leaf in enumerate(page.leaves):
        if leaf.number == move.number:
            selectors += [(anchor, "", "") for anchor in _anchors(page, at)]
            for relation, neighbours in page.related.items():
                anchors = [anchor for other in sorted(neighbours[at]) for anchor in _anchors(page, other)]
                selectors += [(anchor, relation, css) for anchor in anchors for css in ("", *leaf.classes)]
    return [WorkflowStep(*selector, name) for selector in dict.fromkeys(selectors) for name in fields]


class Edge(NamedTuple):
    step: WorkflowStep
    to: int  # the index of the node that it leads to
    size: int  # the number of moves that the step allows on the demonstration's page


@dataclass
class Node:
    edges: list[Edge]
    logits: list[float]
    baseline: float = 0.0


class Lattice:
    """All the workflows that agree with one demonstration. Node i is the state before the demonstration's move i."""

    def __init__(self, chat: Chat, specific_logit: float = 1.0) -> None:
        pages = [(Page(observation["dom"]), reply) for observation, reply in replies(chat)]
        # A reply that is not a move is left out. It is a typing error, which a later move puts right.
        self.turns = [(page, move) for page, reply in pages if (move := page.move(reply))]
        self.fields = tuple(sorted(pages[0][0].fields))
        self.nodes = [self._node(start, specific_logit) for start in range(len(self.turns))]

    def _node(self, start: int, specific_logit: float) -> Node:
        """Make the node before move `start`. Its edges may skip moves whose only effects a later move overwrites."""
        page, rankings = self.turns[start][0], []
        for at, (later, move) in enumerate(self.turns[start : start + MAX_SKIPPED_MOVES + 1], start):
            overwritten = None if move.text is None else move.number
            if page.contents(overwritten) == later.contents(overwritten):
                ranked = _ranked_edges(page, move, at + 1)
                # Steps that quote the page are ranked apart, or its filler text would crowd the other steps out.
                rankings += [[edge for edge in ranked if edge.step.quotes_page == quotes] for quotes in (False, True)]
        edges = [edge for tier in zip_longest(*rankings) for edge in tier if edge][:MAX_STEPS_PER_NODE]
        smallest = {edge.to: min(other.size for other in edges if other.to == edge.to) for edge in edges}
        return Node(edges, [specific_logit if edge.size == smallest[edge.to] else 0.0 for edge in edges])

    def best(self) -> list[WorkflowStep]:
        """Return the workflow that takes the likeliest step at each node."""
        steps, at = [], 0
        while at < len(self.nodes):
            node = self.nodes[at]
            step, at, _ = node.edges[node.logits.index(max(node.logits))]
            steps.append(step)
        return steps


def _ranked_edges(page: Page, move: Move, to: int) -> list[Edge]:
    """Return an edge for each step that allows this move, with the most specific first."""
    # A click on a label ticks the box in it. In a grid of boxes, only the label can be selected exactly.
    boxes = [
        leaf for leaf in page.leaves if leaf.number == move.number and leaf.tag in ("input_checkbox", "input_radio")
    ]
    labels = [leaf for leaf in page.leaves for box in boxes if leaf.tag == "t" and leaf.number == box.ancestors[-1]]
    moves = [move, *(Move(label.number) for label in labels)]
    steps = dict.fromkeys(step for each in moves for step in steps_with(each, page))
    edges = [Edge(step, to, len(step.moves(page))) for step in steps]
    return sorted(
        edges,
        key=lambda edge: (edge.size, bool(edge.step.relation), not edge.step.css, edge.step.anchor.test == "Like"),
    )


@dataclass
class _Walk:
    """A walk tracks one episode's path through a lattice of workflows."""

    nodes: list[Node]
    at: int = 0
    visits: list[tuple[Node, list[float]]] = field(default_factory=list)  # each node with the gradient of its logits


def gradient(step_probs: Sequence[float], move_probs: Sequence[float]) -> list[float]:
    """Return the gradient of log p(move) with respect to each step's logit, given π(step) and p(move | step)."""
    pairs = list(zip(step_probs, move_probs, strict=True))
    total = sum(step_prob * move_prob for step_prob, move_prob in pairs)
    return [step_prob * move_prob / total - step_prob for step_prob, move_prob in pairs]


class WorkflowPolicy:
    def __init__(self, chats: Sequence[Chat], specific_logit: float = 1.0) -> None:
        lattices = [Lattice(chat, specific_logit) for chat in chats]
        self.lattices = [lattice for lattice in lattices if lattice.nodes]
        self._walks: dict[int, _Walk] = {}  # by the `id` of an episode; `learn` clears them

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        return [self._act(rollout) for rollout in rollouts]

    def _act(self, rollout: Rollout) -> Action:
        """Sample a step that allows a move on this page, and then one of its moves. Give up if there is none."""
        assert rollout.observation.dom
        page, rng = Page(rollout.observation.dom), rollout.rng
        if not rollout.episode.turns:
            matching = [lattice for lattice in self.lattices if lattice.fields == tuple(sorted(page.fields))]
            self._walks[id(rollout.episode)] = _Walk(rng.choice(matching).nodes if matching else [])
        walk = self._walks[id(rollout.episode)]
        node = walk.nodes[walk.at] if walk.at < len(walk.nodes) else Node([], [])
        allowed = [edge.step.moves(page) for edge in node.edges]
        if not any(allowed):
            return Action("", end=End.OUT_OF_STEPS)
        logits = [logit if moves else -math.inf for logit, moves in zip(node.logits, allowed, strict=True)]
        weights = [math.exp(logit - max(logits)) for logit in logits]
        (chosen,) = rng.choices(range(len(weights)), weights)
        move, walk.at, total = rng.choice(allowed[chosen]), node.edges[chosen].to, sum(weights)
        move_probs = [
            1 / len(moves) if edge.to == walk.at and move in moves else 0.0
            for edge, moves in zip(node.edges, allowed, strict=True)
        ]
        walk.visits.append((node, gradient([weight / total for weight in weights], move_probs)))
        return Action(str(move))

    def release(self) -> None:
        pass

    def learn(self, episodes: Sequence[Episode]) -> None:
        """Update the logits by REINFORCE, with a reward of 1 for a win and −1 otherwise."""
        for episode in episodes:
            if episode.end is End.ENV_FAULT:
                continue
            for node, gradients in self._walks[id(episode)].visits:
                advantage = (1 if episode.success else -1) - node.baseline
                step_size = LEARNING_RATE * advantage
                node.logits = [logit + step_size * each for logit, each in zip(node.logits, gradients, strict=True)]
                node.baseline += BASELINE_RATE * advantage
        self._walks.clear()

    def best(self) -> list[dict[str, Any]]:
        """Return, for each set of goal fields, the likeliest workflow of the lattice that has lately won most."""
        rows: dict[tuple[str, ...], dict[str, Any]] = {}
        for lattice in sorted(self.lattices, key=lambda lattice: -lattice.nodes[0].baseline):
            steps, value = list(map(str, lattice.best())), round(lattice.nodes[0].baseline, 2)
            rows.setdefault(lattice.fields, {"fields": list(lattice.fields), "steps": steps, "value": value})
        return list(rows.values())[:MAX_WORKFLOWS_IN_REPORT]

    def state_dict(self) -> list[Any]:
        return [(node.logits, node.baseline) for lattice in self.lattices for node in lattice.nodes]

    def load_state_dict(self, state: list[Any]) -> None:
        nodes = [node for lattice in self.lattices for node in lattice.nodes]
        for node, saved in zip(nodes, state, strict=True):
            node.logits, node.baseline = saved
