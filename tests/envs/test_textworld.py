import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from textworld.generator.game import GameProgression

from support import Saying, configured, exhaustive, played_by, rollouts, slow
from turnlab.envs.base import SPLITS
from turnlab.envs.textworld import DISTRACTORS, TextWorldConfig, games
from turnlab.envs.textworld.positions import opening
from turnlab.errors import InputError
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.types import End, rng_for

GAMES = [("w2-o3-q4", range(1, 2)), slow("w2-o3-q4", range(2, 5))]
GAMES += [exhaustive("w2-o3-q4", range(n, n + 14)) for n in range(5, 201, 14)]
GAMES += [slow(name, range(1, 2)) for name in ("w8-o12-q4", "w4-o6-q8", "tw-simple")]
GAMES += [exhaustive(name, range(2, 7)) for name in ("w8-o12-q4", "w4-o6-q8", "tw-simple")]
GAMES += [slow(f"coin_collector/{level}", range(1, 3)) for level in (1, 5, 203)]
GAMES += [slow(f"treasure_hunter/{level}", range(1, 3)) for level in (5, 12)]
GAMES += [exhaustive(name, range(1, 3)) for name in ("coin_collector/30", "treasure_hunter/22")]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def start(seed, engine="logic"):
    config = configured(env__engine=engine).env
    env = config.open()
    return env, env.reset(config.make_task(seed))


@pytest.mark.parametrize(("size", "seeds"), GAMES)
def test_both_engines_give_the_same_progress_and_outcome(size, seeds):
    task, _, level = size.partition("/")
    game = {"env__task": task, "env__level": level or None}
    logic, zmachine = (configured(**game, env__engine=engine) for engine in ("logic", "zmachine"))
    tasks = [logic.env.make_task(seed) for seed in seeds]
    for noise in (0.0, 1.0, 0.5):
        ours, theirs = (
            [
                (episode.task.id, [(turn.action.text, turn.step.progress) for turn in episode.turns], episode.end)
                for episode in rollouts(ScriptedPolicy(noise), config, tasks)
            ]
            for config in (logic, zmachine)
        )
        assert ours == theirs
        assert noise or {end for _, _, end in ours} == {End.WON}


@pytest.mark.parametrize("engine", ["logic", "zmachine"])
@pytest.mark.slow
def test_both_engines_mark_the_commands_that_they_refuse(engine):
    config = configured(env__task="coin_collector", env__level=3, env__engine=engine)
    script = Saying("xyzzy plugh", "take coin", "look")
    (episode,) = played_by(script, config, 0)
    assert [turn.step.invalid for turn in episode.turns[:3]] == [True, True, False]


def tw_make(arguments, folder):
    words = f"{arguments} --seed 7 --silent --output game.z8".split()
    subprocess.run([sys.executable, Path(sys.executable).with_name("tw-make"), *words], cwd=folder, check=True)
    return json.loads((folder / "game.json").read_text())


@pytest.mark.slow
def test_games_are_those_of_tw_make(tmp_path):
    theirs = tw_make("custom --world-size 4 --nb-objects 6 --quest-length 8", tmp_path)
    ours = configured(env__rooms=4, env__objects=6, env__quest_length=8).env.make_task(7)
    assert ours.goal == theirs["objective"]
    assert json.loads(ours.data["game"]) == {key: theirs[key] for key in ("world", "quests", "infos")}


@pytest.mark.parametrize(("task", "level"), [("coin_collector", 104), ("treasure_hunter", 12)])
@pytest.mark.slow
def test_challenges_are_those_of_tw_make_with_a_goal_that_gives_no_route(tmp_path, task, level):
    theirs = tw_make(f"tw-{task} --level {level}", tmp_path)
    ours = configured(env__task=task, env__level=level).env.make_task(7)
    assert json.loads(ours.data["game"]) == {key: theirs[key] for key in ("world", "quests", "infos")}
    route = re.compile("north|south|east|west")
    assert route.search(theirs["objective"]) and not route.search(ours.goal)


def test_coin_collector_s_progress_is_the_share_of_the_route_behind():
    config = configured(env__task="coin_collector", env__level=5).env
    env, task = config.open(), config.make_task(7)
    assert (task.goal, env.reset(task).text) == ("Find the coin and take it.", "In the washroom. Exits: south.")
    commands = ["take coin", "go south", "go east", "go west", "go east", "go north", "go north", "take coin"]
    steps = [env.step(command) for command in commands]
    assert [step.progress for step in steps] == [0, 0.2, 0.4, 0.2, 0.4, 0.6, 0.8, 1]
    assert (steps[-2].observation.text, steps[-1].end) == ("In the bedroom. Here: coin. Exits: south.", End.WON)


def test_treasure_hunter_s_goal_names_what_wins_and_what_loses():  # T8
    config, ends = configured(env__task="treasure_hunter", env__level=3), set()
    for episode in rollouts(ScriptedPolicy(1.0), config, [config.env.make_task(seed) for seed in range(1, 5)], 10):
        treasure, decoy = re.fullmatch(r"Find the (.+) and take it. Do not take the (.+)\.", episode.task.goal).groups()
        expected = {f"take {treasure}": End.WON, f"take {decoy}": End.LOST}
        assert episode.end is expected.get(episode.turns[-1].action.text, End.OUT_OF_STEPS)
        ends.add(episode.end)
    assert len(ends) == 3


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("env.task=coin_collector env.level=151", "1 to 150, and 201 to 233"),
        ("env.task=coin_collector env.level=301 env.max_steps=5", "1 to 150, and 201 to 233"),
        ("env.task=treasure_hunter env.level=31", "1 to 30"),
        ("env.task=coin_collector env.rooms=3", "takes its size from env.level"),
        ("env.task=coin-collector", "Did you mean 'coin_collector'"),
        ("env.level=3", "it needs env.task=coin_collector"),
    ],
)
def test_a_level_that_does_not_exist_is_refused(turnlab, line, said):
    status, output = turnlab(f"eval policy=random {line}")
    assert (status, said in output) == (2, True), output


@pytest.mark.parametrize("size", ["w2-o3-q4", slow("tw-simple"), "treasure_hunter"])
def test_a_game_does_not_depend_on_those_made_before_it(size):
    env = configured(env__task=size).env
    first, other, again = (env.make_task(seed) for seed in (5, 6, 5))
    assert first == again
    assert first.goal != other.goal


def test_the_logic_engine_s_text_and_progress():
    env, opening = start(2)
    assert opening.text == "In the kitchen. Exits: east."
    commands = [
        "take latchkey",
        " Go  EAST ",
        "open basket",
        "close basket",
        "open basket",
        "take latchkey from basket",
    ]
    steps = [env.step(command) for command in [*commands, "inventory", "unlock box with latchkey"]]
    assert [step.observation.text for step in steps[:3]] == [
        "Impossible.",
        "In the bedchamber. Here: basket, box. Exits: west.",
        "Done. Inside: latchkey.",
    ]
    assert steps[-2].observation.text == "Carrying: latchkey."
    assert [step.progress for step in steps] == [0, 0.25, 0.5, 0.25, 0.5, 0.75, 0.75, 1]
    assert [step.end for step in steps] == [None] * 7 + [End.WON]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["logic", "zmachine"])
def test_eating_what_the_quest_needs_loses(engine):  # T8
    config = configured(env__task="tw-simple", env__engine=engine).env
    env = config.open()
    env.reset(config.make_task(1))
    while not env.expert().startswith("put"):
        env.step(env.expert())
    assert env.step(env.expert().replace("put", "eat").removesuffix(" on stove")).end is End.LOST


def test_the_z_machine_shows_room_reply_and_inventory_and_takes_one_move_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, _ = start(2, "zmachine")
    env.step("go east")
    for text in [
        "save",
        "script on",
        "restart",
        "quit",
        "",
        "\\n",
        "é",
        "open basket. go west",
        "look then quit",
        "x" * 999,
    ]:
        step = env.step(text)
        assert (step.progress, step.end) == (0.25, None)
        assert "didn't understand" in step.observation.text
    assert env.step("open basket").observation.text.splitlines() == [
        "You are in the Bedchamber.",
        "You open the basket, revealing a latchkey.",
        "You are carrying nothing.",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]

    (story,) = tmp_path.rglob("*.z8")
    compiled = story.stat().st_mtime_ns
    start(2, "zmachine")
    assert story.stat().st_mtime_ns == compiled


def test_step_limits_follow_the_quest():
    limits = [configured(env__task=size).env.max_steps for size in ("w2-o3-q4", "w4-o6-q8", "tw-simple")]
    assert limits == [12, 24, 24]
    assert [configured(env__task="coin_collector", env__level=n).env.max_steps for n in (2, 5, 105)] == [3, 8, 18]


def test_splits_never_overlap():  # T12
    for a, b in itertools.combinations(SPLITS.values(), 2):
        assert a.stop <= b.start or b.stop <= a.start
    assert [TextWorldConfig().seeds(split, 1)[0] for split in ("test", "train", "demos")] == [1, 30_001, 40_001]
    with pytest.raises(InputError, match="train split has 10000"):
        TextWorldConfig().seeds("train", 10_001)


@pytest.mark.parametrize("name", ["w2-o3-q4", "w4-o6-q8"])
def test_memoised_positions_are_those_of_textworld_s_own_tracker(name):
    task, routes = configured(env__task=name).env.make_task(30_001), {}
    for member in range(6):
        position, tracker, rng, route = (
            opening(task.goal, **task.data),
            GameProgression(games.load(task.goal, **task.data)),
            rng_for(member),
            (),
        )
        while len(route) < 12 and not tracker.done:
            assert list(position.commands().values()) == tracker.valid_actions
            assert position.plan == [move.format_command(position.names) for move in tracker.winning_policy or ()]
            command = rng.choice([*position.plan[:1], *[c for c, move in position.commands().items() if move.added]])
            tracker.update(move := position.commands(command.split()[0])[command])
            position, route = position.after(move), (*route, command)
            assert (position.won, position.lost) == (tracker.completed, tracker.failed)
            routes[route] = position
    assert len(set(map(id, routes.values()))) < len(routes)  # some were reached by two routes


def test_distractors_lie_about_the_same_map_and_change_no_route():
    plain, cluttered = (configured(env__task="coin_collector", env__level=3, env__distractors=n) for n in (0, 6))
    assert "distractors" not in plain.env.task_settings()
    (usual,), (episode,) = (played_by(ScriptedPolicy(0), config, 1) for config in (plain, cluttered))
    assert episode.success and [each.action for each in episode.turns] == [each.action for each in usual.turns]
    seen = " ".join(turn.observation.text for turn in episode.turns)
    assert sum(f" {name}," in seen or f" {name}." in seen for name in DISTRACTORS) == 6
