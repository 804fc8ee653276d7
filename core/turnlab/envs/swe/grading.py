"""Sets up the code that an agent starts from, and grades the changes that the agent makes to it."""

import ast
import hashlib
import re
import threading
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from turnlab.envs.swe import runners, trees
from turnlab.envs.swe.instances import Instance
from turnlab.envs.swe.sandbox import TESTBED, CommandResult, Sandbox, python_paths
from turnlab.envs.swe.trees import Broken, Changes
from turnlab.log import warn_in_report
from turnlab.types import EnvFault

TEST_FILE = re.compile(  # a test, or a file that configures tests
    r"(.*/)?((tests?|testing)/.*|(test_[^/]*|[^/]*_test|tests|conftest)\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg"
    r"|pyproject\.toml)"
)
Targets = tuple[frozenset[str], frozenset[str]]  # the tests that the gold patch fixes, and those that pass either way


class Grader:
    """An instance's starting code and hidden tests, kept in a temporary folder that no sandbox can see."""

    targets: Targets

    def __init__(
        self, instance: Instance, source: Path | None, sandbox: Sandbox, seconds: float, install: str | None
    ) -> None:
        self.instance, self.sandbox, self.seconds, self.install = instance, sandbox, seconds, install
        self._folder, self._grades = trees.scratch(), dict[bytes, tuple[float, bool]]()
        self.base = base = Path(self._folder.name, "base")
        base.mkdir()
        if sandbox.image:
            self._copy_from_image()
        else:
            assert source
            trees.export(source, instance.base_commit, base)
            self.sandbox = replace(sandbox, hidden=(*sandbox.hidden, source, *installed_copies(base, sandbox.python)))
        trees.apply(trees.effect_of(instance.setup_patch, base), base)
        self.gold = trees.effect_of(instance.patch, base)
        hidden = trees.files(base).intersection(instance.hidden_files)
        self.tests = {name: (base / name).read_bytes() for name in hidden} | trees.effect_of(instance.test_patch, base)
        trees.apply(dict.fromkeys(hidden), base)
        self._files = trees.files(base)
        named = {test.partition("::")[0] for test in instance.failing + instance.passing}
        added = {name for name, content in self.tests.items() if content is not None}
        self._test_files = sorted(named & (added | self._files) or {name for name in added if name.endswith(".py")})

    def _copy_from_image(self) -> None:
        command = f"tar -C {TESTBED} --exclude=.git --exclude=__pycache__ -cf - . | tar --no-same-owner -xf -"
        roomy = replace(self.sandbox, disk=100)
        result = roomy.run(f"set -o pipefail; {command} && chmod -R u+rwX .", self.base, self.seconds, at="/mnt")
        if result.status or result.stopped:
            raise Broken(f"{TESTBED} could not be copied out of {self.sandbox.image}: {result.output.strip()[-500:]}")

    def find_targets(self) -> Targets:
        """Return the tests that the gold patch fixes, and those that pass with or without it, in this sandbox."""
        after, result = self._test(self.gold)
        if still_failing := [test for test in self.instance.failing if test not in after]:
            cause = f"the tests met the limit on {result.stopped}" if result.stopped else result.output.strip()[-600:]
            raise Broken(f"with the gold patch, {still_failing[0]} does not pass here: {cause}")
        before = self._test({})[0]
        if before.issuperset(self.instance.failing):
            raise Broken("all the tests in FAIL_TO_PASS pass with no patch, so there is nothing to fix")
        return frozenset(self.instance.failing) - before, after & before

    def changes(self, folder: Path) -> Changes:
        """Return the changes in an agent's copy that are graded."""
        return trees.changes(self.base, folder, self._is_graded)

    def _is_graded(self, name: str) -> bool:
        if name in self.gold:
            return True
        if TEST_FILE.fullmatch(name) or name in self.tests or name in self._test_files:
            return False
        # Outside a package, a new file could stand in for pytest, or be loaded by it.
        return name in self._files or any(f"{up}/__init__.py" in self._files for up in PurePosixPath(name).parents)

    def grade(self, changes: Changes) -> tuple[float, bool]:
        """Return the share of the failing tests that some changes fix, and whether they forge the tests' outcomes."""
        key = hashlib.sha256(repr(changes).encode()).digest()  # a group's episodes often make the same changes
        if key not in self._grades:
            self._grades[key] = self._grade(changes)
        return self._grades[key]

    def _grade(self, changes: Changes) -> tuple[float, bool]:
        to_fix, to_keep = self.targets
        passed = self._test(changes)[0] if changes else frozenset()
        if not (to_keep <= passed and to_fix & passed):
            return 0.0, False
        # The changed code runs in the tests' process, where it could print their outcomes or patch their runner. So
        # make the passed tests fail on purpose, and check that they are no longer reported as passing.
        checked = (passed & (to_fix | to_keep)) - self._cannot_be_made_to_fail
        if checked.isdisjoint(self.instance.failing):
            warn_in_report(
                "unguarded",
                "some instances' failing tests are not functions in the test files that are run, so a patch that "
                "forges their outcomes would not be noticed.",
            )
        if checked and checked & self._test(changes, made_to_fail=True)[0]:
            return 0.0, True
        return len(to_fix & passed) / len(to_fix), False

    @cached_property
    def _cannot_be_made_to_fail(self) -> frozenset[str]:
        """Return the tests that pass even when made to fail, such as expected failures and inherited tests."""
        return self._test(self.gold, made_to_fail=True)[0]

    def _test(self, changes: Changes, made_to_fail: bool = False) -> tuple[frozenset[str], CommandResult]:
        """Run the instance's tests on a new copy with these changes. Return those that passed, and the result."""
        instance, listed = self.instance, self.instance.failing + self.instance.passing
        python = "python" if self.sandbox.image else self.sandbox.python
        command = runners.command_for(python, self._test_files, instance.repo, listed)
        if self.install:
            command = f"({self.install}\n) && {command}"
        with trees.changed_copy(self.base, changes | self.tests) as folder:
            for path in (folder / name for name in self._test_files if made_to_fail and name.endswith(".py")):
                path.write_bytes(_made_to_fail(path.read_bytes()))
            result = self.sandbox.run(command, folder, self.seconds)
        return runners.passed_in(result.output, listed, instance.repo), result


_locks: dict[str, threading.Lock] = {}
_recent_grader = lru_cache(maxsize=16)(Grader)
_targets: dict[Any, Targets] = {}  # these outlive the graders, since they are small and take long to find
_faults: dict[Any, str] = {}


def grader_for(instance: Instance, *setup: Any) -> Grader:
    """Return a cached `Grader`, which a group's episodes share. Raise EnvFault if the instance cannot be solved."""
    key = (instance, *setup)
    with _locks.setdefault(instance.id, threading.Lock()):
        if key in _faults:
            raise EnvFault(_faults[key])
        try:
            grader = _recent_grader(*key)
            grader.targets = _targets[key] = _targets.get(key) or grader.find_targets()
        except Broken as error:
            _faults[key] = f"{instance.id}: {error}"
            raise EnvFault(_faults[key]) from error
    return grader


def forget_graders() -> None:
    _recent_grader.cache_clear()
    _targets.clear()
    _faults.clear()


def _made_to_fail(source: bytes) -> bytes:
    """Return a test file's source with a failing assertion at the start of every test function."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            after_docstring = int(ast.get_docstring(node) is not None)  # unittest names a test by its docstring
            node.body.insert(after_docstring, ast.parse("assert 1 == 0").body[0])
    return ast.unparse(tree).encode()


def installed_copies(base: Path, python: str) -> list[Path]:
    """Return the copies of a repository's packages that a Python has installed. They may hold the fix."""
    tops = [*base.glob("*"), *base.glob("src/*")]
    names = {path.name for path in tops if path.suffix == ".py" or (path / "__init__.py").is_file()}
    stems = tuple(name.removesuffix("py") for name in names)
    found = []
    for site in (Path(folder) for folder in python_paths(python)["path"] if folder.endswith("-packages")):
        found += [site / name for name in names]
        found += [path for path in site.glob("__pycache__/*.pyc") if path.name.startswith(stems)]
    return sorted(path.resolve() for path in found if path.exists())
