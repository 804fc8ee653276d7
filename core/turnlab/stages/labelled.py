"""Trains a judge on labelled episodes, and audits it on those that were held out."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from turnlab.data.labels import Row, has_label
from turnlab.errors import InputError
from turnlab.rollout.judge import Judge
from turnlab.rollout.questions import ANSWER_WORDS
from turnlab.training.config import SFTConfig
from turnlab.types import rng_for

HELD_OUT_SHARE = 0.2


def divided(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Split the episodes into those to train on and those held out. All with the same goal go together."""
    training, held_out = list[Row](), list[Row]()
    for row in filter(has_label, rows):
        is_held_out = rng_for("held out", row["goal"]).random() < HELD_OUT_SHARE
        (held_out if is_held_out else training).append(row)
    return training, held_out


def _by_label(rows: Sequence[Row], what: str) -> list[list[Row]]:
    classes = [[row for row in rows if row["success"] is label] for label in (True, False)]
    if not all(classes):
        raise InputError(
            f"the {what} are {len(classes[0])} successes and {len(classes[1])} failures, and a judge needs both. "
            "Raise judge.tasks, or give more in judge.data."
        )
    return classes


def swapped(rows: Sequence[Row]) -> list[Row]:
    """Copy each success as a failure at another goal, so that a judge must compare the episode with the goal."""
    goals, rng = sorted({row["goal"] for row in rows}), rng_for("swapped")
    drawn = ((row, rng.choice(goals)) for row in rows if row["success"])
    return [row | {"goal": goal, "success": False} for row, goal in drawn if goal != row["goal"]]


def teach(judge: Judge, rows: Sequence[Row], checkpointing: tuple[Path, float] | None = None) -> float:
    """Train the judge's model in place to answer with the label, and return the mean loss.

    The rarer label is repeated until there is as much of it, or a judge of a weak policy would learn to say NO.
    """
    from turnlab.training.warm_start import warm_start

    classes = _by_label([*rows, *swapped(rows)] if judge.config.swap_goals else rows, "episodes to train on")
    chats = []
    for same_label in classes:
        for row in islice(cycle(same_label), max(map(len, classes))):
            question = judge.model.fitted(judge.chat(judge.about(row)), 8)  # which leaves 8 tokens for the answer
            chats.append([*question, {"role": "assistant", "content": ANSWER_WORDS[row["success"]]}])
    config = judge.config
    settings = SFTConfig(epochs=config.epochs, lr=config.lr, batch_size=config.batch_size)
    loss = warm_start(judge.model.policy, chats, settings, 0, judge.world, keys="judge", checkpointing=checkpointing)
    judge.model.policy.merge_adapter()
    return loss


def audit(judge: Judge, rows: Sequence[Row]) -> tuple[list[Row], dict[str, Any]]:
    """Judge as many successes as failures. Return them with their verdicts, and the agreement with the labels."""
    classes = _by_label(rows, "episodes on unseen tasks")
    rows = [row for same_label in classes for row in rng_for("audit").sample(same_label, min(map(len, classes)))]
    verdicts = judge.verdicts([judge.about(row) for row in rows])
    judged = [row | {"verdict": each} for row, each in zip(rows, verdicts, strict=True) if isinstance(each, bool)]
    if not judged:
        raise RuntimeError(f"no episode of the audit got a verdict: {verdicts[0]}")
    return judged, {
        **agreement([row["success"] for row in judged], [row["verdict"] for row in judged]),
        "episodes": len(judged),
        "goals": len({row["goal"] for row in judged}),
        "unjudged": len(rows) - len(judged),
        "model_labelled": sum(bool(row.get("model_labelled")) for row in judged),
    }


def agreement(labels: list[bool], verdicts: list[bool]) -> dict[str, float | None]:
    """Score verdicts against labels, with success as the positive class. A score with no cases is None."""
    hits = sum(label and verdict for label, verdict in zip(labels, verdicts, strict=True))
    ratios = {
        "accuracy": (sum(map(bool.__eq__, labels, verdicts)), len(labels)),
        "precision": (hits, sum(verdicts)),
        "recall": (hits, sum(labels)),
        "f1": (2 * hits, sum(labels) + sum(verdicts)),
    }
    return {name: count / total if total else None for name, (count, total) in ratios.items()}
