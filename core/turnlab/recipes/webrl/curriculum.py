"""WebRL's task source: new tasks are made from failed ones, and kept if they are feasible and of middling value."""

import dataclasses
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

from turnlab.policies.aux_model import AuxModel, chat_of
from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.questions import FORMS, verdict_in
from turnlab.rollout.tasks import ShuffledTasks
from turnlab.types import Action, End, Episode, Group, Policy, Rollout, Task, rng_for

WRITING = (
    "An agent failed at the task below. Write one new task for the same site or world: like that one in kind and "
    "wording, different in its details, and possible to do. Reply with the new task alone."
)
CHECKING = (
    "The first task below can be done on some site or world. Decide whether the second can be done there too: it must "
    "be one clear task, and need nothing that is unlikely to be there." + FORMS[True]
)


class _Peek:
    """Sees each first state as the policy does, and leaves the environment untouched."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.release = policy, policy.release

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        return [dataclasses.replace(action, end=End.OUT_OF_STEPS) for action in self.policy.act(rollouts, temperature)]


class Curriculum(ShuffledTasks):
    """The training tasks fill the first phase, and whatever room is left in a later one."""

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
        self.peek = dataclasses.replace(runner, policy=_Peek(runner.policy), temperature=0.0)
        self.failed: dict[str, Task] = {}
        self.draws, self._metrics = 0, dict[str, float]()

    def draw(self, count: int) -> list[Task]:
        self.draws += 1
        rng, kept, met = rng_for(self.seed, "curriculum", self.draws), list[Task](), set[str]()
        made = feasible = in_band = 0
        for _ in range(self.max_draws if self.failed else 0):
            if len(kept) == count:
                break
            parents = rng.choices(list(self.failed.values()), k=count - len(kept))
            possible = [task for task in self._made_from(parents, rng) if task]
            new = list(
                {task.id: task for task in possible if task.id not in met and not self.is_held_out(task)}.values()
            )
            met.update(task.id for task in new)
            middling = self._middling(new)
            made, feasible, in_band = made + len(parents), feasible + len(possible), in_band + len(middling)
            kept += middling
        self._metrics = {"new_task_share": len(kept) / count}
        self._metrics |= {"feasible_share": feasible / made} if made else {}
        self._metrics |= {"in_band_share": in_band / len(met)} if met else {}
        return kept + super().draw(count - len(kept))

    def _made_from(self, parents: list[Task], rng: random.Random) -> list[Task | None]:
        """None in place of each that is not feasible."""
        env = self.env
        if not self.writer:
            return [task if task and env.is_feasible(task) else None for task in (env.varied(p, rng) for p in parents)]
        own, key = self.writer.config.instructions, rng.getrandbits(64)
        goals = self._ask([(WRITING if own is None else own, parent.goal) for parent in parents], 1.0, key)
        tasks = [env.reworded(parent, goal) if goal else None for parent, goal in zip(parents, goals, strict=True)]
        asked = [
            (index, (CHECKING, f"First: {parent.goal}\nSecond: {task.goal}"))
            for index, (parent, task) in enumerate(zip(parents, tasks, strict=True))
            if task and env.is_feasible(task)
        ]
        replies = self._ask([question for _, question in asked], 0.0, None)
        passed = {index for (index, _), reply in zip(asked, replies, strict=True) if verdict_in(reply)}
        return [task if index in passed else None for index, task in enumerate(tasks)]

    def _ask(self, questions: list[tuple[str, str]], temperature: float, key: int | None) -> list[str]:
        """Empty for a reply that failed or was cut off."""
        writer = self.writer
        assert writer
        self.peek.policy.release()  # vLLM is awake after a weight sync, and would leave the writer no room
        replies = self.world.broadcast(lambda: writer.write([chat_of(*each) for each in questions], temperature, key))
        if replies and all(reply.end is End.ENV_FAULT for reply in replies):
            raise RuntimeError(f"the writer failed: {replies[0].text}")
        return ["" if reply.end else re.sub(r"^(new )?task:\s*", "", reply.text, flags=re.I) for reply in replies]

    def _middling(self, tasks: list[Task]) -> list[Task]:
        peeks = self.peek.run_episodes([(task, rng_for(task.id)) for task in tasks])
        seen = [episode for episode in peeks if episode.turns]
        values = zip(seen, self.first_values(seen), strict=True)
        return [episode.task for episode, value in values if self.config.value_low <= value <= self.config.value_high]

    def review(self, groups: Sequence[Group]) -> dict[str, float]:
        """Failure is what was not rewarded: under a judge, the truth is not looked at."""
        for group in groups:
            if all(round(episode.reward, 9) < 1 for episode in group):
                self.failed[group[0].task.id] = group[0].task
        return self._metrics

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self.draws, "failed": list(map(vars, self.failed.values()))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.draws, self.failed = state["draws"], {task["id"]: Task(**task) for task in state["failed"]}
