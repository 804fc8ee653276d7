"""Scores the policy on validation tasks while it trains, for the learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.evaluation import evaluate
from turnlab.rollout.judge import Judge
from turnlab.rollout.records import require_few_faults, success_rate
from turnlab.training.state import Budget, State
from turnlab.types import Task

VALIDATION = "validation_success"


@dataclass(frozen=True, kw_only=True)
class Validator:
    runner: EnvRunner
    tasks: Sequence[Task]
    judge: Judge | None
    seed: int
    every: int  # updates
    budget: Budget

    def is_due(self, state: State) -> bool:
        """Before the first update, every so often, and after the last, so that a curve ends at the last weights."""
        is_last = self.budget.is_spent(state) or state.diverged
        return bool(self.tasks) and (state.update % self.every == 0 or is_last)

    def score(self) -> dict[str, float]:
        episodes = evaluate(self.runner, self.tasks, self.seed, judge=self.judge)
        require_few_faults(episodes, self.runner.env.max_faults)
        return {VALIDATION: success_rate(episodes)}
