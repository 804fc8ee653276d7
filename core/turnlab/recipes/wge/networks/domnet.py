"""DOMNet (Liu et al., arXiv 1802.08802): from a page's leaves and its goal's fields to a click or a typed field.

Words are hashed, and their vectors start at zero, so one that training never met says nothing. An action's `context`
is a row of whole numbers for each field and each leaf.
"""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from turnlab.data.dom import NEAR, Leaf, Move, Page, plain
from turnlab.recipes.wge.networks.base import Message, Network
from turnlab.types import Action

WIDTH, BUCKETS, FIELDS = 64, 8192, 16
DEPTHS = (3, 4, 5, 6)
WORDS, KEY_WORDS = 12, 3  # of a row; and of those, for a field's name
MATCHES = 4  # a leaf's text is a field's value, or holds it; one of its classes is; its own value is
BOX, GROUPS, MATCHED, EDITABLE, ROW = WORDS, WORDS + 4, WORDS + 8, WORDS + 8 + MATCHES, WORDS + 9 + MATCHES  # columns


def _hashed(words: Iterable[str], count: int) -> list[int]:
    ids = [1 + zlib.crc32(word.encode()) % (BUCKETS - 1) for word in words][:count]
    return ids + [0] * (count - len(ids))


def _field_row(name: str, value: str) -> list[int]:
    """`target 2` is a target like any other."""
    key = [word for word in plain(name).split() if not word.isdigit()]
    return _hashed((f"key {word}" for word in key), KEY_WORDS) + _hashed(
        (f"value {word}" for word in plain(value).split()[:4]), ROW - KEY_WORDS
    )


def _leaf_row(leaf: Leaf, text: str, values: list[str], groups: list[int]) -> list[int]:
    state = leaf.value if isinstance(leaf.value, bool) else "filled" if leaf.value else "empty"
    words = [f"<{leaf.tag}>", f"={state}", *(f".{name}" for name in leaf.classes[:4]), *text.split()]
    classes, typed = set(map(plain, leaf.classes)), plain(leaf.value) if isinstance(leaf.value, str) else ""
    tests = [(value == text, value in text, value in classes, value == typed) for value in values]
    matches = [sum(held[kind] << at for at, held in enumerate(tests) if values[at]) for kind in range(MATCHES)]
    return [*_hashed(words, WORDS), leaf.left, leaf.top, leaf.right, leaf.bottom, *groups, *matches, leaf.editable]


def _layers(inputs: int, outputs: int = WIDTH) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, outputs))


class DOMNet(Network):
    def __init__(self) -> None:
        super().__init__()
        self.width = 3 * WIDTH
        self.words = nn.Embedding(BUCKETS, WIDTH, padding_idx=0)
        nn.init.zeros_(self.words.weight)
        self.match, self.position = nn.Linear(MATCHES * (WIDTH + 1), WIDTH, bias=False), nn.Linear(4, WIDTH)
        self.tree, self.spatial = nn.Linear(WIDTH, len(DEPTHS) * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.joined, self.query = _layers((4 + len(DEPTHS)) * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.choice, self.typed = _layers(WIDTH + self.width, 2 + WIDTH), nn.Linear(WIDTH, WIDTH)
        self.value = nn.Sequential(nn.LayerNorm(self.width), _layers(self.width, 1))  # cloning inflates its input

    def inputs(self, seen: Message) -> Action:
        page = Page(seen["dom"])
        fields = list(page.fields.items())[:FIELDS]
        rows, values = [_field_row(*field) for field in fields], [plain(value) for _, value in fields]
        first: dict[int, int] = {}
        for at, (leaf, text) in enumerate(zip(page.leaves, page.texts, strict=True)):  # a group is its first leaf
            groups = [first.setdefault(leaf.ancestors[d], at) if d < len(leaf.ancestors) else at for d in DEPTHS]
            rows.append(_leaf_row(leaf, text, values, groups))
        return Action("", np.array([len(fields), *(each for row in rows for each in row)], np.int32))  # type: ignore[arg-type]

    def written(self, token: int, seen: Message) -> str:
        page, (at, choice) = Page(seen["dom"]), divmod(token, 1 + FIELDS)
        return str(Move(page.leaves[at].number, [None, *page.fields.values()][choice]))

    def token(self, reply: str, seen: Message) -> int | None:
        page = Page(seen["dom"])
        if not (move := page.move(reply)) or (choice := [None, *page.fields.values()].index(move.text)) > FIELDS:
            return None
        return (page.place(move.number) or 0) * (1 + FIELDS) + choice

    def num_tokens(self, action: Action) -> int:
        return len(action.context) // ROW

    def _padded(self, actions: Sequence[Action]) -> tuple[Tensor, Tensor]:
        """Fields and leaves, each [turns, most, ROW]."""
        parts = [np.split(np.reshape(each.context[1:], (-1, ROW)), [each.context[0]]) for each in actions]
        fields = np.zeros((len(parts), FIELDS, ROW), np.int64)
        leaves = np.zeros((len(parts), max(len(own) for _, own in parts), ROW), np.int64)
        for turn, own in enumerate(parts):
            fields[turn, : len(own[0])], leaves[turn, : len(own[1])] = own
        device = self.words.weight.device
        return torch.from_numpy(fields).to(device), torch.from_numpy(leaves).to(device)

    def _embedded(self, ids: Tensor) -> Tensor:
        """Scaled, since Adam moves a vector from zero no faster than any other weight."""
        sums = nn.functional.embedding_bag(ids.flatten(0, 1), self.words.weight, mode="sum", padding_idx=0)
        return 8 * sums.unflatten(0, ids.shape[:2])

    def _neighbours(self, base: Tensor, leaves: Tensor, real: Tensor) -> list[Tensor]:
        """Sums over those near in a leaf's row and in its column; then maxima over those under its ancestors."""
        box, found = leaves[..., BOX:GROUPS], []
        gaps = box[:, :, None, :2] - box[:, None, :, 2:]
        dx, dy = torch.maximum(gaps, gaps.transpose(1, 2)).unbind(-1)  # [turns, leaves, leaves]
        others = real[:, None] & ~torch.eye(real.shape[1], dtype=torch.bool, device=real.device)
        for overlap, part in zip((dy < 0, dx < 0), self.spatial(base).relu().chunk(2, -1), strict=True):
            found.append((others & overlap & (torch.maximum(dx, 3 * dy) <= NEAR)).float() @ part)
        parts = (self.tree(base).relu() * real[..., None]).chunk(len(DEPTHS), -1)
        for group, part in zip(leaves[..., GROUPS:MATCHED].unbind(-1), parts, strict=True):
            index = group[..., None].expand_as(part)
            found.append(torch.zeros_like(part).scatter_reduce(1, index, part, "amax").gather(1, index))
        return found

    def forward(self, actions: Sequence[Action]) -> tuple[Tensor, Tensor]:
        fields, leaves = self._padded(actions)
        real, named = leaves[..., 0] > 0, fields.any(-1)  # [turns, leaves], [turns, fields]
        keys = self._embedded(fields[..., :KEY_WORDS])
        whole = keys + self._embedded(fields[..., KEY_WORDS:WORDS])
        goal = whole.sum(1) / named.sum(1, keepdim=True).clamp(min=1)
        bits = leaves[..., MATCHED:EDITABLE, None] >> torch.arange(FIELDS, device=leaves.device) & 1
        matches = bits.flatten(1, 2).float() @ nn.functional.pad(keys, (0, 1), value=8.0)  # of each kind, by names
        base = self._embedded(leaves[..., :WORDS]) + self.match(matches.reshape(*real.shape, -1))
        base = base + self.position(leaves[..., BOX:GROUPS] / 1000)
        own = self.joined(torch.cat([base, *self._neighbours(base, leaves, real), goal[:, None].expand_as(base)], -1))

        most = own.masked_fill(~real[..., None], -torch.inf).amax(1)
        scores = (own @ self.query(torch.cat([most, goal], -1))[..., None])[..., 0] / WIDTH**0.5
        attended = (scores.masked_fill(~real, -torch.inf).softmax(1)[:, None] @ own)[:, 0]
        page = torch.cat([most, attended, goal], -1)
        chosen = self.choice(torch.cat([own, page[:, None].expand(-1, real.shape[1], -1)], -1))
        typing = chosen[..., 1:2] + chosen[..., 2:] @ self.typed(keys).transpose(1, 2) / WIDTH**0.5
        allowed = torch.cat([real[..., None], (leaves[..., EDITABLE, None] > 0) & named[:, None]], -1)
        return torch.cat([chosen[..., :1], typing], -1).masked_fill(~allowed, -1e9).flatten(1), page
