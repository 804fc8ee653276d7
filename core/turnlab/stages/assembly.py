"""Makes the parts of a training run from its config. Each is given what it needs, and reads no other setting."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from turnlab.envs.mix import MixConfig
from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.recipes.webrl.curriculum import Curriculum
from turnlab.recipes.webrl.learner import PhaseLearner
from turnlab.recipes.wge.algorithms import A2C, WGE
from turnlab.recipes.wge.learner import A2CLearner, GuidedCollector, GuidedLearner
from turnlab.redaction import hidden, secrets_in
from turnlab.rollout.collector import Collector, MixedTasks, ShuffledTasks
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.rewards import memory_of
from turnlab.stages.inputs import Inputs
from turnlab.store.jobs import KEPT, ROLLOUTS
from turnlab.training import trackers
from turnlab.training.async_rollouts import BatchSource
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.learner import Learner
from turnlab.training.loop import Run
from turnlab.training.metrics import MetricLog
from turnlab.training.rollouts import RolloutLog
from turnlab.training.state import Budget
from turnlab.training.validation import KeptWeights, Validator
from turnlab.training.weight_sync import WeightSync, save_weights
from turnlab.types import Policy, TrainablePolicy


def assemble(stage: Inputs, policy: TrainablePolicy, checkpoint: Path) -> Run:
    config, train, world, seed = stage.config, stage.config.train, stage.world, stage.args["seed"]
    ahead = bool(train.max_staleness)
    policy.exact &= not ahead
    policy.truncation = train.truncation  # before the reference is copied from it
    learner, collector = _learner_and_collector(stage, policy)
    collector.judge = stage.judge()  # only now, when sharding the learner's models has left room for it
    stopwatch = collector.runner.stopwatch
    batches = BatchSource(collector, WeightSync(policy, world, config.policy.dtype, stopwatch, apart=ahead), ahead)
    validation_runner = replace(
        collector.runner, temperature=config.eval.temperature, truncation=config.eval.truncation
    )
    folder = stage.job.path if world.is_main else None
    log = MetricLog(folder, seed, stopwatch, _trackers(stage))
    saved = {"source": collector.tasks, "updater": learner, "log": log}  # under the keys that stored checkpoints have
    for key, memory in {"algorithm": learner.algorithm.memory, "reward": collector.memory}.items():
        if memory.state_dict():  # which refuses now, and not at the first checkpoint, what cannot be saved
            saved[key] = memory
    if ahead:
        saved["ahead"] = batches
    return Run(
        collector=collector,
        batches=batches,
        learner=learner,
        validator=Validator(validation_runner, stage.tasks("validation"), collector.judge, seed, train.validate_every),
        budget=Budget(train.updates, train.max_episodes, train.max_turns),
        log=log,
        rollouts=RolloutLog(
            folder=folder and folder / ROLLOUTS,
            seed=seed,
            episodes=train.stored_episodes,
            image_bytes=1e6 * train.stored_images_mb,
            prompts=policy.prompts,
        ),
        checkpoint=Checkpoint(checkpoint, saved, train.checkpoint_seconds, world),
        kept=KeptWeights(
            folder=checkpoint.with_name(KEPT),
            every=train.save_every,
            best=train.save_best,
            save=partial(save_weights, policy, world=world),
            world=world,
        ),
    )


def _trackers(stage: Inputs) -> list[trackers.OpenTracker]:
    """Return the places that metrics go to. A run outside any study is labelled with its algorithm as its arm."""
    config, spec = stage.config, stage.spec
    sections = {name: values for name, values in config.sections().items() if name in spec.config}
    labels = {"study": spec.study, "arm": spec.arm or config.algo.name, "seed": stage.args["seed"]} | sections
    labels = hidden(labels, secrets_in(sections))
    opening: list[trackers.OpenTracker] = [trackers.jsonl_files, partial(trackers.tensorboard, labels=labels)]
    if config.train.wandb:
        opening.append(partial(trackers.weights_and_biases, labels=labels, project=config.train.wandb))
    return opening


def collector_for(stage: Inputs, policy: Policy) -> Collector:
    config, seed = stage.config, stage.args["seed"]
    algo, train, env, tasks = config.algo, config.train, config.env, stage.training_tasks()
    return Collector(
        runner=EnvRunner(
            policy,
            env,
            algo.temperature,
            config.policy.batch_episodes,
            stage.world,
            lockstep=config.lockstep,
            truncation=train.truncation,
        ),
        tasks=MixedTasks(tasks, seed, env.weights()) if isinstance(env, MixConfig) else ShuffledTasks(tasks, seed),
        reward=config.reward,
        memory=memory_of(config.reward),
        seed=seed,
        group_size=algo.group_size,
        groups_per_batch=train.batch_size // algo.group_size,
        dynamic_draws=train.max_draws if train.dynamic_sampling else None,
        early_steps=train.early_steps,
        early_updates=train.early_updates,
    )


def _learner_and_collector(stage: Inputs, policy: Any) -> tuple[Learner, Collector]:
    """Make the learner and the collector. The methods in `recipes` replace the first, and some change the second."""
    config, algo, collector = stage.config, stage.config.algo, collector_for(stage, policy)
    batch_tokens = config.policy.batch_tokens
    if isinstance(algo, WGE):
        guided = GuidedLearner(policy, algo, batch_tokens, stage.demonstrations())
        return guided, GuidedCollector(**vars(collector), learner=guided)
    if isinstance(algo, A2C):
        chats = stage.demonstrations() if algo.reads_demonstrations else []
        return A2CLearner(policy, algo, batch_tokens, chats), collector
    arguments = (policy, algo, batch_tokens, config.sampler.ratio_cap, stage.world, config.train.log_kl)
    if not isinstance(algo, PhaseConfig):
        return Learner(*arguments), collector
    learner = PhaseLearner(*arguments)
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
