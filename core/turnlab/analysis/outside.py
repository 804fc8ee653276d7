"""Scores from other trainers: their files, wide or long, as one frame with a row for each score."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from turnlab.analysis.sheets import MISSING, Sheet, is_number, read_sheet
from turnlab.settings import InputError, unknown

ROLES = ("arm", "seed", "task", "step", "score")
_NO_ARM = re.compile(
    r"|#|index|idx|id|row|run|no\.?|(note|remark|comment)s?|unnamed: \d+|__index_level_\d+__", re.IGNORECASE
)
_SUMMARY = re.compile(r"(mean|average|avg|median|std|stdev|sd|total|sum)\W*", re.IGNORECASE)


@dataclass
class Scores:
    rows: pd.DataFrame  # `ROLES` and `where`. Without tasks they are all "", and without steps all 0.
    notes: list[str]


def read_scores(paths: Sequence[Path], names: Mapping[str, str]) -> Scores:
    """`names` gives the column for any role that has another name."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file is named twice, which would count its runs twice.")
    parts = [_long_form(read_sheet(path), names) for path in paths]
    for role in ("task", "step"):
        if len(has := {role in part: path for path, part in zip(paths, parts, strict=True)}) > 1:
            raise InputError(f"{has[True]} has a {role} column, and {has[False]} has none.")
    rows, notes = pd.concat(parts, ignore_index=True), []
    rows = rows.assign(**{role: value for role, value in (("task", ""), ("step", 0.0)) if role not in rows})
    for role in ("arm", "task"):
        first: dict[str, str] = {}
        spelled = {name: first.setdefault(normalize("NFKC", name).casefold(), name) for name in rows[role].unique()}
        notes += [f"The {role} '{name}' was read as '{kept}'." for name, kept in spelled.items() if name != kept]
        rows[role] = rows[role].map(spelled)
    if (again := rows.duplicated(["arm", "seed", "task", "step"])).any():
        row = rows[again].iloc[0]
        raise InputError(
            f"{row['where']}: '{row.arm}' already has a score for seed {row.seed}. Each run counts once: give other "
            "runs other seeds, or name the column that tells these rows apart, with task=COLUMN or step=COLUMN."
        )
    if rows.score.isna().all():
        raise InputError("every score is missing.")
    return Scores(rows, notes)


def _long_form(sheet: Sheet, names: Mapping[str, str]) -> pd.DataFrame:
    folded = [name.casefold() for name in sheet.header]
    if repeated := [name for name in sheet.header if name and folded.count(name.casefold()) > 1]:
        raise InputError(f"{sheet.path} has two columns named '{repeated[0]}'.")
    for role, name in names.items():
        if name.casefold() not in folded:
            raise InputError(f"{sheet.path}: {unknown(f'{role} column', name, filter(None, sheet.header))}")
    wanted = {role: names.get(role, role).casefold() for role in ROLES}
    found = {role: folded.index(name) for role, name in wanted.items() if name in folded}
    if len(set(found.values())) < len(found):
        raise InputError(f"{sheet.path}: one column cannot be two of {', '.join(ROLES)}.")
    for line, cells in sheet.rows:
        if _SUMMARY.fullmatch(cells[0]) and 0 not in (found.get("arm"), found.get("task")):
            raise sheet.fault(line, f"'{cells[0]}' starts a summary, which is no run. Remove that row.")

    shared = {"where": [f"{sheet.path}, line {line}" for line, _ in sheet.rows]}
    frame = pd.DataFrame(shared | {role: sheet.texts(found[role]) for role in ("seed", "task") if role in found})
    if "step" in found:
        (frame["step"],) = sheet.numbers([found["step"]])
        if frame.step.isna().any():
            raise sheet.fault(sheet.rows[frame.step.isna().argmax()][0], "the step is missing.")
    if "seed" in found:
        frame["seed"] = frame.seed.str.replace(r"^0*(\d+?)([.,]0+)?$", r"\1", regex=True)
    elif "task" in found or "step" in found:
        raise InputError(f"{sheet.path} has tasks or steps, so it needs a seed column. Name it with seed=COLUMN.")
    else:
        order = pd.Series(sheet.texts(found["arm"]) if "arm" in found else "", frame.index).str.casefold()
        frame["seed"] = [f"{sheet.path}#{number}" for number in order.groupby(order).cumcount() + 1]

    if "arm" not in found and "score" not in found:
        return _melted(sheet, frame, set(found.values()))
    if missing := {"arm", "score"} - found.keys():
        role, columns = missing.pop(), ", ".join(filter(None, sheet.header))
        raise InputError(f"{sheet.path} has no {role} column. Name it with {role}=COLUMN; its columns are {columns}.")
    return frame.assign(arm=sheet.texts(found["arm"]), score=sheet.numbers([found["score"]])[0])


def _melted(sheet: Sheet, frame: pd.DataFrame, taken: set[int]) -> pd.DataFrame:
    """From a column for each arm. An empty cell is no run, since columns differ in length; `nan` is a failed one."""
    arms = [column for column, name in enumerate(sheet.header) if column not in taken and not _NO_ARM.fullmatch(name)]
    if not arms or all(is_number(sheet.header[column]) for column in arms):
        raise InputError(f"{sheet.path} needs a header that names each arm, such as PPO or lr=0.001.")
    for column, name in enumerate(sheet.header):
        filled = [cells[column] for _, cells in sheet.rows if cells[column].casefold() not in MISSING]
        if not name and filled and column > arms[0]:
            raise InputError(f"{sheet.path}: column {column + 1} has values and no name.")
        if column in arms and filled and not any(map(is_number, filled)):
            raise InputError(
                f"{sheet.path}: '{name}' holds text, such as '{filled[0]}', so this is not a column for each arm. "
                "For a row for each run, name the columns with arm=COLUMN and score=COLUMN."
            )
    parts = [
        frame.assign(arm=sheet.header[column], score=scores)[[bool(cells[column]) for _, cells in sheet.rows]]
        for column, scores in zip(arms, sheet.numbers(arms), strict=True)
    ]
    return pd.concat(parts)


def final_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each run, by arm and seed, and a column for each task: its score at the last step, or NaN."""
    last = rows.sort_values("step", kind="stable").drop_duplicates(["arm", "seed", "task"], keep="last")
    order = pd.MultiIndex.from_frame(rows[["arm", "seed"]].drop_duplicates())
    return last.pivot(index=["arm", "seed"], columns="task", values="score").reindex(order, fill_value=math.nan)
