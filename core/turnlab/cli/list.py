"""The verb `list`, and the catalogue of keys that it shares with docs/keys.md."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from turnlab.cli.arguments import help_row, parse
from turnlab.config.keys import canonical, fields, require
from turnlab.config.registry import ALGORITHMS, ENVS
from turnlab.config.run import RunConfig
from turnlab.data.files import read_text
from turnlab.data.yaml_files import parse_yaml
from turnlab.errors import InputError, unknown
from turnlab.launch.config import LauncherConfig
from turnlab.policies.config import POLICIES
from turnlab.settings import defaults_of, meaning_of
from turnlab.study.definition import loading
from turnlab.study.definition.entries import label, mapping

NAMED_KINDS: dict[str, dict[str, Any]] = {"env": ENVS, "algo": ALGORITHMS}
NAME_WIDTH = 30
MAX_DEFAULT_LENGTH = 40


@dataclass
class Key:
    """A setting, which several environments or algorithms may each have with their own default and meaning."""

    name: str  # the name of the config field
    owners: int  # how many config classes its section has
    kinds: dict[str, Any] = field(default_factory=dict)  # those that read it, by the environment's or algorithm's name

    def meaning(self) -> str:
        groups = self._grouped(lambda kind: meaning_of(kind, self.name))
        if len(groups) == 1:
            return groups[0][0]
        return " ".join(f"For {owners}: {meaning}" if owners else meaning for meaning, owners in groups)

    def default(self) -> str:
        def written(kind: Any) -> str:
            text = label(defaults_of(kind)[self.name])
            return "built in" if len(text) > MAX_DEFAULT_LENGTH else f"`{text}`" if text else "empty"

        return "; ".join(f"{value} for {owners}" if owners else value for value, owners in self._grouped(written))

    def _grouped(self, describe: Callable[[Any], str]) -> list[tuple[str, str]]:
        """Return each distinct text with its classes' names. If all classes have the key, the commonest gets none."""
        names = defaultdict(list)
        for owner, kind in self.kinds.items():
            names[describe(kind)].append(owner)
        groups = [(text, ", ".join(names[text])) for text in sorted(names, key=lambda text: -len(names[text]))]
        return [(groups[0][0], ""), *groups[1:]] if len(self.kinds) == self.owners else groups


def catalogue(only: str | None = None) -> dict[str, Key]:
    """Return every built-in key in order, or only those of one environment or algorithm."""
    keys: dict[str, Key] = {}
    for section, default in (vars(RunConfig()) | {"launcher": LauncherConfig()}).items():
        kinds = NAMED_KINDS.get(section, {"": type(default)})
        kinds = {name: kind for name, kind in kinds.items() if only in (None, name)}
        for owner, kind in kinds.items():
            unread = kind().unread_keys() if section == "algo" else {}
            for key, each in fields(section, kind).items():
                if each.name not in unread:
                    keys.setdefault(key, Key(each.name, len(kinds))).kinds[owner] = kind
        if section in NAMED_KINDS and only is None:  # each class names itself, which is not the key's default
            keys[section] = Key("name", 1, {"": type(default)})
    return dict(sorted(keys.items()))


def main(words: list[str]) -> int:
    """Print everything, or only the topics among the words: sections, keys, environments, algorithms or `studies`."""
    request = parse([word for word in words if "=" in word])
    require(request.overrides, request.own_keys)
    for topic in [canonical(word) for word in words if "=" not in word] or [""]:
        print(*_lines_on(topic), sep="\n")
    return 0


def _lines_on(topic: str) -> Iterator[str]:
    """Yield the lines on one topic. The empty topic stands for all."""
    keys = catalogue(topic if topic in ENVS or topic in ALGORITHMS else None)
    if topic and topic not in (*ENVS, *ALGORITHMS):
        sections = [key.partition(".")[0] for key in keys]
        if topic not in ("studies", *sections, *keys):
            raise unknown("key", topic, ["studies", *sections, *keys, *ENVS, *ALGORITHMS])
        keys = {name: key for name, key in keys.items() if topic in (name, name.partition(".")[0])}
    if topic in ("", "studies"):
        yield from _table("Studies", {name: _question(name) for name in sorted(loading.shipped())})
    for section, title in (("env", "Environments"), ("algo", "Algorithms")):
        kinds = {name: kind for name, kind in NAMED_KINDS[section].items() if topic in ("", section, name)}
        yield from _table(title, {name: _summary(kind) for name, kind in kinds.items()})
    if topic in ("", "policy"):
        yield from _table("Policies", POLICIES | {"ID or FOLDER": "any causal language model of Hugging Face's"})
    yield from _table("Keys", {name: f"{key.meaning()} Default: {key.default()}." for name, key in keys.items()})


def _table(title: str, rows: dict[str, str]) -> list[str]:
    return [title, *(help_row(name, text.replace("`", ""), NAME_WIDTH) for name, text in rows.items())] if rows else []


def _question(study: str) -> str:
    """Return a study's question, without checking the rest of its file or importing the code that it names."""
    try:
        return str(mapping(parse_yaml(read_text(loading.shipped()[study])), "the study").get("question", ""))
    except InputError as error:
        return f"({error})"


def _summary(kind: type) -> str:
    """Return the first line of the docstring that describes an environment or algorithm."""
    has_docstring = not str(kind.__doc__).startswith(f"{kind.__name__}(")  # a dataclass with none gets its signature
    described = getattr(kind, "_target", None) or (kind if has_docstring else inspect.getmodule(kind))
    return (inspect.getdoc(described) or "").partition("\n")[0]
