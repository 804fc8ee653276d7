import pytest

from benchmarks import small_bugs
from support import Desk
from turnlab.store.files import read_lines
from turnlab.study.arms import expand
from turnlab.study.definition import loading
from turnlab.types import End


@pytest.fixture(scope="module")
def env():
    return expand(loading.load("swe_small", "smoke"), {}, 1).arms[0].config.env


def test_the_committed_files_are_those_that_the_script_writes():
    assert read_lines(small_bugs.FOLDER / "instances.jsonl") == small_bugs.instances()
    assert read_lines(small_bugs.FOLDER / "demonstrations.jsonl") == small_bugs.demonstrations()


def test_the_warm_start_shows_only_the_study_s_training_tasks(env):
    shown = {row["messages"][0]["content"].splitlines()[-1] for row in small_bugs.demonstrations()}
    assert len(shown) == small_bugs.DEMONSTRATED and shown <= {each.problem for each in env.listed()["train"]}


@pytest.mark.usefixtures("bubblewrap")
def test_a_demonstration_has_the_environment_s_own_texts(env):
    system, _, view, lines, edit, edited, submit = (
        each["content"] for each in small_bugs.demonstrations()[-1]["messages"]
    )
    with Desk(env.splits()["train"][-1], env__data=env.data, env__test_tasks=env.test_tasks, env__max_steps=3) as desk:
        assert system == f"{desk.env.instructions}\n{desk.task.goal}"
        assert [desk.step(reply).observation.text for reply in (view, edit)] == [lines, edited]
        assert desk.step(submit).end in (End.WON, End.LOST)
