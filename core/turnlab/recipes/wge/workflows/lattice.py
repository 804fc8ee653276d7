"""All the workflows that agree with one demonstration. Node i is the state before its move i."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from turnlab.data.dom import Move, Page
from turnlab.recipes.wge.workflows.steps import WorkflowStep, steps_with
from turnlab.types import Chat, replies

SKIPPED = 5  # moves, at most
KEPT = 50  # steps at a node
TICKED = ("input_checkbox", "input_radio")


class Edge(NamedTuple):
    step: WorkflowStep
    to: int
    size: int  # of its set of moves, on the demonstration's page


@dataclass
class Node:
    edges: list[Edge]
    logits: list[float]
    baseline: float = 0.0


class Lattice:
    def __init__(self, chat: Chat, specific_logit: float = 1.0) -> None:
        """A move that no step can make is left out: a slip of the keys, which a later move puts right."""
        self.specific_logit = specific_logit
        pages = [(Page(seen["dom"]), reply) for seen, reply in replies(chat)]
        self.turns = [(page, move) for page, reply in pages if (move := page.move(reply))]
        self.fields = tuple(sorted(pages[0][0].fields))
        self.nodes = [self._node(start) for start in range(len(self.turns))]

    def _node(self, start: int) -> Node:
        """It may skip to any move before which nothing changed, or nothing that the move does not overwrite."""
        page, ranked = self.turns[start][0], []
        for at, (later, move) in enumerate(self.turns[start : start + SKIPPED + 1], start):
            overwritten = None if move.text is None else move.number
            if page.contents(overwritten) == later.contents(overwritten):
                ranked += _ranked(page, move, at + 1)
        edges = [edge for turn in zip_longest(*ranked) for edge in turn if edge][:KEPT]
        least = {edge.to: min(other.size for other in edges if other.to == edge.to) for edge in edges}
        return Node(edges, [self.specific_logit * (edge.size == least[edge.to]) for edge in edges])

    def best(self) -> list[WorkflowStep]:
        steps, at = list[WorkflowStep](), 0
        while at < len(self.nodes):
            edge = self.nodes[at].edges[self.nodes[at].logits.index(max(self.nodes[at].logits))]
            steps, at = [*steps, edge.step], edge.to
        return steps


def _ranked(page: Page, move: Move, to: int) -> list[list[Edge]]:
    """The most specific first. Those that quote the page are apart, or its filler text would crowd the others out."""
    steps = dict.fromkeys(step for alike in _with_same_effect(move, page) for step in steps_with(alike, page))
    edges = [Edge(step, to, len(step.moves(page))) for step in steps]
    edges.sort(
        key=lambda edge: (edge.size, bool(edge.step.relation), not edge.step.css, edge.step.anchor.test == "Like")
    )
    return [[edge for edge in edges if edge.step.quotes_page == quotes] for quotes in (False, True)]


def _with_same_effect(move: Move, page: Page) -> list[Move]:
    """A click on a label ticks the box in it. In a grid of boxes, only the label can be named exactly."""
    boxes = [leaf for leaf in page.leaves if leaf.number == move.number and leaf.tag in TICKED]
    labels = [leaf for leaf in page.leaves for box in boxes if leaf.tag == "t" and leaf.number == box.ancestors[-1]]
    return [move, *(Move(label.number) for label in labels)]
