"""Reads a table of several runs. A column, the path or `layout=` names the runs; they are never guessed.

The steps of one log, taken for runs, would give a tiny p for no difference at all.
"""

import math
import re
from pathlib import Path

import pandas as pd

from turnlab.errors import InputError, unknown
from turnlab.logs import columns, path_patterns
from turnlab.logs.columns import INDEX_OR_COMMENT, Keys, Roles, is_summary, quoted, words
from turnlab.logs.path_patterns import Fields
from turnlab.logs.sheets import Sheet, is_number, read_sheet

MAX_RUNS_WITHOUT_LAYOUT = 20  # a longer JSON list, or episodes with more seeds, may be the log of one run
_RUN_NAME = re.compile(r"(?i)(?:(?P<arm>.+?)[-_ /.,:(]+)?(?:seed|run|trial|rep|s)[-_ =:#]*(?P<seed>\d+)\)?")
_STEP = r"((total|global|env|num|n) )?(epoch|episode|step|timestep|iter|iteration|update|frame)s?"
_STEP_OR_RUN_ID = re.compile(rf"{_STEP}|(run|trial|rep)( ?id)?|id|no")
_METRIC = re.compile(
    r"\b((train|eval|val|test|mean|avg|final|episodic|episode|ep|total|rollout) )*"
    r"(loss|losses|reward|return|score|acc|accuracy|success|success rate|win rate|value|time|r|length|kl|entropy|"
    rf"lr|grad norm|perplexity|{_STEP})s?( mean)?\b"
)


def read_table(path: Path, keys: Keys, fields: Fields) -> tuple[pd.DataFrame, str]:
    """Return a row for each score, and a line that says how the file was read. `fields` is what its path gives."""
    sheet, keys, layout = read_sheet(path), dict(keys), keys.get("layout")
    if sheet.cells.empty:
        raise InputError(f"{path} has no scores. It needs a header, and at least one row under it.")
    for column in sheet.cells:
        sheet.column(column)  # refuses a name that two columns have
    pattern = keys.pop("arm") if "{" in keys.get("arm", "") else None
    metric = _unpack_wandb_chart(sheet, keys) if layout in (None, "transposed") else None
    roles = columns.find_roles(sheet, keys, fields)
    dropped = _drop_summary_rows(sheet, roles)
    free = [column for column in sheet.cells if column not in roles.values() and not INDEX_OR_COMMENT.fullmatch(column)]
    known = roles.keys() | fields.keys()
    has_run_names = bool(metric or pattern or any(map(_RUN_NAME.fullmatch, free))) and not known & {"seed", "score"}
    chosen = layout or ("transposed" if has_run_names else "long" if "score" in roles else "wide")
    if pattern and (chosen != "transposed" or "arm" in known):
        raise InputError(f"{path}: arm= can be a pattern only where each column is a run. Name a column instead.")
    for role in known & {"long": set(), "wide": {"score"}, "transposed": {"score", "seed"}}[chosen]:
        raise InputError(f"{path} has a column for the {role}, so it cannot have layout={layout}. Leave layout= out.")

    if chosen == "long":
        rows, score_columns = _long_rows(sheet, roles, known, layout), {}
    else:
        if chosen == "wide":
            score_columns = _wide_columns(sheet, free, known, layout)
        else:
            score_columns = _run_columns(sheet, roles, free, known, pattern, are_runs=bool(layout or metric))
        rows = columns.read_rows(sheet, roles).assign(episodes=columns.is_episode_score(metric or ""))
    rows = rows.assign(**fields, log=str(path))
    if "seed" not in known and chosen != "transposed":
        rows["seed"] = _implied_seeds(sheet, rows, list(score_columns) or [roles["score"]], layout)
    if score_columns:
        rows = _melt(sheet, rows, score_columns, keep_empty=chosen == "transposed" and "arm" not in roles)
    sizes = rows.arm.value_counts()
    for arm in sizes.index:
        if "arm" in roles and sizes[arm] <= max(1, len(score_columns)) and is_summary(arm, sizes.index):
            raise InputError(f"{(rows.arm == arm).idxmax()}: '{arm}' may be a summary. Remove or rename it.")

    how = [f"a W&B chart of '{metric}'" if metric else chosen]
    how += [f"{role} {name}, from its path" for role, name in fields.items()]
    how += [f"{role} in '{column}'" for role, column in roles.items()] + dropped
    how += [f"'{column}' is {columns.described(meaning)}" for column, meaning in score_columns.items()]
    if ignored := [column for column in free if column not in score_columns and column not in roles.values()]:
        how.append(f"ignored {quoted(ignored)}")
    runs = len(rows[["arm", "seed"]].drop_duplicates())
    return rows.assign(**fields), f"{path}: {'; '.join(how)}; {runs} {'run' if runs == 1 else 'runs'}."


def _unnamed_runs(sheet: Sheet, cause: str) -> InputError:
    """Make the error for a table that does not name its runs, which lists every way to name them."""
    return InputError(
        f"{sheet.path} does not say which runs it holds: {cause}. Its columns are {quoted(sheet.cells)}.\n"
        "- Name the columns that it has, with arm=COLUMN, seed=COLUMN, score=COLUMN, task=COLUMN and step=COLUMN.\n"
        "- If each row is a training run, add layout=long; or add layout=wide, if each column is an arm or a task.\n"
        "- If each column is a run, add layout=transposed, or a pattern of their names, such as arm='{arm}_{seed}'.\n"
        f"- If the file is the log of one run, give a pattern, such as 'logs/{{arm}}/{{seed}}/{sheet.path.name}'."
    )


def _unpack_wandb_chart(sheet: Sheet, keys: dict[str, str]) -> str | None:
    """Cut a W&B chart down to its x axis and a column for each run, and return its metric. Leave other sheets alone.

    Each line of a chart has the column `RUN - METRIC`, and the same with `__MIN` and `__MAX`.
    """
    cells = sheet.cells
    axes = [name for name in cells if " - " not in name and not INDEX_OR_COMMENT.fullmatch(name)]
    lines = [name for name in cells if " - " in name and not name.endswith(("__MIN", "__MAX", " - _step"))]
    has_bounds, steps = any(name.endswith("__MIN") for name in cells), [*columns.ROLES["step"], keys.get("step")]
    if len(axes) != 1 or not lines or not (has_bounds or axes[0].casefold() in steps):
        return None
    metrics = {name.rpartition(" - ")[2].casefold(): name.rpartition(" - ")[2] for name in lines}
    if "score" not in keys and len(metrics) > 1:
        raise InputError(f"{sheet.path} charts {quoted(metrics.values())}. Choose one with score=METRIC.")
    score = keys.pop("score", min(metrics)).casefold()
    if score not in metrics:
        raise InputError(f"{sheet.path}: {unknown('metric', score, metrics.values())}")
    runs = {name: name.rpartition(" - ")[0] for name in lines if name.casefold().endswith(f" - {score}")}
    for name, run in runs.items():
        is_averaged = not cells.get(f"{name}__MIN", cells[name]).equals(cells.get(f"{name}__MAX", cells[name]))
        if is_averaged and (": " in run or not re.search(r"\d", run)):  # as in `Group: ppo` or `lr: 0.1`
            raise InputError(
                f"{sheet.path}: '{run}' is an average over a group of runs, whose separate scores are not in the file. "
                "Turn grouping off in W&B, and export the chart again."
            )
    keys.setdefault("step", axes[0])
    sheet.cells = cells[[*axes, *runs]].rename(columns=runs)
    return metrics[score]


def _drop_summary_rows(sheet: Sheet, roles: Roles) -> list[str]:
    """Drop the rows whose seed or task labels a summary, and return phrases that say which."""
    dropped = []
    for role in sorted(roles.keys() & {"seed", "task"}):
        labels = sheet.cells[roles[role]]
        places = {label: place for place, label in labels.drop_duplicates().items() if label}
        summaries = columns.summary_seeds(places) if role == "seed" else set(filter(is_summary, places))
        if summaries and (role == "seed" or len(places) > len(summaries)):
            sheet.cells = sheet.cells[~labels.isin(summaries)]
            dropped.append(f"left out the {role} {quoted(sorted(summaries))}, as a summary")
    if sheet.cells.empty:
        raise InputError(f"{sheet.path} has only summaries, such as means. Give the score of each run.")
    return dropped


def _long_rows(sheet: Sheet, roles: Roles, known: set[str], layout: str | None) -> pd.DataFrame:
    """Return the rows of a table that has one column of scores."""
    for role in sorted({"arm", "score"} - known):
        raise _unnamed_runs(sheet, f"it has no {role} column")
    if "seed" not in known and ("task" in roles or not (layout or "step" in roles)):
        raise _unnamed_runs(sheet, "it needs a seed column")
    if "step" in roles:  # a log also has rows for other metrics; a run with no score keeps one row, and so fails
        cells = sheet.cells[(sheet.cells[[roles["step"], roles["score"]]] != "").any(axis=1)]
        is_scored = cells[roles["score"]] != ""
        runs = is_scored.groupby([cells[roles[role]] for role in roles.keys() & {"arm", "seed"}] or is_scored * 0)
        sheet.cells = cells[is_scored | (~runs.transform("any") & (runs.cumcount() == 0))]
    rows = columns.read_rows(sheet, roles)
    many_seeds = "seed" in roles and rows.seed.nunique() > MAX_RUNS_WITHOUT_LAYOUT
    if many_seeds and rows.episodes.any() and not (layout or "step" in roles):
        raise _unnamed_runs(sheet, "it has episodes, so its seeds may be those of episodes")
    return rows


def _wide_columns(sheet: Sheet, free: list[str], known: set[str], layout: str | None) -> dict[str, Fields]:
    """Return the arm that each column of a wide table holds or, if the arm is already known, the task."""
    role = "task" if "arm" in known else "arm"
    if role == "arm" and all(map(is_number, free)):
        raise _unnamed_runs(sheet, "it needs a header that names each arm, such as PPO or lr=0.001")
    if role in known or not free:
        raise _unnamed_runs(sheet, "it has no score column")
    if role == "task":  # JSON that maps each task to its runs' scores is how they are kept for rliable
        is_clear = sheet.from_lists and len(sheet.cells) <= MAX_RUNS_WITHOUT_LAYOUT and "step" not in known
        is_clear = is_clear and not any(_METRIC.search(words(name)) for name in free)
    else:
        is_clear = "seed" in known and not sheet.from_lists and not any(_METRIC.fullmatch(words(name)) for name in free)
    for number, (name, cells) in enumerate(sheet.cells.items(), 1):
        if name.startswith("Unnamed: ") and number > 1 and not cells.str.fullmatch(r"\d*|[^-+.\d].*").all():
            raise InputError(f"{sheet.path}: column {number} has scores and no name. Name it in the header.")
    if sheet.from_lists and "key" in free:
        raise InputError(
            f"{sheet.path}: if the outer keys are arms, add arm=key layout=wide. If tasks, add task=key layout=wide."
        )
    for name in free:
        is_text = sheet.cells[name].str.fullmatch(r"(?i)(?!(nan?|n/a|null|none)$)[^\W\d].*").all()
        if is_text or ("seed" not in known and _STEP_OR_RUN_ID.fullmatch(words(name))):
            raise _unnamed_runs(sheet, f"'{name}' does not look like the scores of one {role}")
        if is_summary(name, free) and not (layout and "seed" in known):
            raise InputError(f"{sheet.path}: the column '{name}' may be a summary. Remove or rename it.")
    if not (layout or is_clear):
        raise _unnamed_runs(sheet, "its rows may be runs, or the steps of one run")
    return {name: {role: name} for name in free}


def _run_columns(
    sheet: Sheet, roles: Roles, free: list[str], known: set[str], pattern: str | None, are_runs: bool
) -> dict[str, Fields]:
    """Return the arm and seed that each column holds. A first column of text is added to `roles`, as the arm."""
    first = sheet.cells.columns[0]
    is_text = first not in roles.values() and not any(map(is_number, sheet.cells[first]))
    if is_text and not ("arm" in known or pattern or _RUN_NAME.fullmatch(first) or columns.TASK_LIKE.fullmatch(first)):
        roles["arm"] = first
    has_arm, runs = "arm" in known or "arm" in roles, {}
    for name in free:
        if name in roles.values() or columns.summary_seeds({name: ""}):
            continue
        found = _RUN_NAME.fullmatch(name)
        parts = path_patterns.match(pattern, name, character=".") if pattern else found and found.groupdict()
        fields = {role: value for role, value in (parts or {}).items() if value and not (role == "arm" and has_arm)}
        if not (has_arm or "arm" in fields) or not (are_runs or fields):
            raise _unnamed_runs(sheet, f"the arm and seed of the column '{name}' are not clear")
        runs[name] = fields | {"seed": fields.get("seed", name)}
    if not runs or columns.summary_seeds({fields["seed"]: str(sheet.path) for fields in runs.values()}):
        raise InputError(f"{sheet.path} has summaries in place of single runs. Keep only the columns of runs.")
    return runs


def _implied_seeds(sheet: Sheet, rows: pd.DataFrame, score_columns: list[str], layout: str | None) -> list[str] | str:
    """Return seeds for a table that has none: each row is a run or, with steps, each arm has one run."""
    by_arm = rows.groupby([role for role in ("arm", "task", "log") if role in rows], sort=False)
    if "step" in rows:
        goes_back = by_arm.step.diff() <= 0
        if goes_back.any():
            raise _unnamed_runs(sheet, f"at {goes_back.idxmax()}: the steps start again, so it needs a seed column")
        return str(sheet.path) if layout else "1"
    if "task" in rows and rows.task.nunique() > 1:
        raise _unnamed_runs(sheet, "it has tasks, so it needs a seed column")
    # Spreadsheets often end with a mean that has no label, and perhaps a deviation under it.
    series = [sheet.numbers(sheet.cells[column][arm.index]).dropna() for _, arm in by_arm for column in score_columns]
    for row in (-1, -2, -3):
        if math.prod(_chance_of_matching_mean(scores[row:][:1].sum(), scores[:row]) for scores in series) < 1e-3:
            cause = "this is the mean of the scores above. Remove it or, if it is a run, add a seed column."
            raise InputError(f"{series[0].index[row]}: {cause}")
    return [f"{sheet.path}#{number + 1}" for number in range(len(rows))]


def _chance_of_matching_mean(score: float, above: pd.Series) -> float:
    """Return the chance that a real score equals the rounded mean of the rows above; infinity if this one differs."""
    digit = 10.0 ** -len(f"{score:.9g}".partition(".")[2])
    if len(above) < 2 or abs(score - above.mean()) > 0.51 * digit:
        return math.inf
    return float(digit / max(digit, math.sqrt(2 * math.pi) * above.std()))  # a normal density, at its mean


def _melt(sheet: Sheet, rows: pd.DataFrame, score_columns: dict[str, Fields], keep_empty: bool) -> pd.DataFrame:
    """Return a row for each filled cell of the score columns. With `keep_empty`, an empty column is a failed run."""
    parts = []
    for name, fields in score_columns.items():
        part = rows.assign(**fields, score=sheet.cells[name], log=f"{sheet.path}, '{name}'", other_columns="")
        parts.append(part[:1] if keep_empty and not any(part.score) else part[part.score != ""])
    melted = pd.concat(parts)
    return melted.assign(score=sheet.numbers(melted.score))
