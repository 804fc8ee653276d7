"""The size of what is left of a study, from its settings alone: episodes, tokens, disk, and its requests to SLURM."""

import math
import shlex
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from turnlab.config.run import RunConfig
from turnlab.launch.config import LauncherConfig
from turnlab.launch.resources import needs_of, sbatch_options
from turnlab.policies.model.shapes import Shape
from turnlab.stages.graph import Stage
from turnlab.stages.rl import episodes_of
from turnlab.study.plan import Plan
from turnlab.study.sizing.memory import FP32, context_length, network_of, trained_shape

STORED_TOKEN = 1  # byte, in a compressed episode


@dataclass
class Size:
    """Upper bounds: most episodes end before their last turn."""

    episodes: int = 0  # that a model plays
    sampled_tokens: int = 0
    context_tokens: int = 0  # in those episodes' last contexts
    kept: float = 0  # bytes, in the store and the scratch folder
    checkpoint: float = 0  # bytes, for the largest run, while it lasts
    has_models: bool = True  # or else some model's config cannot be read, and the last three leave it out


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
            size.kept += 2 * STORED_TOKEN * tokens  # once as messages, and once as prompts
        elif stage.kind == "rl":
            critic = config.algo.build().critic
            checkpoint = 3 * FP32 * network.trained * (1 + bool(critic and critic.own_model))  # with Adam's moments
            size.checkpoint = max(size.checkpoint, checkpoint)
            weights = FP32 * network.trained * (1 + config.train.most_kept)
            size.kept += weights * (keep != "none") + checkpoint * (keep == "resumable") + _rollouts(config, shape)
        elif keep != "none" and stage.spec.args.get("adapter"):
            size.kept += FP32 * network.trained
        elif keep != "none":  # an adapter is merged
            has_adapter = config.judge.lora_rank if stage.kind == "judge" else config.policy.lora_rank
            size.kept += network.copy if has_adapter else FP32 * shape.parameters
    return size


def _rollouts(config: RunConfig, shape: Shape) -> float:
    train, group = config.train, config.algo.group_size
    episodes = train.updates * group * math.ceil(train.stored_episodes / group)
    images = 1e6 * train.stored_images_mb if episodes and config.env.supports("images") else 0
    return 2 * STORED_TOKEN * episodes * context_length(config, shape) + images


def _episodes(stage: Stage, config: RunConfig, plan: Plan) -> int:
    if stage.kind == "eval":
        tasks = sum(len(plan.graph.stages[each].spec.args["seeds"]) for each in stage.spec.parents["tasks"])
        return tasks * int(stage.spec.config["eval"].get("attempts", 1))
    if stage.kind == "rl":
        return sum(episodes_of(config.train, config.train.max_draws if config.train.dynamic_sampling else 1))
    return 0


def slurm_requests(stages: Collection[Stage], launcher: LauncherConfig) -> dict[str, list[str]]:
    """sbatch's options, with the kinds of stage whose jobs have them."""
    kinds = defaultdict(list)
    for kind, needs in dict.fromkeys((stage.kind, needs_of(stage.spec)) for stage in stages):
        options = sbatch_options(launcher, needs).items()
        kinds[shlex.join(f"--{name}" if value is True else f"--{name}={value}" for name, value in options)].append(kind)
    return kinds
