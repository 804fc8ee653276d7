"""Finds the columns that hold a table's arm, seed, task, step and score, and the labels that mark a summary."""

import re
from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from turnlab.errors import InputError, listed, unknown
from turnlab.logs.path_patterns import Fields
from turnlab.logs.sheets import Sheet

Keys = Mapping[str, str]  # what the user gave: a column's name for any role, `layout` and `last`
Roles = dict[str, str]  # the column that has each role
# The columns that have a role without being named. Steps are as in most trainers, W&B, Lightning and Stable-Baselines3.
ROLES = {"arm": ["arm"], "seed": ["seed"], "task": ["task"], "score": ["score"]}
ROLES["step"] = ["step", "_step", "global_step", "time/total_timesteps"]
INDEX_OR_COMMENT = re.compile(r"(?i)#|index|idx|row|unnamed: \d+|__index_level_\d+__|(note|remark|comment)s?")
TASK_LIKE = re.compile(r"(?i)(task|env|environment|game|dataset|benchmark|split|tag|metric|mode|phase)(.?(id|name))?")
AVERAGE = re.compile(r"(?i)mean|avg|average|rate")  # in the name of a score over many episodes

_STATISTICS = re.compile(
    r"\b(means?|averages?|avg|median|iqm|total|overall|std|stdev|stddev|stderr|sd|se|sem|ci|deviation|variance|iqr)\b|±"
)
_QUALIFIERS = re.compile(r"\b(standard|dev|error|err|of|over|seeds|runs|tasks|n|grand|score)\b")
_AGGREGATES = ("sum", "all", "min", "max", "minimum", "maximum", "best", "worst", "count")  # an arm may be so named


def quoted(names: Iterable[str], most: int = 12) -> str:
    return listed((f"'{name}'" for name in names), most)


def described(fields: Fields) -> str:
    return ", ".join(f"{role} {name}" for role, name in fields.items())


def words(name: str) -> str:
    """Return a name's words in lower case, without the signs between them: `Eval/Return` gives `eval return`."""
    return " ".join(re.findall(r"[^\W_]+|±", name.casefold()))


def find_roles(sheet: Sheet, keys: Keys, fields: Fields) -> Roles:
    """Return the column that has each role. A column whose role the file's path already gives is dropped."""
    roles: Roles = {}
    for role in sorted(ROLES, key=lambda role: role not in keys):  # a name that the user gives wins over a default
        column = sheet.column(keys[role]) if role in keys else sheet.column(*ROLES[role])
        if role in keys and column is None:
            raise InputError(f"{sheet.path}: {unknown(f'{role} column', keys[role], sheet.cells)}")
        if role in keys and column in roles.values():
            raise InputError(f"{sheet.path}: the column '{column}' cannot be two of {', '.join(ROLES)}. Name it once.")
        if column is not None and column not in roles.values():
            roles[role] = column
    for role in roles.keys() & fields.keys():
        if len(set(sheet.cells[roles[role]]) - {""}) > 1:
            raise InputError(f"{sheet.path} holds more than one {role}. Put * in place of {{{role}}} in the pattern.")
        sheet.cells = sheet.cells.drop(columns=roles.pop(role))
    return roles


def read_rows(sheet: Sheet, roles: Roles) -> pd.DataFrame:
    """Return a sheet's rows with a column for each of its roles, and with `where`, `episodes` and `other_columns`."""
    others = [column for column in sheet.cells if column not in roles.values()]
    rows = pd.DataFrame({"where": sheet.cells.index, "other_columns": quoted(others)}, index=sheet.cells.index)
    for column in others:
        if column == sheet.cells.columns[0] or INDEX_OR_COMMENT.fullmatch(column):
            labels = sheet.cells[sheet.column(column)].drop_duplicates()
            summaries = labels[labels.map(is_summary)]
            if 0 < len(summaries) < len(labels):
                raise InputError(f"{summaries.index[0]}: '{summaries.iloc[0]}' starts a summary row. Remove that row.")
    for role, column in roles.items():
        cells = sheet.cells[column]
        rows[role] = sheet.numbers(cells) if role in ("step", "score") else cells.where(cells != "")
        if role != "score" and rows[role].isna().any():
            raise InputError(f"{rows[role].isna().idxmax()}: the {role} is missing from '{column}'. Fill it in.")
    rows["episodes"] = "score" in roles and _has_episodes(sheet, roles["score"])
    for column in others:
        if {"step", "score"} <= roles.keys() and TASK_LIKE.fullmatch(column) and _interleave(rows, sheet.cells[column]):
            raise InputError(
                f"{sheet.path}: a run has scores for more than one '{column}'. To average over them, add "
                f"task={column}. Otherwise keep the rows of one."
            )
    return rows


def _has_episodes(sheet: Sheet, score: str) -> bool:
    """Say whether each row is one episode, going by the score's name or by a column that counts episodes."""
    counter = sheet.column("episode", "episodes", "ep", "episode_id", "episode_idx")
    is_counted = counter and (pd.to_numeric(sheet.cells[counter], errors="coerce").diff() == 1).mean() > 0.8
    return is_episode_score(score) or bool(is_counted and not AVERAGE.search(score))


def is_episode_score(name: str) -> bool:
    """Say whether a score is named like that of a single episode, as CleanRL's `charts/episodic_return` is."""
    return bool(re.search(r"\b(episodic|episode|ep)\b", words(name)) and not AVERAGE.search(name))


def _interleave(rows: pd.DataFrame, labels: pd.Series) -> bool:
    """Say whether two labels cover the same steps of a run. In a curriculum they come one after another instead."""
    run = [role for role in ("arm", "seed", "task", "episodes") if role in rows]
    spans = rows.assign(label=labels).dropna().groupby([*run, "label"]).step.agg(["min", "max"]).sort_values("min")
    return bool((spans["min"] <= spans["max"].groupby(run).shift()).any())


def is_summary(name: str, others: Collection[str] = ()) -> bool:
    """Say whether a label is like `Std dev` or `95% CI`, or like `PPO mean` where `PPO` is among the `others`."""
    if not _STATISTICS.search(words(name)):
        return False
    stem = _QUALIFIERS.sub("", _STATISTICS.sub("", words(name))).split()
    other_stems = (_STATISTICS.sub("", words(other)).split() for other in others if other != name)
    return all(map(str.isdigit, stem)) or stem in other_stems


def summary_seeds(places: Mapping[str, str]) -> set[str]:
    """Return the seeds, such as `mean`, that label a summary. `places` says where each seed is, for a message."""
    summaries = {seed for seed in places if is_summary(seed) or words(seed) in _AGGREGATES}
    numbered = {seed for seed in places if re.fullmatch(r"[^\W\d]*\W?\d+(\.0)?", seed)} - summaries
    others = sorted(places.keys() - summaries - numbered)
    for seed in others if len(numbered) >= max(2, len(others)) else []:
        if _STATISTICS.search(words(seed)):
            summaries.add(seed)
        elif not re.search(r"\d", seed):  # such as a mean in another language
            raise InputError(
                f"{places[seed]}: the other runs are numbered, so '{seed}' may be a summary of them. "
                "Remove it or, if it is a run, give it a number."
            )
    return summaries
