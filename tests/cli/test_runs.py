"""Real runs, through the command line and worker processes."""

import json
import re
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import NO_CPU_SCALE, SMOLLM2, can_fetch, column, read_csv, slow
from turnlab.cli.arguments import parse
from turnlab.store.files import read_lines
from turnlab.store.results import COLUMN
from turnlab.study.definition.loading import HOME, shipped
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.study import Study

SMOKE = "study=reward_sparsity scale=smoke reward.density=dense"


@pytest.mark.slow
def test_a_study_is_repeatable_and_cached(turnlab):
    status, output = turnlab(f"{SMOKE} out=a launcher.workers=2")
    assert status == 0
    assert "steps/reward" in output and len(output.splitlines()) < 40
    assert column("a", "status") == ["done"] * 6
    assert len(set(column("a", "weights_sha256"))) == 6
    (report,) = Path("a/reports/reward_sparsity").glob("smoke-*")
    expected = "index.html table.md table.tex runs.csv curves.csv summary.csv comparisons.csv scores.pdf curves.png"
    assert set(expected.split()) <= {path.name for path in report.iterdir()}

    # Elsewhere, in this process, and after other runs than before.
    assert turnlab(f"{SMOKE} out=b launcher=inline algo=rloo,grpo,ppo seeds=[1]")[0] == 0
    for name in ("run_id", "weights_sha256", "success"):
        assert column("b", name)[::-1] == column("a", name)[1::2]

    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path("a/results/runs").glob("*-*/**/*")}

    before = stamps()
    assert "nothing to run" in turnlab(f"{SMOKE} out=a")[1]
    assert "rl stages: 3 to run, 6 cached" in turnlab(f"plan {SMOKE} out=a seeds=3")[1]
    assert turnlab(f"report {SMOKE} out=a")[0] == 0
    assert stamps() == before
    (report / "table.md").unlink()
    assert turnlab(f"report from={report}/results.json")[0] == 0
    assert (report / "table.md").exists()
    reserved = (
        read_csv(report / "curves.csv")[0] | read_csv(report / "summary.csv")[0] | read_csv(report / "runs.csv")[0]
    )
    assert [name for name in reserved if not COLUMN.fullmatch(name)] == ["reward.density", "algo"]


@pytest.mark.figures
@pytest.mark.slow
def test_a_failed_run_and_a_diverged_one_stay_in_the_report(turnlab):  # L6, S5, T10
    too_long = [{"role": "user", "content": "box " * 5000}, {"role": "assistant", "content": "look"}]
    Path("long.jsonl").write_text(json.dumps({"messages": too_long}))
    Path("mine.yaml").write_text("""
        question: Does trouble spread?
        base: {train: {updates: 5, batch_size: 8, tasks: 2, validation_tasks: 0}, eval.tasks: 4, algo: ppo}
        arms:
          impossible: {sft.data: long.jsonl}
          wild: {algo.lr: 1e30}
          calm: {}
        seeds: 1
    """)
    status, output = turnlab("study=mine.yaml")
    assert status == 1
    assert "demonstration 1 has" in output
    assert column(".", "status") == ["failed", "diverged", "done"]
    assert Path("reports/mine/cpu/scores.png").exists()
    assert "rl stages: 1 to run, 2 cached" in turnlab("plan study=mine.yaml")[1]


@pytest.mark.slow
def test_demonstrations_feed_training_and_the_model_loads(turnlab):
    assert turnlab("demos sft.demos=6")[0] == 0
    assert [row["task"] for row in read_lines(Path("demos.jsonl"))] == [f"w2-o3-q4/{n}" for n in range(40_001, 40_007)]
    assert turnlab("demos sft.demos=2")[0] == 2  # it would overwrite the six

    assert turnlab("train scale=smoke algo=mm_grpo sft.data=demos.jsonl context.k=2")[0] == 0
    (sft,) = Path("results/runs").glob("sft-*/done.json")
    assert json.loads(sft.read_text())["demonstrations"] == 6
    model, tokenizer = AutoModelForCausalLM.from_pretrained("model"), AutoTokenizer.from_pretrained("model")
    opening = read_lines(Path("demos.jsonl"))[0]["messages"][:2]
    prompt = tokenizer.apply_chat_template(opening, add_generation_prompt=True, return_tensors="pt")
    assert model.generate(**prompt, max_new_tokens=20)[0, -1] == tokenizer.eos_token_id

    assert "its own base" in turnlab("train scale=smoke policy=model")[1]
    again = "train scale=smoke algo=mm_grpo sft.data=demos.jsonl context.k=2"
    assert turnlab(again)[0] == 0
    Path("model/notes.md").write_text("mine")
    assert turnlab(again)[0] == 2


def test_eval_plays_each_task_once(turnlab):
    assert "100.0% of 3 tasks" in turnlab("eval policy=expert env.task_seeds=[9,2-3] out=there")[1]
    rows = read_lines(Path("there/episodes.jsonl"))
    assert [(row["task"], row["end"], row["success"]) for row in rows] == [
        (f"w2-o3-q4/{n}", "won", True) for n in (9, 2, 3)
    ]
    assert all(row["goal"] for row in rows)


@pytest.mark.slow
def test_pretrain_builds_a_model_that_can_play(turnlab):
    Path("model").mkdir()
    assert turnlab("pretrain scale=smoke")[0] == 2  # the folder is the user's
    assert turnlab("pretrain scale=smoke env.task=w1-o2-q2 pretrain.updates=60 pretrain.layers=1 out=new")[0] == 0
    assert turnlab("eval policy=new/model env.task=w1-o2-q2 eval.tasks=8 env.max_cut_off=1")[0] == 0
    assert len(read_lines(Path("episodes.jsonl"))) == 8
    skill = max((log.read_text() for log in Path("new").glob("results/runs/pretrain-*/log.txt")), key=len)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", skill)]
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.parametrize(
    "name", ["reward_sparsity", *map(slow, sorted(shipped().keys() - {"reward_sparsity", *NO_CPU_SCALE}))]
)
def test_the_committed_report_is_that_of_the_committed_results(turnlab, no_figures, monkeypatch, request, name):
    if name in ("task_diversity", "alfworld_small"):
        monkeypatch.setenv("ALFWORLD_DATA", str(request.getfixturevalue("games")))
    assert turnlab(f"report study={name} from=reference")[0] == 0
    table = Path("reports/reference") / name / "table.md"
    assert table.read_text() == (HOME / table).read_text()

    # The study, the defaults and the base model are still those that were measured.
    fetched = name not in ("small_model", "swe_small") or can_fetch(SMOLLM2)
    runs = read_csv(table.with_name("runs.csv"))
    asked = parse([f"study={name}", f"seeds=[{runs[0]['seed']}]"], *STUDY_OPTIONS)
    if fetched:
        # A second version of a stage has a suffix.
        measured_ids = {row["run_id"].removesuffix("-2") for row in runs if row["seed"] == runs[0]["seed"]}
        assert {run.rl for run in Study(asked).plan.runs} == measured_ids
    else:  # ids take in the weights, so only the settings can be compared
        measured = json.loads((HOME / "results/reference" / f"{name}.json").read_text())
        planned = json.loads(json.dumps(Study(asked).manifest.header["arms"]))
        for section in (arm["config"][part] for arm in planned.values() for part in ("env", "sft")):
            section |= {"data": Path(section["data"]).name} if section.get("data") else {}  # as in a reference
        assert planned == measured["arms"]
