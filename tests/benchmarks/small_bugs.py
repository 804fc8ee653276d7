"""`small_bugs.py` writes the instances and the warm start of the study `swe_small`, from its one-line functions.

Each function gets one of the bugs that `turnlab mutate` plants. That command would give each instance the whole
repository, and so the right version of every other line. Here an instance has only its own function.

The warm start's episodes view the file, change one operator or constant at random, and submit. So they teach the tools,
and not which change is right.
"""

import json
import re
from itertools import product
from pathlib import Path

from turnlab.envs.swe import SWEConfig, tools
from turnlab.envs.swe.mutation import mutants, patch_of
from turnlab.types import rng_for

FOLDER = Path(__file__).parents[2] / "studies" / "swe_small"
LISTS = [[3, 0, 7, 5, 2], [1, 2, 2, 4], [4, 9], [6]]
TEXTS = ["hello world", "noon", " Ab1", "a"]
ALIKE = [["<", "<=", ">", ">=", "==", "!="], ["+", "-", "*"], ["and", "or"], ["True", "False"]]
DEMONSTRATED, TRIES = 32, 3  # the training tasks of the warm start, and its episodes of each
TEST_TASKS, STEPS = 60, 3  # the study's env.test_tasks and env.max_steps


def values_of(argument, expression):
    """Return the values that an argument is tested with. Numbers lie on both sides of every constant."""
    if argument.startswith(("is_", "has_")):
        return [False, True]
    if argument in ("items", "text"):
        return LISTS if argument == "items" else TEXTS
    constants = map(int, re.findall(r"\d+", expression))
    return sorted({2, 3, 4, 7, 150}.union(*({each - 1, each, each + 1} for each in constants)))


def results(source, name, cases):
    """Return what a function returns in each case, or the name of what it raises."""
    module, found = {}, []
    exec(source, module)
    for case in cases:
        try:
            found.append(repr(module[name](*case)))
        except (ZeroDivisionError, IndexError, TypeError) as error:
            found.append(type(error).__name__)
    return found


def instance(line):
    name, arguments, expression = re.fullmatch(r"(\w+)\((.*?)\) = (.*)", line).groups()
    right = f"def {name}({arguments}):\n    return {expression}\n".encode()
    cases = list(product(*(values_of(argument, expression) for argument in arguments.split(", "))))
    cases = [
        case for case, result in zip(cases, results(right, name, cases), strict=True) if not result.endswith("Error")
    ]
    rng = rng_for(0, name)
    rng.shuffle(cases)
    bugs = [right[:start] + new + right[stop:] for start, stop, new in mutants(right)]
    wanted = results(right, name, cases)
    broken = rng.choice([bug for bug in bugs if results(bug, name, cases) != wanted])
    failing = [row for row in zip(cases, results(broken, name, cases), wanted, strict=True) if row[1] != row[2]]
    case, got, expected = failing[0]
    test = (
        f"from {name} import {name}\n\n\ndef test_{name}():\n"
        f"    for {arguments}, in {[*cases[:24], case]}:\n        assert {name}({arguments}) == ({expression})\n"
    )
    return {
        "repo": "repo",
        "instance_id": name,
        "problem_statement": f"{name}({', '.join(map(repr, case))}) gives {got}, but should give {expected}.",
        "setup_patch": patch_of(f"{name}.py", b"", broken),
        "patch": patch_of(f"{name}.py", broken, right),
        "test_patch": patch_of(f"test_{name}.py", b"", test.encode()),
        "FAIL_TO_PASS": [f"test_{name}.py::test_{name}"],
    }


def random_changes(line):
    """Yield the line with one operator or constant changed, in every way."""
    for token in re.finditer(r"[<>=!]=|\w+|\S", line):
        others = next((each for each in ALIKE if token[0] in each), [])
        if token[0].isdecimal():
            others = [str(int(token[0]) - 1), str(int(token[0]) + 1)]
        yield from (line[: token.start()] + other + line[token.end() :] for other in others if other != token[0])


def demonstration(task, attempt):
    path = f"{task.id}.py"
    head, old = re.findall(r"^\+(?!\+)(.*\n)", task.setup_patch, re.MULTILINE)
    changes = list(random_changes(old)) or [old.replace("return ", "return not ")]
    rng_for(0, "edit", task.id).shuffle(changes)
    new = changes[attempt % len(changes)]
    texts = [
        f"{tools.instructions('json', STEPS)}\n{task.problem}",
        "\n".join(sorted([path, "pytest.ini"])),
        tools.call_text("json", "view", path=path),
        f"1: {head}2: {old}".removesuffix("\n"),
        tools.call_text("json", "edit", path=path, old=old.strip(), new=new.strip()),
        f"Edited {path}.",
        tools.call_text("json", "submit"),
    ]
    roles = ["system", *["user", "assistant"] * STEPS]
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]}


def instances():
    return list(map(instance, (FOLDER / "functions.txt").read_text().splitlines()))


def demonstrations():
    config = SWEConfig(data=str(FOLDER / "instances.jsonl"), test_tasks=TEST_TASKS)
    return [demonstration(*each) for each in product(config.listed()["train"][-DEMONSTRATED:], range(TRIES))]


if __name__ == "__main__":
    for rows in (instances, demonstrations):
        (FOLDER / f"{rows.__name__}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows()))
