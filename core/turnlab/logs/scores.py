"""Reads the tables and logs that `compare` is given into one frame, with a row for each score."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from turnlab.errors import InputError, listed, unknown
from turnlab.logs.columns import AVERAGE, Keys, described, quoted, summary_seeds
from turnlab.logs.path_patterns import Fields, fields_in, is_pattern, matching_paths
from turnlab.logs.run_log import event_files, read_log
from turnlab.logs.tables import read_table

CURVE = ["arm", "seed", "task"]  # the columns that name one learning curve
LAST_EPISODES = "10%"  # the part of a log of episodes that is averaged, unless `last` is given
MIN_SCORES_FOR_SCHEDULE = 20  # in a longer log, uneven steps show that it follows episodes
BUDGET_TOLERANCE = 0.05  # runs with one budget end a little apart, since episodes and batches do

Source = tuple[pd.DataFrame, str]  # the rows of one table or run, and a line that says how they were read


@dataclass
class Scores:
    """The scores of all runs. `rows` has a row for each score, with these columns:

    - `arm`, `seed`, `task`, `step` and `score`. Without tasks they are all "", and without steps all 0.
    - `episodes`, which is true if the score is that of a single episode.
    - For messages: `where` the score is; its `log`; its `file`, if that is one run's; and its table's `other_columns`.
    """

    rows: pd.DataFrame
    how: list[str]  # for each file, a line that says how it was read
    notes: list[str]
    last: str = "1"  # how many of a run's last scores are averaged: a count or a percentage


def read_scores(paths: Sequence[Path], keys: Keys) -> Scores:
    """Read tables, and the logs that patterns name. `keys` may name columns, and give `layout` and `last`."""
    notes: list[str] = []
    frames, how = zip(*_read_sources(paths, keys, notes), strict=True)
    rows = pd.concat(frames, ignore_index=True)
    if rows.score.isna().all():
        raise InputError(f"every score in {listed(paths)} is missing. Check that score= names the right column.")
    has_steps = "step" in rows
    for role, default in (("task", ""), ("step", 0.0)):
        places = {role in frame: frame["where"].iloc[0] for frame in frames if frame.score.notna().any()}
        if len(places) > 1:
            raise InputError(
                f"{places[True]} has a {role}, and {places[False]} has none. Give every file one, or none."
            )
        rows[role] = rows[role].ffill().bfill() if role in rows else default  # a run with no scores takes any
    rows["seed"] = rows.seed.str.replace(r"^0*(\d+?)([.,]0+)?$", r"\1", regex=True)
    for role in ("arm", "task"):
        first_spellings: dict[str, str] = {}
        for name in rows[role].unique():
            first = first_spellings.setdefault(normalize("NFKC", name).casefold().removesuffix("."), name)
            if first != name:
                notes.append(f"The {role} '{name}' was read as '{first}'.")
                rows[role] = rows[role].replace(name, first)
    if not has_steps and "last" in keys:  # a run's rows are its episodes, in their order
        if not rows.duplicated(CURVE).any():
            raise InputError("each run has one score, so last= has nothing to average. Leave it out.")
        rows = rows.assign(step=rows.groupby(CURVE).cumcount() + 1.0, episodes=True)
    if has_steps and not AVERAGE.search(keys.get("score", "")):
        rows["episodes"] |= rows.groupby(CURVE).step.apply(_is_uneven).any()
    _require_distinct_runs(rows, has_steps, averaged="last" in keys)
    last = keys.get("last", LAST_EPISODES if has_steps and rows.episodes.any() else "1")
    return Scores(rows, list(how), notes, last)


def _is_uneven(steps: pd.Series) -> bool:
    """Say whether a long log keeps no schedule, as happens when it has a row for the end of each episode."""
    gaps = np.diff(np.unique(steps))
    return len(gaps) >= MIN_SCORES_FOR_SCHEDULE and np.isclose(gaps, np.median(gaps), rtol=0.05).mean() < 0.9


def _require_distinct_runs(rows: pd.DataFrame, has_steps: bool, averaged: bool) -> None:
    """Refuse two logs with one arm and seed, and two scores at one step that may be those of different runs."""
    logs = rows.drop_duplicates([*CURVE, "log"])
    for (arm, seed, _), clashing in logs[logs.duplicated(CURVE, keep=False)].groupby(CURVE):
        raise InputError(
            f"{' and '.join(clashing['log'])} are each seed {seed} of '{arm}'. Give runs other seeds, in a column or "
            "with {seed} where their paths differ."
        )
    repeats = rows[rows.duplicated([*CURVE, "step"])]
    if has_steps and "file" in rows:  # in the log of a single run, episodes may end at the same step
        repeats = repeats[~(repeats.episodes & repeats.file.notna())]
    if len(repeats) and not averaged:
        row = repeats.iloc[0].dropna()
        raise InputError(
            f"{row['where']}: '{row.arm}' already has a score for seed {row.seed}. If the rows are episodes, say how "
            "many to average, as in last=10% or last=100%. Otherwise give each run its own seed, or name the column "
            f"that tells the rows apart, with task=COLUMN or step=COLUMN: {row.get('other_columns') or 'add one'}."
        )


def _read_sources(paths: Sequence[Path], keys: Keys, notes: list[str]) -> list[Source]:
    """Read each path as a table of several runs or, if it is a pattern that names single runs, as their logs."""
    sources, seen = [], set[Path]()
    for path in paths:
        pattern = str(path) if is_pattern(path) else ""
        fields = fields_in(pattern)
        matches = matching_paths(pattern) if pattern else {path: {}}
        if not matches:
            raise InputError(f"no path fits {path}. Check the pattern, and the folder that you are in.")
        resolved = {match.resolve() for match in matches}
        if seen & resolved:
            raise InputError(f"{min(seen & resolved)} is named twice, which would count its runs twice. Name it once.")
        seen |= resolved
        for role in keys.keys() & fields:
            raise InputError(f"the pattern has {{{role}}}, so {role}= names nothing. Leave one of them out.")
        has_events = any(map(event_files, matches))
        if (has_events and "arm" not in fields) or path.is_dir():
            raise InputError(f"{path} does not name its runs. Give a pattern, such as 'logs/{{arm}}/{{seed}}'.")
        matches = _drop_non_runs(pattern, matches, has_events, notes)
        if has_events or {"arm", "seed"} <= fields:
            sources += _read_runs(pattern, matches | _runs_without_logs(pattern, matches), keys, notes)
        else:
            sources += [read_table(file, keys, named) for file, named in matches.items()]
    return sources


def _drop_non_runs(pattern: str, matches: dict[Path, Fields], has_events: bool, notes: list[str]) -> dict[Path, Fields]:
    """Leave out what a pattern catches beside the runs: plots, summaries, and links such as `latest`."""
    reasons = {}
    originals = {path.resolve(): path for path in sorted(matches, key=lambda path: path.resolve() == path.absolute())}
    for path, fields in matches.items():
        is_failed_run = has_events and path.is_dir() and fields.get("seed", "").isdigit()
        if originals[path.resolve()] != path:
            reasons[path] = f"it is the same as {originals[path.resolve()]}"
        elif (has_events or path.is_dir()) and not (event_files(path) or is_failed_run):
            reasons[path] = "it holds no TensorBoard events"
    seeds = {fields["seed"]: str(path) for path, fields in matches.items() if "seed" in fields and path not in reasons}
    summaries = summary_seeds(seeds)
    reasons |= {path: "it is a summary" for path, fields in matches.items() if fields.get("seed") in summaries}
    if len(reasons) == len(matches):
        path, reason = reasons.popitem()
        raise InputError(f"{path} is not a run: {reason}. For a file in each folder, write '{pattern}/log.csv'.")
    notes += [f"{path} is left out: {reason}." for path, reason in reasons.items()]
    return {path: fields for path, fields in matches.items() if path not in reasons}


def _runs_without_logs(pattern: str, matches: dict[Path, Fields]) -> dict[Path, Fields]:
    """Find the folders of numbered runs that died before they wrote a log, and must count as failed."""
    folders = re.match(r"(.*\{\w+\}[^/]*)/[^{]*\Z", pattern)
    arms = {fields["arm"] for fields in matches.values()}
    with_logs = {parent for path in matches for parent in path.parents}
    return {
        folder / "(no log)": fields
        for folder, fields in (matching_paths(folders[1]) if folders else {}).items()
        if folder.is_dir() and folder not in with_logs and fields.get("seed", "").isdigit() and fields["arm"] in arms
    }


def _read_runs(pattern: str, matches: dict[Path, Fields], keys: Keys, notes: list[str]) -> list[Source]:
    """Read the log of each run that a pattern names. A run with no score gets one row of NaN."""
    for key in keys.keys() & {"layout", "seed"}:
        raise InputError(f"{pattern} names the log of each run, so {key}= does not apply. Leave it out.")
    runs = defaultdict(list)
    for path, fields in matches.items():
        runs[tuple(fields.items())].append(path)
    sources, metrics, has_scores = [], [], False
    for paths in runs.values():
        fields, name = matches[paths[0]], listed(paths, 1)
        log = read_log(paths, keys, fields)
        folders = sorted({file.parent for path in paths for file in event_files(path)})
        if "seed" not in fields and len(folders) > 1:
            raise InputError(f"{folders[0]} and {folders[1]} may be two runs. Put {{seed}} where their paths differ.")
        notes += log.notes
        metrics += log.metrics
        has_scores |= not log.rows.empty
        rows = pd.DataFrame({"where": [name], "score": math.nan, "episodes": False}) if log.rows.empty else log.rows
        sources.append(
            (rows.assign(**{"seed": "1", "log": name, **fields}), f"{name}: {described(fields)}; {log.how}.")
        )
    if not has_scores and "score" not in keys:
        raise InputError(f"{pattern}: say which is the score, with score=NAME: {quoted(dict.fromkeys(metrics), 40)}.")
    if not has_scores and keys["score"] not in metrics:
        raise InputError(f"{pattern}: {unknown('score', keys['score'], dict.fromkeys(metrics))}")
    return sources


def at_one_budget(rows: pd.DataFrame, at: float | None) -> pd.DataFrame:
    """Return the rows up to step `at`; a run that stops short of it fails. Without `at`, refuse unequal budgets.

    An `at` of infinity takes each run to its own end.
    """
    if at is not None and not rows.step.any():
        raise InputError("the scores have no steps, so at= does not apply. Name their column with step=COLUMN.")
    if at == math.inf:
        return rows
    ends = rows.groupby(CURVE).step.transform("max")
    if at is not None:
        if not rows.step.min() <= at <= (1 + BUDGET_TOLERANCE) * rows.step.max():
            raise InputError(f"at= must lie within the steps, {rows.step.min():.10g} to {rows.step.max():.10g}.")
        kept = rows[rows.step <= at]
        failed = kept.assign(score=kept.score.mask(_stops_short(kept) & (ends[kept.index] < at)))
        late = rows[rows.groupby(CURVE).step.transform("min") > at].drop_duplicates(CURVE)
        return pd.concat([failed, late.assign(score=math.nan, step=at)]).sort_index()
    diverged = (rows.score.isna() & (rows.step == ends)).groupby([rows[role] for role in CURVE]).transform("any")
    finished = rows[~diverged]
    counts = finished.groupby(CURVE).size().groupby("task").nunique()
    as_many_episodes = rows.episodes.any() and (counts == 1).all()
    short = _stops_short(finished)
    if short.any() and not as_many_episodes:
        row = ends[short.index[short]].idxmin()
        run = rows.loc[row]
        longest = finished.step[finished.task == run.task].max()
        raise InputError(
            f"budgets are unequal: {run.arm}, seed {run.seed}, has its last score at step {ends[row]:.10g}, and "
            f"another run at {longest:.10g}. Add at={ends[row]:.10g} to score every run at the earlier step, "
            f"at={longest:.10g} to count shorter runs as failed, or at=end to score each at its own end."
        )
    return rows


def _stops_short(rows: pd.DataFrame) -> pd.Series:
    """Say for each row whether its run ends well before the longest on its task, or misses a step of their schedule."""
    ends = rows.groupby(CURVE).step.transform("max")
    longest = ends.groupby(rows.task).transform("max")
    shared = (ends == longest).groupby([rows.task, rows.step]).transform("any")  # a longest run has this step too
    one_schedule = shared[ends < longest].mean() > 0.9 and not rows.episodes.any()
    return longest - ends > (0 if one_schedule else BUDGET_TOLERANCE) * longest.abs()


def final_scores(rows: pd.DataFrame, last: str = "1") -> pd.DataFrame:
    """Return a row for each run and a column for each task: the mean of its `last` scores, or NaN if one is missing.

    `last` is a count or a percentage. All the scores of a step count, or none.
    """
    steps = rows.groupby(CURVE).step
    count = np.ceil(steps.transform("size") * float(last[:-1]) / 100) if last.endswith("%") else int(last)
    tail = rows[steps.rank(method="min", ascending=False) <= count]
    series = [tail[role] for role in CURVE]
    means = tail.score.groupby(series).mean().mask(tail.score.isna().groupby(series).any())
    return means.unstack("task").reindex(pd.MultiIndex.from_frame(rows[["arm", "seed"]].drop_duplicates()))
