"""The one RL loop. It never asks which algorithm it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from turnlab.algorithms.base import Algorithm
from turnlab.rollout.collector import Batch, Collector
from turnlab.rollout.records import limit_faults
from turnlab.training.async_rollouts import InTurn, OneAhead
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.kept_weights import KeptWeights
from turnlab.training.learner import Learner, Metrics
from turnlab.training.metrics import MetricLog
from turnlab.training.rollouts import Advantages, RolloutLog
from turnlab.training.schedules import LRSchedule
from turnlab.training.state import Budget, State
from turnlab.training.validation import VALIDATION, Validator
from turnlab.training.weight_sync import WeightSync
from turnlab.types import Group, rng_for

# Until a run has played this many, the faults of one bad task could pass for the rate of all.
MIN_EPISODES_FOR_FAULT_RATE = 200


@dataclass(kw_only=True)
class Run:
    """The parts of a training run. `stages.assembly` makes them from a config."""

    seed: int
    collector: Collector
    pace: InTurn  # or `OneAhead`, which plays the next batch while this one is learned from
    algorithm: Algorithm
    learner: Learner
    schedule: LRSchedule
    weight_sync: WeightSync
    validator: Validator
    budget: Budget
    max_faults: float  # the share of episodes that may break down
    log: MetricLog
    rollouts: RolloutLog
    checkpoint: Checkpoint
    kept: KeptWeights


def train(run: Run, on_update: Callable[[State], None] = lambda state: None) -> State:
    """Trains the learner's policy in place, from the checkpoint if there is one."""
    state = _restore(run)
    with run.log.writing():
        if not run.log.rows:
            run.log.write(state, _validate_if_due(run, state))
        while not run.budget.is_spent(state) and not state.diverged:
            run.kept.save_if_wanted(run.log.rows)  # under train.save_every or train.save_best
            update = state.update + 1
            batch = run.pace.batch(update)  # roll out, reward, filter
            shown = run.rollouts.choose(update, batch.rewarded)  # a few groups, to be stored for people to read
            next_update = None if run.budget.is_spent(state.after(batch, {})) else update + 1
            metrics, credit = run.pace.learning(partial(_learn, run, state, batch.groups, shown), next_update)
            state = state.after(batch, metrics)
            run.rollouts.write(update, shown, credit, run.budget.share(state.spent))
            run.log.write(state, metrics | _validate_if_due(run, state), batch)
            _limit_faults(run, state, batch)
            if run.checkpoint.save_if_due():  # until then, a run that resumes may still need the best before
                run.kept.keep_only(run.kept.wanted(run.log.rows) | run.kept.wanted(run.log.rows[:-1]))
            on_update(state)
    return state


def _learn(run: Run, state: State, groups: list[Group], shown: list[Group]) -> tuple[Metrics, Advantages]:
    if not groups:  # dynamic sampling has dropped them all
        return {}, {}
    rng = rng_for(run.seed, "minibatches", state.update + 1)
    samples = run.learner.prepare(groups, rng)  # old and reference log-probabilities, values
    advantages = run.algorithm.advantages(samples)  # sees observations and each turn's reward
    credit = run.learner.turn_advantages(samples, advantages, shown)
    metrics = run.learner.optimise(samples, advantages, run.schedule.rate(state), rng)
    if "mismatch" in metrics and isinstance(run.pace, OneAhead):  # the gap is then meant, and no cause for a warning
        metrics["train/stale_gap"] = metrics.pop("mismatch")
    return metrics, credit


def _restore(run: Run) -> State:
    run.checkpoint.restore()
    state = State.from_rows(run.log.rows)
    if run.log.rows and not run.validator.is_due(state):
        run.log.rows[-1].pop(VALIDATION, None)  # a shorter run ended here, and this one would not have looked
    run.rollouts.go_on_from(state.update)
    return state


def _validate_if_due(run: Run, state: State) -> dict[str, float]:
    if not run.validator.is_due(state):
        return {}
    run.weight_sync.push()
    return run.validator.score()


def _limit_faults(run: Run, state: State, batch: Batch) -> None:
    if state.faults > run.max_faults * MIN_EPISODES_FOR_FAULT_RATE or run.budget.is_spent(state):
        cause = next((episode.fault for episode in batch.played if episode.fault), "see the earlier updates")
        limit_faults(state.faults, state.spent.episodes, run.max_faults, cause)
