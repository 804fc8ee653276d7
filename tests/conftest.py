import gc
import os
import sys
import tarfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from support import without_rendering
from turnlab.config.registry import fresh_user_code
from turnlab.launch.config import LauncherConfig

# Tests run side by side, and run stages, so their processes get a worker's limits on threads and its allocator's.
for name, value in LauncherConfig().variables().items():
    if name.endswith(("_THREADS", "_THRESHOLD_", "_PARALLELISM")):
        os.environ.setdefault(name, value)
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # tests compare with tensors and bits of the CPU's
gc.set_threshold(50_000)  # at Python's 700, looking for cycles takes a tenth of the time
settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "cluster":
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that torch and transformers have imported


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI every component but a container engine is installed, so a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("container_engine"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def outside_data():
    if not (folder := os.environ.get("TURNLAB_TEST_DATA")):
        pytest.skip("TURNLAB_TEST_DATA is not set; see tests/README.md")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def games(outside_data, tmp_path_factory):
    """ALFWorld's."""
    with tarfile.open(outside_data / "alfworld.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("games"), filter="data")
    return folder / "alfworld"


@pytest.fixture(scope="session")
def bubblewrap():
    from turnlab.envs.swe.sandbox import missing_bubblewrap

    if lack := missing_bubblewrap(sys.executable, os.environ["PATH"]):
        pytest.skip(lack)


@pytest.fixture(scope="session")
def tasks():
    from turnlab.envs.textworld import TextWorldConfig

    return [TextWorldConfig().make_task(seed) for seed in range(30_001, 30_007)]


@pytest.fixture(autouse=True)
def _own_modules():
    """A test that loads a user's module, as a command would, leaves none of it to the next."""
    with fresh_user_code():
        yield


@pytest.fixture
def no_figures(monkeypatch):
    """Leave the figures out of reports. Even building them is most of the time that a small study's report takes."""
    monkeypatch.setattr("turnlab.report.figures.figures", lambda *data: [])


@pytest.fixture
def usual_launcher():
    """A fresh worker takes seconds to import torch, so stages run in this process unless a test names a launcher."""
    return "launcher=inline"


@pytest.fixture
def turnlab(tmp_path, monkeypatch, capfd, request, usual_launcher):
    """Runs a command line in an empty folder, and returns its status and all that it printed.

    Figures are rendered only for a test that is marked `figures`.
    """
    from turnlab.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(line):
        words = line.split() if isinstance(line, str) else line
        if not any(word.startswith("launcher") for word in words) and not {"compare", "--help"} & set(words[:1]):
            words = [*words, *[usual_launcher] * bool(words)]
        status = main(words)
        return status, "".join(capfd.readouterr())

    with nullcontext() if request.node.get_closest_marker("figures") else without_rendering():
        yield run
