"""Reads a table of several runs. A column, the path or `layout=` names the runs; they are never guessed.

The steps of one log, taken for runs, would give a tiny p for no difference at all.
"""

import math
import re
import shlex

import pandas as pd

from turnlab.errors import InputError, unknown
from turnlab.logs import names
from turnlab.logs.names import Keys, described, listed
from turnlab.logs.patterns import Template
from turnlab.logs.sheets import MISSING, Sheet, is_number

MAX_PLAIN_RUNS = 20  # more than these in a JSON list, or seeds of episodes, may be one run's, and so need `layout=`
_RUN = re.compile(r"(?:(?P<arm>.+?)[-_ /.,:(]+)?(?:seed|run|trial|rep|s)[-_ =:#]*(?P<seed>\d+)\)?", re.IGNORECASE)
_COUNTER = re.compile(r"((total|global|env|num|n) )?(epoch|episode|step|timestep|iter|iteration|update|frame)s?")
_MEASURE = re.compile(
    r"\b((train|eval|val|test|mean|avg|final|episodic|episode|ep|total|rollout) )*"
    rf"(loss|losses|reward|return|score|acc|accuracy|success|success rate|win rate|value|time|r|length|kl|entropy|"
    rf"lr|grad norm|perplexity|{_COUNTER.pattern})s?( mean)?\b"
)

Columns = dict[str, dict[str, str]]  # for each column of scores, what its name says: the arm, seed or task


class UnnamedRuns(InputError):
    """The file may be the log of one run. The caller knows the other files, and adds a pattern for them."""


def read_table(sheet: Sheet, keys: Keys, fields: Keys) -> tuple[pd.DataFrame, str]:
    """Return a row for each score, and a line that says how the file was read. `fields` is what its path says."""
    for column in sheet.cells:
        sheet.column(column)  # refuses a name that two columns have
    pattern = keys["arm"] if "{" in keys.get("arm", "") else None
    keys = {name: value for name, value in keys.items() if not (name == "arm" and pattern)}
    metric = _wandb_metric(sheet, keys) if keys.get("layout", "transposed") == "transposed" else None
    found = names.find_roles(sheet, keys, fields)
    how = [f"{role} {name}, from its path" for role, name in fields.items()]
    how += [f"{role} in '{column}'" for role, column in found.items()] + _drop_summaries(sheet, found)
    free = [column for column in sheet.cells if column not in found.values() and not names.IGNORED.fullmatch(column)]
    known, layout = found.keys() | fields.keys(), keys.get("layout")
    by_name = bool(metric or pattern or any(map(_RUN.fullmatch, free))) and not known & {"seed", "score"}
    chosen = layout or ("transposed" if by_name else "long" if "score" in found else "wide")
    if pattern and (chosen != "transposed" or "arm" in known):
        raise InputError(f"{sheet.path}: arm= can be a pattern only where each column is a run. Name a column.")
    if clash := known & {"long": set(), "wide": {"score"}, "transposed": {"score", "seed"}}[chosen]:
        raise InputError(f"{sheet.path} has a column for the {min(clash)}, so it cannot have layout={layout}.")

    columns: Columns = {}
    if chosen == "transposed":
        columns = _runs(sheet, found, free, known, pattern, sure=bool(layout or metric))
    elif chosen == "wide":
        columns = _arms(sheet, free, known, sure=bool(layout))
    elif lacking := [role for role in ("arm", "score") if role not in known]:
        role = lacking[0]
        raise UnnamedRuns(f"{sheet.path} has no {role} column. Name it with {role}=COLUMN: {listed(sheet.cells)}.")
    elif "seed" not in known and ("task" in found or not (layout or "step" in found)):
        rows_are_runs = "" if "task" in found else " If each row is a training run of its own, add layout=long."
        raise UnnamedRuns(
            f"{sheet.path} needs a seed column, which says whose run each row is. Name it with seed=COLUMN: "
            f"{listed(sheet.cells)}. For steps in training, add step=COLUMN.{rows_are_runs}"
        )
    elif "step" in found:
        _drop_unscored(sheet, found)
    rows = (names.labels if columns else names.scored)(sheet, found).assign(**fields, log=str(sheet.path))
    if "seed" not in known and chosen != "transposed":
        rows["seed"] = _numbered(sheet, rows, list(columns) or [found["score"]], layout)
    if columns:
        rows = _melted(sheet, rows, columns, silent_fail=chosen == "transposed" and "arm" not in found).assign(**fields)
        how.append("; ".join(f"'{name}' is {described(own)}" for name, own in columns.items()))
    if ignored := [column for column in free if column not in columns and column not in found.values()]:
        how.append(f"ignored {listed(ignored)}")
    sizes = rows.arm.value_counts() if "arm" in found else pd.Series(dtype=int)
    for arm in sizes.index[sizes <= max(1, len(columns))]:
        if names.is_summary(arm, sizes.index):
            raise InputError(
                f"{rows['where'][rows.arm == arm].iloc[0]}: '{arm}' may be a summary. Remove or rename it."
            )
    if not (layout or columns or "step" in rows) and rows.episodes.any() and rows.seed.nunique() > MAX_PLAIN_RUNS:
        raise UnnamedRuns(f"{sheet.path} has episodes. If each seed is a training run of its own, add layout=long.")
    rows = rows.assign(others=listed(ignored), episodes=rows.get("episodes", names.is_of_episode(metric or "")))
    runs = len(rows[["arm", "seed"]].drop_duplicates())
    kind = f"a W&B chart of '{metric}'" if metric else chosen
    return rows, f"{sheet.path}: {'; '.join([kind, *how])}; {runs} run{'s' * (runs != 1)}."


def _wandb_metric(sheet: Sheet, keys: dict[str, str]) -> str | None:
    """Cut a W&B chart down to its x axis and a column for each run, and return its metric. Leave other sheets alone.

    Each line of a chart has the column `RUN - METRIC`, and the same with `__MIN` and `__MAX`.
    """
    cells = sheet.cells
    axes = [name for name in cells if " - " not in name and not names.IGNORED.fullmatch(name)]
    lines = [name for name in cells if " - " in name and not name.endswith(("__MIN", "__MAX", " - _step"))]
    bounded = any(name.endswith("__MIN") for name in cells)
    if len(axes) != 1 or not lines or not (bounded or axes[0].casefold() in [*names.ROLES["step"], keys.get("step")]):
        return None
    metrics = {(metric := name.rpartition(" - ")[2]).casefold(): metric for name in lines}
    if "score" not in keys and len(metrics) > 1:
        raise InputError(f"{sheet.path} charts {listed(metrics.values())}. Choose one with score=METRIC.")
    if (score := keys.pop("score", min(metrics)).casefold()) not in metrics:
        raise InputError(f"{sheet.path}: {unknown('metric', score, metrics.values())}")
    runs = {name: name.rpartition(" - ")[0] for name in lines if name.casefold().endswith(f" - {score}")}
    for name, run in runs.items():
        averaged = not cells.get(f"{name}__MIN", cells[name]).equals(cells.get(f"{name}__MAX", cells[name]))
        if averaged and (": " in run or not re.search(r"\d", run)):  # as in `Group: ppo` or `lr: 0.1`
            raise InputError(
                f"{sheet.path}: '{run}' is an average over a group of runs, whose own scores are not in the file. "
                "Turn grouping off in W&B, and export the chart again."
            )
    keys.setdefault("step", axes[0])
    sheet.cells = cells[[*axes, *runs]].rename(columns=runs)
    return metrics[score]


def _drop_summaries(sheet: Sheet, found: Keys) -> list[str]:
    """Drop the rows whose seed or task is a summary, and say which."""
    cells, dropped = sheet.cells, []
    for role in sorted(found.keys() & {"seed", "task"}):
        places = {label: place for place, label in cells[found[role]].drop_duplicates().items() if label}
        summaries = names.summaries_among(places) if role == "seed" else set(filter(names.is_summary, places))
        if summaries and (role == "seed" or len(places) > len(summaries)):
            cells = cells[~cells[found[role]].isin(summaries)]
            dropped.append(f"left out the {role} {listed(sorted(summaries))}, as a summary")
    if cells.empty:
        raise InputError(f"{sheet.path} has no scores of single runs.")
    sheet.cells = cells
    return dropped


def _drop_unscored(sheet: Sheet, found: Keys) -> None:
    """Drop the rows that a log has for other measures. A run with no score at all keeps one, and so fails."""
    cells = sheet.cells[(sheet.cells[[found["step"], found["score"]]] != "").any(axis=1)]
    filled = cells[found["score"]] != ""
    runs = filled.groupby([cells[found[role]] for role in found.keys() & {"arm", "seed"}] or filled * 0)
    sheet.cells = cells[filled | (~runs.transform("any") & (runs.cumcount() == 0))]


def _arms(sheet: Sheet, free: list[str], known: set[str], sure: bool) -> Columns:
    """Name the columns of a wide table, which are arms or, if the arm is known, tasks."""
    role = "task" if "arm" in known else "arm"
    if all(map(is_number, free)) and role == "arm":
        hint = "If each row is an arm, add layout=transposed."
        raise InputError(f"{sheet.path} needs a header that names each arm, such as PPO or lr=0.001. {hint}")
    if role in known or not free:
        raise InputError(f"{sheet.path} has no score column. Name it with score=COLUMN: {listed(free)}.")
    if role == "task":  # JSON that maps each task to its runs' scores is how they are kept for rliable
        plain = sheet.lists and len(sheet.cells) <= MAX_PLAIN_RUNS and "step" not in known
        plain = plain and not any(_MEASURE.search(names.words(name)) for name in free)
    else:
        plain = "seed" in known and not sheet.lists and not any(_MEASURE.fullmatch(names.words(name)) for name in free)
    for name, cells in sheet.cells.items():
        whole = cells.str.fullmatch(r"\d*|[^-+.\d].*").all()
        if name.startswith("Unnamed: ") and not whole and name != sheet.cells.columns[0]:
            raise InputError(f"{sheet.path}: column {sheet.cells.columns.get_loc(name) + 1} has values and no name.")
        if name in free and whole and "seed" not in known and re.fullmatch(r"(run|trial|rep)(.?id)?|id|no", name, re.I):
            raise InputError(
                f"{sheet.path}: if '{name}' names the runs, add seed={shlex.quote(name)}. If each row is an arm, add "
                "layout=transposed. If the column is an arm, rename it."
            )
    stepless = not known & {"seed", "step"}
    counters = [name for name in free if stepless and _COUNTER.fullmatch(names.words(name))]
    texts = [name for name in free if not any(map(is_number, sheet.cells[name]))]
    texts = [name for name in texts if not set(sheet.cells[name].str.casefold()) <= MISSING]
    if texts or counters or not (sure or plain):
        way = f"If each column is one {role} and each row a training run of its own, add layout=wide."
        if texts == ["key"] and sheet.lists:
            way = "If the outer keys are arms, add arm=key layout=wide. If they are tasks, add task=key layout=wide."
        elif texts:
            way = f"If each other column is a run, add {role}={shlex.quote(texts[0])} layout=transposed."
        elif counters or ("step" in known and "seed" not in known):
            step = f"step={shlex.quote(counters[0])} " if counters else ""
            way = f"If each column is one {role} of one run, add {step}layout=wide."
            way += " If each is a run, give a pattern of their names, such as arm='{arm}_{seed}'."
        raise UnnamedRuns(
            f"{sheet.path} does not name its runs. It has {listed(free)}. If one column has the scores, name it with "
            f"score=COLUMN{', and arm=COLUMN' * (role == 'arm')}. {way}"
        )
    for name in free:
        if names.is_summary(name, free) and not (sure and "seed" in known):
            raise InputError(f"{sheet.path}: the column '{name}' may be a summary. Remove or rename it.")
    return {name: {role: name} for name in free}


def _runs(
    sheet: Sheet, found: dict[str, str], free: list[str], known: set[str], pattern: str | None, sure: bool
) -> Columns:
    """Name the columns of a table that has one for each run. A first column of text is added to `found`, as the arm."""
    first = sheet.cells.columns[0]
    labelled = first not in found.values() and not any(map(is_number, sheet.cells[first]))
    if labelled and "arm" not in known and not (pattern or _RUN.fullmatch(first) or names.PARTS.fullmatch(first)):
        found["arm"] = first
    has_arm, columns = "arm" in known | found.keys(), {}
    for name in free:
        if name in found.values() or names.is_summary(name) or names.EXTREMES.fullmatch(names.words(name)):
            continue
        match = _RUN.fullmatch(name)
        own = Template(pattern, within=".").match(name) if pattern else match and match.groupdict()
        own = {role: value for role, value in (own or {}).items() if value and not (role == "arm" and has_arm)}
        if not (has_arm or "arm" in own) or not (sure or pattern or own):
            raise InputError(
                f"{sheet.path}: the arm and seed of the column '{name}' are not clear. If it is no run, name it with "
                "arm=, task= or step=, or remove it. Otherwise give a pattern that fits every run's name, such as "
                "arm='{arm}_{seed}', where * stands for any text; or put {arm} in the path, with layout=transposed."
            )
        columns[name] = own | {"seed": own.get("seed", name)}
    if not columns or names.summaries_among({own["seed"]: str(sheet.path) for own in columns.values()}):
        raise InputError(f"{sheet.path} has summaries in place of single runs. Keep only the columns of runs.")
    return columns


def _numbered(sheet: Sheet, rows: pd.DataFrame, scores: list[str], layout: str | None) -> list[str] | str:
    """Name the runs of a table without seeds: each row is one or, with steps, each arm has one."""
    by_arm = rows.groupby([rows.get(role, rows.log) for role in ("arm", "task")], sort=False)
    if "step" in rows:
        if (back := by_arm.step.diff() <= 0).any():
            raise InputError(
                f"{back.idxmax()}: the steps start again, so the file needs a seed column. Name it with seed=COLUMN "
                "or, for a file of each run, put {arm} and {seed} in its path."
            )
        return str(sheet.path) if layout else "1"
    if "task" in rows and rows.task.nunique() > 1:
        raise InputError(f"{sheet.path} has tasks, so it needs a seed column. Name it with seed=COLUMN.")
    # Spreadsheets often end with a mean that has no label, and perhaps a deviation under it.
    series = [sheet.numbers(sheet.cells[column][own.index]).dropna() for _, own in by_arm for column in scores]
    for place in (-1, -2, -3):
        if math.prod(_chance_of_mean(own[:place], own[place:][:1]) for own in series) < 1e-3:
            cause = "this is the mean of the scores above. Remove it or, if it is a run, add a seed column."
            raise InputError(f"{series[0].index[place]}: {cause}")
    return [f"{sheet.path}#{number + 1}" for number in range(len(rows))]


def _chance_of_mean(above: pd.Series, shown: pd.Series) -> float:
    """Return how likely a run is to match the mean of those above it, to the digits shown; infinity if it does not."""
    digit = 10.0 ** -len(f"{shown.sum():.9g}".partition(".")[2])
    if len(above) < 2 or abs(shown.sum() - above.mean()) > 0.51 * digit:
        return math.inf
    return float(digit / max(digit, math.sqrt(2 * math.pi) * above.std()))  # a normal density, at its mean


def _melted(sheet: Sheet, rows: pd.DataFrame, columns: Columns, silent_fail: bool) -> pd.DataFrame:
    """Return a row for each filled cell of these columns. With `silent_fail`, an empty column is a failed run."""
    parts = []
    for name, own in columns.items():
        part = rows.assign(**own, score=sheet.cells[name], log=rows.log + f", '{name}'")
        parts.append(part[part.score != ""] if any(part.score) or not silent_fail else part[:1])
    melted = pd.concat(parts)
    return melted.assign(score=sheet.numbers(melted.score))
