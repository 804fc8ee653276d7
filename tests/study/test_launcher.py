import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from support import COMMAND, configured, wait_for
from turnlab.cli.arguments import parse
from turnlab.launch import machine
from turnlab.launch.config import LauncherConfig
from turnlab.launch.machine import slots
from turnlab.launch.progress import seconds_left
from turnlab.stages.graph import Graph
from turnlab.stages.tasks import add_demos
from turnlab.store.jobs import Job
from turnlab.study.launching import launch as launch_stages
from turnlab.study.launching import open_launcher
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.study import Study


@pytest.mark.parametrize(
    ("memory", "gpus", "settings", "expected"),
    [
        (64, [], {}, 8),
        (64, [], {"threads": 3}, 2),
        (7, [], {}, 3),
        (1, [], {}, 1),
        (64, ["a", "b"], {}, 2),
        (64, [], {"workers": 5}, 5),
    ],
)
def test_workers_are_bounded_by_cores_memory_and_gpus(monkeypatch, memory, gpus, settings, expected):  # L1
    for name, value in {"cores": 8, "memory_gb": memory, "gpus": gpus}.items():
        monkeypatch.setattr(machine, name, lambda value=value: value)
    made = slots(LauncherConfig(**settings))
    assert len(made) == expected
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in made if "CUDA_VISIBLE_DEVICES" in slot] == gpus


@pytest.mark.parametrize(
    ("keys", "workers"),
    [("", 8), ("policy.device=cuda", 1), ("policy.device=null", 1), ("launcher.gpus=1", 1), ("sampler=vllm", 1)],
)
def test_a_gpu_limits_the_workers_only_of_a_study_that_uses_it(monkeypatch, tmp_path, keys, workers):
    for name, value in {"cores": 8, "memory_gb": 64, "gpus": ["a"]}.items():
        monkeypatch.setattr(machine, name, lambda value=value: value)
    monkeypatch.setattr("turnlab.study.launching.check_launcher", lambda *_: None)
    request = parse(f"study=reward_sparsity seeds=1 algo=grpo out={tmp_path} {keys}".split(), *STUDY_OPTIONS)
    with open_launcher(request, tmp_path / "notes", Study(request).stages) as launcher:
        assert len(launcher.workers) == workers


def workers_of(process):
    return [child for child in process.children() if child.is_running() and "turnlab.launch.worker" in child.cmdline()]


@pytest.mark.slow
def test_a_killed_worker_fails_one_stage_and_only_that_is_retried(tmp_path):  # L1, L6
    graph, env = Graph(), configured().env
    for first in (1, 11, 21):
        add_demos(graph, env, range(first, first + 3))
    jobs = [Job(tmp_path / "results/runs" / name) for name in graph.stages]
    counts = []

    def launch(*words):
        return launch_stages(graph.stages.values(), parse([f"out={tmp_path}", *words]), tmp_path)

    def kill_the_first():
        wait_for((jobs[0].path / "log.txt").exists)
        workers = workers_of(psutil.Process())
        counts.append(len(workers))
        workers[0].kill()

    (killer := threading.Thread(target=kill_the_first)).start()
    assert not launch("launcher.workers=1")
    killer.join()
    assert counts == [1]
    assert [job.done for job in jobs] == [False, False, True, True, True, True]
    assert "killed by signal 9" in jobs[0].failure()

    finished = [job.result() for job in jobs[2:]]
    assert launch()
    assert [job.result() for job in jobs[2:]] == finished
    assert jobs[0].failure() is None


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_no_worker_outlives_the_launcher(tmp_path, how):
    start = "import signal, sys, turnlab.cli as cli; signal.signal(2, signal.default_int_handler); sys.exit(cli.main())"
    driver = subprocess.Popen([sys.executable, "-c", start, "eval", "eval.tasks=2000"], cwd=tmp_path)
    wait_for(lambda: list(tmp_path.rglob("log.txt")))
    workers = workers_of(psutil.Process(driver.pid))
    os.kill(driver.pid, how)
    assert driver.wait() == (130 if how == signal.SIGINT else -9)

    def gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert workers
    wait_for(lambda: all(map(gone, workers)))


def test_the_time_left_waits_until_most_of_the_work_has_been_timed():
    sizes = [("rl", 10), ("rl", 10), ("rl", 4), ("eval", 8)]
    assert seconds_left(sizes, {"tasks": [(1, 1)], "eval": [(2, 8)]}, 2) is None
    assert seconds_left(sizes, {"rl": [(20, 10), (40, 10)]}, 2) == (30 + 30 + 12 + 8) / 2
    assert seconds_left(sizes, {"rl": [(30, 10)]}, 8) == 30  # no stage is shared out
    assert seconds_left([], {"rl": [(30, 10)]}, 2) is None


STOPS = """
from turnlab.envs.corridor import Corridor


class Stops(Corridor):
    def step(self, action):
        breakpoint()
        return super().step(action)
"""


@pytest.mark.slow
def test_inline_stops_at_a_breakpoint_and_quitting_ends_the_command(tmp_path):
    (tmp_path / "mine.py").write_text(STOPS)

    def debugged(keys, *words):
        line = [*COMMAND, "eval", "env=mine:Stops", "env.length=1", "policy=expert", "eval.tasks=2", *words]
        return subprocess.run(line, cwd=tmp_path, input=keys, capture_output=True, text=True)

    quit_at_once = debugged("p action.upper()\nq\n", "launcher=inline")
    assert (quit_at_once.returncode, "'GO " in quit_at_once.stdout) == (130, True)
    assert quit_at_once.stdout.count("(Pdb)") == 2  # the second episode does not get there
    assert "a breakpoint needs launcher=inline" in debugged("").stderr
    assert "100.0% of 2 tasks" in debugged("c\n" * 4, "launcher=inline").stdout
