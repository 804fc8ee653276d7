"""Makes instances from a repository whose tests pass, by planting one bug in each."""

import ast
import difflib
import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from turnlab.envs.swe import trees
from turnlab.envs.swe.grading import TEST_FILE, installed_copies
from turnlab.envs.swe.runners import command_for, read_pytest
from turnlab.envs.swe.sandbox import Sandbox
from turnlab.errors import InputError
from turnlab.types import rng_for

OPERATOR_SWAPS: dict[type, tuple[bytes, bytes]] = {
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
FAILURES_SHOWN = 3  # in a problem statement


def mutants(source: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield the bugs that can be planted in some source: the start and end of a span, and its replacement."""
    starts = list(accumulate(map(len, source.splitlines(keepends=True)), initial=0))

    def span(node: Any) -> tuple[int, int]:
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.Compare(left=left, ops=[operator, *_], comparators=[right, *_])
                | ast.BinOp(left=left, op=operator, right=right)
                | ast.BoolOp(op=operator, values=[left, right, *_])
            ) if type(operator) in OPERATOR_SWAPS:
                old, new = OPERATOR_SWAPS[type(operator)]
                if (at := source.find(old, span(left)[1], span(right)[0])) >= 0:
                    yield at, at + len(old), new
            case ast.UnaryOp(op=ast.Not()) if source.startswith(b"not ", span(node)[0]):
                yield span(node)[0], span(node)[0] + len(b"not "), b""
            case ast.Constant(value=int(value)) if source[slice(*span(node))] == repr(value).encode():
                yield *span(node), repr(not value if isinstance(value, bool) else value + 1).encode()


def patch_of(name: str, before: bytes, after: bytes) -> str:
    """Return a patch of one file that `git apply` accepts."""
    a, b = (re.findall(r"[^\n]*\n|[^\n]+", side.decode()) for side in (before, after))
    lines = difflib.unified_diff(a, b, f"a/{name}" if before else "/dev/null", f"b/{name}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def instances_of(repo: Path, commit: str, sandbox: Sandbox, seconds: float, seed: int) -> Iterator[dict[str, Any]]:
    """Yield an instance for each mutant that fails some tests and leaves the rest able to run, in a seeded order."""
    with trees.scratch() as scratch:
        base = Path(scratch, "base")
        trees.export(repo, commit, base)
        sandbox = replace(sandbox, hidden=installed_copies(base, sandbox.python))

        def run_tests(changes: trees.Changes, limit: float) -> tuple[dict[str, bool], str]:
            with trees.changed_copy(base, changes) as folder:
                output = sandbox.run(f"COLUMNS=300 {command_for(sandbox.python)}", folder, limit).output
            return dict(read_pytest(output)), output

        started = time.monotonic()
        outcomes, output = run_tests({}, seconds)
        limit = 5 + 5 * (time.monotonic() - started)  # a mutant may loop forever
        tests = [test for test, passed in outcomes.items() if passed and TEST_FILE.match(_file(test))]
        if not tests:
            raise InputError(f"no test of {repo} passes under {sandbox.python} -m pytest: {output.strip()[-600:]}")
        sources, sites = {}, []
        for name in sorted(trees.files(base)):
            if name.endswith(".py") and not TEST_FILE.fullmatch(name) and not re.match(r"setup\.py|docs?/", name):
                with suppress(SyntaxError, ValueError):  # it is not Python 3 in UTF-8
                    sources[name] = (base / name).read_bytes().decode().encode()
                    sites += [(name, *site) for site in mutants(sources[name])]
        rng_for(seed, "mutants").shuffle(sites)
        used_lines = set()  # a second bug in a line would have the same fix
        for name, start, stop, new in sites:
            line = (name, sources[name].count(b"\n", 0, start))
            if line in used_lines:
                continue
            broken = sources[name][:start] + new + sources[name][stop:]
            outcomes, output = run_tests({name: broken}, limit)
            failing = [test for test in tests if not outcomes.get(test)]
            if not failing or not outcomes.keys() >= set(tests):
                continue
            used_lines.add(line)
            bug = patch_of(name, sources[name], broken)
            yield {
                "instance_id": f"{repo.name}-{hashlib.sha256(bug.encode()).hexdigest()[:8]}",
                "problem_statement": _problem_statement(failing, output),
                "base_commit": commit,
                "setup_patch": bug,
                "patch": patch_of(name, broken, sources[name]),
                "hidden_files": sorted(set(map(_file, failing))),
                "FAIL_TO_PASS": failing,
                "PASS_TO_PASS": [test for test in tests if outcomes[test]],
            }


def _file(test: str) -> str:
    return test.partition("::")[0]


def _problem_statement(failing: list[str], output: str) -> str:
    lines = []
    for test in failing[:FAILURES_SHOWN]:
        message = re.search(rf"^\w+ {re.escape(test)} - (.*)", output, re.MULTILINE)
        cause = re.sub(r"0x[0-9a-f]{6,}", "0x...", message[1]) if message else "it fails"
        lines.append(f"- {test.partition('::')[2]}: {cause}")
    return "\n".join(["A bug in one line makes these hidden tests fail:", *lines])
