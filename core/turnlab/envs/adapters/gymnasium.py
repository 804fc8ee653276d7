"""Any Gymnasium environment whose observations and actions are text."""

import importlib.util
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from turnlab.envs.adapters.games import faults_of, seed_of, seeded_task
from turnlab.envs.adapters.winning import Referee, WinRule
from turnlab.envs.base import DEFAULT_MAX_STEPS, ForeignConfig
from turnlab.errors import InputError, needs_extra
from turnlab.plugins import usercode
from turnlab.settings import setting
from turnlab.types import Env, EnvFault, Observation, Step, Task


@dataclass
class GymnasiumConfig(WinRule, ForeignConfig):
    packages = ("gymnasium",)

    name: str = "gymnasium"
    task: str = setting("", "The environment's id, or module:id if importing that module registers it. It is required.")
    instructions: str = setting("", "Text that is added to the system message.")
    has_progress: bool = setting(False, 'Whether each step gives a progress from 0 to 1, in info["progress"].')
    hidden_state: bool = setting(False, "Count tasks as different even if their goal and first observation are equal.")

    def resolve(self) -> None:
        if not importlib.util.find_spec("gymnasium"):
            raise InputError(f"env=gymnasium {needs_extra('gymnasium')}")
        if not self.task:
            raise InputError("env=gymnasium needs env.task: an id, or module:id where that module registers it.")
        import gymnasium

        try:
            spec = gymnasium.spec(self._registered_id())
        except gymnasium.error.Error as error:
            raise InputError(f"env.task: {error}") from error
        self.require_at_most_one_rule()
        self.max_steps = self.max_steps or spec.max_episode_steps or DEFAULT_MAX_STEPS

    def _registered_id(self) -> str:
        """Import the module that `task` names, if any, and return the id that follows it."""
        module, _, name = self.task.rpartition(":")
        if module:
            usercode.import_module(module)
        return name

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name, "task": self.task} | ({"hidden_state": True} if self.hidden_state else {})

    def make_task(self, seed: int) -> Task:
        goal, start = "", seed  # if reset raises, this task's episodes are faults, which name the cause
        with self.make() as env, suppress(Exception):
            start, info = env.reset(seed=seed)
            goal = str(info.get("goal", ""))
        return seeded_task(self.task, seed, goal, seed if self.hidden_state else start)

    def make(self) -> Any:
        import gymnasium

        return gymnasium.make(
            self._registered_id(), disable_env_checker=True
        )  # a reply need not be in the action space

    def open(self) -> Env:
        return GymnasiumEnv(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "progress" and self.has_progress)


class GymnasiumEnv:
    def __init__(self, config: GymnasiumConfig) -> None:
        self.config, self.instructions, self.env = config, config.instructions, config.make()

    def reset(self, task: Task) -> Observation:
        self.referee = Referee(self.config)
        with faults_of(self.config.task):
            observation, info = self.env.reset(seed=seed_of(task))
        goal = str(info.get("goal", ""))
        if not task.goal:  # reset may have failed only when the task was made
            self.instructions = f"{self.config.instructions}\n{goal}".strip()
        elif goal != task.goal:
            raise EnvFault(f"{self.config.task} gave another goal for the same seed. Its reset must use the seed")
        return self._checked(observation)

    def step(self, action: str) -> Step:
        with faults_of(self.config.task):
            observation, reward, terminated, truncated, info = self.env.step(action)
        success = info.get("is_success", info.get("success", None if terminated else False))
        end = self.referee.end(reward, terminated, truncated, info, None if success is None else bool(success))
        return Step(self._checked(observation), info.get("progress"), end, float(reward or 0))

    def _checked(self, observation: Any) -> Observation:
        if not isinstance(observation, str):
            raise InputError(f"{self.config.task} gives observations of type {type(observation).__name__}, not text.")
        return Observation(observation)

    def close(self) -> None:
        self.env.close()
