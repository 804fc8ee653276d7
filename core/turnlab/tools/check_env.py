"""Plays a few tasks of an environment, and says what its author got wrong."""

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
    def __init__(self, actions: Sequence[str]) -> None:
        self.actions = actions

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        return [Action(self.actions[len(rollout.episode.turns) % len(self.actions)]) for rollout in rollouts]

    def release(self) -> None:
        pass


def faults(env: EnvConfig, seeds: Sequence[int]) -> Iterator[tuple[str, str]]:
    """Each is a rule that was broken, and where."""
    tasks = [env.make_task(seed) for seed in seeds]
    if len({task.id for task in tasks}) < len(tasks):
        yield "Each task needs an id of its own", f"seeds {seeds[0]} to {seeds[-1]}"
    if len(tasks) > 2 and len({repr((task.goal, task.data)) for task in tasks}) == 1:
        rule = "Tasks must differ in their goal or data, or a test is of a training task, so use the seed"
        rule += ". If only their first observations are alike, set env.hidden_state=true" * hasattr(env, "hidden_state")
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
        for player, policy in _players(env).items():
            (episode,) = _played(policy, env, [(stored, rng_for(seed))])
            yield from ((rule, f"{task.id}, {player}") for rule in _broken(env, episode, player))
            for number, step in enumerate((turn.step for turn in episode.turns), 1):
                for rule, given in _wrong_numbers(step):
                    yield rule, f"{task.id}, {player}, where step {number} gave {given}"
            reported |= {name for t in episode.turns for name, value in vars(t.step).items() if value is not None}
    for ability in ("progress", "native_reward"):
        if env.supports(ability) and ability not in reported:
            yield f"It declares has_{ability}, so its steps must give {ability}", "every episode"
        if ability in reported and not env.supports(ability):
            yield f"Its steps give {ability}, so it must declare has_{ability} = True", "some episodes"


def _played(policy: Policy, env: EnvConfig, starts: Sequence[Start]) -> list[Episode]:
    return EnvRunner(policy, env, 0, len(starts), lockstep=not env.supports("queue")).run_episodes(starts)


def _players(env: EnvConfig) -> dict[str, Policy]:
    players: dict[str, Policy] = {"nonsense": _Replay(NONSENSE)}
    players |= {"bad calls": _Replay((*BAD_CALLS, NONSENSE[1]))} if env.supports("tools") else {}
    players |= {"the expert": ScriptedPolicy(0)} if env.supports("expert") else {}
    return players | ({"random play": ScriptedPolicy(1)} if env.supports("actions") else {})


def _broken(env: EnvConfig, episode: Episode, player: str) -> Iterator[str]:
    if episode.fault:
        yield f"It raised EnvFault: {episode.fault}"
        return
    if any(_is_nan(turn.step) for turn in episode.turns):
        return  # it equals no replay, and is reported as a wrong number
    replay = _Replay([turn.action.text for turn in episode.turns])
    for copies, rule in (
        (1, "The same task and actions must give the same episode: seed all chance from the task"),
        (2, "Episodes played side by side must not share state: keep it on self"),
    ):
        replayed = _played(replay, env, [(episode.task, rng_for())] * copies)
        if any(again.turns != episode.turns for again in replayed):
            yield rule
            break
    if player == "the expert" and not episode.success:
        yield f"The expert must win, with end=End.WON, within env.max_steps={env.max_steps}; it ended as {episode.end}"
    if player == "the expert" and episode._tools and episode.metrics.get("tool_errors"):
        error = next(turn.step.observation.text for turn in episode.turns if turn.step.metrics.get("tool_errors"))
        yield f"The expert's calls must work, and one gave: {error}"
    if player == "nonsense" and episode.success:
        yield "Nonsense must not win: an episode that merely ends is End.LOST"


def _is_nan(step: Step) -> bool:
    numbers = (step.progress, step.native_reward, *step.metrics.values())
    return any(isinstance(each, Real) and math.isnan(each) for each in numbers)


def _wrong_numbers(step: Step) -> Iterator[tuple[str, str]]:
    if step.progress is not None and not 0 <= step.progress <= 1:
        yield "Progress must lie from 0 to 1", f"progress={step.progress}"
    elif step.progress is not None and (step.progress == 1) != (step.end is End.WON):
        yield "Progress must reach 1 when an episode is won, and only then", f"progress={step.progress}, end={step.end}"
    for name, value in [("native_reward", step.native_reward or 0), *step.metrics.items()]:
        if not (isinstance(value, Real) and math.isfinite(value)):
            yield "Rewards and metrics must be finite numbers", f"{name}={value!r}"
