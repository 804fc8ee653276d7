"""The errands that `tiny_errands` is pre-trained on, against the real games."""

import re
import sys

import pytest

from support import configured, rollouts
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.recipes.tiny.errands import Errands, rooms
from turnlab.types import Task

ERRANDS = "turnlab.recipes.tiny.errands:Errands"


@pytest.mark.slow
def test_an_errand_reads_as_the_real_game_does_and_its_expert_searches_alike(games):
    config = configured(env="alfworld", env__data=str(games), env__expert="searching")
    game, room = config.env.make_task(config.env.seeds("train", 1)[0]), rooms(str(games))[0]
    assert game.goal == "Your task is to: put a toiletpaper in garbagecan."
    errand = {"thing": "toiletpaper", "target": "garbagecan", "current_grammar": False}
    errand |= {"contents": room.contents, "shut": room.shut, "likely": room.fits["toiletpaper 1"]}
    real, ours = config.env.open(), Errands()
    assert ours.reset(Task("errand", game.goal, errand)).text == real.reset(game).text

    detour, end = ["dance", "go to cabinet 9", "go to cabinet 2", "open cabinet 2"], None
    while not end:
        assert detour or ours.expert() == real.expert()
        command = detour.pop(0) if detour else real.expert()
        steps = [env.step(command) for env in (ours, real)]
        assert len({(re.sub(r"loc \d+", "", step.observation.text), step.end) for step in steps}) == 1, steps
        end = steps[0].end
    assert command == "put toiletpaper 1 in/on garbagecan 1"


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_the_expert_wins_even_after_careless_steps(games, noise):
    config = configured(env=ERRANDS, env__data=str(games), env__max_steps=200)
    tasks = [config.env.make_task(seed) for seed in range(40)]
    assert len({task.goal for task in tasks}) > 30
    assert all(episode.success for episode in rollouts(ScriptedPolicy(noise), config, tasks))


@pytest.mark.slow
def test_the_shipped_model_wins_errands_that_it_has_not_seen(turnlab, games):
    status, output = turnlab(f"eval env={ERRANDS} env.data={games} env.max_steps=15 policy=tiny_errands eval.tasks=30")
    assert status == 0 and float(re.search(r"(\S+)% of 30 tasks", output)[1]) > 35, output
    assert sys.modules["turnlab.types"].Task is Task  # turnlab holds the environment, and is still not the user's code


@pytest.mark.parametrize("folders", [[], ["valid_train"]])
def test_errands_need_the_games(turnlab, tmp_path, games, folders):
    (data := tmp_path / "data").mkdir()
    (data / "valid_seen").symlink_to(games / "json_2.1.1/valid_seen")
    for folder in folders:
        (data / folder).mkdir()
    status, output = turnlab(f"pretrain policy=tiny_errands env.data={data} pretrain.tasks=1 out=build")
    assert status and "valid_train" in output and "alfworld-download" in output, output
