"""Reads the log of one run, from tables or TensorBoard's events, as one curve even if the run was resumed."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from turnlab.errors import InputError, unknown
from turnlab.logs import names
from turnlab.logs.events import event_files, read_events
from turnlab.logs.names import Keys, listed
from turnlab.logs.sheets import read_sheet

_DATED = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d[^/]*|\d+")  # as trainers name the folder of each start


@dataclass
class Log:
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)  # as in `outside.Scores`; none if the score is lacking
    offered: list[str] = field(default_factory=list)  # its columns or tags
    how: str = "no scores"
    notes: list[str] = field(default_factory=list)


def read_log(paths: Sequence[Path], keys: Keys, fields: Keys | None = None) -> Log:
    """Read the files or TensorBoard folders of one run. `fields` is what their paths say, such as the seed.

    For example, `read_log(sorted(out.glob("checkpoint-*/trainer_state.json")), {"score": "eval_loss"}).rows` has a
    row for each evaluation, with its `step` and `score`.
    """
    log, pieces = Log(), []
    for path in dict.fromkeys(file for given in paths for file in event_files(given) or [given] if file.is_file()):
        rows = _from_events(path, keys, log) if event_files(path) else _from_table(path, keys, fields or {}, log)
        if rows is not None:
            pieces.append(rows.assign(file=str(path)))
    if len({"step" in piece for piece in pieces}) > 1:
        raise InputError(f"{paths[0]}: some of this run's files have a step column, and some have none.")
    if pieces:
        log.rows = rows = pd.concat(pieces, ignore_index=True)
        if "step" in rows:
            tasks = rows.groupby(rows.get("task", rows.step * 0), sort=False)
            log.rows = pd.concat([_curve(own, "last" in keys, log.notes) for _, own in tasks], ignore_index=True)
            log.how += f"; from step {log.rows.step.min():.10g} to {log.rows.step.max():.10g}"
    return log


def _from_events(path: Path, keys: Keys, log: Log) -> pd.DataFrame | None:
    if "task" in keys:
        raise InputError(f"{path} has no columns for task= to name. Put {{task}} in the pattern.")
    scalars, cut = read_events(path)
    log.offered += scalars
    log.notes += [f"{path} stops in the middle of a record, which is left out."] * cut
    tags = {tag.casefold(): tag for tag in scalars} | {tag: tag for tag in scalars}
    score, step = (
        tags.get(name, tags.get(name.casefold())) for name in (keys.get("score", "score"), keys.get("step", ""))
    )
    if score is None:
        return None
    rows = pd.DataFrame(scalars[score], columns=["step", "score", "time"], dtype=float)
    log.how = f"score in the tag '{score}'" + f"; step in the tag '{step}'" * bool(step)
    if step:
        rows["step"] = rows.step.map({at: value for at, value, _ in scalars[step]})
        if not np.isfinite(rows.step).all():
            raise InputError(f"{path} has a score at a step with no '{step}'. Leave step= out.")
    elif keys.get("step", "step").casefold() not in names.ROLES["step"]:
        raise InputError(f"{path}: {unknown('step tag', keys['step'], scalars)} Leave step= out for the events' own.")
    rows["score"] = rows.score.replace([math.inf, -math.inf], math.nan)
    return rows.assign(where=str(path), episodes=names.is_of_episode(score))


def _from_table(path: Path, keys: Keys, fields: Keys, log: Log) -> pd.DataFrame | None:
    sheet = read_sheet(path, log=True)
    log.offered += list(sheet.cells)
    log.notes += [f"The last line of {path} is unfinished, and is left out."] * sheet.cut
    # The second name is in the CSV files that TensorBoard's page saves.
    score = sheet.column(*([keys["score"]] if "score" in keys else ["score", "value"]))
    if score is None or not any(sheet.cells[score]):
        return None
    found = names.find_roles(sheet, {**keys, "score": score}, fields)
    diverged = sheet.cells[score].str.replace(r"(?i)^[+-]?inf(inity)?$", "nan", regex=True)
    sheet.cells = cells = sheet.cells.assign(**{score: diverged})[diverged != ""]
    rows = names.scored(sheet, found)
    log.how = "; ".join(f"{role} in '{column}'" for role, column in found.items())
    if {"r", "l", "t"} <= set(cells):  # Stable-Baselines3's monitor: the return, length and time of each episode
        rows = rows.assign(episodes=True, step=rows.get("step", sheet.numbers(cells["l"]).cumsum()))
        log.how += "; step as the sum of 'l'" * ("step" not in found)
    if "step" not in rows and "last" not in keys and rows.get("task", rows.episodes).duplicated().any():
        raise InputError(
            f"{path} has {len(rows)} scores for one run. Name the column that tells them apart, with step=COLUMN or "
            f"task=COLUMN: {listed(cells)}. If each row is an episode, say how many to average, as in last=10%."
        )
    return rows


def _curve(rows: pd.DataFrame, averaged: bool, notes: list[str]) -> pd.DataFrame:
    """Join one task's rows. Where the steps go back the run resumed, and what it had logged since then is void."""
    files = [own for _, own in rows.groupby("file", sort=False)]
    files.sort(key=lambda own: tuple(own.get("time", own.step).iloc[[0, -1]]))
    stretches = [stretch for own in files for stretch in _stretches(own, averaged, notes)]
    kept = stretches[0]
    for before, after in itertools.pairwise(stretches):
        void = kept[kept.step >= after.step.iloc[0]]
        again = void.merge(after, on="step")
        if len(again) and np.array_equal(again.score_x, again.score_y, equal_nan=True):
            # A copy, such as the history that each checkpoint holds, voids nothing.
            kept = pd.concat([kept[~kept.step.isin(after.step)], after]).sort_values("step", kind="stable")
            continue
        if len(void):
            _check_same_run(before, after, kept.step)
            notes.append(
                f"{after['where'].iloc[0]}: the run goes back to step {after.step.iloc[0]:.10g}. It counts as "
                "resumed, and its earlier scores from there on are left out."
            )
        kept = pd.concat([kept.drop(void.index), after])
    return kept


def _stretches(rows: pd.DataFrame, averaged: bool, notes: list[str]) -> list[pd.DataFrame]:
    """Split a file where its steps go back. A step keeps one score, unless scores are to be averaged."""
    if rows.step.is_unique and rows.step.iloc[-1] != rows.step.max():
        rows = rows.sort_values("step")  # sorted another way, or evaluations that finished out of turn
    if not (averaged or rows.episodes.any()):
        repeats = rows[(rows.step.diff() == 0) & (rows.score.diff() != 0) & rows.score.notna()]
        if len(repeats):
            where, step = repeats[["where", "step"]].iloc[-1]
            # A resumed run may log a step twice. More than that is something else.
            if 2 * repeats.step.nunique() > rows.step.nunique() or repeats.step.duplicated().any():
                raise InputError(
                    f"{where}: there are several scores at step {step:.10g}. If they are of tasks, add task=COLUMN. If "
                    "a column counts finer steps, add step=COLUMN. If they are of episodes, add last=1 for the mean "
                    "at the last step."
                )
            notes.append(f"{where}: step {step:.10g} has two scores. Where a step repeats, its last score counts.")
        rows = rows[rows.step.diff(-1) != 0]
    return [own for _, own in rows.groupby((rows.step.diff() < 0).cumsum())]


def _check_same_run(before: pd.DataFrame, after: pd.DataFrame, steps: pd.Series) -> None:
    """Refuse two logs of the same steps, such as two runs or tasks, unless the later resumes or retries the earlier."""
    end, first, last = before.iloc[-1], after.iloc[0], after.iloc[-1]
    slack = 0.1 * (end.step - steps.iloc[0])  # logs that follow episodes never start or end at quite the same step
    resumed = first.step > steps.iloc[0] + slack and not (len(steps) > 2 and first.step < steps.iloc[1])
    further = last.step > end.step + slack
    folders = [str(Path(row.file).parent) for row in (end, first)]
    if end.file == first.file:
        same = resumed or further
    elif "time" not in after:
        same = resumed and last.step >= end.step
    elif folders[0] == folders[1]:
        same = resumed or last.step >= end.step
    else:  # `train` and `eval` differ by more than a date or a number
        same = (resumed or further) if _DATED.sub("", folders[0]) == _DATED.sub("", folders[1]) else resumed and further
    if not same or ("time" in after and first.time < end.time):
        raise InputError(
            f"{before['where'].iloc[0]} and {first['where']} begin two logs of the same steps, which do not look like "
            "one resumed run. Make the pattern name only one, or tell them apart: with {seed} or {task} in the "
            "pattern, or with task=COLUMN."
        )
