"""Builds a run's config from its settings, with the defaults that follow from them and the checks between sections."""

import copy
import json
import math
import re
from collections.abc import Hashable
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from turnlab.config.keys import Settings, build, fields, flatten, import_named, keys_in, layered, require
from turnlab.config.mixtures import build_parts
from turnlab.config.model_defaults import apply_model_defaults
from turnlab.config.registry import picked
from turnlab.config.run import RunConfig
from turnlab.config.unused import unread
from turnlab.envs import EnvConfig
from turnlab.envs.adapters.textarena import TextArenaConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.envs.mix import PART_KEY, MixConfig, flat_settings, parts_of, size_of
from turnlab.envs.textworld import TextWorldConfig
from turnlab.errors import InputError
from turnlab.policies.config import FORMS, AuxModelConfig
from turnlab.policies.model.weights import SHIPPED
from turnlab.recipes.tiny.config import NOVICE_ALGO
from turnlab.recipes.wge import network_in
from turnlab.store.files import read_json
from turnlab.store.jobs import JUDGE
from turnlab.types import NOVICE


def resolve(settings: Settings, only_scored: bool = False, model_defaults: bool = True) -> RunConfig:
    """Return the checked config of a run. A setting that its algorithm or environment lacks is skipped; see `unread`.

    `only_scored` is for a test set, whose environment need not list valid actions for a novice. Without
    `model_defaults`, a large model gets the defaults of a tiny one.
    """
    network = network_in(str(settings.get("policy")))
    # The user's keys come first, so that a mistake in one is not blamed on a key that follows from it.
    settings = settings | _implied_defaults(settings, network) | settings
    config = _build_sections(settings)
    config.env.resolve()
    if isinstance(config.env, MixConfig):
        _resolve_mixture(config, config.env, settings, network)
    for key, count in config.env.default_counts().items():
        if key not in settings:
            section, _, name = key.partition(".")
            setattr(getattr(config, section), name, count)
    if model_defaults:
        apply_model_defaults(config, settings)
    episode_tokens = (config.env.max_steps or 1) * config.policy.max_new_tokens
    config.algo.resolve(episode_tokens)
    reward = config.reward
    reward.overlong_limit = (reward.overlong_limit or episode_tokens) if reward.overlong_buffer else None
    _resolve_aux_models(config)
    config.env.require_ready(bool(config.judge.name), bool(config.writer.name), config.train.processes)
    config.policy.vision |= config.env.supports("images")
    if config.policy.name == "endpoint":
        config.endpoint.resolve()
    config.sft.data = str(Path(config.sft.data).expanduser().resolve()) if config.sft.data else None
    _check_networks(config, network)
    if config.train.batch_size < config.algo.group_size:
        raise InputError(
            f"train.batch_size ({config.train.batch_size}) is less than algo.group_size ({config.algo.group_size}), "
            "so a batch could not hold one task's episodes. Raise the first, or lower the second."
        )
    config.budget.spend(config)
    _check_training(config)
    _check_kept_weights(config)
    if config.train.max_staleness:
        _check_async_rollouts(config, network)
    if config.train.lockstep == (not config.has_server):  # naming the default must not change a stage's id
        config.train.lockstep = None
    if config.plays_aimlessly and not only_scored:
        _resolve_random_rollouts(config, settings)
    is_read = config.sft.demos and (config.judge.tasks or not only_scored)  # a judge learns from the warm start's play
    config.sft.envs = [_demonstration_env(config, settings, entry) for entry in config.sft.envs if is_read]
    return config


def _implied_defaults(settings: Settings, network: str | None) -> Settings:
    """Return the defaults that follow from the choice of policy, environment, algorithm and judge."""
    policy, judge = str(settings.get("policy")), settings.get("judge")
    implied = dict(FORMS.get(network or policy, {}))
    if settings.get("algo") == "wge":
        implied["sft.epochs"] = 0
    if settings.get("train.max_turns") is not None:  # an update takes at least one turn
        implied["train.updates"] = settings["train.max_turns"]
    parts = [name for key, name in settings.items() if PART_KEY.fullmatch(key) and key.count(".") == 2]
    envs = parts if settings.get("env") == MixConfig.name else [settings.get("env")]
    if all(name == "dataset" for name in envs):  # a grader's score is the reward
        implied["reward.density"] = "native"
    algo: Any = picked("algo", settings, type(RunConfig().algo))
    implied |= algo.other_defaults
    if policy == NOVICE:  # a user's algorithm keeps the defaults that it declares
        declared = getattr(algo, "own", ())
        implied |= {f"algo.{name}": value for name, value in NOVICE_ALGO.items() if name not in declared}
    if isinstance(judge, str) and judge in SHIPPED:  # those models read no English
        implied["judge.instructions"] = ""
    elif judge and (path := Path(str(judge)).expanduser() / JUDGE).is_file():  # prompt it as it was in training
        implied |= flatten(read_json(path), "judge.")
    return implied


def _build_sections(settings: Settings) -> RunConfig:
    """Build a config whose sections are each checked alone, and not yet against each other."""
    kinds: dict[str, Any] = {name: picked(name, settings, type(each)) for name, each in vars(RunConfig()).items()}
    parts = build_parts(settings, lambda alone: _build_sections(alone).env) if kinds["env"] is MixConfig else {}
    if "${" in repr(settings):  # a value may refer to any other
        sections = build(kinds, settings)
    else:
        sections = {}
        for name, kind in kinds.items():
            of_section = {key: value for key, value in settings.items() if key.partition(".")[0] == name}
            sections[name] = copy.copy(_cached_section(name, kind, json.dumps(of_section, default=str)))
    if parts:
        sections["env"].parts = parts
    return RunConfig(**sections)


def _resolve_mixture(config: RunConfig, mixture: MixConfig, settings: Settings, network: str | None) -> None:
    """Refuse what cannot go with a mixture, and give each part the numbers of tasks that it has alone."""
    if network:
        raise InputError(f"policy={network} is built for one kind of page, so it takes no mixture. Use env=miniwob.")
    if config.budget.total is not None:
        raise InputError("budget.total cannot be divided among a mixture's parts. Set sft.demos and train.tasks.")
    counted = ("eval.tasks", "train.tasks", "train.validation_tasks")
    mixture.take_default_counts({key: attrgetter(key)(config) for key in counted if key not in settings})


@lru_cache(maxsize=4096)  # thousands of arms have few distinct sections among them, and OmegaConf is slow
def _cached_section(name: str, kind: Hashable, settings_as_json: str) -> Any:
    return build({name: kind}, json.loads(settings_as_json))[name]


def _check_training(config: RunConfig) -> None:
    train, env = config.train, config.env
    if train.dynamic_sampling and config.algo.group_size == 1:
        raise InputError("train.dynamic_sampling compares a group's rewards, so it needs algo.group_size of 2 or more.")
    if bool(train.early_steps) != bool(train.early_updates):
        raise InputError("train.early_steps and train.early_updates go together: set both, or neither.")
    if (train.early_steps or 0) > (env.max_steps or math.inf):
        raise InputError(f"train.early_steps shortens episodes, so it cannot be above env.max_steps={env.max_steps}.")
    if train.lockstep and env.supports("queue"):
        raise InputError(
            "train.lockstep=true could wait forever on an environment's server that has no free session. Leave it "
            "out, or set env.sessions=1 for one episode at a time."
        )


def _check_async_rollouts(config: RunConfig, network: str | None) -> None:
    if network or config.algo.recipe:
        name = network or config.algo.name
        raise InputError(f"train.max_staleness is not for {name}, whose rollouts need the latest weights. Set it to 0.")
    if config.train.processes > 1:
        raise InputError("train.max_staleness needs train.processes=1.")
    if config.sampler.name == "vllm" and not config.sampler.memory_share and config.policy.device != "cpu":
        raise InputError(
            "with train.max_staleness, vLLM shares the GPU with training. Give it a part of the memory, as with "
            "sampler.memory_share=0.3."
        )


def _check_kept_weights(config: RunConfig) -> None:
    train, choice = config.train, config.eval.weights
    if train.save_best and not train.validation_tasks:
        raise InputError("train.save_best chooses by validation success, so it needs train.validation_tasks.")
    if choice == "best" and not train.save_best:
        raise InputError("eval.weights=best needs train.save_best=true, so that the run keeps those weights.")
    if choice in ("last", "best"):
        return
    if not re.fullmatch(r"[1-9]\d{0,8}", choice):
        raise InputError(f"eval.weights is last, best or an update from 1, not '{choice}'. The start is always scored.")
    if not train.save_every or int(choice) % train.save_every:
        raise InputError(f"eval.weights={choice} needs train.save_every={choice}, or a number that divides it.")
    if int(choice) > train.updates > 0:
        raise InputError(f"eval.weights={choice} is later than the run's end, train.updates={train.updates}.")


def _resolve_random_rollouts(config: RunConfig, settings: Settings) -> None:
    """Check that the environment lists valid actions to draw from, and fill in `novice.tasks` and `novice.envs`."""
    env, novice = config.env, config.novice
    if isinstance(env, TextArenaConfig | MixConfig):
        env.require("actions")
    if not env.supports("actions"):
        raise InputError(
            f"{'policy=novice' if config.policy.name == NOVICE else 'sft.play=aimless'} learns from random valid "
            f"actions, and {env.name} has no actions() method to list them. Add `def actions(self)`, which returns "
            "the commands that are valid now; or start from a published model, as policy=ID, or from sft.data."
        )
    if "novice.tasks" not in settings:  # an environment with splits of its own may have fewer
        novice.tasks = min(novice.tasks, max(size_of(part, "pretrain") for part in parts_of(env).values()) or 1)
    novice.envs = [_env_changes(env, settings, entry) for entry in novice.envs or _default_novice_envs(env)]


def _default_novice_envs(env: EnvConfig) -> list[Settings]:
    """Return the default of `novice.envs`. In a mixture, each part goes through its own entries in turn."""
    by_prefix = {
        f"env.parts.{name}." if name else "env.": part.novice_envs()
        for name, part in parts_of(env).items()
        if isinstance(part, TextWorldConfig) and part.novice_envs()
    }
    return [
        {
            prefix + key.removeprefix("env."): value
            for prefix, entries in by_prefix.items()
            for key, value in entries[number % len(entries)].items()
        }
        for number in range(max(map(len, by_prefix.values()), default=1))
    ]


def _env_changes(env: EnvConfig, settings: Settings, entry: Any) -> dict[str, Any]:
    """Return the fields that an entry of `novice.envs` changes, with any that follow, such as the step limit."""
    valid = [key for part in parts_of(env).values() for key in fields("env", part) if key != "env"]
    before, variant = flat_settings(env), _variant("novice.envs", settings, entry, valid)
    return {name: value for name, value in flat_settings(variant).items() if value != before[name]}


def _demonstration_env(config: RunConfig, settings: Settings, entry: Any) -> dict[str, Any]:
    """Return all the settings of the environment in an entry of `sft.envs`."""
    import_named(entry)  # on the command line, the list was still text when the user's code was imported
    variant = _variant("sft.envs", settings, entry, keys_in("env"))
    if variant.supports("images") and not config.policy.vision:
        raise InputError(f"in sft.envs: {variant.name} shows images, so it needs policy.vision=true.")
    if config.sft.play == "aimless":
        variant.require("actions")
    return flat_settings(variant)


def _variant(key: str, settings: Settings, entry: Any, valid: list[str]) -> EnvConfig:
    """Build the run's environment with an entry's changes. An entry that sets `env` itself starts afresh."""
    if not isinstance(entry, dict):
        raise InputError(f"{key} is a list of env settings, such as [{{env.level: 2}}], and has {entry!r}.")
    try:
        changes = flatten(entry)
        require(changes, [each for each in valid if each not in ("env.split", "env.task_seeds")])
        if "env" in changes:
            settings = {name: value for name, value in settings.items() if name.partition(".")[0] != "env"}
        variant = _build_sections(layered(settings, changes)).env
        variant.resolve()
        if reasons := unread(changes, RunConfig(env=variant)):
            raise InputError(min(reasons.values()))
    except InputError as error:
        raise InputError(f"in {key}: {error} To clear a study's entries, give {key}=[].") from error
    return variant


def _resolve_aux_models(config: RunConfig) -> None:
    config.judge.check()
    if config.reward.source == "judge" and not config.judge.name:
        raise InputError("reward.source=judge needs a judge: judge=MODEL or judge=endpoint.")
    if not config.algo.makes_tasks:
        config.writer = AuxModelConfig()
    for role in ("judge", "writer"):
        if getattr(config, role).name == "endpoint":
            getattr(config, role).resolve(role, role)


def _check_networks(config: RunConfig, network: str | None) -> None:
    """Refuse settings that do not suit the small networks (cnn, domnet), their algorithms, or recordings."""
    env, algo, sft = config.env, config.algo, config.sft
    if network == "cnn" and not (isinstance(env, BrowserConfig) and env.supports("images")):
        raise InputError("policy=cnn needs a browser's screenshots, as from env=miniwob.")
    if network == "domnet" and not (env.supports("dom") and getattr(env, "observe", "") in ("elements", "both")):
        raise InputError("policy=domnet needs env=miniwob, with env.dom=true and env.observe=elements.")
    if network == "domnet" and getattr(env, "keystrokes", False):
        raise InputError("policy=domnet types whole fields, so it cannot have env.keystrokes.")
    if network and getattr(env, "syntax", "") != "short":
        raise InputError(f"policy={network} supports only env.syntax=short.")
    if network and (config.train.processes > 1 or config.policy.lora_rank):
        raise InputError(f"policy={network} takes neither policy.lora_rank nor train.processes.")
    if algo.name == "wge" and network != "domnet" and config.trains:
        raise InputError("algo=wge needs policy=domnet.")
    if algo.name == "a2c" and not network and config.trains:
        raise InputError("algo=a2c needs policy=cnn or policy=domnet. For a language model, use algo=ppo.")
    if algo.reads_demonstrations and config.train.updates and not sft.given:
        wanted = "algo=wge" if algo.name == "wge" else "algo.demo_share"
        raise InputError(f"{wanted} needs demonstrations: sft.demos, sft.data or sft.recordings.")
    if sft.given and not sft.epochs and not algo.reads_demonstrations and network:
        raise InputError("with sft.epochs=0 only algo=wge and algo.demo_share read demonstrations. Raise sft.epochs.")
    if sft.recordings:
        if sft.play != "expert":
            raise InputError("sft.demos counts the recordings in sft.recordings, so sft.play cannot be aimless.")
        if network != "domnet":
            raise InputError("recordings hold no screenshots or element lists, so sft.recordings needs policy=domnet.")
        if not (path := Path(sft.recordings).expanduser()).exists():
            raise InputError(f"sft.recordings: there is no file or folder {path}.")
        sft.recordings = str(path.resolve())
