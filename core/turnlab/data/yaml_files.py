"""Refuses YAML that would load as something else than its author meant, or never finish loading."""

from contextlib import suppress

import yaml

from turnlab.errors import InputError

MOST_VALUES = 200_000  # with every alias written out


def require_sound(text: str) -> None:
    """It looks at the document's graph, in which an alias is still one node, before anything is built from that."""
    sizes: dict[int, int | None] = {}  # by node; None while its children are being counted

    def size(node: yaml.Node) -> int:
        line = node.start_mark.line + 1
        if id(node) in sizes:
            if (known := sizes[id(node)]) is None:
                raise InputError(f"the anchor at line {line} is used inside itself.")
            return known
        sizes[id(node)] = None
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _require_distinct([key for key, _ in node.value])
            children = [child for pair in node.value for child in pair]
        total = sizes[id(node)] = 1 + sum(map(size, children))
        if total > MOST_VALUES:
            raise InputError(f"the aliases from line {line} on stand for over {MOST_VALUES:,} values.")
        return total

    try:
        if document := yaml.compose(text, yaml.SafeLoader):
            size(document)
    except RecursionError as error:
        raise InputError("it is nested too deeply.") from error


def _require_distinct(keys: list[yaml.Node]) -> None:
    """YAML keeps the last of two equal keys, and 2e-4 equals 0.0002."""
    seen: set[object] = set()
    for key in (key for key in keys if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
        meaning: object = key.value
        if key.tag.endswith(":bool"):
            meaning = float(yaml.SafeLoader.bool_values.get(key.value.lower(), False))  # Python takes true for 1
        elif key.value.lower() not in ("nan", "inf", "infinity"):
            with suppress(ValueError):
                meaning = float(key.value)
        if meaning in seen:
            raise InputError(f"found a duplicate key, {key.value}, at line {key.start_mark.line + 1}.")
        seen.add(meaning)
