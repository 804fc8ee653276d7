"""The hooks that start, reset and stop a site, and the lock on one that has state."""

import socket
import subprocess
import sys

import pytest

from support import wait_for
from turnlab.envs.web.sites import RunningSite, Setup
from turnlab.errors import InputError
from turnlab.types import EnvFault

SERVE = f"{sys.executable} -m http.server --bind 127.0.0.1 {{port}}"
HOLDER = """
import sys, pathlib
from turnlab.envs.web.sites import RunningSite, Setup
site = RunningSite(Setup((sys.argv[1],), True, sys.argv[2] or None, "true", "echo stop >> log", pathlib.Path(), 30))
print(site.port, flush=True)
input()
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def started(folder, start=SERVE, reset=None, timeout=30):
    return RunningSite(
        Setup(("http://127.0.0.1:{port}",), True, start, reset, "echo stop {port} >> log", folder, timeout)
    )


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", int(port))) == 0


def holder(folder, address, start=""):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-c", HOLDER, address, start], cwd=folder, **pipes)


@pytest.mark.slow
def test_each_run_gets_a_site_of_its_own(tmp_path):
    first, second = (started(tmp_path, reset="echo reset {port} >> log") for _ in range(2))
    with first.cleanup, second.cleanup:
        assert first.port != second.port
        assert answers(first.port)
        first.reset()
    assert not answers(first.port)
    assert (tmp_path / "log").read_text() == f"reset {first.port}\nstop {second.port}\nstop {first.port}\n"


def test_a_hook_that_fails_says_why(tmp_path):
    with pytest.raises(InputError, match=r"env.start ended with status 3. It wrote: no database"):
        started(tmp_path, "echo no database; exit 3")
    with pytest.raises(InputError, match="did not answer"):
        started(tmp_path, "sleep 60", timeout=0.3)
    site = started(tmp_path, reset="echo locked >&2; false")
    with site.cleanup, pytest.raises(EnvFault, match=r"env.reset ended with status 1. It wrote: locked"):
        site.reset()


def test_a_site_stops_when_its_run_is_killed(tmp_path):
    with holder(tmp_path, "http://127.0.0.1:{port}", SERVE) as run:
        port = run.stdout.readline()
        assert answers(port)
        run.kill()
    wait_for(lambda: not answers(port))
    assert (tmp_path / "log").read_text() == "stop\n"


def test_runs_with_a_server_each_and_the_same_data_take_turns(tmp_path):
    with holder(tmp_path, "http://127.0.0.1:{port}", SERVE) as first:
        assert first.stdout.readline().strip().isdecimal()
        with holder(tmp_path, "http://127.0.0.1:{port}", SERVE) as second:
            assert "finish with the data that env.reset restores" in second.stdout.readline()
            first.kill()
            assert second.stdout.readline().strip().isdecimal()
            second.kill()


def test_a_second_run_waits_until_the_first_has_stopped_a_shared_site(tmp_path):
    with holder(tmp_path, "http://shared.invalid:81") as first:
        assert first.stdout.readline().strip().isdecimal()
        with holder(tmp_path, "http://shared.invalid:81/admin") as second:
            assert second.stdout.readline() == "turnlab: waiting for another run to finish with shared.invalid:81.\n"
            first.kill()
            assert second.stdout.readline().strip().isdecimal()
            assert (tmp_path / "log").read_text() == "stop\n"
            second.kill()
