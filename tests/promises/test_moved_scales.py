"""Set-ups that the first release had as `cpu` keep their stage ids under another name."""

import hashlib
from pathlib import Path

import pytest

from support import SMOLLM2, can_fetch
from turnlab.cli.arguments import parse
from turnlab.study.request import STUDY_OPTIONS, Request
from turnlab.study.study import Study

# A digest of the sorted run ids in that release's reference report. Never work these out again.
RELEASED = {"reward_sparsity": "719af5c3e760cae9", "placebo": "60f568479a27a812", "small_model": "284fa56d6088af60"}
RELEASED |= {
    "env_complexity": "32b5dbd39fe73436",
    "sft_rl_ratio": "415ce50ab904e091",
    "horizon": "4b67812db3d70e14",
    "algorithms": "2e29c9e211a59767",
    "hyperparameters": "81436d9cac2287d0",
    "webrl": "299230ba153d2e81",
    "web_methods": "ea6595ec800302b1",
    "judge": "42691ebaeb14f750",
    "pixel_a2c": "8927a81ee4b84274",
    "demo_efficiency": "4719278f21186610",
    "task_diversity": "4c93c2113de460e4",
}
SCALES = dict.fromkeys(("webrl", "web_methods", "judge"), "shop")
SCALES |= dict.fromkeys(("pixel_a2c", "demo_efficiency", "task_diversity"), "first")
SMALL_MODEL_BY_NAME = "217d47c9d8861d05"  # that release's, where its model cannot be fetched and the name stands in


def run_ids(line):
    return sorted({run.rl for run in Study(parse(line.split(), *STUDY_OPTIONS)).plan.runs})


@pytest.mark.parametrize("study", RELEASED)
def test_the_runs_have_the_ids_that_they_had(study, monkeypatch, request):
    if study == "task_diversity":
        monkeypatch.setenv("ALFWORLD_DATA", str(request.getfixturevalue("games")))
    monkeypatch.setattr(Request, "is_stored", lambda *_: True)  # only then is policy.batch_tokens in an id
    released = SMALL_MODEL_BY_NAME if study == "small_model" and not can_fetch(SMOLLM2) else RELEASED[study]
    ids = " ".join(run_ids(f"study={study} scale={SCALES.get(study, 'quests')}"))
    assert hashlib.sha256(ids.encode()).hexdigest()[:16] == released


def test_a_store_that_holds_them_is_told_how_to_open_them(turnlab):
    assert "quests" not in turnlab("plan study=reward_sparsity algo=ppo")[1]
    for run in run_ids("study=reward_sparsity scale=quests algo=ppo"):
        Path("results/runs", run).mkdir(parents=True)
    for verb in ("plan", "status", "report"):
        output = turnlab(f"{verb} study=reward_sparsity algo=ppo")[1]
        assert "holds 15 run(s)" in output and "turnlab report study=reward_sparsity scale=quests algo=ppo" in output
    assert turnlab("report study=reward_sparsity scale=quests algo=ppo")[0] == 0
    assert "quests" not in turnlab("plan study=reward_sparsity algo=ppo")[1]


@pytest.mark.parametrize("line", ["study=reward_sparsity env.rooms=4", "study=small_model weights=lora"])
def test_overrides_that_suit_only_the_earlier_set_up_point_to_it(turnlab, line):
    status, output = turnlab(f"plan {line}")
    assert (status, "add scale=quests" in output) == (2, True), output
