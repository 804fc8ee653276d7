"""Reads a run's stored episodes, from training and from test sets, in one form. docs/store.md has the files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.store.files import Damaged, read_lines
from turnlab.store.jobs import PROMPTS, ROLLOUTS, Job
from turnlab.types import REASONING

TRAIN = "train"  # the split of training episodes; any other is a test set's name
Row = dict[str, Any]


@dataclass
class StoredTurn:
    observation: str  # with any feedback on the action before
    action: str
    reasoning: str = ""
    reward: float | None = None  # a test episode has neither this nor an advantage
    advantage: float | None = None
    images: list[str] = field(default_factory=list)  # PNG files, in base64
    points: list[list[int]] = field(default_factory=list)
    prompt: str | None = None


@dataclass
class StoredEpisode:
    split: str
    update: int  # in training, the update that learned from it; in a test, the update whose weights acted
    number: int  # its position among the stored episodes of its split and update
    group: int
    task: str
    goal: str
    end: str
    turns: list[StoredTurn]
    last: str  # the observation after the last action
    outcome: str | None = None  # the environment's own name for the ending

    @property
    def reward(self) -> float | None:
        return sum(turn.reward or 0 for turn in self.turns) if self.split == TRAIN else None


def file_of(folder: Path, update: int) -> Path:
    return folder / f"{update}.jsonl.gz"


def updates_in(folder: Path) -> list[int]:
    return sorted(int(path.name.partition(".")[0]) for path in folder.glob("[0-9]*.jsonl.gz"))


def stored_updates(rl: Job) -> list[int]:
    return updates_in(rl.path / ROLLOUTS)


def packed(prompts: Sequence[str]) -> list[tuple[bool, str]]:
    """Return for each prompt whether it extends the one before, and the text that it adds. That keeps files small."""
    pairs = zip(["", *prompts], prompts, strict=False)
    return [(prompt.startswith(before), prompt.removeprefix(before)) for before, prompt in pairs]


def _add_prompts(turns: Sequence[StoredTurn], prompts: Sequence[tuple[bool, str]]) -> None:
    before = ""
    for turn, (extends, text) in zip(turns, prompts, strict=False):
        turn.prompt = before = before + text if extends else text


def training_episodes(rl: Job, update: int) -> Iterator[StoredEpisode]:
    for number, row in enumerate(read_lines(file_of(rl.path / ROLLOUTS, update))):
        turns = [StoredTurn(**turn) for turn in row["turns"]]
        _add_prompts(turns, row["prompts"])
        ending = row["end"], turns, row["last"], row.get("outcome")
        yield StoredEpisode(TRAIN, update, number, row["group"], row["task"], row["goal"], *ending)


def evaluation_rows(evaluation: Job) -> list[Row]:
    """Return the lines of an evaluation's episodes.jsonl."""
    if not evaluation.output.exists():
        raise Damaged(f"{evaluation.output} is missing. Remove its folder, and it will be made again.")
    return read_lines(evaluation.output)


def _test_episodes(evaluation: Job, test_set: str, update: int) -> Iterator[StoredEpisode]:
    """Yield the episodes of an evaluation. The attempts at one task form a group."""
    rows, path = evaluation_rows(evaluation), evaluation.path / PROMPTS
    prompts = [row["prompts"] for row in read_lines(path)] if path.exists() else [[]] * len(rows)
    groups: dict[str, int] = {}
    for number, (row, stored_prompts) in enumerate(zip(rows, prompts, strict=True)):
        turns = [_turn(seen, reply) for seen, reply in zip(row["messages"][1::2], row["messages"][2::2], strict=True)]
        _add_prompts(turns, stored_prompts)
        group, last = groups.setdefault(row["task"], len(groups)), seen_in(row["last"]) if row.get("last") else ""
        ending = row["end"], turns, last, row.get("outcome")
        yield StoredEpisode(test_set, update, number, group, row["task"], row["goal"], *ending)


def seen_in(message: Row) -> str:
    """Return the text of an observation's message, after any feedback on the previous action."""
    return "\n".join(filter(None, [message.get("feedback"), message["content"]]))


def _turn(seen: Row, reply: Row) -> StoredTurn:
    action = REASONING.sub("", reply["content"], count=1)
    reasoning = reply["content"].removesuffix(action)
    return StoredTurn(seen_in(seen), action, reasoning, images=seen.get("images", []), points=reply.get("points", []))


def episodes_of(
    rl: Job, tests: dict[str, tuple[Job, Job]], split: str, update: int | None = None
) -> Iterator[StoredEpisode]:
    """Yield a split's episodes, the latest update first. `tests` has each set's evaluations before and after RL."""
    if split == TRAIN and split not in tests:
        for stored in reversed(stored_updates(rl)):
            if update in (None, stored):
                yield from training_episodes(rl, stored)
        return
    before, after = tests[split]
    evaluations = {0: before}
    if after.done:
        scored_update = after.result().get("update")
        evaluations[rl.last_update() if scored_update is None else scored_update] = after
    for stored, job in reversed(evaluations.items()):
        if job.done and update in (None, stored):
            yield from _test_episodes(job, split, stored)
