"""Labelled episodes: reading a user's, holding some out, and training and auditing a judge on them."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from turnlab.data.chat_fields import row_is_learnt
from turnlab.data.demonstrations import checked_chat
from turnlab.data.files import blaming, json_lines
from turnlab.errors import InputError
from turnlab.rollout.judge import Judge
from turnlab.rollout.questions import WORDS, agreement
from turnlab.training.config import SFTConfig
from turnlab.types import End, rng_for

HELD_OUT = 0.2
SHAPE = "Each line is as in episodes.jsonl, with at least goal, messages and success."
Row = dict[str, Any]


def read_labelled(path: Path) -> list[Row]:
    rows = []
    for number, row in json_lines(path, SHAPE):
        with blaming(f"{path}, line {number}", SHAPE):
            checked = _checked(row)
            if row_is_learnt(row):
                rows.append(checked)
    if len({row["success"] for row in rows if has_label(row)}) < 2:
        raise InputError(f"{path} must hold both successes and failures. {SHAPE}")
    return rows


def _checked(row: Any) -> Row:
    if not isinstance(row, dict) or not isinstance(row.get("goal"), str):
        raise ValueError('no "goal" that is text')
    if row.get("success") not in (True, False):
        raise ValueError('"success" is not true or false')
    row["success"] = bool(row["success"])
    if has_label(row):
        row["messages"] = checked_chat(row)
        try:
            row["last"] = row.get("last") and checked_chat([row["last"], {"role": "assistant", "content": ""}])[0]
        except ValueError as error:
            raise ValueError('"last" is not a message from the user') from error
    return row


def has_label(row: Row) -> bool:
    return row.get("end") not in (End.ENV_FAULT, End.SUBMITTED) and row.get("steps") != 0


def divided(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Those to train on, and those held out. All with the same goal go together."""
    parts: tuple[list[Row], list[Row]] = ([], [])
    for row in filter(has_label, rows):
        parts[rng_for("held out", row["goal"]).random() < HELD_OUT].append(row)
    return parts


def _by_label(rows: Sequence[Row], what: str) -> list[list[Row]]:
    classes = [[row for row in rows if row["success"] is label] for label in (True, False)]
    if not all(classes):
        raise InputError(
            f"the {what} are {len(classes[0])} successes and {len(classes[1])} failures, and a judge needs both. "
            "Raise judge.tasks, or give more in judge.data."
        )
    return classes


def swapped(rows: Sequence[Row]) -> list[Row]:
    """Each success again, as a failure at another goal; so that a judge must compare the two."""
    goals, rng = sorted({row["goal"] for row in rows}), rng_for("swapped")
    drawn = ((row, rng.choice(goals)) for row in rows if row["success"])
    return [row | {"goal": goal, "success": False} for row, goal in drawn if goal != row["goal"]]


def teach(judge: Judge, rows: Sequence[Row], checkpointing: tuple[Path, float] | None = None) -> float:
    """Train its model in place to answer with the label. Returns the mean loss.

    The rarer label is repeated until there is as much of it, or a judge of a weak policy would learn to say NO.
    """
    from turnlab.training.warm_start import warm_start

    classes = _by_label([*rows, *swapped(rows)] if judge.config.swap_goals else rows, "episodes to train on")
    rows = [row for own in classes for row in islice(cycle(own), max(map(len, classes)))]
    chats = [
        [*judge.model.fitted(judge.chat(judge.about(row)), 8), {"role": "assistant", "content": WORDS[row["success"]]}]
        for row in rows
    ]
    config = judge.config
    settings = SFTConfig(epochs=config.epochs, lr=config.lr, batch_size=config.batch_size)
    loss = warm_start(judge.model.policy, chats, settings, 0, judge.world, keys="judge", checkpointing=checkpointing)
    judge.model.policy.merge_adapter()
    return loss


def audit(judge: Judge, rows: Sequence[Row]) -> tuple[list[Row], dict[str, Any]]:
    """As many successes as failures, each with its verdict; and how well those agree with the labels."""
    classes = _by_label(rows, "episodes on unseen tasks")
    rows = [row for own in classes for row in rng_for("audit").sample(own, min(map(len, classes)))]
    verdicts = judge.verdicts([judge.about(row) for row in rows])
    judged = [row | {"verdict": each} for row, each in zip(rows, verdicts, strict=True) if isinstance(each, bool)]
    if not judged:
        raise RuntimeError(str(verdicts[0]))
    return judged, {
        **agreement([row["success"] for row in judged], [row["verdict"] for row in judged]),
        "episodes": len(judged),
        "goals": len({row["goal"] for row in judged}),
        "unjudged": len(rows) - len(judged),
        "model_labelled": sum(bool(row.get("model_labelled")) for row in judged),
    }
