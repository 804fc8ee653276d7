"""The documented TRL script, which knows nothing of turnlab, as a study."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import COMMAND, documented, read_csv, wait_for
from turnlab.launch import sbatch
from turnlab.policies.model.weights import TINY


@pytest.fixture(autouse=True)
def _example(_study, monkeypatch):
    for name, text in documented("own-trainer.md")[0].items():
        text = text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(TINY)).replace("steps: 20", "steps: 12")
        Path(name).write_text(text.replace("search:\n", "seeds: 1\nsearch:\n  per: []\n  seeds: [9]\n"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def curves():
    return [(row["arm"], row["update"]) for row in read_csv(next(Path("reports/kl").glob("cpu*/curves.csv")))]


WHOLE = [(arm, str(step)) for arm in ("beta=0", "beta=0.04") for step in range(0, 13, 2)]


def test_it_resumes_after_a_kill(turnlab):
    with subprocess.Popen([*COMMAND, "study=kl.yaml", "launcher.workers=1"]) as driver:
        wait_for(lambda: next(Path().glob("results/runs/*/out/checkpoint-[468]/trainer_state.json"), None))
        others = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    assert not psutil.wait_procs(others, 30)[1] or all(
        each.status() == "zombie" for each in others if each.is_running()
    )
    assert not list(Path().glob("results/runs/*/done.json"))
    assert turnlab("study=kl.yaml")[0] == 0 and curves() == WHOLE
    logs = [path.read_text() for path in Path().glob("results/runs/command-*/log.txt")]
    assert [log.count("'epoch': 0}") for log in logs] == [1, 1]  # neither run began twice


def test_it_is_tuned_and_then_runs_on_slurm_with_a_gpu(turnlab, slurm):
    assert turnlab("search study=kl.yaml trials=2 steps=2")[0] == 0
    trials = read_csv(Path("reports/kl/search/trials.csv"))
    line = "study=kl.yaml tuned=reports/kl/search/best.yaml launcher=slurm launcher.gpus=1"
    assert "--gpus-per-node=1" in (planned := turnlab(f"plan {line}")[1])
    best = max(trials, key=lambda row: float(row["score"]))
    assert float(planned.split("--lr ")[1].split()[0]) == pytest.approx(float(best["lr"]), rel=1e-4)
    assert turnlab(line)[0] == 0 and curves() == WHOLE


SLEEPER = """
import os, sys, time
from pathlib import Path
out = Path(sys.argv[1])
if not (out / "pid").exists():
    (out / "pid").write_text(str(os.getpid()))
    time.sleep(600)
(out / "log.csv").write_text("score\\n1\\n")
"""


def test_a_requeue_gets_the_same_folder_and_cancel_ends_the_program(turnlab, slurm):
    Path("sleeper.py").write_text(SLEEPER)
    Path("s.yaml").write_text("question: Q?\ncommand: {run: [python, sleeper.py, '{out}', '{seed}'], log: log.csv}")

    def started(seed, known):
        assert turnlab(f"study=s.yaml seeds=[{seed}] launcher=slurm detach=true")[0] == 0
        return wait_for(
            lambda: next((f for f in Path().glob("results/runs/*/out/pid") if f != known and f.read_text()), None)
        )

    first = started(0, None)
    job = turnlab("status study=s.yaml seeds=[0]")[1].split("SLURM job ")[1].split()[0]
    subprocess.run(["scontrol", "requeue", job], check=True)
    wait_for(lambda: sbatch.states()[job] == "PENDING")
    subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)  # SLURM would wait 2 min
    wait_for((first.parents[1] / "done.json").exists)
    second = started(1, first)
    assert turnlab("cancel study=s.yaml")[0] == 0
    wait_for(lambda: not any(psutil.pid_exists(int(each.read_text())) for each in (first, second)), 60)


def test_the_study_for_verl_plans(turnlab):
    status, output = turnlab("plan study=verl.yaml")
    assert status == 0 and "algorithm.adv_estimator=grpo 'data.seed={seed}'" in output
