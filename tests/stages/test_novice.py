"""`policy=novice` and `sft.play=aimless`, with the example of docs/training.md."""

import re
from pathlib import Path

import pytest

from support import configured, documented
from turnlab.policies.sequences import TokenSequence
from turnlab.recipes.tiny.novice import last_exchange
from turnlab.stages.graph import Graph
from turnlab.stages.pretrain import add_base_model
from turnlab.store.files import read_lines
from turnlab.store.jobs import Job

FILES, COMMANDS = documented("training.md", "The novice")
COINS = {"env__task": "coin_collector", "policy": "novice"}


@pytest.fixture(autouse=True)
def _files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def stages(kind):
    return [Job(path) for path in Path("results/runs").glob(f"{kind}-*")]


@pytest.mark.slow
def test_one_command_takes_an_environment_with_no_expert_from_chance_to_mastery(turnlab):
    assert "expert" not in FILES["dial.py"]
    status, output = turnlab(COMMANDS[0])
    assert status == 0, output
    before, after = map(float, re.search(r"Success on training tasks: (\S+)% before RL, (\S+)% after", output).groups())
    assert before < 20 and after > 80
    played = [row for job in stages("demos") for row in read_lines(job.output)]
    assert len(played) == 1600 and sum(row["success"] for row in played) < 320  # the losses are kept


def test_the_recall_targets_are_the_last_observation_and_the_last_action():
    sequence = TokenSequence([0, 1, 2, 3, 4, 4, 5, 3], targets=[2, 3, 6, 7])
    ids = [[half.nonzero().flatten().tolist() for half in token] for token in last_exchange(sequence, 6)]
    assert ids == [[[0, 1], []]] * 2 + [[[4], [2, 3]]] * 2


def novice_of(**settings):
    graph = Graph()
    (stage,) = add_base_model(graph, configured(**settings))
    return stage, graph


@pytest.mark.parametrize(
    ("change", "shared"),
    [
        ({"env__level": 105, "env__max_steps": 3}, True),
        ({"algo": "ppo", "reward__density": "dense", "context__k": 1, "sft__demos": 4}, True),
        ({"env__engine": "zmachine"}, False),
        ({"novice__seed": 1}, False),
        ({"novice__envs": [{"env.level": 2}]}, False),
    ],
)
def test_what_shares_a_novice(change, shared):
    assert (novice_of(**COINS)[0] == novice_of(**COINS | change)[0]) == shared


def test_a_novice_sees_only_random_play_of_the_pretraining_split():  # T12
    graph = novice_of(**COINS, novice__envs=[{"env.level": 2}, {"env": {"level": 4}}], novice__tasks=5)[1]
    played = [stage.spec for stage in graph.stages.values() if stage.kind == "demos"]
    assert [(each.args["noise"], each.config["env"]["max_steps"]) for each in played] == [(1, 3), (1, 6)]
    seeds = [stage.spec.args["seeds"] for stage in graph.stages.values() if stage.kind == "tasks"]
    assert seeds == [[100_001, 100_003, 100_005], [100_002, 100_004]]


def test_arms_of_a_user_s_environment_share_a_novice_or_are_told_how(turnlab):
    output = turnlab("plan study=reach.yaml")[1]
    assert "pretrain stages: 1 to run" in output and "warning" not in output
    assert "warning" not in turnlab("plan study=reach.yaml novice.seed=0,1")[1]
    assert "reaches only that many of the 2" in turnlab("plan study=reach.yaml novice.tasks=1")[1]
    output = turnlab("plan study=reach.yaml novice.envs=[]")[1]
    assert "pretrain stages: 2 to run" in output and "different novices" in output


def test_the_default_study_takes_a_new_environment(turnlab):
    status, output = turnlab("plan study=reward_sparsity env=dial:Dial")
    assert status == 0 and "pretrain stages: 1 to run" in output
    assert "In the test set 'longer', env.level has no effect" in output
    assert "eval stages: 50 to run" in output  # on `test` alone: one for each run, and one for each seed's start


def test_a_test_set_may_be_where_no_novice_could_play(turnlab):
    base = "base: {policy: novice, env.task: coin_collector, novice.envs: [{env.level: 1}]}"
    Path("s.yaml").write_text(f"question: Q?\n{base}\ntest_sets: {{away: {{env.task: w2-o3-q4}}}}")
    assert turnlab("plan study=s.yaml")[0] == 0


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('["up", "down", "open"]', "[]", "actions() gave no action"),
        ('"Open the safe."', '"Open it. " * 2000', "a novice reads 4,096"),
    ],
)
def test_play_that_cannot_make_a_novice_fails_with_its_cause(turnlab, right, wrong, said):
    Path("dial.py").write_text(FILES["dial.py"].replace(right, wrong))
    status, output = turnlab("eval env=dial:Dial policy=novice scale=smoke novice.tasks=1")
    assert status != 0 and said in output, output


def test_a_small_split_limits_the_default_number_of_tasks(turnlab):
    Path("dial.py").write_text(
        FILES["dial.py"].replace("has_progress = True", "splits = {'train': range(9), 'test': [9]}")
    )
    status, output = turnlab("eval env=dial:Dial policy=novice eval.tasks=1 novice.updates=2 env.max_cut_off=1")
    assert status == 0, output
    assert [job.result()["episodes"] for job in stages("demos")] == [36]


def test_an_aimless_warm_start_keeps_lost_episodes_and_builds_on_the_novice(turnlab):
    line = "train env=dial:Dial policy=novice scale=smoke sft.demos=12 sft.play=aimless novice.updates=2"
    status, output = turnlab(f"{line} train.updates=1 train.validation_tasks=0 eval.tasks=1 env.max_cut_off=1")
    assert status == 0, output
    (sft,), (novice,) = stages("sft"), stages("pretrain")
    assert [parent.path for parent in sft.parents("model")] == [novice.path]
    assert (
        sft.result()["demonstrations"] == 12 > sum(row["success"] for row in read_lines(sft.parents("demos")[0].output))
    )


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("train env=mute:Dial policy=novice", "Add `def actions(self)`"),
        ("train env=mute:Dial sft.demos=4 sft.play=aimless", "sft.play=aimless learns from random valid actions"),
        ("train novice.updates=5", "it needs policy=novice"),
        ("train sft.play=aimless", "it needs sft.demos"),
        ("train policy=novise", "Did you mean 'novice'"),
        ("train env=dial:Dial policy=novice novice.envs=[{reach:2}]", "Did you mean 'env.reach'"),
        ("train env=dial:Dial policy=novice novice.envs=[2]", "a list of env settings"),
        ("pretrain policy=novice", "built by whichever command"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(turnlab, line, said):
    Path("mute.py").write_text(FILES["dial.py"].replace("def actions", "def _actions"))
    status, output = turnlab(line)
    assert (status, said in output) == (2, True), output
    assert not Path("results").exists()
