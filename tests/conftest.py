import os

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI every component is installed, so a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def tasks():
    from turnlab.envs import TextWorldConfig

    return [TextWorldConfig().make_task(seed) for seed in range(30_001, 30_007)]


@pytest.fixture
def turnlab(tmp_path, monkeypatch, capfd):
    """Runs a command line in an empty folder, and returns its status and all that it printed."""
    from turnlab.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(line.split() if isinstance(line, str) else line)
        return status, "".join(capfd.readouterr())

    return run
