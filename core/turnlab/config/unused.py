"""Settings that would change nothing in a run, and why."""

from collections.abc import Iterable

from turnlab.config.keys import Settings, fields
from turnlab.config.run import BUDGETED, RunConfig
from turnlab.envs.textworld import TextWorldConfig
from turnlab.policies.config import AuxModelConfig, EndpointConfig
from turnlab.recipes.wge.networks import network_in
from turnlab.rollout.config import JudgeConfig
from turnlab.types import NOVICE

OF_LANGUAGE = {"sampler", "sampler.memory_share", "sampler.ratio_cap", "policy.max_new_tokens", "policy.dtype"}
OF_LANGUAGE |= {"policy.gradient_checkpointing", "policy.image_tiles", "policy.revision", "train.log_kl"}
NEEDS = {
    "env.level": "env.task=coin_collector or treasure_hunter, or an environment of your own with that setting",
    "sft.play": "sft.demos",
    "sft.merge_adapter": "a warm start with policy.lora_rank",
    "context.native_tools": "an environment with tools, or sft.data",
    "reward.overlong_limit": "reward.overlong_buffer",
    "novice.envs": "policy=novice or sft.play=aimless",
    "policy.revision": "a Hugging Face id as the policy",
}


def _unused_by_aux_model(role: str, config: AuxModelConfig) -> Iterable[str]:
    if not config.name:
        return fields(role, config).keys() - ({role} if role == "judge" else set())
    lacking = [] if config.name == "endpoint" else list(fields(role, EndpointConfig))
    if isinstance(config, JudgeConfig):
        lacking += ["judge.attempts"] * (not config.tasks) + ["judge.max_new_tokens"] * (not config.writes)
        lacking += [] if config.learns else ["judge.lr", "judge.batch_size", "judge.swap_goals", "judge.lora_rank"]
    return lacking


def unused(settings: Settings, config: RunConfig) -> set[str]:
    """Keys that would change nothing in this config."""
    lacking = {key for key in settings if key not in fields(name := key.partition(".")[0], getattr(config, name))}
    lacking |= {f"algo.{key}" for key in config.algo.unread_keys()} & set(settings)
    if not config.sft.given:
        lacking |= {key for key in settings if key.startswith("sft.")} - {"sft.demos", "sft.data", "sft.recordings"}
    elif not config.sft.epochs:
        lacking |= {"sft.lr", "sft.batch_size"} & set(settings)
    if not config.sft.demos:
        lacking |= {"sft.play"} & set(settings)
    if config.policy.name != NOVICE:
        read = {"novice.envs"} if config.plays_aimlessly else set()
        lacking |= {key for key in settings if key.startswith("novice.")} - read
    else:
        lacking |= {"policy.revision"} & set(settings)
    if isinstance(config.env, TextWorldConfig) and not config.env.level:
        lacking |= {"env.level"} & set(settings)
    if network_in(config.policy.name):
        lacking |= {key for key in settings if key.startswith("context.") or key in OF_LANGUAGE}
    if not config.env.supports("tools") and not config.sft.data:
        lacking |= {"context.native_tools"} & set(settings)
    if config.env.task_seeds is not None:
        lacking |= {"eval.tasks"} & set(settings)
    if config.policy.name != "endpoint":
        lacking |= {key for key in settings if key.startswith("endpoint.")}
    for role in ("judge", "writer"):
        lacking |= {key for key in _unused_by_aux_model(role, getattr(config, role)) if settings.get(key) is not None}
    if not config.reward.overlong_buffer and "overlong_limit" not in getattr(config.reward, "own", ()):
        lacking |= {"reward.overlong_limit"} & set(settings)
    if not config.policy.lora_rank:
        lacking |= {"policy.lora_alpha", "sft.merge_adapter"} & set(settings)
    if config.budget.total is None:
        return lacking | {key for key in settings if key.startswith("budget.")} - {"budget.total"}
    return lacking | BUDGETED & set(settings)


def idle(settings: Settings, config: RunConfig) -> dict[str, str]:
    """A warning for each key that this config reads, but that its other settings keep from acting."""
    groups = config.train.batch_size // config.algo.group_size
    reasons = {f"algo.{key}": reason for key, reason in config.algo.idle_keys(groups).items()}
    if not config.train.dynamic_sampling and not config.algo.makes_tasks:
        reasons["train.max_draws"] = "it needs train.dynamic_sampling or algo.curriculum"
    if config.sampler.name != "vllm":
        reasons["sampler.memory_share"] = "it needs sampler=vllm"
        if config.policy.dtype == "float32" and not config.train.max_staleness:
            reasons["sampler.ratio_cap"] = "the sampler is exact, unless it is vLLM or policy.dtype is bfloat16"
    if not config.train.validation_tasks:
        reasons["train.validate_every"] = reasons["train.validation_temperature"] = "it needs train.validation_tasks"
    if (config.train.save_every or 0) > config.train.updates:
        reasons["train.save_every"] = "the run ends before that update"
    if not config.train.stored_episodes or not config.env.supports("images"):
        reasons["train.stored_images_mb"] = "it needs train.stored_episodes, and an environment with images"
    keys = (reasons.keys() & settings.keys()) - unused(settings, config)
    return {key: f"{key} has no effect: {reasons[key]}." for key in keys}


def no_effect(key: str, config: RunConfig | None = None) -> str:
    if config and (reason := config.algo.unread_keys().get(key.removeprefix("algo."))):
        return f"{key} has no effect: {reason}."
    if key in NEEDS:
        return f"{key} has no effect: it needs {NEEDS[key]}."
    if key in BUDGETED:
        return f"{key} has no effect: it follows from budget.total."
    if key.startswith("context.") or key in OF_LANGUAGE:
        return f"{key} has no effect: it is for language models."
    reasons = {
        "sft": "it needs sft.demos, sft.data or sft.recordings, and sft.epochs of 1 or more",
        "eval": "env.task_seeds names the tasks",
        "endpoint": "it needs policy=endpoint",
        "policy": "it needs policy.lora_rank",
        "judge": "it needs a judge, and one of the kind that reads it; see docs/judges.md",
        "writer": "it needs algo.curriculum, and a writer of the kind that reads it",
        "budget": "it needs budget.total",
        "novice": "it needs policy=novice",
    }
    section = key.partition(".")[0]
    return f"{key} has no effect: {reasons.get(section, f'it is not a setting of the chosen {section}')}."
