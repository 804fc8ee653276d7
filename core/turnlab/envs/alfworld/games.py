"""A game file as a task. Grounding a game takes about a second, so the task holds it ready to play."""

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
    """Fast Downward's parse, and the problem in its SAS format."""
    words = sys.argv  # which it replaces
    try:
        parsed, sas = fast_downward.pddl2sas(domain, problem, optimize=optimize)
    finally:
        sys.argv = words
    return parsed, sas


def as_task(path: Path, name: str, kind: str) -> Task:
    try:
        game = json.loads(read_text(path))
        goal = json.loads(f'"{GOAL.findall(game["grammar"])[0]}"')
        parsed, sas = ground(game["pddl_domain"], game["pddl_problem"])
        wanted = game["pddl_problem"][game["pddl_problem"].index("(:goal") :]
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # the translator has no error of its own
        raise InputError(f"{path} is not a game of ALFWorld: {error!r}") from error
    atoms = (atom for atom in parsed.init if getattr(atom, "predicate", "=") != "=")
    ready = {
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
    packed = lzma.compress(json.dumps(ready).encode(), preset=1)
    return Task(name, goal, {"game": base64.b64encode(packed).decode()}, {"type": kind})


def unpack(packed: str) -> dict[str, Any]:
    return dict(json.loads(lzma.decompress(base64.b64decode(packed))))


def readable(entities: set[str]) -> dict[str, str]:
    """As ALFWorld names them: `drawer_bar__minus_01...` is "drawer 2", numbered downward in the order of the ids."""
    kinds = {each: each.partition("_bar_")[0] + "basin" * ("basin" in each) for each in entities if "_bar_" in each}
    left, names = Counter(kinds.values()), {each: each for each in entities}
    for entity, kind in sorted(kinds.items()):
        names[entity] = f"{kind} {left[kind]}"
        left[kind] -= 1
    return names
