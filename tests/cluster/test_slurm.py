"""On a real one-node SLURM, which has MaxArraySize=3 and no sacct."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import COMMAND, column, read_csv, wait_for
from turnlab.launch import sbatch
from turnlab.launch.submission import Submission
from turnlab.store.snapshots import PACKAGE

pytestmark = pytest.mark.usefixtures("slurm")


def state(out="."):
    (notes,) = Path(out).glob("results/runs/studies/*/*/slurm.json")
    return Submission(notes.parent).state()


def no_jobs_left(out):
    return not any(
        sbatch.alive(word) and list(Path(out).rglob(f"slurm/{job}_*")) for job, word in sbatch.states().items()
    )


def test_a_detached_study_survives_a_time_out_a_requeue_a_kill_and_scancel(turnlab, monkeypatch):  # L3, L4, L6
    study = "study=s.yaml seeds=4 train.updates=12 train.checkpoint_seconds=0"
    assert turnlab(f"{study} launcher=slurm launcher.time=1 detach=true")[0] == 0
    blows = {
        "time-out": lambda job: ["scancel", "--full", "--signal=STOP", job],  # so it hangs until its limit
        "requeue": lambda job: ["scontrol", "requeue", job],
        "kill": lambda job: ["pkill", "-KILL", "-P", first_process(job)],
        "scancel": lambda job: ["scancel", job],
    }
    hit = {}

    def first_process(job):
        number = subprocess.check_output(["squeue", "-h", "-j", job, "-o", "%A"], text=True).strip()
        rows = [
            row.split() for row in subprocess.check_output(["scontrol", "listpids", number], text=True).splitlines()
        ]
        return next(row[0] for row in rows if row[3] == "0")

    def strike():
        for job, (stage, *_) in state().jobs.items():
            if blows and stage not in dict(hit.values()) and Path("results/runs", stage, "checkpoint.pt").exists():
                name, blow = next(iter(blows.items()))
                subprocess.run(blow(job), check=True)
                hit[name] = stage, job
                del blows[name]
        return not blows

    wait_for(strike)
    requeued = hit["requeue"][1]
    wait_for(lambda: sbatch.states()[requeued] == "PENDING")
    subprocess.run(["scontrol", "update", f"JobId={requeued}", "StartTime=now"], check=True)  # SLURM would wait 2 min
    wait_for(lambda: list(Path("reports").rglob("index.html")), seconds=600)

    assert sorted(column(".", "status")) == ["done", "done", "done", "failed"]
    assert "TIME LIMIT" in next(Path().rglob(f"{hit['time-out'][1]}_0_log.out")).read_text()
    for name in ("time-out", "requeue", "kill"):
        assert "resumed from" in Path("results/runs", hit[name][0], "log.txt").read_text(), name
    status, output = turnlab(f"status {study}")
    assert status == 1
    assert f"SLURM job {hit['scancel'][1]} was cancelled. (log: " in output

    monkeypatch.setattr("turnlab.launch.slurm.LOG_SECONDS", 0)
    status, output = turnlab(f"{study} launcher=slurm")
    assert (status, "Running: rl " in output) == (0, True), output
    assert turnlab(f"{study} out=local launcher.workers=1")[0] == 0
    assert column(".", "weights_sha256") == column("local", "weights_sha256")


def test_queued_jobs_run_a_snapshot_and_are_fed_in_under_a_limit(turnlab, tmp_path):  # L2, L5
    # SLURM enforces MaxSubmitJobs only with its database, so this sbatch does, and then calls the real one.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "sbatch").write_text(f"""#!/bin/bash
        last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
        if (( $(squeue -h -r -o %Z | grep -c {tmp_path}) + ${{last:-0}} + 1 > 3 )); then
            echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" | tee -a {tmp_path}/refusals >&2; exit 1
        fi
        exec {shutil.which("sbatch")} "$@"
    """)
    (tmp_path / "bin" / "sbatch").chmod(0o755)
    Path("site.yaml").write_text(f"partition: main\nsetup: ['touch {tmp_path}/set-up']\nsbatch: {{comment: two words}}")
    code = shutil.copytree(PACKAGE, tmp_path / "code" / "turnlab")
    variables = os.environ | {"PYTHONPATH": str(code.parent), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    line = "study=s.yaml seeds=2 launcher.profile=site.yaml detach=true keep=none"
    subprocess.run([*COMMAND, *line.split()], env=variables, check=True)
    (code / "training" / "loop.py").write_text("raise SystemExit('edited after submission')")
    again = subprocess.run([*COMMAND, *line.split()], env=variables, capture_output=True, text=True)
    assert "the code that it was submitted with" in again.stderr
    Path("s.yaml").unlink()

    wait_for(lambda: list(Path("reports").rglob("index.html")), seconds=600)
    assert column(".", "status") == ["done"] * 2
    assert Path("refusals").exists()
    assert Path("set-up").exists()
    assert not list(Path().rglob("rl-*/model"))
    wait_for(lambda: no_jobs_left("."))


def test_cancel_stops_only_this_study(turnlab):
    for out in "ab":
        assert turnlab(f"study=s.yaml out={out} launcher=slurm launcher.sbatch.begin=now+3600 detach=true")[0] == 0
    assert "2 runs: 2 queued" in turnlab("status study=s.yaml out=a")[1]
    assert turnlab("cancel study=s.yaml out=a trials=2")[0] == turnlab("cancel study=s.yaml out=c")[0] == 2
    assert "and 1 SLURM job" in turnlab("cancel study=s.yaml out=a")[1]
    wait_for(lambda: no_jobs_left("a"))
    assert not no_jobs_left("b")
    turnlab("cancel study=s.yaml out=b")
    wait_for(lambda: no_jobs_left("b"))


def test_a_bad_partition_or_a_job_that_always_dies_is_named(turnlab):  # L3
    status, output = turnlab("study=s.yaml launcher=slurm launcher.partition=nowhere")
    assert status == 2
    assert "partition" in output
    status, output = turnlab(["eval", "eval.tasks=2", "launcher=slurm", "launcher.retries=1", "launcher.setup=exit 3"])
    assert status == 1
    assert "ended as FAILED, and 2 job(s) in a row" in output
    assert turnlab(["study=s.yaml", "launcher=slurm", "launcher.setup=exit 3", "detach=true"])[0] == 0
    wait_for(lambda: no_jobs_left("."))
    status, output = turnlab("status study=s.yaml")
    assert (status, output.count("ended, and so did its steward. (log: ")) == (1, 2)


def test_under_gpus_per_task_each_process_sees_its_job_s_gpus(turnlab):
    Path("seen.py").write_text(
        "import os\n"
        "from turnlab.envs.corridor import Corridor\n"
        "class Seen(Corridor):\n"
        "    def reset(self, task):\n"
        "        if 'LOCAL_RANK' in os.environ:\n"
        f"            with open('{Path.cwd()}/seen', 'a') as file:\n"
        "                print(os.environ['LOCAL_RANK'], os.environ['CUDA_VISIBLE_DEVICES'], file=file)\n"
        "        return super().reset(task)\n"
    )
    keys = "env=seen:Seen seeds=1 train.updates=1 train.processes=2 algo.group_size=4 policy.device=cpu"
    status, output = turnlab(f"study=s.yaml {keys} launcher=slurm launcher.sbatch.gpus-per-task=1")
    assert status == 0, output
    assert set(Path("seen").read_text().splitlines()) == {"0 0,1", "1 0,1"}


@pytest.mark.parametrize("keys", ["", "train.processes=2 train.parallel=fsdp"])
def test_a_warm_start_goes_on_in_the_next_job(turnlab, keys):  # T11
    study = f"study=s.yaml seeds=1 train.updates=0 sft.demos=6 sft.epochs=12 sft.batch_size=3 {keys}"
    assert turnlab(f"{study} train.checkpoint_seconds=0 launcher=slurm detach=true")[0] == 0
    (checkpoint,) = wait_for(lambda: list(Path().glob("results/runs/sft-*/checkpoint.pt")))
    (job,) = (job for job, stages in state().jobs.items() if checkpoint.parent.name in stages)
    subprocess.run(["scancel", "--full", "--signal=TERM", job], check=True)
    wait_for(lambda: list(Path("reports").rglob("index.html")))
    assert "resumed from" in checkpoint.with_name("log.txt").read_text()
    assert turnlab(f"{study} out=whole")[0] == 0
    assert column(".", "weights_sha256") == column("whole", "weights_sha256")


def test_a_stage_that_cannot_resume_and_outlasts_its_job_is_not_started_again(turnlab):
    status, output = turnlab(["eval", "eval.tasks=2", "launcher=slurm", "launcher.time=1", "launcher.setup=sleep 300"])
    assert status == 1 and "ended as TIMEOUT, and 1 job(s) in a row saved no progress. Raise launcher.time" in output


def test_a_search_whose_driver_is_a_job_resumes_after_a_kill(turnlab):  # L8
    with Path("s.yaml").open("a") as study:
        study.write("search: {seeds: [9], space: {algo.lr: {log: [1e-5, 1e-3]}}}")
    line = "search study=s.yaml trials=6 train.validation_tasks=2 launcher=slurm detach=true"
    assert turnlab(line)[0] == 0
    wait_for(lambda: list(Path().glob("results/runs/rl-*/done.json")), seconds=600)
    subprocess.run(["scancel", "--full", "--signal=KILL", driver := state().driver], check=True)
    wait_for(lambda: not sbatch.alive(sbatch.states().get(driver)))
    assert not Path("reports/s/search/best.yaml").exists()

    assert turnlab(line)[0] == 0
    wait_for(Path("reports/s/search/best.yaml").exists, seconds=600)
    rows = read_csv(Path("reports/s/search/trials.csv"))
    assert [row["state"] for row in rows] == ["complete"] * 6 and (rows[4]["phase"], rows[4]["seed_9"]) == ("rerun", "")
    assert len(list(Path().glob("results/runs/rl-*"))) == 6
    wait_for(lambda: no_jobs_left("."))
