"""A store that has been cut, moved or made read-only."""

import os
import shutil
from pathlib import Path

import pytest

from support import read_csv
from turnlab.store.jobs import Job

STUDY = """
question: Whole?
base:
  env: {name: corridor, length: 1, max_steps: 1}
  policy.max_new_tokens: 4
  train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 2}
  eval.tasks: 2
seeds: 2
"""
REPORT = Path("reports/s/cpu")
LINE = "study=s.yaml scratch=bulk"


@pytest.fixture
def usual_launcher():
    return "launcher=inline"


@pytest.fixture
def run(turnlab):
    """The first of two finished runs."""
    Path("s.yaml").write_text(STUDY)
    assert turnlab(LINE)[0] == 0
    return Job(Path("results/runs", read_csv(REPORT / "runs.csv")[0]["run_id"]).absolute())


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def warned(code):
    return [row["message"] for row in read_csv(REPORT / "warnings.csv") if row["code"] == code]


def test_a_damaged_file_is_named_and_costs_only_what_was_in_it(turnlab, run):
    after = next(Job(path) for path in run.path.parent.glob("eval-*") if run in Job(path).parents("model"))
    for path, harm in (
        (run.path / "metrics.jsonl", cut),
        (run.path / "metrics.jsonl", Path.unlink),
        (after.output, cut),
    ):
        whole = path.read_bytes()
        harm(path)
        assert turnlab(f"report {LINE}")[0] == 0
        (message,) = warned("damaged")
        assert str(path) in message
        assert [row["status"] for row in read_csv(REPORT / "runs.csv")] == ["done"] * 2
        seeds = {row["seed"] for row in read_csv(REPORT / ("tasks.csv" if path == after.output else "curves.csv"))}
        assert seeds == {"1"}
        path.write_bytes(whole)

    cut(run.path / "done.json")
    assert turnlab(f"report {LINE}")[0] == 0
    assert [row["status"] for row in read_csv(REPORT / "runs.csv")] == ["failed", "done"]
    assert f"{run.path}/done.json is damaged" in turnlab(f"status {LINE}")[1]


def test_a_moved_scratch_folder_is_followed_and_what_was_cut_is_named_and_made_again(turnlab, run):
    weights = run.result()["weights_sha256"]
    Path("bulk").rename("moved")
    assert "2 finished run(s) have lost their weights" in turnlab("plan study=s.yaml")[1]
    assert "2 runs, 0 to run, 2 only to score" in turnlab("plan study=s.yaml scratch=moved eval.tasks=3")[1]
    assert " rl " not in turnlab("study=s.yaml scratch=moved eval.tasks=3 verbose=true")[1]

    cut(run.output / "model.safetensors")
    cut(tasks := run.parents("tasks")[0].output)
    status, output = turnlab("study=s.yaml scratch=moved eval.tasks=4 verbose=true")
    assert status == 0 and f"{tasks} has been cut short, so it is made again" in output and output.count("] rl ") == 1
    assert run.available and run.result()["weights_sha256"] == weights


def test_reading_needs_no_right_to_write(turnlab, run, monkeypatch):
    shutil.rmtree("reports")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions do not bind root, as in CI
    assert "2 runs: 2 done" in turnlab(f"status {LINE}")[1]
    assert "2 runs, 0 to run" in turnlab(f"plan {LINE}")[1]
    status, output = turnlab(f"report {LINE}")
    assert status == 0 and "Success (%)" in output and "only shown" in output
    assert turnlab(f"{LINE} seeds=3")[0] == 2
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_plan_says_that_a_model_is_neither_a_folder_nor_downloaded(turnlab):
    Path("s.yaml").write_text(STUDY)
    assert "my_model is no folder, and has not been downloaded" in turnlab("plan study=s.yaml policy=my_model")[1]


def test_test_tasks_that_were_trained_on_are_counted(turnlab):
    Path("few.py").write_text("""
from turnlab.envs.corridor import Corridor, Task

class Few(Corridor):
    def make_task(self, seed):
        return Task(str(seed), "Find the coin.", {"route": ["north"], "number": seed % 5})
""")
    Path("s.yaml").write_text(
        STUDY.replace("name: corridor", 'name: "few:Few"').replace("eval.tasks: 2", "eval.tasks: 10")
    )
    assert turnlab(LINE)[0] == 0
    shutil.rmtree("bulk")
    assert turnlab(f"report {LINE}")[0] == 0
    (message,) = warned("left_out")  # training has the numbers 1 and 2
    assert message.startswith("4 of the 10 tasks of the test set 'test'")
