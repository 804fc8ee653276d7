import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from support import Script, configured, exhaustive, rollouts, slow
from turnlab.envs.browser.pool import pool
from turnlab.envs.browser.window import Site
from turnlab.envs.miniwob import CUE_TASKS, expert_tasks
from turnlab.errors import InputError
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.runtime.event_loop import wait
from turnlab.types import End

SOLVED = [name for name in expert_tasks() if name not in CUE_TASKS or name == "recall-cue-2"]
VARIED = ("click-dialog", "click-tab-2", "social-media", "email-inbox")
SAMPLED = [name if name == "login-user" else slow(name) if name in VARIED else exhaustive(name) for name in SOLVED]


def miniwob(task, **settings):
    return configured(env="miniwob", env__task=task, env__syntax="short", env__pages=2, **settings)


@pytest.mark.parametrize("name", [name if name == "login-user" else slow(name) for name in SOLVED])
def test_experts_win_by_element_and_by_coordinates(name):
    assert len(SOLVED) >= 15
    config = miniwob(name)
    config.env.pages = 1  # opening a window costs more than these episodes
    tasks = [config.env.make_task(seed) for seed in range(1, 9 if name in ("email-inbox", "social-media") else 3)]
    tasks += [config.env.make_task(40_456)] if name == "email-inbox" else []  # by La Verne
    for config.env.observe in ("elements", "screenshot"):
        for episode in rollouts(ScriptedPolicy(0), config, tasks):
            progress = [turn.step.progress for turn in episode.turns]
            assert episode.success and progress == sorted(progress), episode
            for turn in episode.turns if config.env.observe == "elements" else []:
                assert f"[{turn.action.text.split()[1]}] " in turn.observation.text
            assert name != "login-user" or progress == [1 / 3, 2 / 3, 1]


@pytest.mark.parametrize("name", SAMPLED)
def test_a_reused_page_is_as_a_new_one(name):
    config = miniwob(name, env__observe="both", env__max_steps=4)
    config.env.pages = 1
    first, other = map(config.env.make_task, (1, 2))
    for window in pool()._idle:
        window.loaded = None
    (fresh,) = rollouts(ScriptedPolicy(0), config, [first])
    rollouts(ScriptedPolicy(1), config, [other])
    rollouts(Script({other.id: ['scroll down\nwrite 300 450 "zz"\nhover 400 400', "done"]}), config, [other])
    assert rollouts(ScriptedPolicy(0), config, [first]) == [fresh]


@pytest.mark.parametrize("name", SAMPLED)
def test_a_frameless_tab_plays_as_an_ordinary_one(name, monkeypatch):
    clicks = [f'click {n}\nwrite "x"\nclick {n + 3}\nclick {n + 1}' for n in (2, 4, 3)]
    moves = ["nonsense", 'write 2 "a"', "hover 2\nscroll down\nclick 3", "scroll up"]  # it is replayed at the third
    config = miniwob(name, env__max_steps=4)
    tasks = [config.env.make_task(seed) for seed in (3, 4)]
    script = Script({tasks[0].id: [*clicks, "done"], tasks[1].id: moves})
    episodes = rollouts(script, config, tasks)
    assert End.ENV_FAULT not in [episode.end for episode in episodes]
    monkeypatch.setattr("turnlab.envs.miniwob.env.Site", lambda *parts: replace(Site(*parts), is_frameless=False))
    assert rollouts(script, config, tasks) == episodes


def test_a_tab_draws_no_frame_until_a_call_needs_one():
    async def play(env, task):
        await env.reset(task)
        await env.window.send(
            "Runtime.evaluate", {"expression": "turnlab.frame().then(() => document.body.append('Drawn'))"}
        )
        await asyncio.sleep(0.2)
        before = await env.step('write 2 "a"')
        after = await env.step("scroll down")
        await env.close()
        return before.observation.text, after.observation.text

    config = miniwob("login-user").env
    if not config.open().site.is_frameless:
        pytest.skip("no headless shell")
    before, after = wait(play(config.open(), config.make_task(1)))
    assert "Drawn" not in before and 'value="a"' in after


def test_keys_find_nothing_of_the_last_episode():
    config = miniwob("login-user")
    config.env.pages, task = 1, config.env.make_task(1)
    probe = Script({task.id: ['press_keys "Tab"\nwrite "a"\npress_keys "ctrl+z ctrl+z ctrl+z"', "done"]})
    rollouts(probe, config, [task])  # after which no window is left that has the page
    fresh = rollouts(probe, config, [task])
    rollouts(Script({task.id: ['write 2 "secret"\nwrite 2 ""', "done"]}), config, [task])
    assert rollouts(probe, config, [task]) == fresh


@pytest.mark.parametrize(
    ("name", "seed", "turns"),
    [
        ("enter-date", 1, ['write 1 "10/11/2011"\nclick 2']),
        slow("choose-list", 1, ['write 1 "Bobine"\nclick 2']),
    ],
)
def test_tasks_without_an_expert_can_be_won(name, seed, turns):
    config = miniwob(name)
    task = config.env.make_task(seed)
    (episode,) = rollouts(Script({task.id: [*turns, "done"]}), config, [task])
    assert episode.success, episode


def test_tasks_are_made_with_the_chosen_browser(turnlab):
    assert "nowhere is not a program" in turnlab("eval env=miniwob policy=expert env.browser=nowhere eval.tasks=1")[1]
    assert not list(Path().glob("results/runs/tasks-*/done.json"))


def test_partial_reward_is_no_success_and_the_task_cannot_be_restarted():  # T14
    config = miniwob("click-checkboxes")
    task = next(task for task in map(config.env.make_task, range(1, 50)) if task.goal.count(",") >= 2)
    (won,) = rollouts(ScriptedPolicy(0), config, [task])
    turns = [turn.action.text for turn in won.turns]

    def ended(*script):
        (episode,) = rollouts(Script({task.id: script}), config, [task])
        return episode.end, episode.turns[-1].step.native_reward

    end, reward = ended(*turns[1:])
    assert (end, 0 < reward < 1) == (End.LOST, True)
    assert ended("\n".join([*turns, turns[-1]])) == (End.WON, 1)
    assert ended(f"{turns[-1]} click_type=double\n" + "\n".join(turns))[0] is End.LOST
    assert ended('goto_url "http://miniwob.test/miniwob/click-test.html"')[0] is End.LOST
    assert ended("new_tab", "switch_tab 0", *turns) == (End.WON, 1)
    assert ended("done")[0] is End.LOST
    config.env.threshold = reward
    assert ended(*turns[1:]) == (End.WON, reward)


@pytest.mark.slow
def test_only_the_first_screen_tells_the_cue():
    config = miniwob("recall-cue-3", env__observe="screenshot", env__grid=20)
    episodes = rollouts(ScriptedPolicy(0), config, [config.env.make_task(seed) for seed in range(16)])
    assert all(episode.success and len(episode.turns) == 4 for episode in episodes)
    turns = list(zip(*(episode.turns for episode in episodes), strict=True))
    assert [len({turn.observation for turn in each}) for each in turns] == [4, 1, 1, 1]
    assert [len({turn.action.text for turn in each}) for each in turns] == [1, 1, 1, 4]
    assert {turn.action.reasoning for turn in turns[0]} == {f"{c}</think>" for c in ("red", "green", "blue", "black")}
    assert all(x % 50 == y % 50 == 25 for turn in turns[3] for x, y in turn.step.points)


@pytest.mark.slow
def test_remembered_turns_are_those_of_the_browser(monkeypatch):
    live, remembering = (
        miniwob(
            "click-dialog+recall-cue-2", env__observe="screenshot", env__grid=20, env__max_steps=4, env__remember=on
        )
        for on in (False, True)
    )
    tasks = [live.env.make_task(seed) for seed in range(4)]
    expected = rollouts(ScriptedPolicy(0.5), live, tasks, members=3)
    assert len({len(episode.turns) for episode in expected}) > 2
    assert rollouts(ScriptedPolicy(0.5), remembering, tasks, members=3) == expected
    monkeypatch.setattr(pool(), "take", None)
    assert rollouts(ScriptedPolicy(0.5), remembering, tasks, members=3) == expected
    with pytest.raises(InputError, match="known to repeat"):
        miniwob("click-pie", env__remember=True)


def test_a_blank_observation_says_nothing_of_the_page():
    config = miniwob("click-test+click-dialog", env__observe="blank")
    episodes = rollouts(ScriptedPolicy(0), config, [config.env.make_task(seed) for seed in range(4)])
    (seen,) = {replace(episode.turns[0].observation, state=None) for episode in episodes}  # no policy sees that
    assert (seen.text, len(seen.images)) == ("", 1)


@pytest.fixture(scope="module", autouse=True)
def _close_the_browser():
    yield
    wait(pool().close())
