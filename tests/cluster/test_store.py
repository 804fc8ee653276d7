"""What a study keeps, reuses and points out, on real runs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from support import COMMAND, SMALL, column, wait_for
from turnlab.store.snapshots import PACKAGE

ONE = "study=s.yaml seeds=1 launcher.workers=1"


def rl_results(root="."):
    return [json.loads(path.read_text()) for path in Path(root).glob("results/runs/rl-*/done.json")]


def test_scores_outlive_weights_which_come_back_when_needed(turnlab):
    assert turnlab(f"{ONE} scratch=bulk keep=none")[0] == 0
    assert not list(Path().rglob("rl-*/model"))
    assert not list(Path("results").rglob("tasks.jsonl.gz"))
    (before,), scores = rl_results(), column(".", "success")
    assert {"snapshot", "source", "commit", "packages", "hardware"} <= set(before["provenance"])

    shutil.rmtree("bulk")
    assert "nothing to run" in turnlab(f"{ONE} scratch=bulk")[1]
    assert column(".", "success") == scores

    Path("s.yaml").write_text(SMALL + "test_sets: {test: {}, greedy: {eval.temperature: 0}}")
    assert "rl stages: 1 to run" in turnlab(f"plan {ONE}")[1]
    assert turnlab(f"{ONE} scratch=bulk keep=resumable")[0] == 0
    assert rl_results()[0]["weights_sha256"] == before["weights_sha256"]

    assert turnlab(f"{ONE} scratch=bulk train.updates=3")[0] == 0
    assert sum("resumed from" in log.read_text() for log in Path("results").rglob("rl-*/log.txt")) == 1
    assert len(list(Path("bulk").rglob("checkpoint.pt"))) == 1


def test_results_of_another_turnlab_with_the_same_behaviour_are_reused(turnlab, tmp_path):  # L7
    other = shutil.copytree(PACKAGE, tmp_path / "other" / "turnlab")
    (other / "rollout" / "rewards.py").write_text((PACKAGE / "rollout" / "rewards.py").read_text() + "\nUNUSED = 1\n")
    subprocess.run([*COMMAND, *ONE.split()], env=os.environ | {"PYTHONPATH": str(other.parent)}, check=True)
    (before,) = rl_results()
    shutil.rmtree(other)

    assert "nothing to run" in turnlab(f"{ONE} redo=stale")[1]
    assert turnlab(f"{ONE} algo=grpo,rloo")[0] == 0
    assert before in rl_results()
    assert len({result["provenance"]["source"] for result in rl_results()}) == 2


def test_a_pilot_prices_the_study_and_a_cap_holds_it_back(turnlab):
    study = "study=s.yaml train.updates=500 algo=ppo,grpo launcher.workers=1"
    assert "not measured yet" in turnlab(f"plan {study}")[1]
    status, output = turnlab(f"pilot {study}")
    assert status == 0
    assert "worker hours, and 8 MB kept" in output
    assert [result["episodes"] for result in rl_results()] == [16, 16]
    status, output = turnlab(f"{study} max_hours=0.001")
    assert (status, len(rl_results())) == (2, 2)
    assert "the pilot predicts" in output


def test_status_shows_a_running_study_and_cancel_stops_only_it(turnlab):
    Path("other.yaml").write_text(SMALL)
    long = "train.updates=5000 launcher.workers=1"
    ours, other = (subprocess.Popen([*COMMAND, f"study={name}.yaml", *long.split()]) for name in ("s", "other"))
    try:
        wait_for(lambda: list(Path("results").rglob("rl-*/progress")) and len(list(Path().rglob("driver-*"))) == 2)
        assert "2 runs: 1 running, 1 pending" in turnlab(f"status study=s.yaml {long}")[1]
        assert "Provisional" in turnlab(f"report study=s.yaml {long}")[1]
        assert "Stopped 1 driver" in turnlab("cancel study=s.yaml")[1]
        wait_for(lambda: ours.poll() is not None)
        assert other.poll() is None
    finally:
        ours.kill()
        other.kill()
