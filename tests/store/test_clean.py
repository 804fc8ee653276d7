"""`clean` and keep=none delete only what nothing needs."""

import shutil
from pathlib import Path

import pytest

from turnlab import load
from turnlab.launch.drivers import PLANNED, driving
from turnlab.store.jobs import Job

STUDY = """
question: Small?
base:
  env: {name: corridor, max_steps: 1, max_cut_off: 1}
  policy.max_new_tokens: 2
  train: {updates: 1, batch_size: 8, tasks: 1, validation_tasks: 1}
  eval.tasks: 1
  algo.lr: 1e-4
seeds: 1
search: {seeds: [100], space: {algo.kl: {log: [1e-3, 1e-2]}}}
"""
STORE = Path("results/runs")


def stages(kind="*"):
    return {path.parent.name for path in STORE.glob(f"{kind}-*/job.json")}


@pytest.fixture
def orphans(turnlab):
    """The stages of a study's earlier learning rate, whose report has been replaced."""
    Path("s.yaml").write_text(STUDY)
    assert turnlab("study=s.yaml scratch=scratch")[0] == 0
    (run,) = load("reports/s/cpu")._stored.runs
    Path("s.yaml").write_text(STUDY.replace("1e-4", "2e-4"))
    assert turnlab("study=s.yaml scratch=scratch")[0] == 0
    return {run.run_id, run.evaluations["test"][1]}


def test_clean_lists_and_then_deletes_what_no_report_or_search_needs(turnlab, orphans):
    assert turnlab("search study=s.yaml trials=1")[0] == 0
    shutil.rmtree("reports/s/search")  # its journal still needs the trial
    before = stages()
    output = turnlab("clean")[1]
    assert {name for name in before if name in output} == orphans and " MB" in output and stages() == before
    assert "Deleted 2 stage(s)" in turnlab("clean yes=true")[1]
    assert stages() == before - orphans and not any(Path("scratch", name).exists() for name in orphans)
    assert "nothing to run" in turnlab("study=s.yaml")[1] and "Every stage is needed" in turnlab("clean")[1]
    results = load("reports/s/cpu")
    assert results.model(results.runs.run_id[0]).is_dir()


def test_clean_leaves_what_a_running_job_or_command_needs(turnlab, orphans):
    (run,), (test,) = ([name for name in orphans if name.startswith(kind)] for kind in ("rl", "eval"))
    with Job(STORE / test).lock():
        assert "Every stage is needed" in turnlab("clean yes=true")[1]
    with driving(notes := STORE.absolute() / "studies/other/cpu"):
        (notes / PLANNED).write_text(run)
        assert "Deleted 1 stage(s)" in turnlab("clean yes=true")[1]
    assert run in stages() and run in turnlab("clean")[1]


@pytest.mark.slow
def test_two_stores_do_not_share_a_scratch_folder(turnlab, orphans):
    assert turnlab("study=s.yaml scratch=scratch out=other")[0] == 0
    shutil.rmtree("other/reports")
    assert "Deleted 6 stage(s)" in turnlab("clean out=other yes=true")[1]
    assert all(Job(STORE / name).available for name in stages())


@pytest.mark.slow
def test_a_copy_of_the_project_deletes_none_of_the_originals_scratch(turnlab, orphans):
    shutil.copytree("results", "copy/results", symlinks=True)
    assert "Deleted 8 stage(s) and 1 snapshot(s)" in turnlab("clean out=copy yes=true")[1]
    assert all(Job(STORE / name).available for name in stages())


@pytest.mark.slow
def test_a_report_behind_a_link_is_seen(turnlab, orphans):
    Path("reports/s").rename("paper")
    Path("reports/s").symlink_to("../paper")
    assert "these 2 stage(s) and 0 snapshot(s)" in turnlab("clean")[1]


@pytest.mark.slow
def test_keep_none_deletes_the_weights_of_a_finished_study_unless_another_report_has_them(turnlab, orphans):
    (run,) = stages("rl") - orphans
    shutil.copytree("reports/s", "reports/other")
    assert "Those of 1 are kept" in turnlab("study=s.yaml keep=none")[1] and Job(STORE / run).available
    shutil.rmtree("reports/other")
    assert "deleted the weights of 1 finished" in turnlab("study=s.yaml keep=none")[1]
    assert not Job(STORE / run).output.exists() and Job(STORE / max(orphans)).available
    assert "nothing to run" in (output := turnlab("study=s.yaml")[1]) and "missing" not in output


@pytest.mark.parametrize(
    ("line", "cause"), [("clean", "no store"), ("clean study=s", "unknown key"), ("clean yes=1", "yes")]
)
def test_bad_input_is_refused(turnlab, line, cause):
    status, output = turnlab(line)
    assert (status, cause in output) == (2, True)
