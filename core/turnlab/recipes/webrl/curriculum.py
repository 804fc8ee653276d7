"""WebRL's task source: new tasks are made from failed ones, and kept if they are feasible and of medium difficulty."""

import dataclasses
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

from turnlab.policies.aux_model import AuxModel, chat_of
from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.rollout.collector import ShuffledTasks
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.questions import ANSWER_FORMATS, verdict_in
from turnlab.types import Action, End, Episode, Group, Policy, Rollout, Task, rng_for

WRITING = (
    "An agent failed at the task below. Write one new task for the same site or world: like that one in kind and "
    "wording, different in its details, and possible to do. Reply with the new task alone."
)
CHECKING = (
    "The first task below can be done on some site or world. Decide whether the second can be done there too: it must "
    "be one clear task, and need nothing that is unlikely to be there." + ANSWER_FORMATS[True]
)


class _FirstTurnOnly:
    """A policy that ends each episode before its first step, so the critic can value the first state."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.release = policy, policy.release

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        return [dataclasses.replace(action, end=End.OUT_OF_STEPS) for action in self.policy.act(rollouts, temperature)]


class Curriculum(ShuffledTasks):
    """A source of generated tasks. The training tasks fill the first phase, and any room left in a later one."""

    def __init__(
        self,
        tasks: Sequence[Task],
        seed: int,
        config: PhaseConfig,
        max_draws: int,
        runner: EnvRunner,
        first_values: Callable[[Sequence[Episode]], list[float]],
        writer: AuxModel | None,
        is_held_out: Callable[[Task], bool] = lambda task: False,
    ) -> None:
        super().__init__(tasks, seed)
        self.config, self.max_draws, self.first_values, self.writer = config, max_draws, first_values, writer
        self.env, self.world, self.is_held_out = runner.env, runner.world, is_held_out
        self.first_turn_runner = dataclasses.replace(runner, policy=_FirstTurnOnly(runner.policy), temperature=0.0)
        self.failed: dict[str, Task] = {}
        self.draws, self._metrics = 0, dict[str, float]()

    def draw(self, count: int) -> list[Task]:
        self.draws += 1
        rng, kept, seen_ids = rng_for(self.seed, "curriculum", self.draws), list[Task](), set[str]()
        made = feasible = 0
        for _ in range(self.max_draws if self.failed else 0):
            if len(kept) == count:
                break
            parents = rng.choices(list(self.failed.values()), k=count - len(kept))
            possible = self._feasible_variants(parents, rng)
            new = {task.id: task for task in possible if task.id not in seen_ids and not self.is_held_out(task)}
            seen_ids.update(new)
            kept += self._in_value_band(list(new.values()))
            made, feasible = made + len(parents), feasible + len(possible)
        self._metrics = {"new_task_share": len(kept) / count}
        self._metrics |= {"feasible_share": feasible / made} if made else {}
        self._metrics |= {"in_band_share": len(kept) / len(seen_ids)} if seen_ids else {}
        return kept + super().draw(count - len(kept))

    def _feasible_variants(self, parents: list[Task], rng: random.Random) -> list[Task]:
        """Make one new task from each parent, with the environment or the writer, and return the feasible ones."""
        if not self.writer:
            variants = (self.env.varied(parent, rng) for parent in parents)
            return [task for task in variants if task and self.env.is_feasible(task)]
        instructions = WRITING if self.writer.config.instructions is None else self.writer.config.instructions
        goals = self._ask([(instructions, parent.goal) for parent in parents], 1.0, rng.getrandbits(64))
        tasks, checks = [], []
        for parent, goal in zip(parents, goals, strict=True):
            task = self.env.reworded(parent, goal) if goal else None
            if task and self.env.is_feasible(task):
                tasks.append(task)
                checks.append((CHECKING, f"First: {parent.goal}\nSecond: {task.goal}"))
        return [task for task, reply in zip(tasks, self._ask(checks, 0.0, None), strict=True) if verdict_in(reply)]

    def _ask(self, questions: list[tuple[str, str]], temperature: float, key: int | None) -> list[str]:
        """Return the writer's reply to each question, or an empty text if it failed or was cut off."""
        writer = self.writer
        assert writer
        self.first_turn_runner.policy.release()  # vLLM is awake after a weight sync, and would leave the writer no room
        replies = self.world.broadcast(lambda: writer.write([chat_of(*each) for each in questions], temperature, key))
        if replies and all(reply.end is End.ENV_FAULT for reply in replies):
            raise RuntimeError(f"every request to the writer failed: {replies[0].text}")
        return ["" if reply.end else re.sub(r"^(new )?task:\s*", "", reply.text, flags=re.I) for reply in replies]

    def _in_value_band(self, tasks: list[Task]) -> list[Task]:
        """Return the tasks whose first state the critic values between algo.value_low and algo.value_high."""
        episodes = self.first_turn_runner.run_episodes([(task, rng_for(task.id)) for task in tasks])
        seen = [episode for episode in episodes if episode.turns]
        values = zip(seen, self.first_values(seen), strict=True)
        return [episode.task for episode, value in values if self.config.value_low <= value <= self.config.value_high]

    def review(self, groups: Sequence[Group]) -> dict[str, float]:
        """Record the failed tasks. Rewards decide that, so with a judge the true outcome does not leak."""
        for group in groups:
            if all(round(episode.reward, 9) < 1 for episode in group):
                self.failed[group[0].task.id] = group[0].task
        return self._metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self.draws, "failed": list(map(vars, self.failed.values()))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.draws, self.failed = state["draws"], {task["id"]: Task(**task) for task in state["failed"]}
