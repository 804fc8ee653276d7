"""Weights from before a run's end, and scoring a stored run in other ways."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import turnlab as package
from support import assembled, column, configured, tiny
from turnlab.stages.inputs import weights_sha256
from turnlab.store.jobs import Job
from turnlab.training.loop import train
from turnlab.training.validation import Validator

STUDY = """
question: Which weights?
base:
  train: {updates: 5, batch_size: 8, tasks: 4, validation_tasks: 2, validate_every: 1, save_every: 2, save_best: true}
  env.max_steps: 4
  eval.tasks: 3
  algo.entropy_weight: 0.1
seeds: 1
"""


@pytest.fixture
def usual_launcher():
    return "launcher=inline"


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    """Validation is at its best at update 3, whatever the model does."""
    scores = [0.1, 0.3, 0.2, 0.6, 0.6, 0.0, 0.0]
    monkeypatch.setattr(Validator, "score", lambda self: {"validation_success": scores[self.runner.policy.version]})
    (tmp_path / "s.yaml").write_text(STUDY)


def runs():
    return list(Path("results/runs").glob("rl-*"))


@pytest.mark.parametrize("more", ["", "policy.lora_rank=2"])
def test_kept_weights_are_those_of_their_update_and_can_be_scored_later(turnlab, scripted, more):
    assert turnlab(f"study=s.yaml {more}")[0] == 0
    (folder,) = runs()
    assert sorted(path.name for path in (folder / "kept").iterdir()) == ["2", "3", "4"]

    sets = "test_sets: {last: {}, best: {eval.weights: best}, early: {eval.weights: 2, env.max_steps: 3}}"
    Path("s.yaml").write_text(STUDY + sets)
    status, output = turnlab(f"study=s.yaml {more} verbose=true")
    assert (status, runs(), "running 3 on" in output) == (0, [folder], True), output
    assert "with the weights that were best on validation" in output and "with the weights of update 3." in output
    assert column(".", "update") == ["5", "3", "2"]
    results = package.load(next(Path("reports/s").iterdir()))
    assert [weights_sha256(results.model(folder.name, n)) for n in (5, 3, 2)] == column(".", "weights_sha256")
    with pytest.raises(package.InputError, match="and of 2, 3, 4, and not of 1"):
        results.model(folder.name, 1)

    # A run that ends there has the same weights, and plays the same episodes with them.
    assert turnlab(f"study=s.yaml {more} train.updates=3 out=short")[0] == 0
    short = package.load(next(Path("short/reports/s").iterdir()))
    assert short.runs.weights_sha256[0] == results.runs.weights_sha256[1]
    ours = results.turns(folder.name).query("split == 'best' and update == 3")
    assert list(ours.action) == list(short.turns(short.runs.run_id[0]).query("split == 'last' and update == 3").action)


@pytest.mark.parametrize("more", ["", "policy.lora_rank=2"])
def test_train_hands_over_the_weights_that_it_scored(turnlab, scripted, more):
    line = f"train scale=smoke algo.entropy_weight=0.1 train.validate_every=1 train.batch_size=8 env.max_steps=3 {more}"
    assert "those of update 3" in turnlab(f"{line} train.updates=4 train.save_best=true eval.weights=best out=a")[1]
    assert turnlab(f"{line} train.updates=3 out=b")[0] == 0
    assert weights_sha256(Path("a/model")) == weights_sha256(Path("b/model"))


def test_a_lengthened_run_keeps_what_a_straight_one_would(turnlab, scripted):
    line = "study=s.yaml train.validate_every=2 keep=resumable"
    assert turnlab(f"{line} train.updates=3")[0] == 0  # which validates at 3, where the longer does not
    assert "resumed from" in turnlab(line)[1]
    assert turnlab(f"{line} out=straight")[0] == 0
    (straight,) = map(Job, Path("straight/results/runs").glob("rl-*"))
    longer = Job(Path("results/runs", straight.path.name))
    assert (longer.result()["kept"], longer.result()["best_update"]) == (straight.result()["kept"], 4)
    assert {path.name: path.read_bytes() for path in (longer.path / "rollouts").iterdir()} == {
        path.name: path.read_bytes() for path in (straight.path / "rollouts").iterdir()
    }


def test_the_best_at_the_checkpoint_outlives_a_later_one_that_a_kill_undoes(tmp_path, tasks, scripted):
    config = configured(train__updates=5, train__batch_size=8, train__validate_every=1, train__save_best=True)
    run = assembled(tiny(config), config, tasks[:5], tasks[5:], tmp_path)

    def stop(state):
        if state.update == 2:
            run.checkpoint.save()
        if state.update == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(run, stop)
    assert {"1", "3"} <= {path.name for path in (tmp_path / "kept").iterdir()}
    start = load_file(tmp_path / "kept/0/model.safetensors")
    assert all(torch.equal(weights, tiny().model.state_dict()[name]) for name, weights in start.items())


def test_keep_none_deletes_them_too(turnlab, scripted):
    assert turnlab("study=s.yaml keep=none eval.weights=last,best")[0] == 0
    assert column(".", "update") == ["5", "3"]
    assert not list(Path("results").rglob("*-*/*/*.safetensors")) and not list(Path("results/runs").glob("*/kept"))
    assert "same_weights" not in next(Path("reports").rglob("warnings.csv")).read_text()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("train eval.weights=best", "needs train.save_best"),
        ("train eval.weights=3 train.save_every=2", "needs train.save_every=3"),
        ("train eval.weights=40 train.save_every=2", "later than the run's end"),
        ("train eval.weights=first", "is last, best or an update"),
        ("train train.save_best=true train.validation_tasks=0", "needs train.validation_tasks"),
        ("eval eval.weights=best", "unknown key"),
    ],
)
def test_weights_that_there_will_not_be_are_refused(turnlab, line, said):
    status, output = turnlab(line)
    assert (status, said in output) == (2, True), output


def test_choosing_on_the_tasks_that_are_scored_is_warned_of(turnlab, scripted):  # S4
    assert "scores would be too high" in turnlab("plan study=s.yaml eval.weights=best env.split=validation")[1]


def test_another_temperature_need_not_train_again(turnlab, scripted):
    assert "trained again" not in turnlab("study=s.yaml")[1]
    assert "add train.validation_temperature=0.4" in turnlab("plan study=s.yaml eval.temperature=0")[1]
    assert "add train.validation_temperature=0" in turnlab("plan study=s.yaml eval.temperature=0,1 out=new")[1]
    status, output = turnlab("study=s.yaml eval.temperature=0,1 train.validation_temperature=0.4")
    assert (status, len(runs()), "trained again" in output) == (0, 1, False)
