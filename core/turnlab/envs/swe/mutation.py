"""Makes instances from a repository whose tests pass, by planting one bug in each."""

import ast
import difflib
import hashlib
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from turnlab.envs.swe import trees
from turnlab.envs.swe.grading import OF_TESTS, installed_copies
from turnlab.envs.swe.runners import USUAL, read_pytest
from turnlab.envs.swe.sandbox import Ran, Sandbox
from turnlab.errors import InputError
from turnlab.types import rng_for

SWAPS: dict[type, tuple[bytes, bytes]] = {
    ast.Lt: (b"<", b"<="),
    ast.LtE: (b"<=", b"<"),
    ast.Gt: (b">", b">="),
    ast.GtE: (b">=", b">"),
    ast.Eq: (b"==", b"!="),
    ast.NotEq: (b"!=", b"=="),
    ast.Add: (b"+", b"-"),
    ast.Sub: (b"-", b"+"),
    ast.Mult: (b"*", b"+"),
    ast.And: (b"and", b"or"),
    ast.Or: (b"or", b"and"),
}
SHOWN = 3  # failures in a problem statement


def mutants(source: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each is the span of the source to replace, and its replacement."""
    starts = [0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))

    def span(node: Any) -> tuple[int, int]:
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.Compare(left=left, ops=[operator, *_], comparators=[right, *_])
                | ast.BinOp(left=left, op=operator, right=right)
                | ast.BoolOp(op=operator, values=[left, right, *_])
            ) if type(operator) in SWAPS:
                old, new = SWAPS[type(operator)]
                if (at := source.find(old, span(left)[1], span(right)[0])) >= 0:
                    yield at, at + len(old), new
            case ast.UnaryOp(op=ast.Not()) if source[(at := span(node)[0]) : at + 4] == b"not ":
                yield at, at + 4, b""
            case ast.Constant(value=int(value)) if source[slice(*span(node))] == repr(value).encode():
                yield *span(node), repr(not value if isinstance(value, bool) else value + 1).encode()


def patch_of(name: str, before: bytes, after: bytes) -> str:
    a, b = (re.findall(r"[^\n]*\n|[^\n]+", side.decode()) for side in (before, after))
    lines = difflib.unified_diff(a, b, f"a/{name}" if before else "/dev/null", f"b/{name}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def instances_of(repo: Path, commit: str, sandbox: Sandbox, seconds: float, seed: int) -> Iterator[dict[str, Any]]:
    """In a seeded order, one for each mutant that fails some tests and leaves the rest able to run."""
    with tempfile.TemporaryDirectory(prefix="turnlab-", ignore_cleanup_errors=True) as scratch:
        trees.export(repo, commit, base := Path(scratch, "base"))
        sandbox = replace(sandbox, hidden=installed_copies(base, sandbox.python))

        def tested(changes: trees.Changes, limit: float) -> tuple[dict[str, bool], Ran]:
            with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
                trees.apply(changes, trees.copy(base, Path(folder)))
                ran = sandbox.run("COLUMNS=300 " + USUAL.command(sandbox.python, []), Path(folder), limit)
            return dict(read_pytest(ran.output)), ran

        started, (outcomes, ran) = time.monotonic(), tested({}, seconds)
        limit = 5 + 5 * (time.monotonic() - started)
        if not (sound := [name for name, passed in outcomes.items() if passed and OF_TESTS.match(_file(name))]):
            raise InputError(f"no test of {repo} passes under {sandbox.python} -m pytest: {ran.output.strip()[-600:]}")
        sources, sites = {}, []
        for name in sorted(trees.files(base)):
            if name.endswith(".py") and not OF_TESTS.fullmatch(name) and not re.match(r"setup\.py|docs?/", name):
                with suppress(SyntaxError, ValueError):  # it is not Python 3 in UTF-8
                    sources[name] = (base / name).read_bytes().decode().encode()
                    sites += [(name, *site) for site in mutants(sources[name])]
        rng_for(seed, "mutants").shuffle(sites)
        used = set()  # lines; a second bug in one would have the same fix
        for name, start, stop, new in sites:
            if (line := (name, sources[name].count(b"\n", 0, start))) in used:
                continue
            broken = sources[name][:start] + new + sources[name][stop:]
            outcomes, ran = tested({name: broken}, limit)
            if not all(test in outcomes for test in sound) or not (failing := [t for t in sound if not outcomes[t]]):
                continue
            used.add(line)
            bug = patch_of(name, sources[name], broken)
            yield {
                "instance_id": f"{repo.name}-{hashlib.sha256(bug.encode()).hexdigest()[:8]}",
                "problem_statement": _statement(failing, ran.output),
                "base_commit": commit,
                "setup_patch": bug,
                "patch": patch_of(name, broken, sources[name]),
                "hidden_files": sorted(set(map(_file, failing))),
                "FAIL_TO_PASS": failing,
                "PASS_TO_PASS": [test for test in sound if outcomes[test]],
            }


def _file(test: str) -> str:
    return test.partition("::")[0]


def _statement(failing: list[str], output: str) -> str:
    lines = []
    for test in failing[:SHOWN]:
        said = re.search(rf"^\w+ {re.escape(test)} - (.*)", output, re.MULTILINE)
        cause = re.sub(r"0x[0-9a-f]{6,}", "0x...", said[1]) if said else "it fails"
        lines.append(f"- {test.partition('::')[2]}: {cause}")
    return "\n".join(["A bug in one line makes these hidden tests fail:", *lines])
