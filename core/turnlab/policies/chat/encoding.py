"""Tokenises a mixture of text and sampled ids, as the tokenizer would tokenise the joined text.

Tokenising each piece alone would not do: a SentencePiece tokenizer puts a space before any text, and every tokenizer
joins a space to the word after it. Nor would tokenising the joined text, since sampled ids must stay as they were,
and a marker (an added token, such as `<|im_end|>`) must stay text when it is in an observation.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from turnlab.errors import InputError

Ids = tuple[int, ...]
_ANCHOR = "\ue000"  # a private-use character, which no token joins to the text after it


class Markup(str):
    """Text that a chat template wrote. Only in such text does a marker, such as `<|im_end|>`, become its token."""


Piece = str | Ids


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the longest of these texts. It is one group, so `split` keeps what it matched."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # Some tokenizers also list runs of white space as added tokens. Those are not markers.
        self._added = {index: token for index, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        self.markers: dict[str, int] = {token.content: index for index, token in self._added.items()}
        self.marker_pattern = any_of(self.markers)
        self._guarded = any_of([])
        self._cached_split = lru_cache(maxsize=1024)(self._split_at_markers)
        self._cached_between = lru_cache(maxsize=8192)(self._encode_between)

        alone = self._tokenized("a")
        if self.decode(alone).strip() != "a":
            raise InputError("the model's tokenizer cannot write the letter 'a'. Its folder may lack tokenizer.json.")
        self._adds_space = alone != self._continued("a")
        after_marker = self._tokenized(next(iter(self.markers), "") + "a", markers=True)[1:]
        self._adds_space_after_marker = self._adds_space and alone == after_marker

    def guard(self, markers: Iterable[str]) -> None:
        """Make `encode` treat these markers as plain text outside `Markup`, as it already does special tokens."""
        self._guarded = any_of(marker for marker in markers if not self.is_special(marker))
        self._cached_between.cache_clear()

    def is_special(self, marker: str) -> bool:
        return bool(self._added[self.markers[marker]].special)

    def spelled_out(self, marker: str) -> Ids:
        """Return the ids of a marker as ordinary text, by tokenising it in two parts."""
        parts = filter(None, (marker[:1], marker[1:]))
        return tuple(token for part in parts for token in self._encode_text(part, begins=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def encode(self, pieces: Iterable[Piece], after: int | None = None) -> list[int]:
        """Return the ids of the pieces, which follow the id `after`, or else begin the text."""
        ids: list[int] = []
        text = ""
        for piece in pieces:
            for part in self._cached_split(piece) if isinstance(piece, Markup) else (piece,):
                if isinstance(part, str):
                    text += part
                elif part:
                    if text:
                        ids += self._cached_between(text, after, part[0])
                    ids += part
                    text, after = "", part[-1]
        return [*ids, *self._cached_between(text, after, None)]

    def _split_at_markers(self, markup: str) -> list[Piece]:
        parts = self.marker_pattern.split(markup)
        return [(self.markers[part],) if index % 2 else str(part) for index, part in enumerate(parts) if part]

    def _encode_between(self, text: str, left: int | None, right: int | None) -> Ids:
        """Tokenise text that lies between two ids. A marker may swallow the white space beside it, as Phi-3's do."""
        if left in self._added and self._added[left].rstrip:
            text = text.lstrip()
        if right in self._added and self._added[right].lstrip:
            text = text.rstrip()
        begins = left is None or (left in self._added and self._adds_space_after_marker)
        return self._encode_text(text, begins) if text else ()

    def _encode_text(self, text: str, begins: bool) -> Ids:
        cuts = [found.start() + 1 for found in self._guarded.finditer(text)]  # a cut in a marker keeps it text
        ids: Ids = ()
        for start, end in pairwise([0, *cuts, len(text)]):
            as_it_is = not self._adds_space or (begins and start == 0)
            ids += self._tokenized(text[start:end]) if as_it_is else self._continued(text[start:end])
        return ids

    def _tokenized(self, text: str, markers: bool = False) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, split_special_tokens=not markers)["input_ids"])

    def _continued(self, text: str) -> Ids:
        """Tokenise text as the continuation of other text, so that no space is put before it."""
        anchor, both = self._tokenized(_ANCHOR), self._tokenized(_ANCHOR + text)
        return both[len(anchor) :] if both[: len(anchor)] == anchor else self._tokenized(text)
