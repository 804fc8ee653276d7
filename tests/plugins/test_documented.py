"""The examples of docs/extending.md, as a user would run them."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pytest

import turnlab as package
from support import column, configured, documented, read_csv, rollouts
from turnlab.rollout.rewards import assign_rewards
from turnlab.store.files import read_lines
from turnlab.study.definition.loading import HOME
from turnlab.types import Action, rng_for

FILES, COMMANDS = documented("extending.md", "An environment", "Rewards and advantages")


@pytest.fixture(autouse=True)
def _files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def test_the_examples_are_short_and_the_api_is_on_its_page():
    assert len(FILES["lock.py"].splitlines()) <= 40
    assert len(FILES["ranked.py"].splitlines()) <= 10
    listed = (HOME / "docs" / "api.md").read_text().partition("from turnlab import (")[2].partition(")")[0]
    assert listed.replace(",", " ").split() == list(package.__all__)


@pytest.mark.slow
def test_every_command_works(turnlab):
    for command in COMMANDS:
        status, output = turnlab(command)
        assert status == 0, output
    assert all(
        len(row["goal"].split()) == 5 and "slips" in row["metrics"] for row in read_lines(Path("episodes.jsonl"))
    )
    assert column(".", "status") == ["done"] * 8
    assert min(map(float, column(".", "success_start"))) > 0.5  # the new base has learned the task
    first = {row["reward.cost"]: row for row in read_csv(Path("reports/mine/cpu/curves.csv")) if row["update"] == "1"}
    saved = float(first["0"]["reward"]) - float(first["0.05"]["reward"])
    assert saved == pytest.approx(0.05 * float(first["0"]["steps"]) / 16, abs=1e-3)
    assert first["0"]["env/slips"]


@pytest.mark.parametrize(
    ("edit", "line", "said"),
    [
        (None, "eval env.digit=2", "Did you mean 'env.digits'"),
        (None, "eval env.digits=many", "env.digits must be a whole number"),
        (None, "train algo=ranked:rank algo.power=high", "algo.power must be a number"),
        (None, "train algo=ranked:rnak", "Did you mean 'rank'"),
        (None, "train reward.cost=1", "unknown key"),
        (("has_progress = True", ""), "train reward.density=dense", "has no `has_progress = True`"),
        (("def expert", "def _expert"), "train sft.demos=5", "has no expert() method"),
        (("def actions", "def _actions"), "eval policy=random", "has no actions() method"),
        (("import random", "import randum"), "eval", "No module named 'randum' (lock.py, line 1)"),
        (("digits: int = 3", "digits: int"), "eval", "needs a default"),
        (("has_progress = True", "splits = {'train': range(9), 'test': [8]}"), "eval", "overlap, as in task 8"),
        (("has_progress = True", "splits = {'train': range(9), 'test': [9]}"), "eval", "Lower eval.tasks"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(turnlab, edit, line, said):
    Path("lock.py").write_text(FILES["lock.py"].replace(*edit or ("", "")))
    status, output = turnlab(f"{line} env=lock:Lock")
    assert status == 2
    assert said in output
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("random.Random(seed)", "random", "the same task for the same seed"),
        ('"Ready."', "str(random.random())", "must give the same episode"),
        ("self.slips", "Lock.slips", "must not share state"),
        ("self.typed / self.digits", "self.typed", "from 0 to 1"),
        ("self.typed / self.digits", "self.typed - 9", "step 1 gave progress=-9"),
        ("self.typed / self.digits", "float('nan')", "gave progress=nan"),
        ("self.typed / self.digits", "self.typed / 9", "reach 1 when"),
        ("End.WON", "End.LOST", "The expert must win"),
        ("End.WON", "True", "not a valid End"),
        (
            "action ==",
            "str(int(action)) ==",
            "ValueError: invalid literal for int() with base 10: '' (lock.py, line 24)",
        ),
        ("has_progress = True", "", "must declare has_progress"),
        ('{"code": code}', '{"code": code, "seen": set()}', "JSON"),
        ("id=str(seed)", "id='a'", "an id of its own"),
    ],
)
def test_the_checker_names_each_fault(turnlab, right, wrong, said):
    assert right in FILES["lock.py"]
    Path("lock.py").write_text(FILES["lock.py"].replace(right, wrong))
    status, output = turnlab("check env=lock:Lock")
    assert status == 1
    assert said in output
    assert "nan" not in wrong or "same episode" not in output


def test_tiny_on_a_new_environment_says_how_to_pretrain(turnlab):
    Path("s.yaml").write_text("question: Q?\nbase: {env: 'lock:Lock'}")
    assert "turnlab pretrain env=lock:Lock" in turnlab("plan study=s.yaml")[1]


@pytest.mark.slow
def test_edits_to_imported_files_are_pointed_out_and_data_is_named_by_its_contents(turnlab, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "work"), prepend=":")  # the snapshot must win over it
    Path("work").mkdir()
    Path("work/words.py").write_text("GREETING = 'first'")
    Path("work/beside.txt").write_text("beside")
    Path("work/quiz.py").write_text("""
from pathlib import Path
from typing import Literal
from turnlab import Observation, Step, Task

class Quiz:
    def __init__(self, data: str = "", mood: Literal["calm", "wild"] = "calm", skip: list[int] = []):
        self.lines = [line for n, line in enumerate(Path(data).read_text().split()) if n not in skip]
        self.splits = {"train": [0], "test": range(1, len(self.lines))}
    def make_task(self, seed):
        import words
        beside = Path(__file__).with_name("beside.txt").read_text()
        return Task(str(seed), f"{words.GREETING} {beside} {self.lines[seed]}", tags={"odd": str(seed % 2)})
    async def reset(self, task):
        return Observation("?")
    async def step(self, action):
        return Step(Observation("!"), end="won")
    def expert(self):
        return "a"
""")
    Path("lines.txt").write_text("a b c")
    line = "eval env=quiz:Quiz env.data=../lines.txt env.skip=[1] policy=expert eval.tasks=1 launcher=local"

    def goal(more=""):
        status, output = turnlab(f"{line} {more}")
        assert status == 0, output
        (row,) = read_lines(Path("episodes.jsonl"))
        assert (row["success"], row["tags"]) == (True, {"odd": "1"})
        return row["goal"], "out of date" in output

    with contextlib.chdir("work"):
        assert goal() == ("first beside c", False)
        Path("words.py").write_text("GREETING = 'second'")
        assert goal() == ("second beside c", True)
        Path("../lines.txt").write_text("a b d")
        assert goal()[0] == "second beside d"
        assert goal() == ("second beside d", False)
        assert "Did you mean 'calm'" in turnlab(f"{line} env.mood=clam")[1]


def test_a_gymnasium_environment_trains_on_its_own_rewards(turnlab):
    Path("echo.py").write_text("""
import gymnasium

class Echo(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(99)
    def reset(self, seed=None, options=None):
        self.even, self.steps = seed % 2 == 0, 0
        return "In the attic. Here: box.", {"goal": "Open the box."}
    def step(self, action):
        self.steps += 1
        return "Impossible.", 2.0 if self.even and self.steps == 2 else 0.25, self.steps == 2, False, {}

gymnasium.register("Echo-v0", Echo)
""")
    env = "env=gymnasium env.task=echo:Echo-v0"
    assert "Did you mean: `Echo`" in turnlab("eval env=gymnasium env.task=echo:Ecco-v0")[1]
    assert "do not show what a win is" in turnlab(f"check {env}")[1]
    env += " env.winning_reward=1"
    assert "Nonsense must not win" in turnlab(f"check {env}")[1]

    config = configured(env="gymnasium", env__task="echo:Echo-v0", env__winning_reward=1, reward__density="native")
    speaker = SimpleNamespace(act=lambda rollouts, _: [Action("hi")] * len(rollouts), release=lambda: None)
    episodes = rollouts(speaker, config, [config.env.make_task(seed) for seed in (1, 2)])
    assign_rewards([episodes], config.reward, rng_for())
    assert [(episode.end, episode.reward) for episode in episodes] == [("lost", 0.5), ("won", 2.25)]
    assert turnlab(f"train {env} reward.density=native scale=smoke train.updates=1")[0] == 0

    cut_off = Path("echo.py").read_text().replace("self.steps == 2, False, {}", 'False, True, {"is_success": True}')
    Path("echo.py").write_text(cut_off.replace("Echo-v0", "Echo-v1"))
    assert "Nonsense must not win" in turnlab("check env=gymnasium env.task=echo:Echo-v1")[1]
