"""Turns an ALFWorld game file into a task. Grounding a game takes about a second, so the task holds the result."""

import base64
import json
import lzma
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import fast_downward

from turnlab.data.files import read_text
from turnlab.errors import InputError
from turnlab.types import Task

GOAL = re.compile(r'"(Your task is to: (?:[^"\\]|\\.)*)"')


def ground(domain: str, problem: str, optimize: bool = False) -> tuple[Any, str]:
    """Ground a PDDL problem with Fast Downward. Return the parsed problem, and its text in the SAS format."""
    arguments = sys.argv  # Fast Downward replaces them
    try:
        parsed, sas = fast_downward.pddl2sas(domain, problem, optimize=optimize)
    finally:
        sys.argv = arguments
    return parsed, sas


def as_task(path: Path, name: str, kind: str) -> Task:
    text = read_text(path)
    try:
        game = json.loads(text)
        goal = json.loads(f'"{GOAL.findall(game["grammar"])[0]}"')
        parsed, sas = ground(game["pddl_domain"], game["pddl_problem"])
        wanted = game["pddl_problem"][game["pddl_problem"].index("(:goal") :]
    except (Exception, SystemExit) as error:  # the translator has no exception type
        raise InputError(f"{path} is not a game of ALFWorld: {error!r}") from error
    atoms = (atom for atom in parsed.init if getattr(atom, "predicate", "=") != "=")
    grounded = {
        "domain": game["pddl_domain"],
        "grammar": GOAL.sub('" "', game["grammar"]),  # all games then share one, which is slow to parse
        "goal": wanted,
        "sas": sas,
        "facts": sorted([atom.predicate, *atom.args] for atom in atoms),
        "types": {each.name: each.type_name for each in parsed.objects},
        "supertypes": {each.name: each.supertype_names for each in reversed(parsed.types)},  # `object` is there twice
        "parameters": {
            action.name: [[each.name.lstrip("?"), each.type_name] for each in action.parameters]
            for action in parsed.actions
        },
    }
    packed = lzma.compress(json.dumps(grounded).encode(), preset=1)
    return Task(name, goal, {"game": base64.b64encode(packed).decode()}, {"type": kind})


def unpack(packed: str) -> dict[str, Any]:
    return dict(json.loads(lzma.decompress(base64.b64decode(packed))))


def readable(entities: set[str]) -> dict[str, str]:
    """Map each entity's id to ALFWorld's name for it, such as "drawer 2". Numbers count down as the ids go up."""
    kinds = {entity: entity.partition("_bar_")[0] for entity in entities if "_bar_" in entity}
    kinds |= {entity: f"{kind}basin" for entity, kind in kinds.items() if "basin" in entity}
    left, names = Counter(kinds.values()), {each: each for each in entities}
    for entity, kind in sorted(kinds.items()):
        names[entity] = f"{kind} {left[kind]}"
        left[kind] -= 1
    return names
