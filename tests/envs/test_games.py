"""TextArena and GEM, with their real packages."""

import random
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

from support import Saying, configured, documented, played_by, shown_in, slow
from turnlab import End
from turnlab.envs.adapters.games import seed_of
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.store.overlap import fingerprint_of
from turnlab.types import Action

ARROWS = ["[up]", "[down]", "[left]", "[right]"]
TEXTARENA = {
    "FrozenLake-v0": ARROWS,
    "2048-v0": ARROWS,  # it draws a tile after every move
    "Sokoban-v0": ARROWS,
    "GuessTheNumber-v0": [f"[{number}]" for number in range(1, 21)],
    "Blackjack-v0": ["[hit]", "[stand]"],
    "Bandit-v0": ["[red]", "[blue]"],
    "Countdown-v0": ["[0 1 +]", "[1 2 *]"],
    "TowerOfHanoi-v0": ["[A B]", "[A C]", "[B C]"],
}
GEM = ["GuessTheNumber", "FifteenPuzzle", "Minesweeper", "Mastermind", "Game2048", "Sokoban"]
GAMES = [{"env": "textarena", "env.task": task, "env.actions": moves} for task, moves in TEXTARENA.items()]
GAMES += [{"env": "gem", "env.task": f"game:{name}-v0-easy"} for name in GEM]
GAMES = [slow(game) if "Sokoban" in game["env.task"] else game for game in GAMES]  # its rooms take long to generate
EACH = pytest.mark.parametrize("settings", GAMES, ids=lambda settings: settings["env.task"])


def game(env, task, **settings):
    return configured(env=env, env__task=task, **{f"env__{key}": value for key, value in settings.items()})


@EACH
def test_check_passes(turnlab, settings):
    words = [f"{key}={value}" for key, value in settings.items()]
    status, output = turnlab(["check", *words, "env.max_steps=8", "env.task_seeds=[30001,30002]"])
    assert status == 0 and "0 fault(s)" in output, output


@EACH
def test_episodes_side_by_side_equal_those_alone_and_leave_the_global_generators_be(settings):
    config, before = configured(**settings, env__max_steps=8), (random.getstate(), repr(numpy.random.get_state()))
    together = played_by(ScriptedPolicy(1), config, 1, 2, 3)
    assert together == played_by(ScriptedPolicy(1), config, 1, 2, 3, at_once=1)
    assert not any(episode.fault for episode in together)
    assert (random.getstate(), repr(numpy.random.get_state())) == before


def test_an_episode_is_the_one_that_textarena_plays_by_itself():
    import textarena

    (episode,) = played_by(Saying("left", "[down]", "right", "up"), game("textarena", "2048-v0", max_steps=12), 7)
    theirs = textarena.make("2048-v0")
    theirs.reset(num_players=1, seed=7)
    for turn in episode.turns:
        theirs.step(turn.action.text)
        board = theirs.state.logs[-1][1]
        assert board in turn.step.observation.text and turn.step.observation.text.count("Score") == 1
    assert len(episode.turns) == 12 and "2048" in episode.task.goal and episode.task.goal not in shown_in(episode)[-1]


class Bisecting(Saying):
    def act(self, rollouts, temperature):
        return [Action(self.replies[0] % self.guess(each.episode)) for each in rollouts]

    def guess(self, episode):
        low, high = 1, self.replies[1]
        for said in shown_in(episode):
            low, high = ((low + high) // 2 + 1, high) if "higher" in said else (low, (low + high) // 2 - 1)
        return (low + high) // 2


def test_only_a_solved_game_is_won_whatever_a_loss_is_paid():
    config = game("textarena", "GuessTheNumber-v0")
    assert all(episode.success for episode in played_by(Bisecting("[%d]", 20), config, *range(1, 9)))
    near, silent = played_by(Saying("[4]"), config, 1) + played_by(Saying("no idea"), config, 1)  # the number is 5
    assert (near.end, near.turns[-1].step.native_reward) == (End.LOST, pytest.approx(18 / 19))
    assert (silent.end, len(silent.turns), silent.metrics) == (End.LOST, 2, {"invalid_move": 1})

    config = game("gem", "game:GuessTheNumber-v0-easy")
    won = played_by(Bisecting("\\boxed{%d}", 10), config, *range(1, 9))
    assert all(episode.success for episode in won) and won[0].turns[0].observation.text.endswith("your next guess.")
    # Its last repeated guess is paid for being near.
    (lost,) = played_by(Saying("\\boxed{4}"), config, 1)
    assert (lost.end, lost.turns[-1].step.native_reward) == (End.LOST, pytest.approx(8 / 9))


def test_the_best_button_wins_the_bandit_and_is_paid_most():
    config = game("textarena", "Bandit-v0")
    episodes = [played_by(Saying(f"[{each}]"), config, 1)[0] for each in ("red", "blue", "green", "yellow", "purple")]
    *others, best = sorted(episodes, key=lambda episode: episode.turns[-1].step.native_reward)
    assert best.success and not any(episode.success for episode in others)


def test_a_game_that_pays_in_parts_is_won_by_its_ending():
    episodes = played_by(ScriptedPolicy(1), game("gem", "game:Mastermind-v0-easy"), *range(1, 31))
    wins = [episode for episode in episodes if episode.success]
    assert 0 < len(wins) < 30 and any(episode.turns[-1].step.native_reward < 1 for episode in wins)
    assert all(("correct code" in shown_in(episode)[-1]) == episode.success for episode in episodes)


def test_reasoning_gym_gives_each_seed_a_problem_of_its_own_and_grades_it():
    import reasoning_gym

    config = game("gem", "rg:chain_sum", options=["min_terms=5", "max_terms=5", "min_digits=3"])
    tasks = [config.env.make_task(seed) for seed in range(1, 601)]
    assert len({task.goal for task in tasks}) == 600
    (problem,) = reasoning_gym.create_dataset("chain_sum", size=1, seed=3, min_terms=5, max_terms=5, min_digits=3)
    right, wrong = (played_by(Saying(f"So \\boxed{{{said}}}"), config, 3)[0] for said in (problem["answer"], "none"))
    assert (right.end, wrong.end) == (End.WON, End.LOST)
    assert [each["content"] for each in right.chat()[:2]] == [
        "Put your final answer in \\boxed{}.",
        problem["question"],
    ]


@pytest.mark.parametrize(
    ("env", "task", "distinct"), [("textarena", "GuessTheNumber-v0", 20), ("gem", "game:TowerofHanoi-v0-easy", None)]
)
def test_tasks_that_start_alike_are_known_as_one(env, task, distinct):
    config = game(env, task)
    tasks = [config.env.make_task(seed) for seed in range(1, 201)]
    assert [seed_of(each) for each in tasks] == list(range(1, 201))
    assert len({fingerprint_of(vars(each)) for each in tasks}) == (distinct or 1)


def test_a_module_may_register_a_game_and_one_that_raises_costs_an_episode(turnlab):
    Path("mine.py").write_text(
        "import textarena\n"
        "from textarena.envs.FrozenLake.env import FrozenLakeEnv\n"
        "class Thin(FrozenLakeEnv):\n"
        "    def step(self, action): raise KeyError(action)\n"
        "textarena.envs.registration.ENV_REGISTRY.pop('Thin-v0', None)\n"
        "textarena.register('Thin-v0', Thin)\n"
    )
    status, output = turnlab("check env=textarena env.task=mine:Thin-v0")
    assert status == 1 and "EnvFault: mine:Thin-v0 raised KeyError" in output, output


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("env=textarena env.task=FrozenLake", "Did you mean 'FrozenLake-v0'?"),
        ("env=textarena env.task=TicTacToe-v0", "number of players"),
        ("env=textarena env.task=Set-v0", "env.winning_reward"),
        ("env=textarena env.task=FrozenLake-v0 env.options=[holes=2]", "Did you mean 'num_holes'?"),
        ("env=textarena env.task=FrozenLake-v0 env.options=[2]", "such as [size=5,num_holes=6]"),
        ("env=textarena env.task=FrozenLake-v0 policy=novice", "name them in env.actions"),
        ("env=gem env.task=game:Sudoku-v0-easy env.options=[clue=2]", "Did you mean 'clues'?"),
        ("env=gem env.task=game:Sudoku-v0-eazy", "Did you mean 'game:Sudoku-v0-easy'?"),
        ("env=gem env.task=rg:chain_sum env.options=[terms=2]", "unexpected keyword argument 'terms'"),
        ("env=gem env.task=math:GSM8K", "env=dataset env.data=axon-rl/GSM-8k"),
    ],
)
def test_bad_settings_are_named(turnlab, line, said):
    status, output = turnlab(f"train {line}")
    assert status == 2 and said in output, output


def test_the_documented_commands_work(turnlab):
    for command in (each for each in documented("textworld.md", "Other libraries")[1] if "openenv" not in each):
        status, output = turnlab(command)
        assert status == 0, output


@pytest.mark.slow
def test_a_default_install_lists_the_adapters_and_names_each_missing_extra():
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['textarena', 'gem', 'websockets']))\n"
        "from turnlab.cli import main\n"
        "print([main(['list']), *(main(['check', f'env={name}']) for name in ('textarena', 'gem', 'openenv'))])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 2, 2, 2]\n"), done.stderr
    assert re.findall(r"pip install 'turnlab\[(\w+)\]'", done.stderr) == ["textarena", "gem", "openenv"]
