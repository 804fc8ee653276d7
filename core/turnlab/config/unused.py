"""Finds the settings that have no effect on a run. Some are never read; others are read, but cannot act."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from turnlab.config.keys import Settings, fields, keys_in
from turnlab.config.mixtures import KEYS_OF_THE_WHOLE, readers_of
from turnlab.config.run import BUDGETED, RunConfig
from turnlab.envs.mix import MixConfig
from turnlab.envs.textworld import TextWorldConfig
from turnlab.policies.config import SCRIPTED_NOISE, EndpointConfig
from turnlab.recipes.wge import network_in
from turnlab.types import NOVICE

LANGUAGE_KEYS = {"sampler", "sampler.memory_share", "sampler.ratio_cap", "policy.max_new_tokens", "policy.dtype"}
LANGUAGE_KEYS |= {"policy.gradient_checkpointing", "policy.image_tiles", "policy.revision", "train.log_kl"}
TRUNCATION_KEYS = {"train.top_k", "train.top_p", "eval.top_k", "eval.top_p"}


def unread(settings: Settings, config: RunConfig) -> dict[str, str]:
    """Return a message, by key, for each of these settings that a run with this config never reads."""
    reasons: dict[str, str] = {}
    for keys, reason in _unread_keys(config):
        reasons = {key: reason for key in settings if key in keys} | reasons  # the first reason is the best
    for key, value in settings.items():
        section = key.partition(".")[0]
        if section == "env" and isinstance(config.env, MixConfig) and key not in ("env", *KEYS_OF_THE_WHOLE):
            reasons.pop(key, None)
            if all(unread({own: value}, replace(config, env=env)) for own, env in readers_of(key, config.env)):
                is_own = key.startswith("env.parts.")
                reasons[key] = "that part does not read it" if is_own else "each part sets it, or does not read it"
        elif key not in fields(section, getattr(config, section)):
            reasons.setdefault(key, f"it is not a setting of the chosen {section}")
        elif value is None and section in ("judge", "writer"):  # null only switches that model off
            reasons.pop(key, None)
    return {key: f"{key} has no effect: {reason}." for key, reason in reasons.items()}


def untrained(settings: Settings, config: RunConfig) -> dict[str, str]:
    """Return a message, by key, for each of these settings that an arm which is only scored never reads."""
    keys = {"eval.weights", *keys_in("algo", "train", "sft", "reward", "budget")} - {"train.lockstep"}
    reason = f"policy={config.policy.name} cannot be trained, and is only scored"
    return {key: f"{key} has no effect: {reason}." for key in keys & settings.keys()}


def _unread_keys(config: RunConfig) -> Iterator[tuple[Collection[str], str]]:
    """Yield each group of keys that this config never reads, with the reason."""

    def section(name: str, *but: str) -> set[str]:
        return fields(name, getattr(config, name)).keys() - but

    env, policy, sft, judge = config.env, config.policy, config.sft, config.judge
    for name, reason in config.algo.unread_keys().items():
        yield [f"algo.{name}"], reason
    if network_in(policy.name):
        yield LANGUAGE_KEYS | section("context"), "it is for language models"
    if network_in(policy.name) or policy.name in SCRIPTED_NOISE:
        yield TRUNCATION_KEYS, "it is for language models"
    if policy.name == NOVICE:
        yield ["policy.revision"], "it needs a Hugging Face id as the policy"
    else:
        yield section("novice", "novice.envs"), "it needs policy=novice"
    if not config.plays_aimlessly:
        yield ["novice.envs"], "it needs policy=novice, or sft.play=aimless with no sft.envs"
    if policy.name != "endpoint":
        yield section("endpoint"), "it needs policy=endpoint"
    if not policy.lora_rank:
        yield ["policy.lora_alpha", "sft.merge_adapter"], "it needs policy.lora_rank"
    if not sft.demos:
        yield ["sft.play", "sft.envs"], "it needs sft.demos"
    if sft.recordings:
        yield ["sft.envs"], "sft.recordings are the demonstrations"
    if not sft.given:
        sources = ("sft.demos", "sft.data", "sft.recordings")
        yield section("sft", *sources), "it needs sft.demos, sft.data or sft.recordings"
    if not sft.epochs:
        yield ["sft.lr", "sft.batch_size", "sft.warmup_share", "sft.lr_schedule"], "it needs sft.epochs of 1 or more"
    if not hasattr(env, "level") or (isinstance(env, TextWorldConfig) and not env.level):
        yield ["env.level"], "it needs env.task=coin_collector or treasure_hunter, or your own environment's setting"
    if isinstance(env, TextWorldConfig) and env.engine != "zmachine":
        yield ["env.hints"], "it needs env.engine=zmachine"
    if not env.supports("tools") and not sft.data:
        yield ["context.native_tools"], "it needs an environment with tools, or sft.data"
    if env.task_seeds is not None:
        yield ["eval.tasks"], "env.task_seeds names the tasks"
    if not config.reward.overlong_buffer and "overlong_limit" not in getattr(config.reward, "own", ()):
        yield ["reward.overlong_limit"], "it needs reward.overlong_buffer"
    if config.budget.total is None:
        yield section("budget", "budget.total"), "it needs budget.total"
    else:
        yield BUDGETED, "it follows from budget.total"
    if not config.writer.name:
        yield section("writer"), "it needs algo.curriculum, and writer=MODEL"
    if not judge.name:
        yield section("judge", "judge"), "it needs a judge, as judge=MODEL"
    for role in ("judge", "writer"):
        if getattr(config, role).name != "endpoint":
            yield fields(role, EndpointConfig), f"it needs {role}=endpoint"
    if not judge.tasks:
        yield ["judge.attempts"], "it needs judge.tasks"
    if not judge.writes:
        yield ["judge.max_new_tokens"], "it needs a judge that writes out its verdict; see docs/training.md"
    if not judge.learns:
        yield (
            ["judge.lr", "judge.batch_size", "judge.swap_goals", "judge.lora_rank"],
            "it needs a judge that learns",
        )


def idle(settings: Settings, config: RunConfig) -> dict[str, str]:
    """Return a warning, by key, for each setting that this config reads, but that other settings keep from acting."""
    groups = config.train.batch_size // config.algo.group_size
    of_algo = config.algo.idle_keys(groups, config.env.max_steps or 1)
    reasons = {f"algo.{key}": reason for key, reason in of_algo.items()}
    if not config.train.dynamic_sampling and not config.algo.makes_tasks:
        reasons["train.max_draws"] = "it needs train.dynamic_sampling or algo.curriculum"
    if config.sampler.name != "vllm":
        reasons["sampler.memory_share"] = "it needs sampler=vllm"
        if config.policy.dtype == "float32" and not config.train.max_staleness:
            reasons["sampler.ratio_cap"] = "the sampler is exact, unless it is vLLM or policy.dtype is bfloat16"
    if not config.train.validation_tasks:
        reasons["train.validate_every"] = reasons["train.validation_temperature"] = "it needs train.validation_tasks"
    if not config.eval.temperature and not config.train.validation_temperature:
        reasons["eval.top_k"] = reasons["eval.top_p"] = "eval.temperature=0 always takes the likeliest token"
    if (config.train.save_every or 0) > config.train.updates:
        reasons["train.save_every"] = "the run ends before that update"
    if not config.train.stored_episodes or not config.env.supports("images"):
        reasons["train.stored_images_mb"] = "it needs train.stored_episodes, and an environment with images"
    given = {key: value for key, value in settings.items() if key in reasons}
    return {key: f"{key} has no effect: {reasons[key]}." for key in given if not unread({key: given[key]}, config)}
