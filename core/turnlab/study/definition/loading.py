"""Finds a study file, checks its shape, and applies one of its scales."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.config.command import Command
from turnlab.config.keys import (
    PATHS,
    Settings,
    canonical,
    flatten,
    import_named,
    keys_in,
    layered,
    outside_mixture,
    require,
    study_keys,
)
from turnlab.config.seeds import run_seeds, seed_cap
from turnlab.data.files import read_text
from turnlab.data.yaml_files import parse_yaml
from turnlab.errors import InputError, unknown
from turnlab.plugins import command_files, usercode
from turnlab.policies.config import POLICIES
from turnlab.redaction import known, secrets_in, settings_in_text
from turnlab.store.metrics import is_rate
from turnlab.store.results import COLUMN, Primary
from turnlab.store.snapshots import PACKAGE
from turnlab.study.definition.command import read_command, settings_for
from turnlab.study.definition.entries import arm_or_cell, cell, label, mapping
from turnlab.study.definition.primaries import read_primaries
from turnlab.study.definition.report import REPORT_ENTRIES, Names, Report, read_report
from turnlab.study.definition.search import Search, read_search
from turnlab.study.options import STUDY_OPTIONS

HOME = PACKAGE / "_bundled" if (PACKAGE / "_bundled").is_dir() else PACKAGE.parent.parent  # a wheel, or a checkout
SCALE_ENTRIES = {  # which the study may have, and so may each of its scales
    "command": "A program of your own, which is run in place of turnlab's trainer.",
    "base": "The settings of every arm.",
    "factors": "Each factor with its levels: a key and its values, or a name and each level's settings.",
    "arms": "Extra arms besides the combinations of levels, each with the settings that it adds to the base.",
    "exclude": "Combinations of levels to leave out, such as {algo: ppo, reward.density: sparse}.",
    "seeds": "A count, a list, or auto to add seeds until the primaries are decided. By default 5.",
    "max_seeds": "The most seeds that `seeds: auto` may use. By default 20.",
    "baseline": "The arm, or the levels, that each arm is compared with in exploratory comparisons.",
    "primary": "The comparisons that answer the question.",
    "test_sets": "The sets of tasks on which each run is scored, each with its env, eval and context settings.",
    "search": "What `turnlab search` tunes.",
    "tuned": "The best.yaml of a search, whose settings the arms take.",
    "margin": "The difference within which two arms can be called equivalent, such as 0.05 for 5 points.",
    "threshold": "The validation success for which the report gives the episodes needed to reach it.",
    "report": "The report's headline metric, comparisons, labels and style.",
}
STUDY_ENTRIES = {
    "question": "What the study asks, in one sentence. It is the only required entry.",
    "scales": "Named variants of the study, such as smoke and cpu. Each may hold any of the entries below.",
    **SCALE_ENTRIES,
}
COMMAND_KEYS = {*STUDY_OPTIONS, "from", "out", "launcher", "scratch", "keep", "redo", "detect"} - {"accept"}
DEFAULT_SCALE = "cpu"
AUTO = "auto"
SMOKE: Settings = {"env.max_cut_off": 1}  # that scale only checks the wiring, with models that are hardly trained


@dataclass
class StudyFile:
    """The checked content of a study's file, at one of its scales."""

    name: str
    scale: str
    question: str
    base: Settings
    factors: dict[str, dict[str, Settings]]  # the settings of each level of each factor
    arms: dict[str, Settings]
    exclude: list[dict[str, str]]
    seeds: list[int]  # all that it may use
    auto: bool
    max_seeds: int
    baseline: str | dict[str, str] | None
    test_sets: dict[str, Settings]
    search: Search | None
    tuned: Path | None  # a best.yaml; it need not exist until the search has run
    margin: float | None
    threshold: float | None
    path: Path
    report: Report = field(default_factory=Report)
    primary: list[Primary] = field(default_factory=list)  # as written
    command: Command | None = None

    def valid_keys(self) -> list[str]:
        """List the settings that the study's arms may have."""
        return list(self.command.keys) if self.command else study_keys()


def shipped() -> dict[str, Path]:
    """Return the files of the named studies. One under the current folder hides turnlab's own of that name."""
    folders = [root / kind for root in (HOME, Path.cwd()) for kind in ("studies", "ablations")]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def load(study: str, scale: str | None) -> StudyFile:
    """Read a study by its name or path, and import the user's code that it names."""
    name = study if Path(study).is_file() else study.removeprefix("studies/").removeprefix("ablations/")
    path = Path(study).expanduser() if name.endswith((".yaml", ".yml")) or "/" in name else shipped().get(name)
    if path is None:
        raise unknown("study", study, [*shipped(), *(each.name for each in Path().glob("*.yaml"))])
    text = read_text(path)
    known.update(secrets_in(settings_in_text(text)))  # an error may quote the file
    try:
        content = parse_yaml(text)
        known.update(secrets_in(content))
        file = _read_study(mapping(content, "the study", STUDY_ENTRIES), path, scale)
        if file.command:
            usercode.found[command_files.HOME] = Path(file.command.folder)
        return file
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def name_of(path: Path) -> str:
    """Return a study's name without control characters, since it goes into folder names and batch scripts."""
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", "_", path.stem)


class NoSuchScale(InputError):
    """The study lacks the scale that was asked for. `study=all` skips such a study."""


def _read_study(top: dict[str, Any], path: Path, scale: str | None) -> StudyFile:
    if not isinstance(top.get("question"), str) or not top["question"].strip():
        raise InputError("a study needs a `question`: one sentence on what it asks.")
    scales = mapping(top.get("scales"), "scales") or {DEFAULT_SCALE: None}
    for name in scales:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"the scale '{name}' names a folder, so it may hold only letters, digits, _ . and -.")
        scales[name] = mapping(scales[name], f"scale {name}", SCALE_ENTRIES)
    if scale is None and len(scales) > 1 and DEFAULT_SCALE not in scales:
        raise NoSuchScale(f"it has no {DEFAULT_SCALE} scale. Give scale={' or scale='.join(scales)}.")
    scale = scale or (next(iter(scales)) if len(scales) == 1 else DEFAULT_SCALE)
    if scale not in scales:
        raise NoSuchScale(unknown("scale", scale, scales))
    if not any(layer.get("command") for layer in (top, *scales.values())):
        import_named(top, path.parent)
    # All are read, so that a smoke run also finds a mistyped key in the scale that runs overnight.
    read = {name: _read_scale(top, name, entries, path) for name, entries in scales.items()}
    names = _names_in(list(read.values()))
    for name, study in read.items():
        of_study, of_scale = (mapping(layer.get("report"), "report", REPORT_ENTRIES) for layer in (top, scales[name]))
        names.better = study.command.better if study.command else None
        study.report = read_report(of_study | of_scale, names)
        study.primary = read_primaries((top | scales[name]).get("primary"), names, study.report.plain, study.threshold)
        _above_zero("margin", study.margin, not study.command and is_rate(study.report.plain.metric))
    return read[scale]


def _read_scale(top: dict[str, Any], scale: str, of_scale: dict[str, Any], path: Path) -> StudyFile:
    """Read the study with one scale's entries on top. `report` and `primary` come later: they may name any scale's."""
    entries = top | of_scale
    command = None
    if entries.get("command") is not None:
        report = mapping(top.get("report"), "report") | mapping(of_scale.get("report"), "report")
        command = read_command(entries["command"], path, report)
        if entries.get("test_sets"):
            raise InputError("test_sets has no effect with `command`, whose program scores itself.")
    base: Settings = SMOKE if scale == "smoke" and not command else {}
    factors = {}
    for layer in (top, of_scale):
        base = layered(base, _read_settings(layer.get("base"), "base", path, command))
        for name, levels in mapping(layer.get("factors"), "factors").items():
            factors[canonical(name)] = _read_levels(name, levels, path, command)
    owners: dict[str, str] = {}
    for factor, levels in factors.items():
        for key in (key for settings in levels.values() for key in settings):
            if owners.setdefault(key, factor) != factor:
                raise InputError(f"the factors {owners[key]} and {factor} both set {key}. Make them one factor.")
    arms = mapping(entries.get("arms"), "arms")
    arms = {name: _read_settings(settings, f"arm {name}", path, command) for name, settings in arms.items()}
    if not isinstance(exclude := entries.get("exclude") or [], list) or not all(exclude):
        raise InputError("exclude must be a list of cells, such as `- {algo: ppo, reward.density: sparse}`.")
    test_sets = {
        name: _read_settings(settings, f"test set {name}", path, None, keys_in("env", "eval", "context"))
        for name, settings in mapping(entries.get("test_sets"), "test_sets").items()
    }
    auto, cap, baseline = entries.get("seeds") == AUTO, seed_cap(entries.get("max_seeds", 20)), entries.get("baseline")
    return StudyFile(
        name=name_of(path),
        scale=scale,
        question=" ".join(top["question"].split()),
        base=base,
        factors=factors,
        arms=arms,
        exclude=[cell(each, "exclude", factors) for each in exclude],
        seeds=run_seeds(cap if auto else entries.get("seeds", 5)),
        auto=auto,
        max_seeds=cap,
        baseline=None if baseline is None else arm_or_cell(baseline, "baseline", factors, arms) or None,
        test_sets=test_sets or {"test": {}},
        search=read_search(entries["search"], list(factors), command) if entries.get("search") else None,
        tuned=_beside(path, str(entries["tuned"])) if entries.get("tuned") else None,
        margin=entries.get("margin"),
        threshold=_threshold(entries.get("threshold"), command),
        path=path.resolve(),
        command=command,
    )


def _beside(study: Path, name: str) -> Path:
    """Return the file of that name beside the study's file, or else under the current folder."""
    return (study.parent / name).resolve() if (study.parent / name).exists() else Path(name).expanduser()


def _read_settings(
    value: Any, what: str, study: Path, command: Command | None, valid: list[str] | None = None
) -> Settings:
    if command:
        return settings_for(command, mapping(value, what))
    settings = flatten(mapping(value, what))
    try:
        require(settings, valid or study_keys())
    except InputError as error:
        raise InputError(f"in {what}: {error}") from error
    return _with_paths_beside(study, settings)


def _with_paths_beside(study: Path, settings: Settings) -> Settings:
    """Replace each name of a file by its path, where that file is beside the study's."""
    for key, name in settings.items():
        if key == "sft.envs" and isinstance(name, list) and all(isinstance(entry, dict) for entry in name):
            settings[key] = [_with_paths_beside(study, flatten(entry)) for entry in name]
        if outside_mixture(key) in PATHS and name and str(name) not in POLICIES and _beside(study, str(name)).exists():
            settings[key] = str(_beside(study, str(name)))
    return settings


def _read_levels(factor: str, levels: Any, study: Path, command: Command | None) -> dict[str, Settings]:
    """Return the settings of each level of a factor, by the level's name."""
    what = f"factor {factor}"
    if COLUMN.fullmatch(factor) or factor in COMMAND_KEYS or (command and factor in ("score", "step")):
        raise InputError(f"a factor cannot be named '{factor}', which reports or the command line already use.")
    if not levels or not isinstance(levels, list | dict):
        raise InputError(f"{what} needs a list of values, or a mapping from level names to settings.")
    if isinstance(levels, list):
        if len({label(value) for value in levels}) < len(levels):
            raise InputError(f"{what} lists a level twice.")
        return {label(value): _read_settings({factor: value}, what, study, command) for value in levels}
    if nested := [name for name, settings in mapping(levels, what).items() if isinstance(settings, list)]:
        raise InputError(f"in {what}: a level holds settings, not a list. To sweep, write `{factor}.{nested[0]}`.")
    keys = command.keys if command else study_keys()
    is_key = "." in factor or factor in keys  # a level's name is then that key's value
    return {
        label(name): _read_settings({factor: name} if is_key else {}, what, study, command)
        | _read_settings(settings, f"level {name} of {what}", study, command)
        for name, settings in levels.items()
    }


def _names_in(scales: list[StudyFile]) -> Names:
    """Collect the factors, levels, arms and test sets that any of a study's scales has."""
    factors: dict[str, dict[str, Settings]] = {}
    for study in scales:
        for factor, levels in study.factors.items():
            factors[factor] = factors.get(factor, {}) | levels
    arms = [name for study in scales for name in study.arms]
    return Names(factors, arms, [name for study in scales for name in study.test_sets])


def _threshold(value: Any, command: Command | None) -> float | None:
    if not command:
        return _above_zero("threshold", value, rate=True)
    if value is not None and not (type(value) in (int, float) and math.isfinite(value)):
        raise InputError(f"threshold must be a number, not {value!r}.")
    return value


def _above_zero(name: str, value: Any, rate: bool) -> float | None:
    if value is not None and not (type(value) in (int, float) and 0 < value <= (1 if rate else math.inf)):
        wanted = "a rate above 0 and up to 1, such as 0.05 for 5%" if rate else "a number above 0"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return value
