"""Finds a study file, checks its shape, and applies one of its scales."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from turnlab.config.keys import PATHS, Settings, canonical, flatten, import_named, keys_in, layered, require, study_keys
from turnlab.config.seeds import run_seeds, seed_cap
from turnlab.data.files import read_text
from turnlab.data.yaml_files import require_sound
from turnlab.errors import InputError, unknown
from turnlab.policies.config import POLICIES
from turnlab.redaction import known, secrets_in, settings_in_text
from turnlab.store.metrics import is_rate
from turnlab.store.results import COLUMN, Primary
from turnlab.store.snapshots import PACKAGE
from turnlab.study.definition.entries import arm_or_cell, cell, label, mapping
from turnlab.study.definition.primaries import read_primaries
from turnlab.study.definition.report import ENTRIES, Names, Report, read_report
from turnlab.study.definition.search import Search, read_search

HOME = PACKAGE / "_bundled" if (PACKAGE / "_bundled").is_dir() else PACKAGE.parent.parent  # a wheel, or a checkout
SCALE_ENTRIES = [
    "base",
    "factors",
    "arms",
    "exclude",
    "seeds",
    "baseline",
    "primary",
    "test_sets",
    "search",
    "tuned",
    "margin",
    "threshold",
    "max_seeds",
    "report",
]
COMMAND_KEYS = (
    "study",
    "scale",
    "seeds",
    "max_seeds",
    "from",
    "out",
    "launcher",
    "tuned",
    "scratch",
    "keep",
    "redo",
    "verbose",
    "detect",
)
DEFAULT_SCALE = "cpu"
AUTO = "auto"
SMOKE: Settings = {"env.max_cut_off": 1}  # that scale only checks the wiring, with models that are hardly trained


@dataclass
class StudyFile:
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


def shipped() -> dict[str, Path]:
    """By name. Those under the current folder come before the package's own."""
    folders = [root / kind for root in (HOME, Path.cwd()) for kind in ("studies", "ablations")]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def load(study: str, scale: str | None) -> StudyFile:
    name = study if Path(study).is_file() else study.removeprefix("studies/").removeprefix("ablations/")
    path = Path(study).expanduser() if name.endswith((".yaml", ".yml")) or "/" in name else shipped().get(name)
    if path is None:
        raise unknown("study", study, [*shipped(), *(each.name for each in Path().glob("*.yaml"))])
    text = read_text(path)
    known.update(secrets_in(settings_in_text(text)))  # an error may quote the file
    try:
        require_sound(text)
        known.update(secrets_in(yaml.safe_load(text)))
        import_named(mapping(yaml.safe_load(text), "the study"), path.parent)
        return _Reader(path).study(OmegaConf.to_container(OmegaConf.create(text)), scale)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not a valid study file: {cause}") from error
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def name_of(path: Path) -> str:
    """A study's name goes into folders and batch scripts, where a line's end would be more than text."""
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", "_", path.stem)


class NoSuchScale(InputError):
    """`study=all` passes over such a study."""


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path

    def study(self, content: Any, scale: str | None) -> StudyFile:
        top = mapping(content, "the study", ["question", "scales", *SCALE_ENTRIES])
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
        # All are read, so that a smoke run also finds a mistyped key in the scale that runs overnight.
        read = {name: self.at_scale(top, name, entries) for name, entries in scales.items()}
        names = _names(list(read.values()))
        for name, study in read.items():
            layers = [mapping(layer.get("report"), "report", ENTRIES) for layer in (top, scales[name])]
            study.report = read_report(layers[0] | layers[1], names)
            written = (top | scales[name]).get("primary")
            study.primary = read_primaries(written, names, study.report.plain, study.threshold)
            _above_zero("margin", study.margin, is_rate(study.report.plain.metric))
        return read[scale]

    def at_scale(self, top: dict[str, Any], scale: str, own: dict[str, Any]) -> StudyFile:
        entries = top | own
        factors = {
            canonical(name): self.levels(canonical(name), levels)
            for layer in (top, own)
            for name, levels in mapping(layer.get("factors"), "factors").items()
        }
        owners: dict[str, str] = {}
        for factor, levels in factors.items():
            for key in (key for settings in levels.values() for key in settings):
                if owners.setdefault(key, factor) != factor:
                    raise InputError(f"the factors {owners[key]} and {factor} both set {key}. Make them one factor.")
        arms = {name: self.settings(arm, f"arm {name}") for name, arm in mapping(entries.get("arms"), "arms").items()}
        if not isinstance(exclude := entries.get("exclude") or [], list) or not all(exclude):
            raise InputError("exclude must be a list of cells, such as `- {algo: ppo, reward.density: sparse}`.")
        test_sets = mapping(entries.get("test_sets"), "test_sets") or {"test": None}
        evaluation_keys = keys_in("env", "eval", "context")
        auto, cap = entries.get("seeds") == AUTO, seed_cap(entries.get("max_seeds", 20))
        baseline = entries.get("baseline")
        return StudyFile(
            name=name_of(self.path),
            scale=scale,
            question=" ".join(top["question"].split()),
            base=layered(
                SMOKE if scale == "smoke" else {}, *(self.settings(layer.get("base"), "base") for layer in (top, own))
            ),
            factors=factors,
            arms=arms,
            exclude=[cell(each, "exclude", factors) for each in exclude],
            seeds=run_seeds(cap if auto else entries.get("seeds", 5)),
            auto=auto,
            max_seeds=cap,
            baseline=None if baseline is None else arm_or_cell(baseline, "baseline", factors, arms) or None,
            test_sets={name: self.settings(s, f"test set {name}", evaluation_keys) for name, s in test_sets.items()},
            search=read_search(entries["search"], list(factors)) if entries.get("search") else None,
            tuned=self.beside(str(entries["tuned"])) if entries.get("tuned") else None,
            margin=entries.get("margin"),
            threshold=_above_zero("threshold", entries.get("threshold"), rate=True),
            path=self.path.resolve(),
        )

    def beside(self, name: str) -> Path:
        """A path may be relative to the study file, or else to the current folder."""
        return (self.path.parent / name).resolve() if (self.path.parent / name).exists() else Path(name).expanduser()

    def settings(self, value: Any, what: str, valid: list[str] | None = None) -> Settings:
        settings = flatten(mapping(value, what))
        try:
            require(settings, valid or study_keys())
        except InputError as error:
            raise InputError(f"in {what}: {error}") from error
        for key in PATHS:
            if (name := str(settings.get(key) or "tiny")) not in POLICIES and (path := self.beside(name)).exists():
                settings[key] = str(path)
        return settings

    def levels(self, factor: str, levels: Any) -> dict[str, Settings]:
        what = f"factor {factor}"
        if COLUMN.fullmatch(factor) or factor in COMMAND_KEYS:
            raise InputError(f"a factor cannot be named '{factor}', which reports or the command line already use.")
        if isinstance(levels, dict) and (nested := [name for name in levels if isinstance(levels[name], list)]):
            raise InputError(f"in {what}: a level holds settings, not a list. To sweep, write `{factor}.{nested[0]}`.")
        if not levels or not isinstance(levels, list | dict):
            raise InputError(f"{what} needs a list of values, or a mapping from level names to settings.")
        if isinstance(levels, list):
            if len({label(value) for value in levels}) < len(levels):
                raise InputError(f"{what} lists a level twice.")
            return {label(value): self.settings({factor: value}, what) for value in levels}
        if "." in factor:
            require([factor], study_keys())
        return {
            label(name): self.settings({factor: name} if factor in study_keys() else {}, what)
            | self.settings(settings, f"level {name} of {what}")
            for name, settings in levels.items()
        }


def _names(scales: list[StudyFile]) -> Names:
    factors: dict[str, dict[str, Settings]] = {}
    for factor, levels in (item for study in scales for item in study.factors.items()):
        factors[factor] = factors.get(factor, {}) | levels
    arms, test_sets = ([name for study in scales for name in getattr(study, of)] for of in ("arms", "test_sets"))
    return Names(factors, arms, test_sets)


def _above_zero(name: str, value: Any, rate: bool) -> float | None:
    if value is not None and not (type(value) in (int, float) and 0 < value <= (1 if rate else math.inf)):
        wanted = "a rate above 0 and up to 1, such as 0.05 for 5%" if rate else "a number above 0"
        raise InputError(f"{name} is {wanted}, not {value!r}.")
    return value
