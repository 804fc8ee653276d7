"""Rolls out episodes. Each is a separate coroutine, and their calls to the policy are answered in batches."""

import asyncio
import inspect
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from turnlab.envs import EnvConfig
from turnlab.envs.mix import as_alone
from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.model.out_of_memory import short_of_memory
from turnlab.rollout.batchers import Batcher, EagerBatcher, ServerCalls
from turnlab.rollout.time_limit import time_limit, trying_again
from turnlab.rollout.toolbox import Toolbox, schemas_of
from turnlab.runtime.event_loop import in_a_thread, stop_if_interrupted, wait
from turnlab.runtime.stopwatch import Stopwatch
from turnlab.runtime.world import ALONE, World
from turnlab.settings import is_number
from turnlab.types import (
    Action,
    End,
    Env,
    EnvFault,
    Episode,
    Observation,
    Policy,
    Rollout,
    Step,
    Task,
    Truncation,
    Turn,
)

MAX_TRIES = 3  # for an episode with a fault; when a browser dies, every running episode gets a fault

Act = Callable[[Rollout], Awaitable[Action]]
Answer = Callable[[str], Awaitable[Step]]
Start = tuple[Task, random.Random]  # all that decides an episode, besides the policy


async def rollout(
    act: Act, env: Env, task: Task, rng: random.Random, config: EnvConfig, truncation: Truncation
) -> Episode:
    """Run one episode in `env`, asking `act` for each action."""
    episode = Episode(config.task_for_episode(task))  # a copy, since the environment may change the task that it gets
    try:
        observation = await _call(env, "reset", config, config.task_for_episode(task), returns=Observation)
    except EnvFault as fault:
        episode.end, episode.fault, episode._started = End.ENV_FAULT, str(fault), False
        return episode
    episode.instructions, episode._asks_goal = getattr(env, "instructions", ""), getattr(env, "_asks_goal", False)
    episode._tools = schemas_of(env)
    answer: Answer = partial(_call, env, "step", config, returns=Step)
    if episode._tools and not getattr(env, "_reads_calls", False):  # browsers and software tasks parse calls themselves
        answer = partial(Toolbox(env, episode._tools, partial(_run, env, config)).step, answer=answer)

    current = Rollout(episode, env, rng, observation, truncation)
    while episode.end is None:
        action = await act(current)  # batching happens behind this call
        try:
            step = await _step(current, action, answer)
        except EnvFault as fault:
            step, episode.fault = Step(current.observation, end=End.ENV_FAULT), str(fault)
            episode._lost_reply = action.end is End.ENV_FAULT
        if _is_a_turn(action):
            episode.turns.append(Turn(current.observation, action, step))
        current.observation = step.observation
        episode.end = step.end
        if episode.end is None and len(episode.turns) == config.max_steps:
            episode.end = End.OUT_OF_STEPS
    return episode


def record(episode: Episode) -> dict[str, Any]:
    """Return an episode as a line of `episodes.jsonl`."""
    invalid = sum(bool(turn.step.invalid) for turn in episode.turns)
    return {
        "task": episode.task.id,
        "goal": episode.task.goal,
        "end": episode.end,
        **({"outcome": episode._outcome} if episode._outcome else {}),
        **({"invalid": invalid} if invalid else {}),
        "success": episode.success,
        **({"model_labelled": True} if episode.model_labelled else {}),
        "steps": len(episode.turns),
        "fault": episode.fault,
        **({"started": episode._started} if episode.end is End.ENV_FAULT else {}),
        "tags": episode.task.tags,
        "metrics": episode.metrics,
        "messages": episode.chat(),
        "last": episode.turns[-1].step.observation._message if episode.turns else None,
    }


def _retraces(again: Episode, broken: Episode) -> bool:
    """Say whether a retry repeated every turn of the broken episode. If not, it would be an unfair second chance."""
    ours, theirs = ([(turn.observation.text, turn.action.text) for turn in each.turns] for each in (again, broken))
    return again._started and ours[: len(theirs)] == theirs


def _is_a_turn(action: Action) -> bool:
    """Say whether the policy wrote anything. It writes nothing if its context is full or its server fails."""
    if action.end is None or action.tokens:
        return True
    return bool(action.text) and action.end is not End.ENV_FAULT  # a fault's text is its cause


async def _step(current: Rollout, action: Action, answer: Answer) -> Step:
    if action.end is End.ENV_FAULT:  # the policy's server broke down
        raise EnvFault(action.text)
    if action.end:  # the reply was cut off, so there is nothing to give the environment
        return Step(current.observation, end=action.end)
    if before_step := getattr(current.env, "_before_step", None):  # a data set's grader may need the reasoning
        before_step(current.episode.turns, action)
    step = await answer(action.text)
    for name, value in step.metrics.items():
        if not is_number(value):
            where = f"turn {len(current.episode.turns) + 1} of task {current.episode.task.id}"
            raise InputError(f"{where} gave the metric {name}={value!r}, which must be a number.")
        if not math.isfinite(value):
            warn_in_report(
                "bad_metric", f"the environment gave {name}={float(value)}, so some of that metric's means are missing."
            )
    return step


async def _call(env: Env, method: str, config: EnvConfig, *arguments: Any, returns: type = object) -> Any:
    result = await _run(env, config, method, partial(getattr(env, method), *arguments))
    if not isinstance(result, returns):
        raise InputError(f"{method}() must return a turnlab.{returns.__name__}, not {type(result).__name__}.")
    return result


async def _run(env: Env, config: EnvConfig, name: str, call: Callable[[], Any]) -> Any:
    """Call an environment's method or tool, which may be async, under the time limit."""
    if name != "close":
        stop_if_interrupted()
    result = None
    async with time_limit(config.step_time_limit(), name):
        result = await in_a_thread(call) if getattr(env, "thread_safe", False) in (True, 1) else call()
        if inspect.isawaitable(result):
            result = await result
    return result


@dataclass(frozen=True)
class EnvRunner:
    """Rolls out a policy in an environment, many episodes at a time."""

    policy: Policy
    env: EnvConfig
    temperature: float
    batch_episodes: int  # the most that are in progress at once
    world: World = ALONE
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    lockstep: bool = True
    truncation: Truncation = Truncation()

    def run_episodes(self, starts: Sequence[Start]) -> list[Episode]:
        """Return an episode for each start, in order. The processes divide the work, and each gets all the episodes."""
        with self.stopwatch.timing("environments"):  # with the wait for other processes, and less the sampling
            return self.world.map(self._run_with_retries, starts)

    @short_of_memory("playing episodes", "Lower policy.batch_episodes or context.max_tokens")
    def _run_with_retries(self, starts: Sequence[Start]) -> list[Episode]:
        """Run the episodes, and retry those with a fault on the same random draws, so that none gets a second chance.

        An endpoint has retried its requests already, so a lost reply is not retried.
        """
        first_states = [rng.getstate() for _, rng in starts]
        episodes = self._run(starts)
        for _ in range(MAX_TRIES - 1):
            broken = [at for at, each in enumerate(episodes) if each.end is End.ENV_FAULT and not each._lost_reply]
            if not broken:
                break
            for index in broken:
                starts[index][1].setstate(first_states[index])
            warn_in_report("played_again", "some episodes broke down, and were played again.")
            with trying_again():
                again = self._run([starts[index] for index in broken])
            for index, episode in zip(broken, again, strict=True):
                if _retraces(episode, episodes[index]):
                    episodes[index] = episode
        return episodes

    def _run(self, starts: Sequence[Start]) -> list[Episode]:
        at_once = min(self.batch_episodes, self.env.at_once())
        if not starts:  # new weights may have woken this process's vLLM
            self.policy.release()
        # In lockstep, the next episodes begin only when all of these have ended.
        size = at_once if self.lockstep else len(starts) or 1
        chunks = (starts[first : first + size] for first in range(0, len(starts), size))
        return [episode for chunk in chunks for episode in wait(self._run_concurrently(chunk, at_once))]

    def _batcher(self, at_once: int) -> Batcher:
        if self.lockstep:
            return Batcher(self.policy, self.temperature, self.stopwatch)
        if calls := getattr(self.policy, "concurrency", 0):
            return ServerCalls(self.policy, self.temperature, self.stopwatch, min(calls, at_once))
        return EagerBatcher(self.policy, self.temperature, self.stopwatch)

    async def _run_concurrently(self, starts: Sequence[Start], at_once: int) -> list[Episode]:
        batcher, free = self._batcher(at_once), asyncio.Semaphore(at_once)
        alone = [as_alone(self.env, task) for task, _ in starts]  # a mixture's part runs as it would without the rest
        envs: dict[int, Env] = {}  # those that are open, by slot
        closing: dict[int, asyncio.Task[None]] = {}

        def start_closing(slot: int) -> None:
            """Close an environment in a separate task, so that closes overlap and no error elsewhere cancels one."""
            env = envs.pop(slot)
            if getattr(env, "close", None):
                closing[slot] = asyncio.create_task(_call(env, "close", alone[slot][0]))

        async def run_one(slot: int) -> Episode:
            try:
                async with free:
                    (config, task), (labelled, rng) = alone[slot], starts[slot]
                    envs[slot] = config.open()
                    episode = await rollout(partial(batcher.act, slot), envs[slot], task, rng, config, self.truncation)
                    if config is not self.env:
                        episode.task = replace(episode.task, id=labelled.id, tags=dict(labelled.tags))
                    if not self.lockstep:  # the next episode may need what this one holds
                        start_closing(slot)
                        if slot in closing:
                            await asyncio.shield(closing[slot])
            except Exception:
                # Cancel now, or each of the others would first take its next step, and perhaps stop at a breakpoint.
                for other in running[:slot] + running[slot + 1 :]:
                    other.cancel()
                raise
            batcher.leave()
            return episode

        running = [asyncio.create_task(run_one(slot)) for slot in range(len(starts))]
        serving = asyncio.create_task(batcher.serve(len(starts)))
        try:
            await asyncio.gather(serving, *running)
            return [episode.result() for episode in running]
        finally:
            for task in (serving, *running):  # after an error, none may go on while the environments are closed
                task.cancel()
            batcher.close()
            with self.stopwatch.timing("sampling"):
                self.policy.release()
            for slot in list(envs):
                start_closing(slot)
            for outcome in await asyncio.gather(*closing.values(), return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
