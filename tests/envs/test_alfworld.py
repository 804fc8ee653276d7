"""Real games, against TextWorld's own environment for them."""

import json
import re
from pathlib import Path

import pytest

from support import configured, rollouts, slow
from turnlab.envs.alfworld import GAME, TYPES
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.types import End, rng_for


def alfworld(data, **settings):
    return configured(env="alfworld", env__data=str(data), **settings)


def test_the_usable_games_are_split_apart_and_mixed_evenly(games):  # T12
    every, four = (alfworld(games, env__task=task).env.listed() for task in ("all", "5+heat+3+pick_and_place_simple"))
    assert {split: len(own) for split, own in every.items()} == {"test": 140, "train": 184, "validation": 16}
    assert len({name for own in every.values() for name, _ in own}) == 340
    assert [kind for _, kind in every["train"][:12]] == [*TYPES] * 2
    assert [kind for _, kind in four["train"][:4]] == ["place", "clean", "heat", "cool"]
    assert all(set(four[split]) < set(every[split]) for split in every)
    assert alfworld(games, env__split="valid_train").eval.tasks == 200


def as_today(path):
    """The current release's words for putting, and for arriving."""
    game = json.loads(path.read_text())
    for old, new in (("put {o} in/on", "move {o} to"), ("put the {o.name} in/on", "move the {o.name} to")):
        game["grammar"] = game["grammar"].replace(old, new)
    return game | {"grammar": game["grammar"].replace("at {lend.name}", "at {r.name}")}


@pytest.mark.parametrize(("seed", "put"), [slow(1, "move"), (2, "use")])
def test_text_commands_and_plans_are_those_of_textworld(games, tmp_path, seed, put):
    from textworld import EnvInfos
    from textworld.envs.pddl import PddlEnv

    from turnlab.envs.alfworld.games import as_task, readable

    config = alfworld(games).env
    path = Path(config.data, config.numbered(seed)[0], GAME)
    if put == "move":
        (tmp_path / GAME).write_text(json.dumps(as_today(path)))
        path = tmp_path / GAME
    (theirs := PddlEnv(EnvInfos(policy_commands=False))).load(str(path))
    for entity, name in readable(set(theirs._entity_infos)).items():
        theirs._entity_infos[entity].name = name
    state, ours, task, rng = theirs.reset(), config.open(), as_task(path, "game", "place"), rng_for(seed)
    assert state.feedback.endswith(f"=-\n\n{ours.reset(task).text}\n\n{task.goal}")
    said = []
    for turn in range(24):
        assert ours.actions() == state.admissible_commands
        assert len(ours._position.plan) == len(theirs._pddl_state.replan(theirs._entity_infos))
        aimless = rng.choice([each for each in ours.actions() if not each.startswith("go")])
        said.append({0: "dance", 2: aimless, 3: aimless, 5: "look"}.get(turn) or ours.expert())
        step, (state, _, won) = ours.step(said[-1]), theirs.step(said[-1])
        assert (step.observation.text, step.end is End.WON) == (state.feedback.strip(), won)
        if won:
            break
    assert won and said[-1].startswith(put)
    assert re.fullmatch(r"go to [a-z]+ \d+", said[1])


def test_progress_follows_the_plan_and_random_play_does_not_win(games):
    config = alfworld(games, env__task="place+examine")
    tasks = [config.env.make_task(seed) for seed in (1, 2)]
    assert [turn.step.progress for turn in rollouts(ScriptedPolicy(0), config, tasks)[0].turns] == [0.25, 0.5, 0.75, 1]
    assert {episode.end for episode in rollouts(ScriptedPolicy(1), config, tasks)} == {End.OUT_OF_STEPS}


def test_bad_input_names_its_cause(turnlab, games, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", "nowhere")
    Path("leak.yaml").write_text("question: Does it?\ntest_sets: {seen: {env.test_split: valid_train}}")
    causes = {
        f"study=leak.yaml env=alfworld env.data={games}": "the test set 'seen' holds training tasks",
        "eval env=alfworld": "alfworld-download",
        f"eval env=alfworld env.data={games} env.split=valid_unseen": "valid_unseen. Fetch them",
        f"eval env=alfworld env.data={games} env.task=cook": "Did you mean 'cool'",
        f"train env=alfworld env.data={games} env.split=valid_train": "folder of games other than env.test_split",
        f"train env=alfworld env.data={games} train.tasks=300": "the train split has 184 tasks",
    }
    for line, cause in causes.items():
        status, output = turnlab(line)
        assert (status, cause in output) == (2, True), output
    monkeypatch.setenv("TURNLAB_VLLM_PYTHON", "no-such-python")
    status, output = turnlab("plan study=task_diversity scale=paper")  # it names all that is missing
    assert (status, "alfworld-download" in output, "no-such-python" in output) == (0, True, True), output


def test_the_searching_expert_takes_only_what_it_has_been_shown_and_wins(games):
    config = alfworld(games, env__expert="searching", env__max_steps=50)
    tasks = [config.env.make_task(seed) for seed in config.env.seeds("validation", 2)]
    episodes, planned = (rollouts(ScriptedPolicy(0), each, tasks) for each in (config, alfworld(games)))
    assert all(episode.success for episode in episodes)
    assert sum(len(episode.turns) for episode in episodes) > sum(len(episode.turns) for episode in planned)
    for episode in episodes:
        shown = ""
        for turn in episode.turns:
            shown += turn.observation.text
            assert all(thing in shown for thing in re.findall(r"[a-z]+ \d+", turn.action.text))
