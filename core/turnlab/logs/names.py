"""The names of columns and rows: which column has each role, and which labels cannot be those of arms or runs."""

import re
from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from turnlab.errors import InputError, unknown
from turnlab.logs.sheets import Sheet

Keys = Mapping[str, str]  # what the user said: a column's name for any role, `layout` and `last`
# The columns that have a role without being named. Steps are as in most trainers, W&B, Lightning and Stable-Baselines3.
ROLES = {"arm": ["arm"], "seed": ["seed"], "task": ["task"], "score": ["score"]}
ROLES["step"] = ["step", "_step", "global_step", "time/total_timesteps"]
IGNORED = re.compile(r"#|index|idx|row|unnamed: \d+|__index_level_\d+__|(note|remark|comment)s?", re.IGNORECASE)
PARTS = re.compile(r"(task|env|environment|game|dataset|benchmark|split|tag|metric|mode|phase)(.?(id|name))?", re.I)

_STATISTICS = re.compile(
    r"\b(means?|averages?|avg|median|iqm|total|overall|std|stdev|stddev|stderr|sd|se|sem|ci|deviation|variance|iqr)\b|±"
)
_FILLERS = re.compile(r"\b(standard|dev|error|err|of|over|seeds|runs|tasks|n|grand|score)\b")
EXTREMES = re.compile(r"\b(sum|all|min|max|minimum|maximum|best|worst|count)\b")
AVERAGE = re.compile(r"mean|avg|average|rate", re.IGNORECASE)  # in the name of a score over many episodes


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(f"'{name}'" for name in names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def described(fields: Keys) -> str:
    return ", ".join(f"{role} {name}" for role, name in fields.items())


def words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|±", name.casefold()))


def find_roles(sheet: Sheet, keys: Keys, fields: Keys) -> dict[str, str]:
    """Return the column of each role that the sheet has, leaving out the `fields` that its path gives."""
    found: dict[str, str] = {}
    for role in sorted(ROLES, key=lambda role: role not in keys):  # a name that the user gives wins over a default
        column = sheet.column(*([keys[role]] if role in keys else ROLES[role]))
        if role in keys and column is None:
            raise InputError(f"{sheet.path}: {unknown(f'{role} column', keys[role], sheet.cells)}")
        if role in keys and column in found.values():
            raise InputError(f"{sheet.path}: one column cannot be two of {', '.join(ROLES)}.")
        if column is not None and column not in found.values():
            found[role] = column
    for role in found.keys() & fields.keys():
        if len(set(sheet.cells[found[role]]) - {""}) > 1:
            raise InputError(f"{sheet.path} holds more than one {role}. Put * in place of {{{role}}} in the pattern.")
        sheet.cells = sheet.cells.drop(columns=found.pop(role))
    return found


def labels(sheet: Sheet, found: Keys) -> pd.DataFrame:
    """Return the arm, seed, task and step of each row, as far as the sheet has them, and its place as `where`."""
    for column in sheet.cells:
        if column not in found.values() and (column == sheet.cells.columns[0] or IGNORED.fullmatch(column)):
            cells = sheet.cells[column]
            summaries = cells.isin([label for label in cells.unique() if is_summary(label)])
            if summaries.any() and not summaries.all():
                place = summaries.idxmax()
                raise InputError(f"{place}: '{cells[place]}' starts a summary, which is no run. Remove that row.")
    rows = pd.DataFrame({"where": sheet.cells.index}, index=sheet.cells.index)
    for role in found.keys() - {"score"}:
        cells = sheet.cells[found[role]]
        rows[role] = sheet.numbers(cells) if role == "step" else cells.where(cells != "")
        if rows[role].isna().any():
            raise InputError(f"{rows[role].isna().idxmax()}: the {role} is missing from '{found[role]}'.")
    return rows


def scored(sheet: Sheet, found: Keys) -> pd.DataFrame:
    """Return `labels` with the score, for a sheet that has a column of scores."""
    rows = labels(sheet, found).assign(score=sheet.numbers(sheet.cells[found["score"]]))
    counter = sheet.cells.get(sheet.column("episode", "episodes", "ep", "episode_id", "episode_idx"), rows.score[:0])
    numbered = (pd.to_numeric(counter, errors="coerce").diff() == 1).mean() > 0.8
    rows["episodes"] = (numbered and not AVERAGE.search(found["score"])) or is_of_episode(found["score"])
    for column in sheet.cells:
        if "step" in found and column not in found.values() and PARTS.fullmatch(column):
            parts = rows.assign(part=sheet.cells[column]).dropna().sort_values("step", kind="stable")
            series = parts.groupby([parts.get(role, parts.episodes) for role in ("arm", "seed", "task")])
            # The parts of a curriculum come one after another. Any others would be mixed into one curve.
            if any(_are_mixed(own.part, own.step) for _, own in series):
                raise InputError(
                    f"{sheet.path}: a run has scores for more than one '{column}'. To average over them, add "
                    f"task={column}. Otherwise keep the rows of one."
                )
    return rows


def _are_mixed(parts: pd.Series, steps: pd.Series) -> bool:
    changes = parts != parts.shift()
    return bool(changes.sum() > parts.nunique() or (changes & (steps.diff() == 0)).any())


def is_summary(name: str, others: Collection[str] = ()) -> bool:
    """Say whether a name is like `Std dev` or `95% CI`, or like `PPO mean` where `PPO` is among the `others`."""
    if not _STATISTICS.search(words(name)):
        return False
    stem = _FILLERS.sub("", _STATISTICS.sub("", words(name))).split()
    kin = (_STATISTICS.sub("", words(other)).split() for other in others if other != name)
    return all(map(str.isdigit, stem)) or stem in kin


def summaries_among(seeds: Mapping[str, str]) -> set[str]:
    """Return the seeds that name a summary, and no run. Each comes with its place, for a message."""
    found = {seed for seed in seeds if is_summary(seed) or EXTREMES.fullmatch(words(seed))}
    numbered = [seed for seed in seeds if re.fullmatch(r"[^\W\d]*\W?\d+(\.0)?", seed) and seed not in found]
    others = sorted(seeds.keys() - found.union(numbered))
    if len(numbered) >= max(2, len(others)):
        for seed in others:
            if _STATISTICS.search(words(seed)):
                found.add(seed)
            elif not re.search(r"\d", seed):  # such as a mean in another language
                raise InputError(
                    f"{seeds[seed]}: the other runs are numbered, so '{seed}' may be a summary of them. "
                    "Remove it or, if it is a run, give it a number."
                )
    return found


def is_of_episode(score: str) -> bool:
    """Say whether a score's name is that of a single episode's, as CleanRL's `charts/episodic_return` is."""
    return bool(re.search(r"\b(episodic|episode|ep)\b", words(score)) and not AVERAGE.search(score))
