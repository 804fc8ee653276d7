import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from support import COMMAND, column, documented, exhaustive, gap, read_csv, wait_for
from turnlab.policies.model.weights import TINY
from turnlab.store.jobs import Job

ONE = "study=s.yaml seeds=1 algo=ppo algo.group_size=4"


def test_two_processes_give_the_gradient_of_one(tmp_path):  # T6
    here = Path(__file__).parent
    variables = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    variables["PYTHONPATH"] = os.pathsep.join([str(here.parent), *sys.path])
    command = [sys.executable, here / "world_gradient.py", tmp_path]
    ranks = [subprocess.Popen(command, env=variables | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    results = torch.load(tmp_path / "gradients.pt")
    assert len(results["alone"]) == 6
    for name in ("ddp", "fsdp"):
        assert max(gap(*pair) for pair in zip(results[name], results["alone"], strict=True)) < 1e-4


def curve(out, name):
    return [float(row[name]) for row in read_csv(next(Path(out).rglob("curves.csv")))[1:]]


@pytest.mark.parametrize("parallel", [exhaustive("ddp"), "fsdp"])
def test_two_slurm_tasks_and_a_killed_local_pair_give_the_same_weights(turnlab, slurm, monkeypatch, parallel):  # T11
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    line = f"{ONE} train.processes=2 train.checkpoint_seconds=0 train.updates=6 train.parallel={parallel}"
    status, output = turnlab(f"{line} out=slurm launcher=slurm")
    assert status == 0, output

    driver = psutil.Popen([*COMMAND, *line.split(), "out=local"])
    wait_for(lambda: list(Path("local").rglob("checkpoint.pt")))
    family = driver.children(recursive=True)
    next(process for process in family if "turnlab.launch.ranks" in process.cmdline()).kill()
    assert driver.wait() == 1
    wait_for(lambda: not any(process.is_running() and process.status() != "zombie" for process in family))
    assert turnlab(f"{line} out=local")[0] == 0
    assert "resumed from" in next(Path("local").rglob("rl-*/log.txt")).read_text()
    assert column("local", "weights_sha256") == column("slurm", "weights_sha256")

    assert turnlab(f"{ONE} out=one")[0] == 0
    for name in ("grad_norm", "critic_grad_norm", "reward"):
        assert curve("slurm", name)[:2] == pytest.approx(curve("one", name), rel=2e-3)
    assert max(curve("slurm", "mismatch")) < 1e-4  # the sampler follows the weights


def test_queued_jobs_run_a_snapshot_of_the_user_s_modules(turnlab, slurm):  # L5
    for name, text in documented("extending.md")[0].items():
        Path(name).write_text(text)
    own = "env=lock:Lock env.digits=2 algo=ranked:rank reward.function=thrift:per_step"
    assert turnlab(f"study=s.yaml seeds=1 {own} launcher=slurm detach=true")[0] == 0
    for path in Path().glob("*.py"):
        path.write_text("raise SystemExit('edited after submission')")
    wait_for(lambda: list(Path("reports").rglob("index.html")), seconds=600)
    assert column(".", "status") == ["done"]


SLOW = """
import os
import time

from turnlab.envs.corridor import Corridor


class Slow(Corridor):
    def reset(self, task):
        time.sleep(float(os.environ.get("PAUSE", 0)) * os.path.exists(os.environ.get("WHILE", "")))
        return super().reset(task)
"""


# It waits for minutes, since SLURM has no shorter limit than one.
def test_a_run_of_two_processes_outlasts_two_time_limits_and_a_preemption(turnlab, slurm, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("slow.py").write_text(SLOW)
    line = f"{ONE} env=slow:Slow train.processes=2 train.parallel=fsdp train.checkpoint_seconds=0 train.updates=24"
    assert turnlab(f"{line} out=calm")[0] == 0

    Path("slow").touch()
    monkeypatch.setenv("WHILE", str(Path("slow").absolute()))
    monkeypatch.setenv("PAUSE", "2.5")
    site = "launcher=slurm launcher.time=1 launcher.partition=spare launcher.light_partition=main launcher.gpus=toy:1"
    status, output = turnlab(f"{line} {site} launcher.sbatch.mem-per-cpu=2G launcher.retries=4 out=slurm detach=true")
    assert status == 0, output

    logs = partial(Path("slurm").rglob, "*_log.out")
    wait_for(lambda: sum("DUE TO TIME LIMIT" in log.read_text() for log in logs()) >= 2, seconds=600)
    (checkpoint,) = wait_for(lambda: list(Path("slurm").rglob("checkpoint.pt")))
    written = checkpoint.stat().st_mtime
    wait_for(lambda: checkpoint.stat().st_mtime > written)  # the next job is under way
    victim = subprocess.check_output(["squeue", "-h", "-p", "spare", "-t", "R", "-o", "%i"], text=True).strip()
    subprocess.run(["sbatch", "--wait", "-p", "main", "--gpus-per-node=toy:2", "--mem=1", "--wrap=true"], check=True)
    assert re.search(r" PreemptTime=\d", subprocess.check_output(["scontrol", "show", "job", victim], text=True))
    Path("slow").unlink()
    wait_for(lambda: list(Path("slurm/reports").rglob("index.html")), seconds=600)

    assert column("slurm", "status") == ["done"]
    assert column("slurm", "weights_sha256") == column("calm", "weights_sha256")
    assert next(Path("slurm").rglob("rl-*/log.txt")).read_text().count("resumed from") >= 2
    scripts = [path.read_text() for path in Path("slurm").rglob("*_submission.sh")]
    assert all("--mem-per-cpu=2G" in script and "--mem=" not in script for script in scripts)
    asked = {re.search(r"--gpus-per-node=(\S+)|$", script)[1]: "--partition=main" in script for script in scripts}
    assert asked == {None: True, "toy:1": False, "toy:2": False}  # for tasks, for scores and for the run


def test_a_sharded_warm_start_and_judge_are_those_of_one_process(turnlab, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    line = f"{ONE} train.updates=1 sft.demos=7 sft.epochs=2 sft.batch_size=3 policy.gradient_checkpointing=true"
    line += " reward.density=sparse reward.source=judge judge=tiny judge.tasks=8 judge.epochs=1 judge.batch_size=4"
    sharded = "train.processes=2 train.parallel=fsdp policy.batch_tokens=1"  # a sequence in each microbatch
    for out, more in {"one": "launcher=inline", "two": sharded}.items():
        status, output = turnlab(f"{line} {more} out={out}")
        assert status == 0, output

    start = load_file(TINY / "model.safetensors")
    for kind in ("sft", "judge"):
        one, two = (next(Path(out).glob(f"results/runs/{kind}-*")) for out in ("one", "two"))
        assert (one.name, Job(two).spec().processes) == (two.name, 2)
        models = [load_file(folder / "model/model.safetensors") for folder in (one, two)]
        steps = [torch.cat([(model[name] - start[name]).flatten() for name in start]) for model in models]
        assert gap(*steps) < 1e-2


def test_an_environment_s_broken_connection_is_not_taken_for_a_lost_process(turnlab, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    fault = 'if "RANK" in os.environ: raise ConnectionResetError(104, "Connection reset by peer")'
    Path("slow.py").write_text(SLOW.replace("time.sleep(", f"{fault}\n        time.sleep("))
    status, output = turnlab(f"{ONE} env=slow:Slow train.processes=2")
    assert (status, "ConnectionResetError" in output) == (1, True)
