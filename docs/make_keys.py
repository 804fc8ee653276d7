"""Writes docs/keys.md from the configs' fields. `make keys` runs it, and a test holds the page to it."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnlab.config.keys import fields
from turnlab.config.registry import ALGORITHMS, ENVS
from turnlab.config.run import SECTIONS, RunConfig
from turnlab.launch.config import LauncherConfig
from turnlab.study.definition.entries import label

DOCS = Path(__file__).parent
NO_REFERENCE: tuple[str, ...] = (
    "keys.md",
    "tutorial.md",
    "glossary.md",
    "measurements.md",
    "methods.md",
    "performance.md",
)
NO_REFERENCE += ("architecture.md", "studies.md")
HEAD = """# All keys

`make keys` writes this page from the code. A key goes in a study file or on the command line, as `key=value`;
[Commands](commands.md) has the verbs' own. A default of `null` is off, or follows from other settings.
`policy=novice`, the shipped models and some algorithms change a few defaults; a report's last tables have its own.

| Key | Takes | Default | Explained in |
|---|---|---|---|
"""


def owners() -> Iterator[tuple[str, str, Any]]:
    """Each section, with the name of an environment or algorithm where it has several, and its config."""
    for section in SECTIONS:
        registry: dict[str, Any] = {"env": ENVS, "algo": ALGORITHMS}.get(section) or {"": getattr(RunConfig(), section)}
        yield from ((section, name, kind) for name, kind in registry.items() if ":" not in name)
    yield "launcher", "", LauncherConfig


def takes(field: dataclasses.Field[Any]) -> str:
    rules = field.metadata
    if "choices" in rules:
        return ", ".join(f"`{choice}`" for choice in rules["choices"])
    written = re.match(
        r"(?:<class ')?(\w+)",
        str(field.type if field.default_factory is dataclasses.MISSING else type(field.default_factory())),
    )
    kinds = {"int": "whole number", "float": "number", "bool": "`true`, `false`", "list": "list", "dict": "mapping"}
    limits = (
        f"{word} {rules[rule]}" for rule, word in (("min", "from"), ("above", "above"), ("max", "to")) if rule in rules
    )
    return " ".join([kinds.get(written[1] if written else "", "text"), *limits])


def default_of(field: dataclasses.Field[Any]) -> str:
    value = field.default_factory() if field.default_factory is not dataclasses.MISSING else field.default
    text = label(None if value is dataclasses.MISSING else value)
    return "empty" if not text else "built in" if len(text) > 40 else f"`{text}`"


def defaults(by_owner: dict[str, str], everyone: int) -> str:
    """The commonest stands alone, if every environment or algorithm has the key."""
    names = defaultdict(list)
    for owner, value in by_owner.items():
        names[value].append(owner)
    ranked = sorted(names.items(), key=lambda item: -len(item[1]))
    return "; ".join(
        value if not place and len(by_owner) == everyone else f"{value} for {', '.join(own)}"
        for place, (value, own) in enumerate(ranked)
    )


def pages_on(key: str, texts: dict[str, str]) -> str:
    """Those that have it in a table's first column; or else those that name it."""
    named = rf"`{re.escape(key)}[`= ]"
    for pattern in (rf"^\|[^|\n]*{named}", named, rf"\b{re.escape(key)}\b"):
        if found := [name for name, text in texts.items() if re.search(pattern, text, re.MULTILINE)]:
            return ", ".join(f"[{texts[name].partition(chr(10))[0].lstrip('# ')}]({name})" for name in found[:3])
    section, _, name = key.partition(".")
    if section == "launcher":  # a site profile has them without the section
        return pages_on(name, {"slurm.md": texts["slurm.md"]})
    return pages_on(f"endpoint.{name}", texts) if section in ("judge", "writer") else ""  # they have its keys


def page() -> str:
    texts = {path.name: path.read_text() for path in sorted(DOCS.glob("*.md")) if path.name not in NO_REFERENCE}
    found: dict[str, dict[str, dataclasses.Field[Any]]] = defaultdict(dict)
    counts: dict[str, int] = defaultdict(int)
    for section, owner, kind in owners():
        counts[section] += 1
        unread = kind().unread_keys() if section == "algo" else {}
        for key, field in fields(section, kind).items():
            if key.partition(".")[2] not in unread:
                found[key][owner] = field
    rows = []
    for key, by_owner in sorted(found.items()):
        values = "; ".join(dict.fromkeys(map(takes, by_owner.values())))
        default = defaults(
            {owner: default_of(field) for owner, field in by_owner.items()}, counts[key.partition(".")[0]]
        )
        if key in ("env", "algo"):
            values = ", ".join(f"`{name}`" for name in (*by_owner, "module:name"))
            default = "`textworld`" if key == "env" else "`grpo`"
        values = "`last`, `best`, or an update" if key == "eval.weights" else values
        rows.append(f"| `{key}` | {values} | {default} | {pages_on(key, texts)} |\n")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    (DOCS / "keys.md").write_text(page())
