"""Every shipped study, really run; and a published model in the environments that have no other."""

import os
from pathlib import Path

import pytest

from support import OF_NO_PAPER, SWE_EXAMPLE, exhaustive, published_model, random_llama, read_csv
from turnlab.cli.arguments import parse
from turnlab.policies.config import VLLM_PYTHON
from turnlab.store.jobs import Job
from turnlab.study.definition.loading import shipped
from turnlab.study.launching import launch
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.study import Study

PLAIN = "sampler=transformers train.processes=1"  # vLLM takes minutes to start, so one study stands for the rest
SEEING = f"policy=tiny_vision sft.demos=2 {PLAIN}"
SHOPPING = f"policy=tiny_shop sft.demos=0 {PLAIN}"
NEED_SWE_GYM = ("swe_difficulty", "swe_diversity")  # their test sets name its repositories and levels
ONE_ARM = {
    "reward_sparsity": "algo=ppo reward.density=dense train.processes=2",
    "small_model": "weights=lora sft.demos=2 policy.dtype=bfloat16 sampler=transformers train.processes=2",
    "placebo": f"algo=mm_grpo rewards=real {PLAIN}",
    "algorithms": f"algo=reinforce_pp quest=short model=1.5B {PLAIN}",
    "env_complexity": f"env.task=w2-o3-q4 {PLAIN}",
    "horizon": PLAIN,
    "model_size": f"model=7B env.task=w2-o3-q4 {PLAIN}",
    "mixed_worlds": f"world=mixed {PLAIN}",
    "warm_start_domain": f"warm_start=own sft.demos=1 {PLAIN}",
    "replay_beta": f"algo.beta=1 algo.replay=successes {SHOPPING}",
    "replay_band": f"perplexity=low {SHOPPING}",
    "hyperparameters": PLAIN,
    "sft_rl_ratio": f"budget.total=4 budget.demo_price=2 budget.sft_share=0.6 budget.epochs=1 {PLAIN}",
    "task_diversity": f"types=one env.train_split=valid_train env.test_split=valid_seen sft.demos=1 {PLAIN}",
    "swe_reward": f"paid_by=binary env.data={SWE_EXAMPLE} env.task=repo env.test_tasks=1 {PLAIN}",
    "blank_screens": f"env.observe=blank env.task=click-test {SEEING}",
    "context_size": f"context.k=2 history=whole train.dynamic_sampling=false {SEEING}",
    "mm_grpo": f"recipe=no_dynamic_sampling train.early_steps=2 {SEEING}",
    "web_methods": f"method=digirl {SHOPPING}",
    "webrl": f"recipe=full {SHOPPING}",
    "judge": f"paid_by=weak judge=small {SHOPPING}",
    "demo_efficiency": "method=wge_10 env.task=social-media algo.workflow_episodes=2 policy=domnet",
    "pixel_a2c": "recipe=both sft.demos=2 policy=cnn",
}


@pytest.fixture(autouse=True)
def _data(games, bubblewrap, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(games))


@pytest.mark.parametrize(
    "figures", ["built", pytest.param("rendered", marks=[pytest.mark.figures, pytest.mark.exhaustive])]
)
def test_every_study_runs_at_the_smoke_scale(turnlab, figures):
    status, output = turnlab("study=all scale=smoke seeds=1")
    assert status == 0, output
    tables = {path.parent.parent.name: read_csv(path) for path in Path("reports").glob("*/smoke*/runs.csv")}
    assert {name: {row["status"] for row in rows} for name, rows in tables.items()} == {n: {"done"} for n in shipped()}


@pytest.mark.parametrize(
    "names",
    [
        ["reward_sparsity", "task_diversity", "mm_grpo"],
        exhaustive([name for name in shipped() if name not in (*OF_NO_PAPER, *NEED_SWE_GYM)]),
    ],
    ids=["some", "all"],
)
def test_a_paper_scale_runs_an_update_with_a_small_model(names):
    if VLLM_PYTHON not in os.environ:
        pytest.skip("no vLLM; see .ci/vllm")
    random_llama("small")
    studies = {}
    for study in names:
        less = f"{ONE_ARM[study]} train.batch_size=5 train.validation_tasks=0 eval.tasks=1 env.max_steps=4"
        less += " env.max_cut_off=1"  # the model is random
        less += " train.updates=1 train.tasks=2" * ("budget" not in less) + " policy=small" * ("policy=" not in less)
        arguments = parse(f"study={study} scale=paper seeds=1 launcher.workers=1 {less}".split(), *STUDY_OPTIONS)
        studies[study] = Study(arguments, download=True)
    stages = {name: stage for planned in studies.values() for name, stage in planned.plan.graph.stages.items()}
    launch(stages.values(), arguments, Path("notes"))
    for study, planned in studies.items():
        run = planned.manifest.read(planned.manifest.runs[0])
        assert run.status == "done", (study, run.cause)
        assert run.curve["grad_norm"][1] >= 0 and run.curve.get("mismatch", [0, 0])[1] < 0.05, study


@pytest.mark.exhaustive
@pytest.mark.parametrize("env", ["alfworld env.task=examine", f"swe env.data={SWE_EXAMPLE} env.test_tasks=1"])
def test_a_published_model_takes_a_warm_start_and_an_update(turnlab, env):
    """It wins nothing, so a reward of our own tells its episodes apart."""
    Path("lengthy.py").write_text("def paid(episode):\n    return sum(episode.turns[0].action.tokens) / 1e5\n")
    line = f"train env={env} env.max_steps=4 policy={published_model()} policy.max_new_tokens=8 env.max_cut_off=1"
    line += " sft.demos=1 sft.lr=1e-5 algo.lr=1e-6 algo.group_size=2 algo.temperature=1.5 reward.function=lengthy:paid"
    line += " train.updates=1 train.batch_size=2 train.tasks=1 train.validation_tasks=0 eval.tasks=1"
    status, output = turnlab(line)
    assert status == 0, output
    (sft,), (rl,) = (map(Job, Path("results/runs").glob(f"{kind}-*")) for kind in ("sft", "rl"))
    assert rl.metrics()[1]["mismatch"] < 1e-3 and rl.metrics()[1]["grad_norm"] > 0
    assert sft.result()["weights_sha256"] != rl.result()["weights_sha256"]


@pytest.mark.parametrize("count", [12, exhaustive(140)])
def test_the_planner_wins_every_game(turnlab, count):
    assert f"100.0% of {count} tasks" in turnlab(f"eval env=alfworld policy=expert eval.tasks={count}")[1]
