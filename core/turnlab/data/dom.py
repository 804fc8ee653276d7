"""A web page as DOMNet and workflows see it: the fields of its goal, the leaves of its DOM, and the moves on those."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

DOM = dict[str, Any]  # JSON data with `fields`, which are pairs of a name and a value, and `leaves`
EDITABLE = re.compile(r"textarea|input_(text|password|search|email|url|tel|number|date|time)")
NEAR_PIXELS = 30  # the widest gap between leaves that are near each other; the tallest is a third of that
_MOVE = re.compile(r'click (\d+)|write (\d+) (".*")')


class Leaf(NamedTuple):
    number: int  # as calls name it; a text node beside other children has its parent's number, and the tag `t`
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
    """A click on an element, or if there is a `text`, the typing of that text into it."""

    number: int
    text: str | None = None

    def __str__(self) -> str:
        if self.text is None:
            return f"click {self.number}"
        return f"write {self.number} {json.dumps(self.text, ensure_ascii=False)}"


def normalised(text: str) -> str:
    """Return the text in lower case, without punctuation."""
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def from_tree(tree: dict[str, Any], fields: Iterable[Sequence[str]]) -> DOM:
    """Flatten the tree that MiniWoB's `core.getDOMInfo()` gives, in which an element's number is its `ref`."""

    def leaves(node: dict[str, Any], above: list[int]) -> Iterator[list[Any]]:
        for child in node["children"]:
            yield from leaves(child, [*above, int(node["ref"])])
        if not node["children"]:
            left, top, classes = node["left"], node["top"], node.get("classes")
            yield [
                above[-1] if node["tag"] == "t" else int(node["ref"]),
                node["tag"].lower(),
                classes.split() if isinstance(classes, str) else [],  # an SVG element has an object here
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
        self.texts = [normalised(leaf.text) for leaf in self.leaves]

    @cached_property
    def related(self) -> dict[str, list[set[int]]]:
        """Return, by the name of a spatial relation, the indices of each leaf's neighbours."""
        found = {name: [set[int]() for _ in self.leaves] for name in ("SameRow", "SameCol", "Near")}
        for one, a in enumerate(self.leaves):
            for other, b in enumerate(self.leaves[:one]):
                dx, dy = max(a.left - b.right, b.left - a.right), max(a.top - b.bottom, b.top - a.bottom)  # the gaps
                near = min(dx, dy) < 0 and max(dx, 3 * dy) <= NEAR_PIXELS
                for name, holds in (("SameRow", dy < 0), ("SameCol", dx < 0), ("Near", near)):
                    if holds:
                        found[name][one].add(other)
                        found[name][other].add(one)
        return found

    def leaf_index(self, number: int, point: tuple[float, float] | None = None) -> int | None:
        """Return the index of an element's leaf, or with a point, that of the nearest leaf inside the element."""
        itself = [at for at, leaf in enumerate(self.leaves) if leaf.number == number]
        inside = [at for at, leaf in enumerate(self.leaves) if number in leaf.ancestors]
        if point and inside:
            return min(inside, key=lambda at: self.leaves[at].distance(*point))
        return next(iter(itself + inside), None)

    def field_of(self, text: str) -> str | None:
        """Return the name of the goal's field whose value is `text`, ignoring case and punctuation if none is exact."""
        alike = [name for name, value in self.fields.items() if normalised(value) == normalised(text)]
        return min(alike, key=lambda name: self.fields[name] != text, default=None)

    def move(self, reply: str) -> Move | None:
        """Return the move that a reply makes, or None unless it clicks a leaf or types a field's value into one."""
        found = _MOVE.fullmatch(reply.strip())
        at = self.leaf_index(int(found[1] or found[2])) if found else None
        if not found or at is None:
            return None
        if found[1]:
            return Move(self.leaves[at].number)
        try:
            name = self.field_of(json.loads(found[3]))
        except ValueError:
            return None
        return Move(self.leaves[at].number, self.fields[name]) if name and self.leaves[at].editable else None

    def contents(self, but: int | None = None) -> list[Any]:
        """Return the leaves' texts and values, to compare pages despite scrolling. Omit element `but`'s value."""
        return [(leaf.number, leaf.tag, leaf.text, leaf.number != but and leaf.value) for leaf in self.leaves]
