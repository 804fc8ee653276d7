"""How a repository's tests are run, and which of them passed."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

PYTEST = "-m pytest -rpxXfE --tb=no --color=no --maxfail=0 --continue-on-collection-errors -o cache_dir=/tmp/cache"
PYTEST += " -p no:pretty"  # that plug-in, which pydantic has, replaces the summary that is read here


def command_for(python: str, files: Sequence[str] = (), repo: str = "", tests: Sequence[str] = ()) -> str:
    """Return the shell command that runs these test files. Most repositories use pytest."""
    if repo == "django/django":
        modules = [name.removeprefix("tests/").removesuffix(".py").replace("/", ".") for name in files]
        arguments = ["tests/runtests.py", "--verbosity=2", "--settings=test_sqlite", "--parallel=1", *modules]
    elif repo == "sympy/sympy":
        arguments = ["bin/test", "--no-colors", "--no-cache", "--verbose", *files]
    elif repo == "python/mypy":  # one file holds thousands of cases, and its settings start a process for each core
        cases = dict.fromkeys(re.sub(r"\[.*", "", test).rpartition("::")[2] for test in tests)
        arguments = [*PYTEST.split(), "-n0", "-k", " or ".join(cases), *files]
    else:
        arguments = [*PYTEST.split(), *files]
    return shlex.join([python, *arguments])


def passed_in(output: str, tests: Iterable[str], repo: str = "") -> frozenset[str]:
    """Return the tests that passed in a run's output. SWE-bench cuts names at a space, so one may stand for several."""
    read = {"django/django": read_unittest, "sympy/sympy": read_sympy}.get(repo, read_pytest)
    outcomes: dict[str, bool] = {}
    by_short_path: dict[str, bool] = {}
    for name, passed in read(output):
        cut = name.partition(" ")[0] if "::" in name else name
        # For pylint, requests and pydicom, SWE-bench also keeps only the last part of a parameter that is a path.
        short = re.sub(r"^([^\[]*\[)/(?!/)[^*]*(/[^/*]*\])$", r"\1\2", cut)
        for table, key in ((outcomes, name), (outcomes, cut), (by_short_path, short)):
            table[key] = table.get(key, True) and passed
    return frozenset(test for test in tests if outcomes.get(test, by_short_path.get(test)))


def read_pytest(output: str) -> Iterator[tuple[str, bool]]:
    """Yield each test's name in pytest's summary, and whether it passed."""
    summary = output.rpartition(" short test summary info ")[2]
    for word, rest in re.findall(r"^(PASSED|XFAIL|XPASS|FAILED|ERROR) (.+)$", summary, re.MULTILINE):
        name = rest if word == "PASSED" else re.sub(r"^([^\[ ]*(?:\[.*?\])?) - .*", r"\1", rest)
        yield name.strip(), word not in ("FAILED", "ERROR")


def read_unittest(output: str) -> Iterator[tuple[str, bool]]:
    """Yield each test's name and whether it passed. A test may be named by its docstring, and may print as it runs."""
    name = ""
    for line in output.splitlines():
        if " ... " in line:
            name, _, line = line.partition(" ... ")
        if name and (outcome := re.search(r"\b(ok|expected failure|FAIL|ERROR|skipped '.*')$", line)):
            for spelling in {name, re.sub(r"^(\w+) \((.*)\.\1\)$", r"\1 (\2)", name)}:  # as before Python 3.11
                yield spelling.strip(), outcome[1] in ("ok", "expected failure")
            name = ""


def read_sympy(output: str) -> Iterator[tuple[str, bool]]:
    for name, outcome in re.findall(r"^(test_\w+) (ok|[fXFE])\b", output, re.MULTILINE):
        yield name, outcome not in "FE"
