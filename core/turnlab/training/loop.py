"""The one RL loop. It never asks which algorithm it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from turnlab.rollout.collector import Batch, Collector
from turnlab.rollout.evaluation import limit_faults
from turnlab.training.async_rollouts import BatchSource
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.learner import Learner, Metrics
from turnlab.training.metrics import MetricLog, describe
from turnlab.training.rollouts import Advantages, RolloutLog
from turnlab.training.state import Budget, State, learning_rate
from turnlab.training.validation import VALIDATION, KeptWeights, Validator
from turnlab.types import Group, rng_for

# With fewer episodes than this, one bad task could push the whole run's fault rate over its limit.
MIN_EPISODES_FOR_FAULT_RATE = 200


@dataclass(kw_only=True)
class Run:
    """The parts of a training run. `stages.assembly` makes them from a config."""

    collector: Collector
    batches: BatchSource
    learner: Learner
    validator: Validator
    budget: Budget
    log: MetricLog
    rollouts: RolloutLog
    checkpoint: Checkpoint
    kept: KeptWeights


def train(run: Run, on_update: Callable[[State], None] = lambda state: None) -> State:
    """Train the learner's policy in place, from the checkpoint if there is one."""
    state, env = _restore(run), run.collector.runner.env
    with run.log.writing():
        if not run.log.rows:
            run.log.write(_validate_if_due(run, state))
        while not run.budget.is_spent(state) and not state.diverged:
            run.kept.save_if_wanted(run.log.rows)  # under train.save_every or train.save_best
            update = state.update + 1
            batch = run.batches.batch(update)  # roll out, reward, filter
            row: Metrics = {"episodes": state.spent.episodes + len(batch.played) + len(batch.explored)}
            row |= describe(batch, judge_decides=env.supports("submissions"))
            shown = run.rollouts.choose(update, batch.rewarded)  # a few groups, to be stored for people to read
            next_update = None if run.budget.is_spent(state.after(row)) else update + 1
            metrics, credit = run.batches.train_on_batch(partial(_learn, run, state, batch.groups, shown), next_update)
            if batch.groups:
                metrics |= _tell_user_classes(run, row | metrics | {"update": update})
            state = state.after(row | metrics)
            run.rollouts.write(update, shown, credit, run.budget.share(state.spent))
            run.log.write(row | metrics | _validate_if_due(run, state), batch)
            _limit_faults(run, state, batch, env.max_faults)
            if run.checkpoint.save_if_due():  # until then, a resumed run may still need the earlier best weights
                run.kept.keep_only(run.kept.wanted(run.log.rows) | run.kept.wanted(run.log.rows[:-1]))
            on_update(state)
    return state


def _learn(run: Run, state: State, groups: list[Group], shown: list[Group]) -> tuple[Metrics, Advantages]:
    """Make one update. Return its metrics, and the advantages of the `shown` groups."""
    if not groups:  # dynamic sampling has dropped them all
        return {}, {}
    learner, rng = run.learner, rng_for(run.collector.seed, "minibatches", state.update + 1)
    learner.adapt()
    samples = learner.prepare(groups, rng)  # old and reference log-probabilities, values
    advantages = learner.algorithm.advantages(samples)  # sees observations and each turn's reward
    credit = learner.turn_advantages(samples, advantages, shown)
    metrics = learner.optimise(samples, advantages, learning_rate(learner.config, run.budget, state), rng)
    if "mismatch" in metrics and run.batches.ahead:  # the gap is then intended, and no cause for a warning
        metrics["train/stale_gap"] = metrics.pop("mismatch")
    return metrics, credit


def _tell_user_classes(run: Run, row: Metrics) -> Metrics:
    """Give an update's metrics to the user's algorithm and reward, and return any metrics that those add."""
    memories = (run.learner.algorithm.memory, run.collector.memory)
    return {name: value for each in memories for name, value in each.after_update(row, run.learner.world).items()}


def _restore(run: Run) -> State:
    run.checkpoint.restore()
    state = State.from_rows(run.log.rows)
    if run.log.rows and not run.validator.is_due(state, run.budget):
        # A shorter run ended here, and this one would not have validated.
        run.log.rows[-1] = {name: value for name, value in run.log.rows[-1].items() if not name.startswith(VALIDATION)}
    run.rollouts.go_on_from(state.update)
    return state


def _validate_if_due(run: Run, state: State) -> Metrics:
    if not run.validator.is_due(state, run.budget):
        return {}
    run.batches.weight_sync.push()
    return run.validator.score()


def _limit_faults(run: Run, state: State, batch: Batch, max_faults: float) -> None:
    if state.faults > max_faults * MIN_EPISODES_FOR_FAULT_RATE or run.budget.is_spent(state):
        cause = next((episode.fault for episode in batch.played if episode.fault), "see the earlier updates")
        limit_faults(state.faults, state.spent.episodes, max_faults, cause)
