"""Studies from Python."""

import asyncio
import importlib
import os
import runpy
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from transformers import AutoModelForCausalLM

import turnlab
from support import documented, slow, wait_for, without_rendering
from turnlab.api import as_pairs
from turnlab.data.files import sha256
from turnlab.store import snapshots

STUDY = """
question: Is <b>$5 & $6</b> text?
base:
  env: {name: corridor, length: 1}
  policy: novice
  novice: {tasks: 8, updates: 30}
  reward.density: dense
  train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 2}
  eval.tasks: 4
factors:
  algo: [grpo, rloo]
seeds: 2
"""
OWN = """
import os
from dataclasses import dataclass, field
from pathlib import Path

from turnlab import End, Observation, Step, Task


@dataclass
class Env:
    words: list[str] = field(default_factory=list)
    instructions = "Reply with one game command."

    def make_task(self, seed):
        return Task(str(seed), "Open the box.")

    def reset(self, task):
        Path("pid").write_text(str(os.getpid()))
        return Observation("In the attic. Here: box.")

    def step(self, action):
        return Step(Observation(""), end=End.WON)
"""
PLAYED = """
question: Q?
base: {env: "mine:Env", train: {updates: 0, validation_tasks: 0}, eval: {tasks: 2, temperature: 0}}
seeds: 1
"""
INLINE = {"launcher": "inline"}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("s.yaml").write_text(STUDY)
    Path("played.yaml").write_text(PLAYED)
    Path("mine.py").write_text(OWN)
    with without_rendering():
        yield


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    (study := tmp_path_factory.mktemp("study") / "s.yaml").write_text(STUDY)
    with without_rendering():
        return turnlab.run(study, {"out": study.parent, **INLINE})


@pytest.mark.parametrize("name", ["runs", "curves", "summary", "comparisons", "warnings"])
def test_the_tables_are_those_of_the_report(results, name):
    written = pd.read_csv(results.folder / f"{name}.csv")
    for source in (results, turnlab.load(str(results.folder)), turnlab.load(results.folder / "results.json")):
        table = getattr(source, name)
        assert len(table) and list(table) == list(written)
        pd.testing.assert_frame_equal(table.fillna(-9), written.fillna(-9), check_dtype=False)


def test_a_run_s_model_loads_and_is_the_one_that_was_scored(results):
    run = results.runs.iloc[-1]
    folder = turnlab.load(results.folder).model(run.run_id)
    assert sha256([folder / "model.safetensors"]) == run.weights_sha256
    assert AutoModelForCausalLM.from_pretrained(folder).config.num_hidden_layers == 2
    assert results.model(run.run_id, update=2) == folder
    with pytest.raises(turnlab.InputError, match="only the weights of its last update, 2"):
        results.model(run.run_id, update=1)
    with pytest.raises(turnlab.InputError, match="unknown run 'rl-0'"):
        results.model("rl-0")


def test_a_report_that_has_left_its_store_still_loads_and_says_where_the_weights_are_not(results):
    Path("results.json").write_bytes((results.folder / "results.json").read_bytes())
    assert turnlab.load(".").runs.equals(results.runs)
    with pytest.raises(turnlab.InputError, match="is not in"):
        turnlab.load(".").model(results.runs.run_id[0])
    with pytest.raises(turnlab.InputError, match=f"Reports under it: {results.folder}"):
        turnlab.load(results.folder.parents[2])
    with pytest.raises(turnlab.InputError, match="not the folder of a study's report"):
        turnlab.load("s.yaml")


def test_results_display_as_tables_in_which_text_stays_text(results):
    page = results._repr_html_()
    assert "<table>" in page and "<td>rloo</td>" in page
    assert "Is &lt;b&gt;$5 &amp; $6&lt;/b&gt; text?" in page
    assert "Is <b>$5 & $6</b> text?" in repr(results) and "rloo" in repr(results)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"algo": ["ppo", "grpo"], "seeds": 3}, "algo=ppo,grpo seeds=3"),
        ({"algo": "ppo,grpo", "seeds": range(3, 5)}, "algo=ppo,grpo seeds=[3,4]"),
        ({"algo": {"name": "ppo", "lr": np.array([1e-5, 0.1])}}, "algo=ppo algo.lr=1e-05,0.1"),
        ({"context.k": (None, np.int64(2)), "reward.shuffle": np.True_}, "context.k=null,2 reward.shuffle=true"),
        ({"out": Path("a/b"), "env.task_seeds": np.arange(1, 3)}, "out=a/b env.task_seeds=[1,2]"),
        (
            {"novice.envs": [{"env.length": 1}], "env.words": ["a", "b"]},
            'novice.envs=[{"env.length":1}] env.words=["a","b"]',
        ),
    ],
)
def test_overrides_mean_what_they_would_on_the_command_line(overrides, words):
    assert [f"{key}={text}" for key, text in as_pairs("played.yaml", overrides)] == words.split()


@pytest.mark.parametrize(
    ("study", "overrides", "cause"),
    [
        ("s.yaml", {"algo.lrr": 1}, "Did you mean 'algo.lr'"),
        ("s.yaml", ["algo=ppo"], "maps keys to values"),
        ("s.yaml", {"algo": []}, "empty list"),
        ("s.yaml", {"algo": ""}, "empty value"),
        ("s.yaml", {"env": Path}, "module:name"),
        ("s.yaml", {"env": "__main__:Env"}, "Save it in a file"),
        ("s.yaml", {"out": ["a", "b"]}, "takes one value"),
        ("s.yaml", {"judge.instructions": ["a", "b"]}, "cannot be told apart"),
        ("s.yaml", {"study": "played.yaml"}, "given twice"),
        ("s.yaml", {**INLINE, "launcher.workers": 2}, "one stage at a time"),
        ("s.yaml", {**INLINE, "launcher.partition": "gpu"}, "needs launcher=slurm"),
        ("s.yaml", {**INLINE, "train.processes": 2}, "this one process"),
        ("s.yaml", {**INLINE, "code": "abc"}, "no longer run on an earlier snapshot"),
        ("all", None, "takes one study"),
        ("none.yaml", None, "cannot read none.yaml"),
    ],
)
def test_bad_input_raises_and_writes_nothing(study, overrides, cause):
    with pytest.raises(turnlab.InputError, match=cause):
        turnlab.run(study, overrides)
    assert not Path("results").exists()


def test_a_failed_run_raises_with_the_results_and_an_edit_takes_effect_in_the_same_process():
    Path("mine.py").write_text(OWN.replace('Step(Observation(""), end=End.WON)', "1 / 0"))
    with pytest.raises(turnlab.RunFailed, match=r"1 of 1 runs did not finish: ZeroDivisionError.*mine.py") as failed:
        turnlab.run("played.yaml", INLINE)
    assert list(failed.value.results.runs.status) == ["failed"]
    assert any("1 / 0" in log.read_text() for log in Path("results").rglob("log.txt"))

    Path("mine.py").write_text(OWN)
    first = turnlab.run("played.yaml", INLINE)
    assert list(first.runs.success) == [1]

    Path("mine.py").write_text(OWN.replace("End.WON", "End.LOST"))
    assert list(turnlab.run("played.yaml", INLINE).runs.success) == [0]


def test_a_module_that_was_imported_and_then_edited_is_run_as_it_is_now(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("mine")
    Path("mine.py").write_text(OWN.replace("End.WON", "End.LOST"))
    assert list(turnlab.run("played.yaml", {"out": None, **INLINE}).runs.success) == [0]
    assert Path("reports").exists()


def test_an_edit_to_turnlab_itself_asks_for_a_restart(monkeypatch):
    monkeypatch.setattr(snapshots, "_package", lambda: snapshots.Snapshot("as it was", "", None))
    with pytest.raises(turnlab.InputError, match="Restart"):
        turnlab.run("played.yaml")


def test_studies_in_two_folders_each_get_their_own_module():
    for folder, end in (("a", "End.WON"), ("b", "End.LOST")):
        Path(folder).mkdir()
        Path(folder, "played.yaml").write_text(PLAYED)
        Path(folder, "mine.py").write_text(OWN.replace("End.WON", end))
    assert [turnlab.run(f"{each}/played.yaml", {"out": each, **INLINE}).runs.success[0] for each in "ab"] == [1, 0]


@pytest.mark.parametrize("launcher", ["inline", slow("local")])
def test_it_runs_inside_an_event_loop_and_sets_no_signal_handler(monkeypatch, launcher):
    async def cell():
        with monkeypatch.context() as patch:
            patch.setattr(signal, "signal", lambda *_: pytest.fail("a signal handler was set"))
            return turnlab.run("played.yaml", {"launcher": launcher, "launcher.workers": 1})

    assert list(asyncio.run(cell()).runs.success) == [1]
    assert (int(Path("pid").read_text()) == os.getpid()) == (launcher == "inline")


def test_an_interrupt_in_a_notebook_closes_the_environments_and_the_next_call_carries_on():
    waits = OWN.replace("def step", "async def step").replace(
        "        return Step", "        await pause()\n        return Step"
    )
    waits += """
    def close(self):
        Path("closed").touch()


async def pause():
    import asyncio

    if not Path("closed").exists():
        Path("waiting").touch()
        await asyncio.sleep(600)
"""
    Path("mine.py").write_text(waits)

    def interrupt():
        wait_for(Path("waiting").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            turnlab.run("played.yaml", INLINE)
        return turnlab.run("played.yaml", INLINE)

    before, loop = signal.signal(signal.SIGINT, signal.default_int_handler), asyncio.new_event_loop()
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        assert list(loop.run_until_complete(cell()).runs.success) == [1]
    finally:
        loop.close()
        signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_the_documented_example_runs_a_study_and_plots_its_curves(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    files, _ = documented("api.md")
    for name, text in files.items():
        Path(name).write_text(text)
    found = runpy.run_path("plot.py")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    lines = [line.get_ydata() for line in found["axes"].lines if len(line.get_ydata())]
    means = found["curves"].groupby(["arm", "episodes"]).validation_success.mean()
    assert [list(line) for line in lines] == [pytest.approx(list(means[f"algo={algo}"])) for algo in ("ppo", "grpo")]
    assert all(line[-1] > line[0] for line in lines)
