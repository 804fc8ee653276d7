"""Reads the building blocks of a study file: mappings, the names of levels, and references to arms."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from turnlab.analysis.primaries import Cell
from turnlab.config.keys import flatten
from turnlab.config.run import SECTIONS
from turnlab.errors import InputError, unknown

Levels = Mapping[str, Collection[str]]  # by factor


def label(value: Any) -> str:
    """Return a level's name, which is the same whether the value came from YAML or the command line."""
    if isinstance(value, str) and re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", value, re.IGNORECASE):
        value = float(value)
    if isinstance(value, float):
        return f"{value:.12g}"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def mapping(value: Any, what: str, valid: Collection[str] | None = None) -> dict[str, Any]:
    """Check that the entry `what` is a mapping with no name outside `valid`, and return it. None counts as empty."""
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{what} must be a mapping of `name: value`, not {value!r}.")
    entries = {label(name): entry for name, entry in (value or {}).items()}
    if len(entries) < len(value or {}):
        raise InputError(f"two names in {what} mean the same, as 1 and '1.0' do. Remove one.")
    for name in entries:
        if valid and name not in valid:
            hint = " Settings go under `base`." if name.partition(".")[0] in SECTIONS else ""
            raise InputError(f"in {what}: {unknown('entry', name, valid)}{hint}")
    return entries


def cell(value: Any, what: str, factors: Levels) -> Cell:
    """Read a cell, which is a level for each of some factors, such as {algo: ppo}."""
    levels = {factor: label(level) for factor, level in flatten(mapping(value, what)).items()}
    for factor, level in levels.items():
        if factor not in factors:
            raise InputError(f"in {what}: {unknown('factor', factor, factors)}")
        if level not in factors[factor]:
            raise InputError(f"in {what}: {unknown(f'level of {factor}', level, factors[factor])}")
    return levels


def arm_or_cell(value: Any, what: str, factors: Levels, arms: Collection[str]) -> str | Cell:
    """Read an extra arm's name, a cell, a level that only one factor has, or an arm's name as `plan` prints it."""
    if isinstance(value, dict):
        return cell(value, what, factors)
    if (name := label(value)) in arms:
        return name
    owners = {level: factor for factor, levels in factors.items() for level in levels}
    if sum(name in levels for levels in factors.values()) == 1:
        return {owners[name]: name}
    if all("=" in part for part in name.split(", ")):
        return cell(dict(part.split("=", 1) for part in name.split(", ")), what, factors)
    raise InputError(
        f"in {what}: {unknown('arm or level', value, [*arms, *owners])} A cell is written as {{factor: level}}."
    )
