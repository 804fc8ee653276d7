"""Runs an environment on a few tasks, and finds the rules for environments that it breaks."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from numbers import Real

from turnlab.envs import EnvConfig
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.rollout.episodes import EnvRunner, Start
from turnlab.tool_calls import OPENING, tool_call
from turnlab.types import Action, End, Episode, Policy, Rollout, Step, Task, rng_for

NONSENSE = ("", "xyzzy", "-1", "two\nlines é", "long " * 200)  # a model writes all of these
BAD_CALLS = (tool_call("xyzzy"), OPENING + "{")


class _Replay:
    """A policy that takes the given actions in order, and then starts again."""

    def __init__(self, actions: Sequence[str]) -> None:
        self.actions = actions

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        return [Action(self.actions[len(rollout.episode.turns) % len(self.actions)]) for rollout in rollouts]

    def release(self) -> None:
        pass


def faults(env: EnvConfig, seeds: Sequence[int]) -> Iterator[tuple[str, str]]:
    """Yield each rule that the environment breaks on these seeds, with the task or step where it does."""
    tasks = [env.make_task(seed) for seed in seeds]
    if len({task.id for task in tasks}) < len(tasks):
        yield "Each task needs an id of its own", f"seeds {seeds[0]} to {seeds[-1]}"
    if len(tasks) > 2 and len({repr((task.goal, task.data)) for task in tasks}) == 1:
        rule = "Tasks must differ in their goal or data, or else test tasks repeat training tasks, so use the seed"
        if hasattr(env, "hidden_state"):
            rule += ". If only their first observations are alike, set env.hidden_state=true"
        yield rule, f"seeds {seeds[0]} to {seeds[-1]}"
    reported = set()
    for seed, task in zip(seeds, tasks, strict=True):
        if env.make_task(seed) != task:
            yield "make_task() must give the same task for the same seed: draw from random.Random(seed)", task.id
        try:
            stored = Task(**json.loads(json.dumps(dataclasses.asdict(task))))
        except TypeError as error:
            yield "A task must be JSON data", f"{task.id}: {error}"
            continue
        if stored != task:
            yield "A task must survive JSON, which turns tuples into lists and keys into text", task.id
        for policy_name, policy in _policies(env):
            (episode,) = _run_episodes(policy, env, [(stored, rng_for(seed))])
            for rule in _broken_rules(env, episode, policy_name):
                yield rule, f"{task.id}, {policy_name}"
            for number, step in enumerate((turn.step for turn in episode.turns), 1):
                for rule, given in _wrong_numbers(step):
                    yield rule, f"{task.id}, {policy_name}, where step {number} gave {given}"
                reported |= {name for name, value in vars(step).items() if value is not None}
    for ability in ("progress", "native_reward"):
        if env.supports(ability) and ability not in reported:
            yield f"The environment declares has_{ability}, so its steps must give {ability}", "every episode"
        if ability in reported and not env.supports(ability):
            yield f"The environment's steps give {ability}, so it must declare has_{ability} = True", "some episodes"


def _run_episodes(policy: Policy, env: EnvConfig, starts: Sequence[Start]) -> list[Episode]:
    return EnvRunner(policy, env, 0, len(starts), lockstep=not env.supports("queue")).run_episodes(starts)


def _policies(env: EnvConfig) -> Iterator[tuple[str, Policy]]:
    """Yield the scripted policies that the environment can be tried with, each after its name."""
    yield "nonsense", _Replay(NONSENSE)
    if env.supports("tools"):
        yield "bad calls", _Replay((*BAD_CALLS, NONSENSE[1]))
    if env.supports("expert"):
        yield "the expert", ScriptedPolicy(0)
    if env.supports("actions"):
        yield "random actions", ScriptedPolicy(1)


def _broken_rules(env: EnvConfig, episode: Episode, policy_name: str) -> Iterator[str]:
    """Yield the rules that one episode breaks, in how it ended or in how it repeats."""
    if episode.fault:
        yield f"The environment raised EnvFault: {episode.fault}"
        return
    replay = _Replay([turn.action.text for turn in episode.turns])

    def repeats(copies: int) -> bool:
        again = _run_episodes(replay, env, [(episode.task, rng_for())] * copies)
        return all(each.turns == episode.turns for each in again)

    if not any(any(_wrong_numbers(turn.step)) for turn in episode.turns):  # a step with NaN equals no replay of it
        if not repeats(1):
            yield "The same task and actions must give the same episode: seed all chance from the task"
        elif not repeats(2):
            yield "Episodes that run side by side must not share state: keep it on self"
    if policy_name == "the expert" and not episode.success:
        yield f"The expert must win, with end=End.WON, within env.max_steps={env.max_steps}; it ended as {episode.end}"
    if policy_name == "the expert" and episode._tools and episode.metrics.get("tool_errors"):
        error = next(turn.step.observation.text for turn in episode.turns if turn.step.metrics.get("tool_errors"))
        yield f"The expert's calls must work, and one gave: {error}"
    if policy_name == "nonsense" and episode.success:
        yield "Nonsense must not win: an episode that merely ends is End.LOST"


def _wrong_numbers(step: Step) -> Iterator[tuple[str, str]]:
    """Yield each rule on progress, rewards and metrics that a step breaks, with the values that break it."""
    if step.progress is not None and not 0 <= step.progress <= 1:
        yield "Progress must lie from 0 to 1", f"progress={step.progress}"
    elif step.progress is not None and (step.progress == 1) != (step.end is End.WON):
        yield "Progress must reach 1 when an episode is won, and only then", f"progress={step.progress}, end={step.end}"
    for name, value in [("native_reward", step.native_reward or 0), *step.metrics.items()]:
        if not (isinstance(value, Real) and math.isfinite(value)):
            yield "Rewards and metrics must be finite numbers", f"{name}={value!r}"
