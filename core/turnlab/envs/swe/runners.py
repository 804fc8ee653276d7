"""How a repository's tests are run, and which of them passed."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

PYTEST = "-m pytest -rpxXfE --tb=no --color=no --maxfail=0 --continue-on-collection-errors -o cache_dir=/tmp/cache"
PYTEST += " -p no:pretty"  # that plug-in, which pydantic has, replaces the summary that is read here


class Runner(NamedTuple):
    words: Callable[[Sequence[str], Sequence[str]], list[str]]  # for Python, from the tests' files and names
    read: Callable[[str], Iterator[tuple[str, bool]]]

    def command(self, python: str, files: Sequence[str], names: Sequence[str] = ()) -> str:
        return shlex.join([python, *self.words(files, names)])

    def passed(self, output: str, names: Iterable[str]) -> frozenset[str]:
        """SWE-bench cuts pytest's names at the first space, so one may stand for several tests."""
        outcomes: dict[str, bool] = {}
        shortened: dict[str, bool] = {}
        for name, passed in self.read(output):
            cut = name.partition(" ")[0] if "::" in name else name
            for table, known in ((outcomes, name), (outcomes, cut), (shortened, _with_short_path(cut))):
                table[known] = table.get(known, True) and passed
        return frozenset(name for name in names if outcomes.get(name, shortened.get(name)))


def _with_short_path(name: str) -> str:
    """For pylint, requests and pydicom, SWE-bench keeps only the last part of a parameter that is a path."""
    return re.sub(r"^([^\[]*\[)/(?!/)[^*]*(/[^/*]*\])$", r"\1\2", name)


def read_pytest(output: str) -> Iterator[tuple[str, bool]]:
    summary = output.rpartition(" short test summary info ")[2]
    for word, rest in re.findall(r"^(PASSED|XFAIL|XPASS|FAILED|ERROR) (.+)$", summary, re.MULTILINE):
        name = rest if word == "PASSED" else re.sub(r"^([^\[ ]*(?:\[.*?\])?) - .*", r"\1", rest)
        yield name.strip(), word not in ("FAILED", "ERROR")


def read_unittest(output: str) -> Iterator[tuple[str, bool]]:
    """A test goes by its docstring's first line if it has one, and may print before its outcome."""
    name = ""
    for line in output.splitlines():
        if " ... " in line:
            name, _, line = line.partition(" ... ")
        if name and (outcome := re.search(r"\b(ok|expected failure|FAIL|ERROR|skipped '.*')$", line)):
            for known in {name, re.sub(r"^(\w+) \((.*)\.\1\)$", r"\1 (\2)", name)}:  # as before Python 3.11
                yield known.strip(), outcome[1] in ("ok", "expected failure")
            name = ""


def read_sympy(output: str) -> Iterator[tuple[str, bool]]:
    for name, outcome in re.findall(r"^(test_\w+) (ok|[fXFE])\b", output, re.MULTILINE):
        yield name, outcome not in "FE"


def _mypy(files: Sequence[str], names: Sequence[str]) -> list[str]:
    """One file holds thousands of cases, and its settings would start a process for each core."""
    cases = dict.fromkeys(re.sub(r"\[.*", "", name).rpartition("::")[2] for name in names)
    return [*PYTEST.split(), "-n0", "-k", " or ".join(cases), *files]


def _django(files: Sequence[str], names: Sequence[str]) -> list[str]:
    modules = [name.removeprefix("tests/").removesuffix(".py").replace("/", ".") for name in files]
    return ["tests/runtests.py", "--verbosity=2", "--settings=test_sqlite", "--parallel=1", *modules]


RUNNERS = {
    "python/mypy": Runner(_mypy, read_pytest),
    "django/django": Runner(_django, read_unittest),
    "sympy/sympy": Runner(
        lambda files, names: ["bin/test", "--no-colors", "--no-cache", "--verbose", *files], read_sympy
    ),
}
USUAL = Runner(lambda files, names: [*PYTEST.split(), *files], read_pytest)
