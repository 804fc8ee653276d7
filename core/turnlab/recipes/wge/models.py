"""Two small networks that choose each action from a fixed set, so that an action is one token.

Both have the same methods. `inputs` returns an `Action` that holds what the network reads of an observation, and has no
token yet. `decode` turns a token into a call in the short syntax, and `encode` does the reverse, or returns None if the
network has no such action. `num_tokens` gives a turn's size for policy.batch_tokens. The forward pass returns the
logits, [turns, tokens], and the features that the `value` head reads, [turns, width].
"""

import base64
import io
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from turnlab.data.dom import NEAR_PIXELS, Leaf, Move, Page, normalised
from turnlab.types import Action

Message = dict[str, Any]  # an observation, as a chat holds it

SCREEN_SIZE, GRID = (160, 210), 16
KEY_NAMES = {8: "Backspace", 9: "Tab", 10: "Enter", 13: "Enter", 27: "Escape", 32: "Space", 127: "Delete"}
CELL_CENTRES = [round(1000 * (cell + 0.5) / GRID) for cell in range(GRID)]
CNN_ACTIONS = [f"click {x} {y}" for y in CELL_CENTRES for x in CELL_CENTRES] + [
    f"press_keys {json.dumps(KEY_NAMES.get(code, chr(code)))}" if code in KEY_NAMES or code > 32 else "wait 0"
    for code in range(128)
]


@lru_cache(maxsize=2048)
def _pixels(image: str) -> Tensor:
    """Decode a screenshot, and invert it so that a page's white background is zero."""
    picture = Image.open(io.BytesIO(base64.b64decode(image))).convert("RGB").resize(SCREEN_SIZE)
    return torch.from_numpy(255 - np.asarray(picture))


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class CNN(nn.Module):
    """The pixel baseline. It reads one screenshot, and clicks a cell of a grid or types one of 128 characters."""

    reads, width = "images", 64 * 22 * 16

    def __init__(self) -> None:
        super().__init__()
        first, second, third = nn.Conv2d(3, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
        self.trunk = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), third, nn.ReLU(), nn.Flatten())
        self.policy, self.value = _mlp(self.width, 512, len(CNN_ACTIONS)), _mlp(self.width, 512, 1)

    def inputs(self, observation: Message) -> Action:
        return Action("", images=observation["images"][-1:])

    def decode(self, token: int, observation: Message) -> str:
        return CNN_ACTIONS[token]

    def encode(self, reply: str, observation: Message) -> int | None:
        if match := re.fullmatch(r"click (\d+) (\d+)", reply):
            column, row = (min(int(each) * GRID // 1000, GRID - 1) for each in match.groups())
            return row * GRID + column
        return CNN_ACTIONS.index(reply) if reply in CNN_ACTIONS else None

    def num_tokens(self, action: Action) -> int:
        return 128

    def forward(self, actions: Sequence[Action]) -> tuple[Tensor, Tensor]:
        pixels = torch.stack([_pixels(action.images[0]) for action in actions]).to(next(self.parameters()).device)
        features = self.trunk(pixels.permute(0, 3, 1, 2) / 255)
        return self.policy(features), features


WIDTH, VOCABULARY, MAX_FIELDS = 64, 8192, 16
DEPTHS = (3, 4, 5, 6)  # leaves that have the same ancestor at one of these depths form a group
NAME_WORDS = 3  # a field's row has this many words of its name, and then the words of its value
MATCH_KINDS = 4  # a field's value may be a leaf's text, be within that text, be one of its classes, or be its value
WORDS, ROW = 12, 25  # the number of words that a row starts with, and its full length
BOX, GROUPS, MATCHES, EDITABLE = 12, 16, 20, 24  # the columns at which the other parts of a leaf's row start


def _hashed(words: Iterable[str], count: int) -> list[int]:
    """Return the ids of the first `count` words, padded with zeros."""
    ids = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in words][:count]
    return ids + [0] * (count - len(ids))


def _field_row(name: str, value: str) -> list[int]:
    """Encode a field of the goal. Numbers are dropped from its name, so that `target 2` is like any other target."""
    name_words = [f"key {word}" for word in normalised(name).split() if not word.isdigit()]
    value_words = [f"value {word}" for word in normalised(value).split()[:4]]
    return _hashed(name_words, NAME_WORDS) + _hashed(value_words, ROW - NAME_WORDS)


def _leaf_row(leaf: Leaf, text: str, values: list[str], groups: list[int]) -> list[int]:
    """Encode a DOM leaf as a row of integers, with a bit mask of the matching goal fields for each kind of match."""
    state = leaf.value if isinstance(leaf.value, bool) else "filled" if leaf.value else "empty"
    words = [f"<{leaf.tag}>", f"={state}", *(f".{name}" for name in leaf.classes[:4]), *text.split()]
    classes, typed = set(map(normalised, leaf.classes)), normalised(leaf.value) if isinstance(leaf.value, str) else ""
    tests = [(value == text, value in text, value in classes, value == typed) for value in values]
    matches = [sum(test[kind] << at for at, test in enumerate(tests) if values[at]) for kind in range(MATCH_KINDS)]
    return [*_hashed(words, WORDS), leaf.left, leaf.top, leaf.right, leaf.bottom, *groups, *matches, leaf.editable]


class DOMNet(nn.Module):
    """DOMNet (Liu et al., arXiv 1802.08802) reads a page's leaves and its goal's fields, and clicks or fills a leaf.

    Words are hashed, and their embeddings start at zero, so a word that training never met has no effect. An action's
    `context` holds the number of fields, and then a row of integers for each field and each leaf.
    """

    reads, width = "dom", 3 * WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        nn.init.zeros_(self.words.weight)
        self.match, self.position = nn.Linear(MATCH_KINDS * (WIDTH + 1), WIDTH, bias=False), nn.Linear(4, WIDTH)
        self.tree, self.spatial = nn.Linear(WIDTH, len(DEPTHS) * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.joined, self.query = _mlp((4 + len(DEPTHS)) * WIDTH, 2 * WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.choice, self.typed = _mlp(WIDTH + self.width, 2 * WIDTH, 2 + WIDTH), nn.Linear(WIDTH, WIDTH)
        # Behaviour cloning makes the features large, so the value head normalises them.
        self.value = nn.Sequential(nn.LayerNorm(self.width), _mlp(self.width, 2 * WIDTH, 1))

    def inputs(self, observation: Message) -> Action:
        page = Page(observation["dom"])
        fields = list(page.fields.items())[:MAX_FIELDS]
        rows, values = [_field_row(*field) for field in fields], [normalised(value) for _, value in fields]
        first_leaf: dict[int, int] = {}  # under each ancestor; a group is named by the index of its first leaf
        for at, (leaf, text) in enumerate(zip(page.leaves, page.texts, strict=True)):
            groups = [first_leaf.setdefault(leaf.ancestors[d], at) if d < len(leaf.ancestors) else at for d in DEPTHS]
            rows.append(_leaf_row(leaf, text, values, groups))
        return Action("", np.array([len(fields), *(each for row in rows for each in row)], np.int32))  # type: ignore[arg-type]

    def decode(self, token: int, observation: Message) -> str:
        page, (at, choice) = Page(observation["dom"]), divmod(token, 1 + MAX_FIELDS)
        return str(Move(page.leaves[at].number, [None, *page.fields.values()][choice]))

    def encode(self, reply: str, observation: Message) -> int | None:
        page = Page(observation["dom"])
        if not (move := page.move(reply)):
            return None
        choice = [None, *page.fields.values()].index(move.text)
        return (page.leaf_index(move.number) or 0) * (1 + MAX_FIELDS) + choice if choice <= MAX_FIELDS else None

    def num_tokens(self, action: Action) -> int:
        return len(action.context) // ROW

    def _padded(self, actions: Sequence[Action]) -> tuple[Tensor, Tensor]:
        """Return the rows of the fields, [turns, MAX_FIELDS, ROW], and of the leaves, [turns, leaves, ROW]."""
        parts = [np.split(np.reshape(each.context[1:], (-1, ROW)), [each.context[0]]) for each in actions]
        fields = np.zeros((len(parts), MAX_FIELDS, ROW), np.int64)
        leaves = np.zeros((len(parts), max(len(leaf_rows) for _, leaf_rows in parts), ROW), np.int64)
        for turn, (field_rows, leaf_rows) in enumerate(parts):
            fields[turn, : len(field_rows)], leaves[turn, : len(leaf_rows)] = field_rows, leaf_rows
        device = self.words.weight.device
        return torch.from_numpy(fields).to(device), torch.from_numpy(leaves).to(device)

    def _embedded(self, ids: Tensor) -> Tensor:
        """Sum each row's word embeddings. Scale them up, since they start at zero and Adam moves them slowly."""
        sums = nn.functional.embedding_bag(ids.flatten(0, 1), self.words.weight, mode="sum", padding_idx=0)
        return 8 * sums.unflatten(0, ids.shape[:2])

    def _neighbours(self, base: Tensor, leaves: Tensor, is_leaf: Tensor) -> list[Tensor]:
        """Pool each leaf's neighbours: a sum over those near it in its row or column, and a maximum over each group."""
        box, pooled = leaves[..., BOX:GROUPS], []
        gaps = box[:, :, None, :2] - box[:, None, :, 2:]
        dx, dy = torch.maximum(gaps, gaps.transpose(1, 2)).unbind(-1)  # [turns, leaves, leaves]
        others = is_leaf[:, None] & ~torch.eye(is_leaf.shape[1], dtype=torch.bool, device=is_leaf.device)
        for overlap, part in zip((dy < 0, dx < 0), self.spatial(base).relu().chunk(2, -1), strict=True):
            pooled.append((others & overlap & (torch.maximum(dx, 3 * dy) <= NEAR_PIXELS)).float() @ part)
        parts = (self.tree(base).relu() * is_leaf[..., None]).chunk(len(DEPTHS), -1)
        for group, part in zip(leaves[..., GROUPS:MATCHES].unbind(-1), parts, strict=True):
            index = group[..., None].expand_as(part)
            pooled.append(torch.zeros_like(part).scatter_reduce(1, index, part, "amax").gather(1, index))
        return pooled

    def forward(self, actions: Sequence[Action]) -> tuple[Tensor, Tensor]:
        fields, leaves = self._padded(actions)
        is_leaf, is_field = leaves[..., 0] > 0, fields.any(-1)  # false for padding
        # Embed the goal. Then embed each leaf, with the names of the fields that it matches, and with its neighbours.
        names = self._embedded(fields[..., :NAME_WORDS])
        names_and_values = names + self._embedded(fields[..., NAME_WORDS:WORDS])
        goal = names_and_values.sum(1) / is_field.sum(1, keepdim=True).clamp(min=1)
        bits = leaves[..., MATCHES:EDITABLE, None] >> torch.arange(MAX_FIELDS, device=leaves.device) & 1
        matches = bits.flatten(1, 2).float() @ nn.functional.pad(names, (0, 1), value=8.0)
        base = self._embedded(leaves[..., :WORDS]) + self.match(matches.reshape(*is_leaf.shape, -1))
        base = base + self.position(leaves[..., BOX:GROUPS] / 1000)
        neighbours = self._neighbours(base, leaves, is_leaf)
        hidden = self.joined(torch.cat([base, *neighbours, goal[:, None].expand_as(base)], -1))
        # Summarise the page, by a maximum and by attention over its leaves.
        maximum = hidden.masked_fill(~is_leaf[..., None], -torch.inf).amax(1)
        scores = (hidden @ self.query(torch.cat([maximum, goal], -1))[..., None])[..., 0] / WIDTH**0.5
        attended = (scores.masked_fill(~is_leaf, -torch.inf).softmax(1)[:, None] @ hidden)[:, 0]
        page = torch.cat([maximum, attended, goal], -1)
        # Give each leaf a logit for a click on it, and one for typing each field into it.
        heads = self.choice(torch.cat([hidden, page[:, None].expand(-1, is_leaf.shape[1], -1)], -1))
        typing = heads[..., 1:2] + heads[..., 2:] @ self.typed(names).transpose(1, 2) / WIDTH**0.5
        allowed = torch.cat([is_leaf[..., None], (leaves[..., EDITABLE, None] > 0) & is_field[:, None]], -1)
        return torch.cat([heads[..., :1], typing], -1).masked_fill(~allowed, -1e9).flatten(1), page
