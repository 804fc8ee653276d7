"""Makes the parts of a training run from its config. Each is given what it needs, and reads no other setting."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.recipes.webrl.curriculum import Curriculum
from turnlab.recipes.webrl.learner import PhaseLearner
from turnlab.recipes.wge.a2c import A2C
from turnlab.recipes.wge.collector import GuidedCollector
from turnlab.recipes.wge.learner import A2CLearner, GuidedLearner
from turnlab.recipes.wge.wge import WGE
from turnlab.rollout.collector import Collector
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.tasks import ShuffledTasks
from turnlab.stages.inputs import Inputs
from turnlab.store.jobs import KEPT, ROLLOUTS
from turnlab.training import trackers
from turnlab.training.async_rollouts import InTurn, OneAhead
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.kept_weights import KeptWeights
from turnlab.training.learner import Learner
from turnlab.training.loop import Run
from turnlab.training.metrics import MetricLog
from turnlab.training.rollouts import RolloutLog
from turnlab.training.schedules import LRSchedule
from turnlab.training.state import Budget
from turnlab.training.validation import Validator
from turnlab.training.weight_sync import WeightSync, save_weights
from turnlab.types import Policy, TrainablePolicy


def assemble(stage: Inputs, policy: TrainablePolicy, checkpoint: Path) -> Run:
    config, world, seed = stage.config, stage.world, stage.args["seed"]
    algo, train = config.algo, config.train
    collector = collector_for(stage, policy)
    policy.exact &= not train.max_staleness
    if algo.recipe:
        learner, collector = RECIPES[algo.recipe](stage, policy, collector)
    else:
        learner = Learner(policy, algo, config.policy.batch_tokens, config.sampler.ratio_cap, world, train.log_kl)
    collector.judge = stage.judge()  # only now, when the learner's models have been sharded and left room
    stopwatch = collector.runner.stopwatch

    budget = Budget(train.updates, train.max_episodes, train.max_turns)
    validator = Validator(
        runner=replace(collector.runner, temperature=config.eval.temperature),
        tasks=stage.tasks("validation"),
        judge=collector.judge,
        seed=seed,
        every=train.validate_every,
        budget=budget,
    )
    folder = stage.job.path if world.is_main else None
    log = MetricLog(folder, seed, config.env.supports("submissions"), stopwatch, _trackers(stage))
    rollouts = RolloutLog(
        folder=folder and folder / ROLLOUTS,
        seed=seed,
        episodes=train.stored_episodes,
        image_bytes=1e6 * train.stored_images_mb,
        prompts=policy.prompts,
    )
    kept = KeptWeights(
        folder=checkpoint.with_name(KEPT),
        every=train.save_every,
        best=train.save_best,
        save=lambda folder: save_weights(policy, folder, world),
        world=world,
    )
    saved = {"source": collector.tasks, "updater": learner, "log": log}  # under the keys that stored checkpoints have
    weight_sync = WeightSync(policy, world, config.policy.dtype, stopwatch, apart=bool(train.max_staleness))
    pace = (OneAhead if train.max_staleness else InTurn)(collector, weight_sync)
    saved |= {"ahead": pace} if train.max_staleness else {}
    return Run(
        seed=seed,
        collector=collector,
        pace=pace,
        algorithm=learner.algorithm,
        learner=learner,
        schedule=LRSchedule(algo.lr, algo.warmup_updates, algo.lr_schedule, budget),
        weight_sync=weight_sync,
        validator=validator,
        budget=budget,
        max_faults=config.env.max_faults,
        log=log,
        rollouts=rollouts,
        checkpoint=Checkpoint(checkpoint, saved, train.checkpoint_seconds, world),
        kept=kept,
    )


def _trackers(stage: Inputs) -> list[Any]:
    config, spec = stage.config, stage.spec
    read = {name: values for name, values in config.sections().items() if name in spec.config}
    labels = trackers.Labels(spec.study, spec.arm or config.algo.name, stage.args["seed"], read)
    wandb = (
        [partial(trackers.weights_and_biases, labels=labels, project=config.train.wandb)] if config.train.wandb else []
    )
    return [partial(trackers.tensorboard, labels=labels), *wandb]


def collector_for(stage: Inputs, policy: Policy) -> Collector:
    config, seed = stage.config, stage.args["seed"]
    algo, train = config.algo, config.train
    return Collector(
        runner=EnvRunner(
            policy, config.env, algo.temperature, config.policy.batch_episodes, stage.world, lockstep=config.lockstep
        ),
        tasks=ShuffledTasks(stage.training_tasks(), seed),
        reward=config.reward,
        judge=None,
        seed=seed,
        group_size=algo.group_size,
        groups_per_batch=train.batch_size // algo.group_size,
        dynamic_draws=train.max_draws if train.dynamic_sampling else None,
        early_steps=train.early_steps,
        early_updates=train.early_updates,
    )


# The rest is for the methods in `recipes`. Each makes a learner of its own, and may change the usual collector.


def _webrl(stage: Inputs, policy: Any, collector: Collector) -> tuple[Learner, Collector]:
    config, algo = stage.config, cast(PhaseConfig, stage.config.algo)
    learner = PhaseLearner(
        policy, algo, config.policy.batch_tokens, config.sampler.ratio_cap, stage.world, config.train.log_kl
    )
    if algo.curriculum:
        collector.tasks = Curriculum(
            collector.tasks.tasks,
            collector.seed,
            algo,
            config.train.max_draws,
            collector.runner,
            learner.first_values,
            stage.aux_model("writer"),
            stage.is_held_out,
        )
    return learner, collector


def _a2c(stage: Inputs, policy: Any, collector: Collector) -> tuple[Learner, Collector]:
    algo = cast(A2C, stage.config.algo)
    chats = stage.demonstrations() if algo.reads_demonstrations else []
    return A2CLearner(policy, algo, stage.config.policy.batch_tokens, chats), collector


def _wge(stage: Inputs, policy: Any, collector: Collector) -> tuple[Learner, Collector]:
    algo = cast(WGE, stage.config.algo)
    learner = GuidedLearner(policy, algo, stage.config.policy.batch_tokens, stage.demonstrations())
    return learner, GuidedCollector(**vars(collector), learner=learner)


RECIPES = {"webrl": _webrl, "a2c": _a2c, "wge": _wge}
