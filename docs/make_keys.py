"""Writes docs/keys.md from the code. `make keys` runs it, and a test holds the page to it."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from turnlab.cli.arguments import VERBS
from turnlab.cli.list import NAMED_KINDS, Key, catalogue
from turnlab.study.definition.command import COMMAND_ENTRIES
from turnlab.study.definition.loading import STUDY_ENTRIES
from turnlab.study.definition.primaries import PRIMARY_ENTRIES
from turnlab.study.definition.report import REPORT_ENTRIES
from turnlab.study.definition.search import SEARCH_ENTRIES

DOCS = Path(__file__).parent
NO_REFERENCE = {"keys", "tutorial", "measurements", "performance", "architecture"}
PAGE = """# All keys

`make keys` writes this page from the code: the [settings](#settings), the [study file's entries](#the-study-file)
and the [verbs' own keys](#the-verbs-own-keys).

## Settings

A setting goes in a study file, or on the command line as `key=value`; the launcher's go on the command line or in a
[profile](store.md#slurm). `turnlab list` prints the same meanings. `policy=novice`, [large](models.md) and shipped
models and some algorithms change a few defaults; a report's last tables have its own.

{settings}

## The study file

[Studies](studies.md) has an example.

{study}

Each item of [`primary`](studies.md#primary-comparisons) has these entries:

{primary}

[`command`](own-trainer.md) has these:

{command}

[`search`](statistics.md#tuning) has these:

{search}

[`report`](reports.md#the-report-entry) has these:

{report}

## The verbs' own keys

[Commands](studies.md#commands) describes the verbs, and `turnlab VERB --help` prints these keys for one.

{verbs}
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a Markdown table whose first column is code."""
    lines = [f"| {' | '.join(header)} |", "|" + "---|" * len(header)]
    for name, *cells in rows:
        lines.append(f"| `{name}` | " + " | ".join(map(escaped, cells)) + " |")
    return "\n".join(lines)


def escaped(text: str) -> str:
    """Escape what Markdown would take for the end of a cell, or outside code for a tag or maths."""
    parts = text.replace("|", r"\|").split("`")
    parts[::2] = [re.sub(r"([<$*])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def takes(field: dataclasses.Field[Any]) -> str:
    """Describe the values that a setting takes."""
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


def values_of(name: str, key: Key) -> str:
    if name in NAMED_KINDS:
        return ", ".join(f"`{each}`" for each in (*NAMED_KINDS[name], "module:name"))
    if name == "eval.weights":
        return "`last`, `best`, or an update"
    return "; ".join(dict.fromkeys(takes(kind.__dataclass_fields__[key.name]) for kind in key.kinds.values()))


def pages_on(key: str, texts: dict[str, str]) -> str:
    """Link to the pages that have a key in a table's first column, or else to those that name it."""
    named = rf"`{re.escape(key)}[`= ]"
    for pattern in (rf"^\|[^|\n]*{named}", named, rf"\b{re.escape(key)}\b"):
        if found := [name for name, text in texts.items() if re.search(pattern, text, re.MULTILINE)]:
            return ", ".join(f"[{texts[name].splitlines()[0].lstrip('# ')}]({name})" for name in found[:3])
    section, _, name = key.partition(".")
    if section == "launcher":  # a site profile has them without the section
        return pages_on(name, {"store.md": texts["store.md"]})
    return pages_on(f"endpoint.{name}", texts) if section in ("judge", "writer") else ""  # they have its keys


def setting_rows() -> Iterator[Sequence[str]]:
    texts = {path.name: path.read_text() for path in sorted(DOCS.glob("*.md")) if path.stem not in NO_REFERENCE}
    for name, key in catalogue().items():
        yield name, key.meaning(), values_of(name, key), key.default(), pages_on(name, texts)


def verb_rows() -> Iterator[Sequence[str]]:
    verbs = defaultdict(list)
    for verb in VERBS:
        for key, meaning in VERBS[verb].keys.items():
            verbs[key, meaning].append(f"`{verb}`")
    for (key, meaning), names in sorted(verbs.items()):
        yield key, meaning, ", ".join(names)


def page() -> str:
    entries = {"study": STUDY_ENTRIES, "primary": PRIMARY_ENTRIES, "search": SEARCH_ENTRIES, "report": REPORT_ENTRIES}
    entries["command"] = COMMAND_ENTRIES
    return PAGE.format(
        settings=table(["Key", "Meaning", "Takes", "Default", "Explained in"], setting_rows()),
        verbs=table(["Key", "Meaning", "Verbs"], verb_rows()),
        **{name: table(["Entry", "Meaning"], meanings.items()) for name, meanings in entries.items()},
    )


if __name__ == "__main__":
    (DOCS / "keys.md").write_text(page())
