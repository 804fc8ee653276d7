"""Scores from other trainers: their files, of any kind, as one frame with a row for each score."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from turnlab.errors import InputError
from turnlab.logs.events import event_files
from turnlab.logs.names import AVERAGE, Keys
from turnlab.logs.patterns import Template, is_pattern, suggestion
from turnlab.logs.runs import only_runs, read_runs
from turnlab.logs.sheets import read_sheet
from turnlab.logs.tables import UnnamedRuns, read_table

SERIES = ["arm", "seed", "task"]
LAST_EPISODES = "10%"  # the part of a log of episodes that is averaged, unless `last` is given
MIN_SCORES_FOR_SCHEDULE = 20  # in a longer log, uneven steps show that it follows episodes
BUDGET_TOLERANCE = 0.05  # runs with one budget end a little apart, since episodes and batches do


@dataclass
class Scores:
    """`rows` has a row for each score, with these columns:

    - `arm`, `seed`, `task`, `step` and `score`. Without tasks they are all "", and without steps all 0.
    - `where` and `log`: its place and its source, for messages; `file`, if that is a run's own log; and
      `others`, which lists the columns that its table has besides.
    - `episodes`: it is the score of a single episode.
    """

    rows: pd.DataFrame
    how: list[str]  # each file was read, in a line
    notes: list[str]
    last: str = "1"  # how many of a run's last scores are averaged: a count or a percentage


def read_scores(paths: Sequence[Path], keys: Keys) -> Scores:
    """Read tables, and the logs that patterns name. `keys` may name columns, and give `layout` and `last`."""
    notes: list[str] = []
    frames, how = zip(*_read(paths, keys, notes), strict=True)
    rows = pd.concat(frames, ignore_index=True)
    if rows.score.isna().all():
        raise InputError("every score is missing.")
    stepped = "step" in rows
    for role, default in (("task", ""), ("step", 0.0)):
        has = {role in own: own["where"].iloc[0] for own in frames if own.score.notna().any()}
        if len(has) > 1:
            raise InputError(f"{has[True]} has a {role}, and {has[False]} has none.")
        rows[role] = rows[role].ffill().bfill() if role in rows else default  # a run with no scores takes any
    rows["seed"] = rows.seed.str.replace(r"^0*(\d+?)([.,]0+)?$", r"\1", regex=True)
    for role in ("arm", "task"):
        first: dict[str, str] = {}
        spelled = {name: first.setdefault(_plain_spelling(name), name) for name in rows[role].unique()}
        notes += [f"The {role} '{name}' was read as '{kept}'." for name, kept in spelled.items() if name != kept]
        rows[role] = rows[role].map(spelled)
    if not stepped and "last" in keys:  # a run's rows are its episodes, in their order
        if not rows.duplicated(SERIES).any():
            raise InputError("each run has one score, so last= has nothing to average. Leave it out.")
        rows = rows.assign(step=rows.groupby(SERIES).cumcount() + 1.0, episodes=True)
    sources = rows.drop_duplicates([*SERIES, "log"])
    for (arm, seed, _), own in sources[sources.duplicated(SERIES, keep=False)].groupby(SERIES):
        raise InputError(
            f"{' and '.join(own['log'])} are each seed {seed} of '{arm}'. Give runs other seeds, in a column or with "
            "{seed} where their paths differ."
        )
    if stepped and not AVERAGE.search(keys.get("score", "")):
        rows["episodes"] |= rows.groupby(SERIES).step.apply(_is_uneven).any()
    # Episodes may end at one step. Only in a run's own log is it certain that they are of one run.
    own_episodes = rows.episodes & rows.get("file", rows.score[:0]).reindex(rows.index).notna() & stepped
    if "last" not in keys and (again := rows.duplicated([*SERIES, "step"]) & ~own_episodes).any():
        row = rows[again].iloc[0]
        raise InputError(
            f"{row['where']}: '{row.arm}' already has a score for seed {row.seed}. Each run counts once: give other "
            "runs other seeds, or name the column that tells these rows apart, with task=COLUMN or step=COLUMN"
            f"{f': {row.others}' if isinstance(row.get('others'), str) and row.others else ''}. "
            "If they are episodes, say how many to average, as in last=10% or last=100%."
        )
    return Scores(rows, list(how), notes, keys.get("last", LAST_EPISODES if stepped and rows.episodes.any() else "1"))


def _plain_spelling(name: str) -> str:
    return normalize("NFKC", name).casefold().removesuffix(".")


def _is_uneven(steps: pd.Series) -> bool:
    """Say whether a long log keeps no schedule, as happens when it has a row for the end of each episode."""
    gaps = np.diff(np.unique(steps))
    return len(gaps) >= MIN_SCORES_FOR_SCHEDULE and np.isclose(gaps, np.median(gaps), rtol=0.05).mean() < 0.9


def _read(paths: Sequence[Path], keys: Keys, notes: list[str]) -> list[tuple[pd.DataFrame, str]]:
    """Return the rows of each table or run, with a line that says how they were read."""
    read, seen = [], set[Path]()
    for path in paths:
        template = Template(str(path)) if is_pattern(path) else None
        matches = template.paths() if template else {path: {}}
        if not matches:
            raise InputError(f"no path fits {path}.")
        if twice := seen & (named := {each.resolve() for each in matches}):
            raise InputError(f"{min(twice).name} is named twice, which would count its runs twice.")
        seen |= named
        events = any(map(event_files, matches))
        if template:
            for role in keys.keys() & template.fields:
                raise InputError(f"the pattern has {{{role}}}, so {role}= names nothing. Leave one of them out.")
            matches = only_runs(template, matches, events, notes)
            if events or {"arm", "seed"} <= set(template.fields):
                read += read_runs(template, matches, keys, notes)
                continue
        try:
            if events or path.is_dir():
                raise UnnamedRuns(f"{path} is no table, and nothing says which arm and seed it holds.")
            read += [read_table(read_sheet(file), keys, fields) for file, fields in matches.items()]
        except UnnamedRuns as error:
            pattern = suggestion(list(matches) if template else paths)
            pattern = pattern if "{seed}" in pattern else f"logs/{{arm}}/{{seed}}/{min(matches).name}"
            raise InputError(
                f"{error} If each path is the log of one run, give a pattern that names its arm and seed, such as "
                f"{shlex.quote(pattern)}."
            ) from error
    return read


def at_one_budget(rows: pd.DataFrame, at: float | None) -> pd.DataFrame:
    """Return the rows up to step `at`; a run that stops short of it fails. Without `at`, refuse unequal budgets.

    An `at` of infinity takes each run to its own end.
    """
    if at is not None and not rows.step.any():
        raise InputError("the scores have no steps, so at= does not apply. Name their column with step=COLUMN.")
    if at == math.inf:
        return rows
    ends = rows.groupby(SERIES).step.transform("max")
    if at is not None:
        if not rows.step.min() <= at <= (1 + BUDGET_TOLERANCE) * rows.step.max():
            raise InputError(f"at={at:.10g} is outside the steps, {rows.step.min():.10g} to {rows.step.max():.10g}.")
        kept = rows[rows.step <= at]
        failed = kept.assign(score=kept.score.mask(_stops_short(kept) & (ends[kept.index] < at)))
        late = rows[rows.groupby(SERIES).step.transform("min") > at].drop_duplicates(SERIES)
        return pd.concat([failed, late.assign(score=math.nan, step=at)]).sort_index()
    diverged = (rows.score.isna() & (rows.step == ends)).groupby([rows[role] for role in SERIES]).transform("any")
    finished = rows[~diverged]
    counts = finished.groupby(SERIES).size().groupby("task").nunique()
    as_many_episodes = rows.episodes.any() and (counts == 1).all()
    if (short := _stops_short(finished)).any() and not as_many_episodes:
        run = rows.loc[row := ends[short.index[short]].idxmin()]
        longest = finished.step[finished.task == run.task].max()
        raise InputError(
            f"budgets are unequal: {run.arm}, seed {run.seed}, has its last score at step {ends[row]:.10g}, and "
            f"another run at {longest:.10g}. Add at={ends[row]:.10g} to score every run at the earlier step, "
            f"at={longest:.10g} to count shorter runs as failed, or at=end to score each at its own end."
        )
    return rows


def _stops_short(rows: pd.DataFrame) -> pd.Series:
    """Say for each row whether its run ends well before the longest on its task, or misses a step of their schedule."""
    ends = rows.groupby(SERIES).step.transform("max")
    longest = ends.groupby(rows.task).transform("max")
    shared = (ends == longest).groupby([rows.task, rows.step]).transform("any")  # a longest run has this step too
    one_schedule = shared[ends < longest].mean() > 0.9 and not rows.episodes.any()
    return longest - ends > (0 if one_schedule else BUDGET_TOLERANCE) * longest.abs()


def final_scores(rows: pd.DataFrame, last: str = "1") -> pd.DataFrame:
    """Return a row for each run and a column for each task: the mean of its `last` scores, or NaN if one is missing.

    `last` is a count or a percentage. All the scores of a step count, or none.
    """
    steps = rows.groupby(SERIES).step
    count = np.ceil(steps.transform("size") * float(last[:-1]) / 100) if last.endswith("%") else int(last)
    tail = rows[steps.rank(method="min", ascending=False) <= count]
    series = [tail[role] for role in SERIES]
    means = tail.score.groupby(series).mean().mask(tail.score.isna().groupby(series).any())
    return means.unstack("task").reindex(pd.MultiIndex.from_frame(rows[["arm", "seed"]].drop_duplicates()))
