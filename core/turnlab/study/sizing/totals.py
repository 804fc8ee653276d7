"""Works out from a study's settings the episodes, tokens and disk that it still needs, and its requests to SLURM."""

import math
import shlex
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from turnlab.config.run import RunConfig
from turnlab.launch.config import LauncherConfig
from turnlab.launch.resources import needs_of, sbatch_options
from turnlab.policies.model.shapes import Shape
from turnlab.stages.graph import Stage
from turnlab.stages.rl import episodes_of
from turnlab.study.plan import Plan
from turnlab.study.sizing.memory import FP32, context_length, network_of, trained_shape

BYTES_PER_TOKEN = 2  # a stored episode is compressed, and has each token in its messages and again in its prompts


@dataclass
class Size:
    """Upper bounds on what some stages take. Most episodes end before their last turn, and so take less."""

    episodes: int = 0
    sampled_tokens: int = 0
    context_tokens: int = 0  # in those episodes' last contexts
    kept: float = 0  # bytes, in the store and the scratch folder
    checkpoint: float = 0  # bytes, for the largest run, while it lasts
    has_models: bool = True  # false if a model's config cannot be read, in which case the three above leave it out


def size_of(stages: Collection[Stage], plan: Plan, keep: str) -> Size:
    size, configs = Size(), {arm.name: arm.config for arm in plan.design.arms}
    for stage in (stage for stage in stages if stage.kind in ("sft", "rl", "eval", "judge")):
        config = configs[stage.arm]
        episodes, turns = _episodes(stage, config, plan), stage.spec.config.get("env", {}).get("max_steps") or 1
        size.episodes += episodes
        size.sampled_tokens += episodes * turns * config.policy.max_new_tokens
        if not (shape := trained_shape(stage.kind, config)):
            size.has_models = False
            continue
        network, tokens = network_of(config, shape), episodes * context_length(config, shape)
        size.context_tokens += tokens
        if stage.kind == "eval":
            size.kept += BYTES_PER_TOKEN * tokens
        elif stage.kind == "rl":
            size.checkpoint = max(size.checkpoint, FP32 * network.trained * _copies_in_checkpoint(config))
            size.kept += FP32 * network.trained * copies_kept(config, keep) + _rollout_bytes(config, shape)
        elif keep != "none" and stage.spec.args.get("adapter"):
            size.kept += FP32 * network.trained
        elif keep != "none":  # an adapter is merged
            has_adapter = config.judge.lora_rank if stage.kind == "judge" else config.policy.lora_rank
            size.kept += network.copy if has_adapter else FP32 * shape.parameters
    return size


def optimiser_steps(config: RunConfig) -> tuple[int, int]:
    """Return the fewest and the most optimiser steps of a run's policy in RL, if no batch is short of episodes."""
    algo, train, limit = config.algo, config.train, config.env.max_steps or 1
    episodes = train.batch_size // algo.group_size * algo.group_size
    draws = train.max_draws if train.dynamic_sampling else 1

    def updates(sampled: int, turns: int) -> int:
        """Return the updates that the budget allows, if each samples this many episodes of this many turns."""
        budgets = ((train.updates, 1), (train.max_episodes, sampled), (train.max_turns, sampled * turns))
        return min(math.ceil(budget / each) for budget, each in budgets if budget is not None)

    fewest, most = algo.step_range(episodes, limit)
    return updates(episodes * draws, limit) * fewest, updates(episodes, 1) * most


def cost_of_plain_path(config: RunConfig) -> str | None:
    """Say what a run loses if its settings or its model's config show that it cannot take the fast paths."""
    shape = trained_shape("rl", config)
    if not shape or not (config.policy.vision or shape.unusual_layers):
        return None
    reason = "it is shown images" if config.policy.vision else f"it has layers of the type {shape.unusual_layers}"
    cost = "Training reads a group's prompt once for each episode"
    if config.sampler.name != "vllm":
        cost += ", and sampling reads the whole context at every turn: up to (turns + 1) / 2 times the usual tokens"
    return f"{config.policy.name} cannot take the fast paths of docs/measurements.md, since {reason}. {cost}."


def copies_kept(config: RunConfig, keep: str) -> int:
    """Return how many times the size of its trained weights a finished RL stage leaves on disk."""
    if keep == "none":
        return 0
    return 1 + config.train.most_kept + (_copies_in_checkpoint(config) if keep == "resumable" else 0)


def _copies_in_checkpoint(config: RunConfig) -> int:
    """Count the weights and Adam's two moments, for the policy and for a critic that is a separate model."""
    critic = config.algo.build().critic
    return 6 if critic and critic.own_model else 3


def _rollout_bytes(config: RunConfig, shape: Shape) -> float:
    train, group = config.train, config.algo.group_size
    episodes = train.updates * group * math.ceil(train.stored_episodes / group)
    images = 1e6 * train.stored_images_mb if episodes and config.env.supports("images") else 0
    return BYTES_PER_TOKEN * episodes * context_length(config, shape) + images


def _episodes(stage: Stage, config: RunConfig, plan: Plan) -> int:
    if stage.kind == "eval":
        return _tasks(stage, "tasks", plan) * int(stage.spec.config["eval"].get("attempts", 1))
    if stage.kind == "rl":
        train = replace(config.train, validation_tasks=_tasks(stage, "validation", plan))  # of all a mixture's parts
        return sum(episodes_of(train, train.max_draws if train.dynamic_sampling else 1))
    return 0


def _tasks(stage: Stage, role: str, plan: Plan) -> int:
    return sum(len(plan.graph.stages[each].spec.args["seeds"]) for each in stage.spec.parents.get(role, []))


def slurm_requests(stages: Collection[Stage], launcher: LauncherConfig) -> dict[str, list[str]]:
    """Return each distinct line of options for sbatch, with the kinds of stage whose jobs get it."""
    kinds = defaultdict(list)
    for kind, needs in dict.fromkeys((stage.kind, needs_of(stage.spec)) for stage in stages):
        options = sbatch_options(launcher, needs).items()
        kinds[shlex.join(f"--{name}" if value is True else f"--{name}={value}" for name, value in options)].append(kind)
    return kinds
