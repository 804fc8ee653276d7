"""An instance as it is set up: the code that an agent starts from, and the grading of what it leaves."""

import ast
import re
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from turnlab.envs.swe import trees
from turnlab.envs.swe.instances import Instance
from turnlab.envs.swe.runners import RUNNERS, USUAL
from turnlab.envs.swe.sandbox import TESTBED, Ran, Sandbox, interpreter
from turnlab.envs.swe.trees import Broken, Changes
from turnlab.log import warn_in_report

OF_TESTS = re.compile(
    r"(.*/)?((tests?|testing)/.*|(test_[^/]*|[^/]*_test|tests|conftest)\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg"
    r"|pyproject\.toml)"
)


@dataclass(frozen=True)
class Targets:
    """The listed tests, as they really behave in this sandbox."""

    failing: frozenset[str]  # before the gold patch, and passing after
    passing: frozenset[str]

    def share(self, passed: frozenset[str]) -> float:
        return len(self.failing & passed) / len(self.failing) if self.passing <= passed else 0.0


class Workshop:
    """Its folder lasts as long as it does. No sandbox is shown it."""

    def __init__(
        self, instance: Instance, source: Path | None, sandbox: Sandbox, seconds: float, install: str | None = None
    ) -> None:
        self.instance, self.sandbox, self.seconds, self.install = instance, sandbox, seconds, install
        self._folder = tempfile.TemporaryDirectory(prefix="turnlab-", ignore_cleanup_errors=True)
        (base := Path(self._folder.name, "base")).mkdir()
        self.base = base
        if sandbox.image:
            self._unpack()
        else:
            assert source
            trees.export(source, instance.base_commit, base)
            self.sandbox = replace(sandbox, hidden=(*sandbox.hidden, source, *installed_copies(base, sandbox.python)))
        trees.apply(trees.effect_of(instance.setup_patch, base), base)
        self.gold, present = trees.effect_of(instance.patch, base), trees.files(base)
        self.tests: Changes = {name: (base / name).read_bytes() for name in instance.hidden_files if name in present}
        hidden: Changes = dict.fromkeys(self.tests)
        self.tests |= trees.effect_of(instance.test_patch, base)
        trees.apply(hidden, base)
        self._files, self._runner = trees.files(base), RUNNERS.get(instance.repo, USUAL)
        named = {name.partition("::")[0] for name in instance.failing + instance.passing}
        added = {name for name, content in self.tests.items() if content is not None}
        self._run = sorted(named & (added | self._files) or {name for name in added if name.endswith(".py")})

    def _unpack(self) -> None:
        command = f"tar -C {TESTBED} --exclude=.git --exclude=__pycache__ -cf - . | tar --no-same-owner -xf -"
        roomy = replace(self.sandbox, disk=100)
        ran = roomy.run(f"set -o pipefail; {command} && chmod -R u+rwX .", self.base, self.seconds, at="/mnt")
        if ran.status or ran.stopped:
            raise Broken(f"{TESTBED} could not be copied out of {self.sandbox.image}: {ran.output.strip()[-500:]}")

    def changes(self, folder: Path) -> Changes:
        """Those of an agent's that are graded."""
        changed = trees.changed(self.base, folder).items()
        return {name: (folder / name).read_bytes() if there else None for name, there in changed if self._counts(name)}

    def _counts(self, name: str) -> bool:
        """Outside a package, a new file could stand in for pytest, or be loaded by it."""
        if name in self.gold:
            return True
        packaged = any(f"{parent}/__init__.py" in self._files for parent in PurePosixPath(name).parents)
        return (packaged or name in self._files) and not (OF_TESTS.fullmatch(name) or name in (*self.tests, *self._run))

    def test(self, changes: Changes, control: bool = False) -> tuple[frozenset[str], Ran]:
        """The listed tests that pass, on a new copy. In the `control`, their functions have been made to fail."""
        listed = self.instance.failing + self.instance.passing
        with tempfile.TemporaryDirectory(prefix="turnlab-", ignore_cleanup_errors=True) as scratch:
            trees.apply(changes | self.tests, folder := trees.copy(self.base, Path(scratch, "copy")))
            for path in (folder / name for name in self._run if control and name.endswith(".py")):
                path.write_bytes(_made_to_fail(path.read_bytes()))
            command = self._runner.command("python" if self.sandbox.image else self.sandbox.python, self._run, listed)
            ran = self.sandbox.run(
                f"({self.install}\n) && {command}" if self.install else command, folder, self.seconds
            )
        return self._runner.passed(ran.output, listed), ran

    def forges(self, changes: Changes, claimed: frozenset[str]) -> bool:
        """Whether tests still seem to pass when they cannot.

        The changed code runs in the tests' process, where it could print their outcomes or patch their runner.
        """
        checked = claimed - self._pass_regardless
        if checked.isdisjoint(self.instance.failing):
            warn_in_report(
                "unguarded",
                "some instances' failing tests are no functions in the files that are run, so a patch that forges "
                "their outcomes would not be noticed.",
            )
        return bool(checked and checked & self.test(changes, control=True)[0])

    @cached_property
    def _pass_regardless(self) -> frozenset[str]:
        """Such as tests that are expected to fail, or are inherited from another file."""
        return self.test(self.gold, control=True)[0]

    def targets(self) -> Targets:
        after, ran = self.test(self.gold)
        if lacking := [name for name in self.instance.failing if name not in after]:
            cause = f"they met the limit on {ran.stopped}" if ran.stopped else ran.output.strip()[-600:]
            raise Broken(f"with the gold patch, {lacking[0]} does not pass here: {cause}")
        before = self.test({})[0]
        if not (failing := frozenset(self.instance.failing) - before):
            raise Broken("all of FAIL_TO_PASS pass with no patch")
        return Targets(failing, after & before)


def _made_to_fail(source: bytes) -> bytes:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            after_docstring = int(ast.get_docstring(node) is not None)  # by which unittest names it
            node.body.insert(after_docstring, ast.parse("assert 1 == 0").body[0])
    return ast.unparse(tree).encode()


def installed_copies(base: Path, python: str) -> list[Path]:
    """Of the repository's packages, in the sandbox's Python. They may be of a version that has the fix."""
    tops = [path for root in (base, base / "src") for path in root.glob("*")]
    names = {path.name for path in tops if path.suffix == ".py" or (path / "__init__.py").is_file()}
    sites = [Path(each) for each in interpreter(python)["path"] if each.endswith("-packages")]
    found = (path for site in sites for name in names for path in (site / name, *_bytecode(site, name)))
    return sorted(path.resolve() for path in found if path.exists())


def _bytecode(site: Path, name: str) -> list[Path]:
    return [path for path in site.glob("__pycache__/*.pyc") if path.name.startswith(name.removesuffix("py"))]
