"""The step language. A step names a set of moves on any page."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from turnlab.data.dom import Move, Page, plain

ANY = "*"
PHRASE = 3  # words


class Anchor(NamedTuple):
    test: str  # Tag, Text or Like
    words: str
    of_field: bool = False  # `words` is then the name of the field whose value is meant

    def __str__(self) -> str:
        return f"{self.test}({f'Field({self.words})' if self.of_field else json.dumps(self.words, ensure_ascii=False)})"

    def places(self, page: Page) -> set[int]:
        if self.test == "Tag":
            return {at for at, leaf in enumerate(page.leaves) if leaf.tag == self.words}
        if not (words := plain(page.fields.get(self.words, "")) if self.of_field else self.words):
            return set()
        return {at for at, text in enumerate(page.texts) if (words == text if self.test == "Text" else words in text)}


class WorkflowStep(NamedTuple):
    anchor: Anchor
    relation: str = ""  # Near, SameRow or SameCol; or none, for the anchor itself
    css: str = ""  # a class that narrows the relation
    field: str = ""  # what is typed, or ANY; or none, for a click

    def __str__(self) -> str:
        narrowed = f"{self.anchor}, .{self.css}" if self.css else str(self.anchor)
        where = f"{self.relation}({narrowed})" if self.relation else narrowed
        return f"Type({where}, Field({self.field}))" if self.field else f"Click({where})"

    @property
    def quotes_page(self) -> bool:
        return self.anchor.test != "Tag" and not self.anchor.of_field

    def moves(self, page: Page) -> list[Move]:
        places = self.anchor.places(page)
        if self.relation:
            places = set().union(*(page.related[self.relation][at] for at in places))
        leaves = [page.leaves[at] for at in sorted(places) if not self.css or self.css in page.leaves[at].classes]
        if not self.field:
            return list(dict.fromkeys(Move(leaf.number) for leaf in leaves))
        texts = [value for name, value in page.fields.items() if self.field in (name, ANY)]
        return list(dict.fromkeys(Move(leaf.number, text) for leaf in leaves if leaf.editable for text in texts))


def _anchors(page: Page, at: int) -> Iterator[Anchor]:
    """All that hold this leaf."""
    yield Anchor("Tag", page.leaves[at].tag)
    words = page.texts[at].split()
    phrases = (" ".join(words[start : start + n]) for n in range(1, PHRASE + 1) for start in range(len(words) - n + 1))
    for said, of_field in (*((name, True) for name in page.fields), *((phrase, False) for phrase in phrases)):
        value = plain(page.fields[said]) if of_field else said
        if value and value in page.texts[at]:
            yield from (Anchor(test, said, of_field) for test in ("Like", "Text")[: 1 + (value == page.texts[at])])


def steps_with(move: Move, page: Page) -> list[WorkflowStep]:
    """Every step that contains a move."""
    fields = [""] if move.text is None else [*(name for name, value in page.fields.items() if value == move.text), ANY]
    found = []
    for at, leaf in enumerate(page.leaves):
        if leaf.number == move.number:
            found += [(anchor, "", "") for anchor in _anchors(page, at)]
            for relation, related in page.related.items():
                anchors = (anchor for other in sorted(related[at]) for anchor in _anchors(page, other))
                found += [(anchor, relation, css) for anchor in anchors for css in ("", *leaf.classes)]
    return [WorkflowStep(*where, field) for where in dict.fromkeys(found) for field in fields]
