"""Any Gymnasium environment whose observations and actions are text."""

import importlib.util
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from turnlab.envs.adapters.games import faults_of, seed_of, seeded_task
from turnlab.envs.adapters.winning import Referee, WinRule
from turnlab.envs.base import USUAL_STEPS, ForeignConfig
from turnlab.errors import InputError, needs_extra
from turnlab.plugins import usercode
from turnlab.types import End, Env, EnvFault, Observation, Step, Task


@dataclass
class GymnasiumConfig(WinRule, ForeignConfig):
    packages = ("gymnasium",)

    name: str = "gymnasium"
    task: str = ""  # its id, or `module:id` where importing that module registers it
    instructions: str = ""
    has_progress: bool = False
    hidden_state: bool = False  # whether tasks that start alike may still differ

    def resolve(self) -> None:
        if not importlib.util.find_spec("gymnasium"):
            raise InputError(f"env=gymnasium {needs_extra('gymnasium')}")
        if not self.task:
            raise InputError("env=gymnasium needs env.task: an id, or module:id where that module registers it.")
        import gymnasium

        try:
            spec = gymnasium.spec(self._registered())
        except gymnasium.error.Error as error:
            raise InputError(f"env.task: {error}") from error
        self.named_rule()
        self.max_steps = self.max_steps or spec.max_episode_steps or USUAL_STEPS

    def _registered(self) -> str:
        module, _, name = self.task.rpartition(":")
        if module:
            usercode.import_module(module)
        return name

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name, "task": self.task} | ({"hidden_state": True} if self.hidden_state else {})

    def make_task(self, seed: int) -> Task:
        goal, start = "", seed  # where reset raises, its episodes are faults, which name the cause
        with self.make() as env, suppress(Exception):
            start, info = env.reset(seed=seed)
            goal = str(info.get("goal", ""))
        return seeded_task(self.task, seed, goal, seed if self.hidden_state else start)

    def make(self) -> Any:
        import gymnasium

        return gymnasium.make(self._registered(), disable_env_checker=True)  # a policy's text may leave the space

    def open(self) -> Env:
        return _Adapter(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "progress" and self.has_progress)


class _Adapter:
    def __init__(self, config: GymnasiumConfig) -> None:
        self.config, self.instructions, self.env = config, config.instructions, config.make()

    def reset(self, task: Task) -> Observation:
        self.referee = Referee(self.config)
        with faults_of(self.config.task):
            seen, info = self.env.reset(seed=seed_of(task))
        goal = str(info.get("goal", ""))
        if not task.goal:  # reset may have failed only when the task was made
            self.instructions = f"{self.config.instructions}\n{goal}".strip()
        elif goal != task.goal:
            raise EnvFault(f"{self.config.task} gave another goal for the same seed. Its reset must use the seed")
        return self._observed(seen)

    def step(self, action: str) -> Step:
        with faults_of(self.config.task):
            seen, reward, terminated, truncated, info = self.env.step(action)
        said = info.get("is_success", info.get("success", None if terminated else False))
        won = self.referee.is_won(reward, bool(terminated or truncated), info, None if said is None else bool(said))
        end = End.WON if won else End.LOST if terminated else End.OUT_OF_STEPS if truncated else None
        return Step(self._observed(seen), info.get("progress"), end, float(reward or 0))

    def _observed(self, seen: Any) -> Observation:
        if not isinstance(seen, str):
            raise InputError(f"{self.config.task} gives observations of type {type(seen).__name__}, not text.")
        return Observation(seen)

    def close(self) -> None:
        self.env.close()
