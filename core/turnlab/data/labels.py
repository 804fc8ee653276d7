"""Reads a file of episodes that are labelled as successes and failures, as `judge.data` names one."""

from pathlib import Path
from typing import Any

from turnlab.data.chat_fields import row_is_learnt
from turnlab.data.demonstrations import checked_chat
from turnlab.data.files import errors_at, json_lines
from turnlab.errors import InputError
from turnlab.types import End

EXPECTED_FORM = "Each line is as in episodes.jsonl, with at least goal, messages and success."
Row = dict[str, Any]


def read_labelled(path: Path) -> list[Row]:
    rows = []
    for number, row in json_lines(path, EXPECTED_FORM):
        with errors_at(f"{path}, line {number}", EXPECTED_FORM):
            checked = _checked(row)
            if row_is_learnt(row):
                rows.append(checked)
    if len({row["success"] for row in rows if has_label(row)}) < 2:
        raise InputError(f"{path} must hold both successes and failures. {EXPECTED_FORM}")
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
    """Say whether an episode's `success` is known: it had steps and no fault, and is not waiting for a verdict."""
    return row.get("end") not in (End.ENV_FAULT, End.SUBMITTED) and row.get("steps") != 0
