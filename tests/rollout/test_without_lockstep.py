"""Episodes that advance on their own. Events order them, so that no test goes by the clock."""

import asyncio
import random
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from support import SMALL, Custom, Script, actions_of, by_the_book, chat_server, configured, slow, tiny
from turnlab.cli.arguments import parse
from turnlab.policies.endpoint import EndpointPolicy
from turnlab.rollout.episodes import EnvRunner
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.study import Study
from turnlab.types import End, Observation, Step, Task, rng_for


def play(policy, env, names, places=128, lockstep=False):
    starts = [(Task(name, name), rng_for(name)) for name in names]
    return EnvRunner(policy, Custom(make=env, max_steps=3), 0.7, places, lockstep=lockstep).run_episodes(starts)


def test_a_slow_episode_holds_up_no_other_and_a_free_place_is_refilled():
    others_done, in_play, counts = asyncio.Event(), set(), []

    class Uneven:
        def reset(self, task):
            self.name = task.id
            in_play.add(self.name)
            counts.append(len(in_play))
            return Observation("")

        async def step(self, action):
            if self.name == "slow":
                await asyncio.wait_for(others_done.wait(), 60)
            return Step(Observation(""))

        def close(self):
            in_play.remove(self.name)
            if self.name == "d":
                others_done.set()

    names = ["slow", *"abcd"]
    episodes = play(Script(dict.fromkeys(names, "xyz")), Uneven, names, places=2)
    assert [(episode.task.id, len(episode.turns)) for episode in episodes] == [(name, 3) for name in names]
    assert (counts, in_play) == ([1, 2, 2, 2, 2], set())


def test_all_that_are_ready_are_in_one_batch():
    class Quick:
        def reset(self, task):
            return Observation("")

        async def step(self, action):
            await asyncio.sleep(0)
            return Step(Observation(""))

    sizes = []
    play(Script(dict.fromkeys("abcdef", "xyz"), lambda batch: sizes.append(len(batch))), Quick, "abcdef")
    assert sizes == [6, 6, 6]


@pytest.mark.parametrize(("places", "k"), [slow(128, None), (5, None), slow(3, 2)])
def test_the_model_plays_the_same_episodes_whenever_their_steps_come_back(tasks, places, k):
    config = configured(context__k=k, env__max_steps=6)
    policy, opened = tiny(config), config.env.open

    class Jittery:
        def __init__(self):
            self.env = opened()
            self.instructions = self.env.instructions

        async def reset(self, task):
            await asyncio.sleep(random.random() / 50)
            return self.env.reset(task)

        async def step(self, action):
            await asyncio.sleep(random.random() ** 4 / 20)
            return self.env.step(action)

    def episodes(**how):
        starts = [(task, rng_for(task.id, member)) for task in tasks[:3] for member in range(3)]
        return replace(EnvRunner(policy, config.env, 0.7, 128), **how).run_episodes(starts)

    free = actions_of(episodes(env=Custom(make=Jittery, max_steps=6), batch_episodes=places, lockstep=False))
    assert [action.tokens for action in free] == [action.tokens for action in actions_of(episodes())]
    sampled = torch.tensor([score for action in free for score in action.logprobs])
    torch.testing.assert_close(by_the_book(policy.model, free, 0.7), sampled, atol=1e-4, rtol=0)


@pytest.mark.parametrize("lockstep", [True, False])
def test_steps_that_block_wait_side_by_side_where_that_is_declared_safe(lockstep):
    together, threads = threading.Barrier(3, timeout=60), []

    class Blocking:
        thread_safe = True

        def reset(self, task):
            threads.append(threading.current_thread())
            return Observation("")

        def step(self, action):
            if self.thread_safe:
                together.wait()
            return Step(Observation(""), end=End.WON)

    policy = Script(dict.fromkeys("abc", "x"))
    assert all(episode.success for episode in play(policy, Blocking, "abc", lockstep=lockstep))
    assert threading.current_thread() not in threads
    Blocking.thread_safe = False
    play(policy, Blocking, "a", lockstep=lockstep)
    assert threads[-1] is threading.current_thread()


@pytest.mark.parametrize("failing", ["policy", "environment"])
def test_an_error_closes_what_is_open_and_begins_nothing_more(failing):
    events = []

    class Failing:
        def reset(self, task):
            events.append("reset")
            return Observation("")

        def step(self, action):
            raise ZeroDivisionError

        async def close(self):
            await asyncio.sleep(0.01)
            events.append("close")

    policy = Script(dict.fromkeys("abcde", "x"), lambda batch: 1 / (failing != "policy"))
    with pytest.raises(ZeroDivisionError):
        play(policy, Failing, "abcde", places=2)
    assert events == ["reset", "reset", "close", "close"]


def test_an_endpoint_s_slow_reply_holds_up_no_other_episode():
    ended, one_has_ended = [], threading.Event()

    class Noting:
        def reset(self, task):
            return Observation("?")

        def step(self, action):
            return Step(Observation("?"))

        def close(self):
            ended.append(len(server.open))
            one_has_ended.set()

    with chat_server() as server:
        config = configured(policy="endpoint", endpoint__url=server.url, endpoint__model="m", endpoint__retries=0)
        assert not config.lockstep
        policy = EndpointPolicy(config.endpoint, config.context, 8, patient=True)
        server.script = [(500, one_has_ended)]
        episodes = play(policy, Noting, "ab")
    assert sorted(episode.end for episode in episodes) == ["env_fault", "out_of_steps"]
    assert ended[0] == 1  # one had played all its turns while the other's first request was open


def test_only_a_choice_that_is_not_the_sampler_s_default_is_in_ids(tmp_path):
    (study := tmp_path / "s.yaml").write_text(SMALL)

    def ids(*keys):
        return {stage.id for stage in Study(parse([f"study={study}", *keys], *STUDY_OPTIONS)).stages}

    assert ids() == ids("train.lockstep=true") != ids("train.lockstep=false")
    assert (
        ids("sampler=vllm") == ids("sampler=vllm", "train.lockstep=false") != ids("sampler=vllm", "train.lockstep=true")
    )
    assert {name.partition("-")[0] for name in ids() & ids("train.lockstep=false")} == {"tasks"}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("train.max_staleness=2", "at most 1"),
        ("train.max_staleness=1 train.processes=2", "needs train.processes=1"),
        ("train.max_staleness=1 algo=webrl algo.curriculum=false", "is not for webrl"),
        ("train.max_staleness=1 sampler=vllm", "sampler.memory_share=0.3"),
    ],
)
def test_staleness_that_cannot_work_is_refused(turnlab, keys, said):
    status, output = turnlab(f"train {keys}")
    assert (status, said in output) == (2, True), output


@pytest.mark.slow
def test_a_study_runs_with_both(turnlab):
    Path("s.yaml").write_text(SMALL)
    status, output = turnlab("study=s.yaml seeds=1 train.lockstep=false train.max_staleness=1 policy.batch_episodes=3")
    assert (status, "mismatch" in output) == (0, False), output
    assert turnlab("eval train.lockstep=false eval.tasks=2")[0] == 0


@pytest.mark.parametrize("lockstep", [True, False])
def test_closes_overlap_and_an_error_cuts_none_short(lockstep):
    closing, closed, all_closing, one_closing = set(), set(), asyncio.Event(), asyncio.Event()

    class Failing:
        def reset(self, task):
            self.name = task.id
            return Observation("")

        async def step(self, action):
            if self.name == "c":
                if not lockstep:
                    await one_closing.wait()
                raise ValueError("a bug")
            return Step(Observation(""), end=End.WON)

        async def close(self):
            closing.add(self.name)
            one_closing.set()
            if len(closing) == 3:
                all_closing.set()
            await asyncio.wait_for(all_closing.wait(), 10)
            closed.add(self.name)

    with pytest.raises(ValueError, match="a bug"):
        play(Script(dict.fromkeys("abc", "x")), Failing, "abc", lockstep=lockstep)
    assert closed == set("abc")


def test_stop_iteration_in_a_thread_is_an_error():
    class Exhausted:
        thread_safe = 1

        def reset(self, task):
            assert threading.current_thread() is not threading.main_thread()
            return next(iter([]))

    with pytest.raises(RuntimeError, match="a call raised StopIteration"):
        play(Script({}), Exhausted, "a")
