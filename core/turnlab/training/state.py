"""How far a run has come: its counts, the budget that ends it, and the learning rate that follows from both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from turnlab.algorithms.base import LR_DECAYS, AlgoConfig

MAX_SKIPPED_UPDATES = 3  # in a row, for a non-finite gradient; the run has then diverged


class Spent(NamedTuple):
    updates: int = 0
    episodes: int = 0
    turns: int = 0


@dataclass(frozen=True)
class State:
    """A run's counts. They follow from its logged metrics, so a checkpoint need not hold them."""

    history: tuple[Spent, ...] = (Spent(),)  # the totals at the start, and after each update
    faults: int = 0  # episodes in which the environment broke down
    skipped_in_a_row: int = 0  # updates with a step that was skipped for a non-finite gradient

    @property
    def spent(self) -> Spent:
        return self.history[-1]

    @property
    def update(self) -> int:
        """Return the number of the last finished update."""
        return self.spent.updates

    @property
    def diverged(self) -> bool:
        return self.skipped_in_a_row >= MAX_SKIPPED_UPDATES

    def after(self, row: dict[str, Any]) -> "State":
        """Return the state after the update with these metrics. Those named `workflow_` count WGE's exploration."""
        turns = self.spent.turns + row["steps"] + row.get("workflow_steps", 0)
        policy_episodes = row["episodes"] - self.spent.episodes - row.get("workflow_episodes", 0)
        faults = self.faults + round(row["end_env_fault"] * policy_episodes) + row.get("workflow_faults", 0)
        skipped = row.get("skipped_share") or row.get("critic_skipped_share")
        spent = Spent(self.update + 1, row["episodes"], turns)
        return State((*self.history, spent), faults, self.skipped_in_a_row + 1 if skipped else 0)

    @classmethod
    def from_rows(cls, rows: Sequence[dict[str, Any]]) -> "State":
        state = cls()
        for row in rows[1:]:  # the first row is of the policy before training
            state = state.after(row)
        return state


class Budget(NamedTuple):
    updates: int
    episodes: int | None = None
    turns: int | None = None

    def share(self, spent: Spent) -> float:
        """Return the share of the budget that is spent, by whichever limit is nearest."""
        if not self.updates:
            return 1.0
        return max(used / limit for used, limit in zip(spent, self, strict=True) if limit)

    def is_spent(self, state: State) -> bool:
        return self.share(state.spent) >= 1


def learning_rate(algo: AlgoConfig, budget: Budget, state: State) -> float:
    """Return the policy's learning rate for the next update: a linear warm-up, and then a constant or a decay.

    The warm-up matters because Adam's first steps move every weight by the full rate, however small its gradient.
    """
    update = state.update + 1
    if update <= algo.warmup_updates:
        return algo.lr * (update / algo.warmup_updates)
    # The decay goes by the budget, and not by updates, since episodes or turns may be what ends the run.
    after_warmup = budget.share(state.history[algo.warmup_updates])
    passed = (budget.share(state.spent) - after_warmup) / (1 - after_warmup)
    return algo.lr * LR_DECAYS[algo.lr_schedule](passed)
