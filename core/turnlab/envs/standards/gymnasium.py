"""Any Gymnasium environment whose observations and actions are text."""

import importlib.util
from dataclasses import dataclass
from typing import Any

from turnlab import usercode
from turnlab.envs.base import USUAL_STEPS, ForeignConfig
from turnlab.notices import flag
from turnlab.settings import InputError, needs_extra
from turnlab.types import End, Env, Observation, Step, Task


@dataclass
class GymnasiumConfig(ForeignConfig):
    name: str = "gymnasium"
    task: str = ""  # its id, or `module:id` where importing that module registers it
    instructions: str = ""
    winning_reward: float = 1.0
    has_progress: bool = False

    def resolve(self) -> None:
        if not importlib.util.find_spec("gymnasium"):
            raise InputError(f"env=gymnasium {needs_extra('gymnasium')}")
        if not self.task:
            raise InputError("env=gymnasium needs env.task: an id, or module:id where that module registers it.")
        import gymnasium

        try:
            gymnasium.spec(self._registered())
        except gymnasium.error.Error as error:
            raise InputError(f"env.task: {error}") from error
        self.max_steps = self.max_steps or USUAL_STEPS

    def _registered(self) -> str:
        module, _, name = self.task.rpartition(":")
        if module:
            usercode.import_module(module)
        return name

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name, "task": self.task}

    def make_task(self, seed: int) -> Task:
        with self.make() as env:
            _, info = env.reset(seed=seed)
        return Task(f"{self.task}/{seed}", str(info.get("goal", "")), {"seed": seed})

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
        return self._observed(self.env.reset(seed=task.data["seed"])[0])

    def step(self, action: str) -> Step:
        seen, reward, terminated, truncated, info = self.env.step(action)
        won = info.get("is_success", info.get("success", reward >= self.config.winning_reward))
        if truncated and not terminated and info.get("is_success", info.get("success")):
            flag(
                "truncated_success",
                f"{self.config.task} says that an episode succeeded, and ends it as truncated. Only one that is "
                "terminated can be won, so it counts as out of steps.",
            )
        end = (End.WON if won else End.LOST) if terminated else End.OUT_OF_STEPS if truncated else None
        return Step(self._observed(seen), info.get("progress"), end, float(reward))

    def _observed(self, seen: Any) -> Observation:
        if not isinstance(seen, str):
            raise InputError(f"{self.config.task} gives observations of type {type(seen).__name__}, not text.")
        return Observation(seen)

    def close(self) -> None:
        self.env.close()
