import math
import os
import random
import shlex
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import COMMAND, column, exhaustive, wait_for
from turnlab.store.snapshots import PACKAGE, _files

SMOKE = "study=reward_sparsity scale=smoke reward.density=sparse,dense"


def isolated(flag, script):
    """Runs a shell script, where `turnlab` is the command, with a network or mount table of its own."""
    if subprocess.run(["unshare", "-r", flag, "true"]).returncode:
        pytest.skip("namespaces are not allowed here")
    script = f'turnlab() {{ {shlex.join(COMMAND)} "$@"; }}\n{script}'
    return subprocess.run(
        ["unshare", "-r", flag, "bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def stamps(name):
    return {(path, path.stat().st_mtime_ns) for path in Path("killed").glob(f"results/runs/rl-*/{name}")}


@pytest.mark.parametrize("kills", [3, exhaustive(20)])
def test_a_smoke_study_has_the_same_weights_locally_on_slurm_and_after_kills(turnlab, slurm, kills):  # T11, L2, L4
    assert turnlab(f"{SMOKE} out=local")[0] == 0
    weights = column("local", "weights_sha256")
    assert len(weights) == 12

    assert turnlab(f"{SMOKE} out=slurm launcher=slurm launcher.pack=2")[0] == 0
    assert column("slurm", "weights_sha256") == weights
    tasks = {log.name.split("_")[1] for log in Path("slurm").rglob("*_*_0_log.out")}
    assert tasks == {"0", "1", "2"}  # six packs of runs were split at MaxArraySize

    line, rng = f"{SMOKE} out=killed train.checkpoint_seconds=0", random.Random(0)
    for kill in range(kills):
        slow = [*COMMAND, *line.split(), "launcher.workers=1"]  # or many cores would finish it between two kills
        driver = psutil.Popen(slow, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        # Counted from the start, from new metrics or from a checkpoint, or most would land in the imports.
        sign, latest = [(None, 4), ("metrics.jsonl", 0.6), ("checkpoint.pt", 0.2)][kill % 3]
        if sign:
            wait_for(lambda sign=sign, before=stamps(sign): stamps(sign) - before)  # noqa: B008
        time.sleep(rng.uniform(0, latest))
        assert driver.poll() is None
        workers = driver.children()
        for process in [*workers, driver][:: rng.choice([1, -1])]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        driver.wait()
    assert turnlab(line)[0] == 0
    assert column("killed", "weights_sha256") == weights
    assert any("resumed from" in log.read_text() for log in Path("killed").rglob("log.txt"))


def test_two_drivers_never_run_a_stage_twice():
    drivers = [subprocess.Popen([*COMMAND, "study=s.yaml", "launcher.workers=1"]) for _ in range(2)]
    finished = {}

    def both_done():
        ended = all(driver.poll() is not None for driver in drivers)
        for path in Path("results/runs").glob("*/done.json"):
            assert finished.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
        return ended

    wait_for(both_done)
    assert [driver.returncode for driver in drivers] == [0, 0]
    assert column(".", "status") == ["done"] * 2


def test_a_full_disk_is_named_and_loses_nothing():
    Path("disk").mkdir()
    code = sum(math.ceil((PACKAGE / name).stat().st_size / 4096) * 4 for name in _files(PACKAGE))
    done = isolated(
        "-m",
        f"""
        export PYTHONDONTWRITEBYTECODE=1  # or the snapshot would grow
        mount -t tmpfs -o size={code + 2500}k none disk  # room for the snapshot and one model
        turnlab study=s.yaml out=disk launcher.workers=1; echo "first: $?"
        mount -o remount,size=50m disk
        turnlab plan study=s.yaml out=disk
        turnlab study=s.yaml out=disk launcher.workers=1; echo "second: $?"
    """,
    )
    for said in ("the disk is full", "first: 1", "rl stages: 1 to run, 1 cached", "second: 0"):
        assert said in done.stdout, done.stdout
    assert "Traceback" not in done.stdout


def test_after_prepare_a_study_needs_no_network():
    line = "study=s.yaml seeds=1 policy=distilbert/distilgpt2 policy.revision=main policy.max_new_tokens=2"
    line += " train.updates=1 train.batch_size=2 algo.group_size=2 sft.demos=1 keep=none env.max_cut_off=1"
    fresh = os.environ | {"HF_HUB_CACHE": str(Path("hub").resolve())}
    prepared = subprocess.run([*COMMAND, "prepare", *line.split()], env=fresh, capture_output=True, text=True)
    if "fetching it from Hugging Face failed" in prepared.stderr:
        pytest.skip(prepared.stderr)
    done = isolated("-n", f"HF_HUB_CACHE=$PWD/hub turnlab {line} verbose=true")
    assert done.returncode == 0, done.stdout
    assert "tasks from seed" not in done.stdout
    assert column(".", "status") == ["done"]
