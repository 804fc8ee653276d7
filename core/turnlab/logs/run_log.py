"""Reads the log of one run, from tables or TensorBoard's events, as one curve even if the run was resumed."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from turnlab.errors import InputError, unknown
from turnlab.logs import columns
from turnlab.logs.columns import Keys
from turnlab.logs.path_patterns import Fields
from turnlab.logs.sheets import read_sheet

_RECORD_OVERHEAD = 16  # bytes around each record of an event file: its length, and two checksums
_DATE_OR_NUMBER = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d[^/]*|\d+")  # as in the folder of each attempt at a run


@dataclass
class Log:
    """The scores that one run logged, with what the user should be told about how they were read."""

    rows: pd.DataFrame = field(default_factory=pd.DataFrame)  # as in `scores.Scores`; empty if the score is lacking
    metrics: list[str] = field(default_factory=list)  # all its columns or tags
    how: str = "no scores"
    notes: list[str] = field(default_factory=list)


def read_log(paths: Sequence[Path], keys: Keys, fields: Fields | None = None) -> Log:
    """Read the files or TensorBoard folders of one run. `fields` is what their paths give, such as the seed.

    For example, `read_log(sorted(out.glob("checkpoint-*/trainer_state.json")), {"score": "eval_loss"}).rows` has a
    row for each evaluation, with its `step` and `score`.
    """
    log, pieces = Log(), []
    for path in dict.fromkeys(file for given in paths for file in event_files(given) or [given] if file.is_file()):
        rows = _event_rows(path, keys, log) if event_files(path) else _table_rows(path, keys, fields or {}, log)
        if rows is not None:
            pieces.append(rows.assign(file=str(path)))
    if len({"step" in piece for piece in pieces}) > 1:
        raise InputError(f"{paths[0]}: only some of this run's files have steps. Make the pattern name only those.")
    if pieces:
        log.rows = pd.concat(pieces, ignore_index=True)
    if "step" in log.rows:
        tasks = [rows for _, rows in log.rows.groupby("task", sort=False)] if "task" in log.rows else [log.rows]
        log.rows = pd.concat([_join_attempts(rows, "last" in keys, log.notes) for rows in tasks], ignore_index=True)
        log.how += f"; from step {log.rows.step.min():.10g} to {log.rows.step.max():.10g}"
    return log


def event_files(path: Path) -> list[Path]:
    """Return the path itself if it is one of TensorBoard's event files, or else those at any depth in it."""
    files = sorted(path.rglob("*tfevents*")) if path.is_dir() else [path]
    return [file for file in files if "tfevents" in file.name and not file.name.startswith(".") and file.is_file()]


def _read_scalars(path: Path, notes: list[str]) -> dict[str, list[tuple[float, float, float]]]:
    """Return the step, value and time of each scalar in an event file, by its tag."""
    # TensorBoard's accumulators keep a sample of the points, and hide where a file stops. Its loader does neither.
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    scalars, bytes_read = defaultdict(list), 0
    with path.open("rb") as file:
        for record in RawEventFileLoader(str(path.absolute())).Load():
            bytes_read += _RECORD_OVERHEAD + len(record)
            event = Event.FromString(record)
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars[value.tag].append((event.step, value.simple_value, event.wall_time))
                elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                    number = make_ndarray(value.tensor)  # TensorFlow 2 writes scalars as tensors
                    if number.dtype.kind in "fiu":
                        scalars[value.tag].append((event.step, float(number), event.wall_time))
        file.seek(bytes_read)
        rest = file.read()
    # The loader stops as quietly at a damaged record as at an unfinished one, but only damage hides later scores.
    next_record = _RECORD_OVERHEAD + int.from_bytes(rest[:8], "little")
    if len(rest.rstrip(b"\0")) > _RECORD_OVERHEAD and not len(rest) < next_record < 2**31:
        raise InputError(f"{path} is damaged at byte {bytes_read}, so its later scores are lost. Copy it again.")
    if rest:
        notes.append(f"{path} stops in the middle of a record, which is left out.")
    return scalars


def _event_rows(path: Path, keys: Keys, log: Log) -> pd.DataFrame | None:
    """Return a row for each score in an event file, or None if the file lacks the score's tag."""
    if "task" in keys:
        raise InputError(f"{path} has no columns for task= to name. Put {{task}} in the pattern.")
    scalars = _read_scalars(path, log.notes)
    log.metrics += scalars
    tags = {tag.casefold(): tag for tag in scalars} | {tag: tag for tag in scalars}
    score, step = (
        tags.get(keys.get(role, role), tags.get(keys.get(role, role).casefold())) for role in ("score", "step")
    )
    if score is None:
        return None
    rows = pd.DataFrame(scalars[score], columns=["step", "score", "time"], dtype=float)
    log.how = f"score in the tag '{score}'"
    if step and "step" in keys:
        log.how += f"; step in the tag '{step}'"
        rows["step"] = rows.step.map({at: value for at, value, _ in scalars[step]})
        if not np.isfinite(rows.step).all():
            raise InputError(f"{path} has a score logged without the step tag '{step}'. Leave step= out.")
    elif keys.get("step", "step").casefold() not in columns.ROLES["step"]:
        raise InputError(f"{path}: {unknown('step tag', keys['step'], scalars)} Omit step= to use TensorBoard's own.")
    rows["score"] = rows.score.replace([math.inf, -math.inf], math.nan)
    return rows.assign(where=str(path), episodes=columns.is_episode_score(score))


def _table_rows(path: Path, keys: Keys, fields: Fields, log: Log) -> pd.DataFrame | None:
    """Return a row for each score in a CSV, JSON or Parquet log, or None if the file has no such score."""
    sheet = read_sheet(path, is_log=True)
    log.metrics += list(sheet.cells)
    if sheet.truncated:
        log.notes.append(f"The last line of {path} is unfinished, and is left out.")
    # The CSV files that TensorBoard's page saves call the score `Value`.
    score = sheet.column(keys["score"]) if "score" in keys else sheet.column("score", "value")
    if score is None or not any(sheet.cells[score]):
        return None
    roles = columns.find_roles(sheet, {**keys, "score": score}, fields)
    scores = sheet.cells[score].str.replace(r"(?i)^[+-]?inf(inity)?$", "nan", regex=True)  # the run diverged
    sheet.cells = sheet.cells.assign(**{score: scores})[scores != ""]
    rows = columns.read_rows(sheet, roles)
    log.how = "; ".join(f"{role} in '{column}'" for role, column in roles.items())
    if {"r", "l", "t"} <= set(sheet.cells):  # Stable-Baselines3's monitor: the return, length and time of each episode
        rows["episodes"] = True
        if "step" not in roles:
            rows["step"] = sheet.numbers(sheet.cells["l"]).cumsum()
            log.how += "; step as the sum of 'l'"
    return rows


def _join_attempts(rows: pd.DataFrame, averaged: bool, notes: list[str]) -> pd.DataFrame:
    """Join one task's rows into a curve. Where a resumed run repeats steps, its new scores replace the old ones."""
    files = [file for _, file in rows.groupby("file", sort=False)]
    files.sort(key=lambda file: tuple(file.get("time", file.step).iloc[[0, -1]]))
    attempts = [attempt for file in files for attempt in _split_attempts(file, averaged, notes)]
    curve = attempts[0]
    for before, after in itertools.pairwise(attempts):
        replaced = curve[curve.step >= after.step.iloc[0]]
        shared = replaced.merge(after, on="step")
        if len(shared) and np.array_equal(shared.score_x, shared.score_y, equal_nan=True):
            # This is a copy, such as the history that each checkpoint holds, and so it replaces nothing.
            curve = pd.concat([curve[~curve.step.isin(after.step)], after]).sort_values("step", kind="stable")
            continue
        if len(replaced):
            _require_same_run(before, after, curve.step)
            notes.append(
                f"{after['where'].iloc[0]}: the run goes back to step {after.step.iloc[0]:.10g}. It counts as "
                "resumed, and its earlier scores from there on are left out."
            )
        curve = pd.concat([curve.drop(replaced.index), after])
    return curve


def _split_attempts(rows: pd.DataFrame, averaged: bool, notes: list[str]) -> list[pd.DataFrame]:
    """Split a file where its steps go back. A step keeps one score, unless scores are to be averaged."""
    if rows.step.is_unique and rows.step.iloc[-1] != rows.step.max():
        rows = rows.sort_values("step")  # sorted another way, or evaluations that finished out of turn
    if not (averaged or rows.episodes.any()):
        repeats = rows[(rows.step.diff() == 0) & (rows.score.diff() != 0) & rows.score.notna()]
        if len(repeats):
            where, step = repeats[["where", "step"]].iloc[-1]
            # A resumed run may log a few steps twice, but not most of them, and none three times.
            if 2 * repeats.step.nunique() > rows.step.nunique() or repeats.step.duplicated().any():
                raise InputError(
                    f"{where}: there are several scores at step {step:.10g}. If they are of tasks, add task=COLUMN. If "
                    "a column counts finer steps, add step=COLUMN. If they are of episodes, add last=1 for their mean."
                )
            notes.append(f"{where}: step {step:.10g} has two scores. Where a step repeats, its last score counts.")
        rows = rows[rows.step.diff(-1) != 0]
    return [attempt for _, attempt in rows.groupby((rows.step.diff() < 0).cumsum())]


def _require_same_run(before: pd.DataFrame, after: pd.DataFrame, steps: pd.Series) -> None:
    """Refuse two logs of the same steps, such as two runs or tasks, unless the later resumes or retries the earlier."""
    end, first, last = before.iloc[-1], after.iloc[0], after.iloc[-1]
    slack = 0.1 * (end.step - steps.iloc[0])  # logs that follow episodes never start or end at quite the same step
    resumes = first.step > steps.iloc[0] + slack and not (len(steps) > 2 and first.step < steps.iloc[1])
    gets_as_far, gets_further = last.step >= end.step, last.step > end.step + slack
    folders = {str(Path(row.file).parent) for row in (end, first)}
    if "time" not in after and end.file != first.file:
        is_same = resumes and gets_as_far
    elif len({_DATE_OR_NUMBER.sub("", folder) for folder in folders}) > 1:  # such as `train` and `eval`
        is_same = resumes and gets_further
    else:
        is_same = resumes or gets_further or (gets_as_far and len(folders) == 1 and end.file != first.file)
    if not is_same or ("time" in after and first.time < end.time):
        raise InputError(
            f"{before['where'].iloc[0]} and {first['where']} begin two logs of the same steps, which do not look like "
            "one resumed run. Make the pattern name only one, or tell them apart: with {seed} or {task} in the "
            "pattern, or with task=COLUMN."
        )
