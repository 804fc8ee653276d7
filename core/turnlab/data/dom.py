"""A page as DOMNet and workflows see it: its goal's fields and its leaves. And their moves, in the short syntax."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

DOM = dict[str, Any]  # JSON: `fields`, as names and values, and `leaves`
EDITABLE = re.compile(r"textarea|input_(text|password|search|email|url|tel|number|date|time)")
NEAR = 30  # pixels across, and a third of that down
_MOVE = re.compile(r'click (\d+)|write (\d+) (".*")')


class Leaf(NamedTuple):
    number: int  # of its element. Text among other children has the tag `t`, and its parent's number
    tag: str
    classes: list[str]
    text: str
    value: str | bool | None
    left: int
    top: int
    right: int
    bottom: int
    ancestors: list[int]  # their numbers, from the body down

    @property
    def editable(self) -> bool:
        return bool(EDITABLE.fullmatch(self.tag))

    def distance(self, x: float, y: float) -> float:
        return max(self.left - x, x - self.right, 0) + max(self.top - y, y - self.bottom, 0)


class Move(NamedTuple):
    """A click, or with `text` the filling of a field."""

    number: int
    text: str | None = None

    def __str__(self) -> str:
        if self.text is None:
            return f"click {self.number}"
        return f"write {self.number} {json.dumps(self.text, ensure_ascii=False)}"


def plain(text: str) -> str:
    """Without case or punctuation."""
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def from_tree(tree: dict[str, Any], fields: Iterable[Sequence[str]]) -> DOM:
    """From MiniWoB's `core.getDOMInfo()`, with each element's number as its `ref`."""

    def leaves(node: dict[str, Any], above: list[int]) -> Iterator[list[Any]]:
        for child in node["children"]:
            yield from leaves(child, [*above, int(node["ref"])])
        if not node["children"]:
            left, top, classes = node["left"], node["top"], node.get("classes")
            yield [
                above[-1] if node["tag"] == "t" else int(node["ref"]),
                node["tag"].lower(),
                classes.split() if isinstance(classes, str) else [],  # in SVG it is an object
                node.get("text") or "",
                node.get("value"),
                *map(round, (left, top, left + node["width"], top + node["height"])),
                above,
            ]

    return {"fields": [[str(name), str(value)] for name, value in fields], "leaves": list(leaves(tree, []))}


class Page:
    def __init__(self, dom: DOM) -> None:
        self.fields: dict[str, str] = dict(dom["fields"])
        self.leaves = [Leaf(*leaf) for leaf in dom["leaves"]]
        self.texts = [plain(leaf.text) for leaf in self.leaves]

    @cached_property
    def related(self) -> dict[str, list[set[int]]]:
        """By relation, and for each leaf, the places in `leaves` of the others."""
        found = {name: [set[int]() for _ in self.leaves] for name in ("SameRow", "SameCol", "Near")}
        for one, a in enumerate(self.leaves):
            for other, b in enumerate(self.leaves[:one]):
                dx, dy = max(a.left - b.right, b.left - a.right), max(a.top - b.bottom, b.top - a.bottom)  # the gaps
                near = min(dx, dy) < 0 and max(dx, 3 * dy) <= NEAR
                for name, holds in (("SameRow", dy < 0), ("SameCol", dx < 0), ("Near", near)):
                    if holds:
                        found[name][one].add(other)
                        found[name][other].add(one)
        return found

    def place(self, number: int, point: tuple[float, float] | None = None) -> int | None:
        """Of an element's leaf; or of the leaf inside it that is nearest to the point."""
        own = [at for at, leaf in enumerate(self.leaves) if leaf.number == number]
        inside = [at for at, leaf in enumerate(self.leaves) if number in leaf.ancestors]
        if point and inside:
            return min(inside, key=lambda at: self.leaves[at].distance(*point))
        return next(iter(own + inside), None)

    def field_of(self, text: str) -> str | None:
        """The name of a field with this value, or failing that with one like it."""
        alike = [name for name, value in self.fields.items() if plain(value) == plain(text)]
        return min(alike, key=lambda name: self.fields[name] != text, default=None)

    def move(self, reply: str) -> Move | None:
        """The move on a leaf, with a field's value, that a reply amounts to."""
        if not (found := _MOVE.fullmatch(reply.strip())) or (at := self.place(int(found[1] or found[2]))) is None:
            return None
        if found[1]:
            return Move(self.leaves[at].number)
        try:
            name = self.field_of(json.loads(found[3]))
        except ValueError:
            return None
        return Move(self.leaves[at].number, self.fields[name]) if name and self.leaves[at].editable else None

    def contents(self, but: int | None = None) -> list[Any]:
        """What scrolling and hovering leave as it was; without the value of one element."""
        return [(leaf.number, leaf.tag, leaf.text, leaf.number != but and leaf.value) for leaf in self.leaves]
