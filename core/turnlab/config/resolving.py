"""From settings to a run's config: the defaults that follow from other settings, and the checks between sections."""

import copy
import json
import math
import re
from collections.abc import Hashable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.config.keys import Settings, build, fields, flatten, layered, require
from turnlab.config.model_defaults import apply_model_defaults
from turnlab.config.registry import picked
from turnlab.config.run import SECTIONS, RunConfig
from turnlab.config.unused import no_effect, unused
from turnlab.envs import EnvConfig
from turnlab.envs.adapters.textarena import TextArenaConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.envs.textworld import TextWorldConfig
from turnlab.errors import InputError
from turnlab.policies.config import FORMS, UNTRAINABLE, AuxModelConfig
from turnlab.policies.model.weights import SHIPPED
from turnlab.recipes.tiny.config import NOVICE_ALGO
from turnlab.recipes.wge.networks import network_in
from turnlab.store.files import read_json
from turnlab.store.jobs import JUDGE
from turnlab.types import NOVICE


@lru_cache(maxsize=4096)
def _section(name: str, kind: Hashable, settings: str) -> Any:
    return build({name: kind}, json.loads(settings))[name]


def _built(settings: Settings) -> RunConfig:
    """Each section checked by itself, and not yet against the others."""
    defaults = RunConfig()
    kinds: dict[str, Any] = {name: picked(name, settings, type(getattr(defaults, name))) for name in SECTIONS}
    if "${" in repr(settings):  # a value may refer to any other
        return RunConfig(**build(kinds, settings))
    # Thousands of arms have few distinct sections among them, and OmegaConf is slow.
    parts = {name: {key: settings[key] for key in settings if key.partition(".")[0] == name} for name in kinds}
    return RunConfig(
        **{name: copy.copy(_section(name, kinds[name], json.dumps(parts[name], default=str))) for name in kinds}
    )


def _asked_as(judge: Any) -> Settings:
    """A trained judge is asked as it was in training. The shipped models read no English."""
    if not isinstance(judge, str) or judge in SHIPPED:
        return {"judge.instructions": ""} if judge else {}
    path = Path(judge).expanduser() / JUDGE
    return flatten(read_json(path), "judge.") if path.is_file() else {}


def resolve(settings: Settings, only_scored: bool = False, model_defaults: bool = True) -> RunConfig:
    """Settings that the chosen algorithm or environment lacks are passed over; `unused` names them.

    `only_scored` is for a test set, in whose environment no aimless play happens. Without `model_defaults`, a large
    model gets the defaults of a tiny one.
    """
    network = network_in(policy := str(settings.get("policy")))
    unsaid = FORMS.get(network or policy, {}) | ({"sft.epochs": 0} if settings.get("algo") == "wge" else {})
    if settings.get("train.max_turns") is not None:  # an update takes at least one
        unsaid["train.updates"] = settings["train.max_turns"]
    if settings.get("env") == "dataset":  # a grader's score is the reward
        unsaid["reward.density"] = "native"
    algo: Any = picked("algo", settings, type(RunConfig().algo))
    unsaid |= algo.other_defaults
    if policy == NOVICE:  # a user's algorithm keeps the defaults that it declares
        declared = getattr(algo, "own", ())
        unsaid |= {f"algo.{name}": value for name, value in NOVICE_ALGO.items() if name not in declared}
    unsaid |= _asked_as(settings.get("judge"))
    # The user's keys are checked first, so that a fault in one is not blamed on a key that follows from it.
    settings = settings | {key: value for key, value in unsaid.items() if key not in settings}
    config = _built(settings)
    config.env.resolve()
    for key, size in config.env.default_counts().items():
        if key not in settings:
            setattr(getattr(config, key.partition(".")[0]), key.partition(".")[2], size)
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
        raise InputError(f"train.batch_size ({config.train.batch_size}) is less than one group of algo.group_size.")
    if config.train.dynamic_sampling and config.algo.group_size == 1:
        raise InputError("train.dynamic_sampling compares a group's rewards, so it needs algo.group_size of 2 or more.")
    if bool(config.train.early_steps) != bool(config.train.early_updates):
        raise InputError("train.early_steps and train.early_updates go together: set both, or neither.")
    if (config.train.early_steps or 0) > (config.env.max_steps or math.inf):
        raise InputError(f"train.early_steps is a lower limit, so it cannot pass env.max_steps={config.env.max_steps}.")
    config.budget.spend(config)
    _check_kept_weights(config)
    _check_staleness(config, network)
    if config.train.lockstep and config.env.supports("queue"):
        raise InputError(
            "train.lockstep=true cannot go with a server that may be full: a batch would wait for an episode that "
            "waits for a place. For one episode at a time, set env.sessions=1."
        )
    if config.train.lockstep == (not config.has_server):
        config.train.lockstep = None
    if config.plays_aimlessly and not only_scored:
        _resolve_aimless_play(config, settings)
    return config


def _check_staleness(config: RunConfig, network: str | None) -> None:
    if not config.train.max_staleness:
        return
    if network or config.algo.recipe:
        raise InputError(
            f"train.max_staleness is not for {network or config.algo.name}, which plays with the model in training."
        )
    if config.train.processes > 1:
        raise InputError(
            "train.max_staleness needs train.processes=1: several cannot share out play and passes at once."
        )
    if config.sampler.name == "vllm" and not config.sampler.memory_share and config.policy.device != "cpu":
        raise InputError(
            "with train.max_staleness, vLLM is awake during training, and cannot take all that is free. Give it a part "
            "of the card, as with sampler.memory_share=0.3."
        )


def _check_kept_weights(config: RunConfig) -> None:
    train, choice = config.train, config.eval.weights
    if train.save_best and not train.validation_tasks:
        raise InputError("train.save_best goes by validation success, so it needs train.validation_tasks.")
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


def _resolve_aimless_play(config: RunConfig, settings: Settings) -> None:
    env, novice = config.env, config.novice
    if isinstance(env, TextArenaConfig):
        env.require("actions")
    if not env.supports("actions"):
        raise InputError(
            f"{'policy=novice' if config.policy.name == NOVICE else 'sft.play=aimless'} learns from random valid "
            f"actions, and {env.name} has no actions() method to list them. Add `def actions(self)`, which returns "
            "the commands that are valid now; or start from a published model, as policy=ID, or from sft.data."
        )
    if "novice.tasks" not in settings:  # an environment with splits of its own may have fewer
        novice.tasks = min(novice.tasks, len(env.splits().get("pretrain") or env.splits().get("train", ())) or 1)
    written = novice.envs or (env.novice_envs() if isinstance(env, TextWorldConfig) else []) or [{}]
    novice.envs = [_env_changes(env, settings, entry) for entry in written]


def _env_changes(env: EnvConfig, settings: Settings, entry: Any) -> dict[str, Any]:
    """The fields that an entry of `novice.envs` changes. Some follow from others, as the step limit from a level."""
    if not isinstance(entry, dict):
        raise InputError(f"novice.envs is a list of env settings, such as [{{env.level: 2}}], and has {entry!r}.")
    try:
        changes = flatten(entry)
        require(changes, [key for key in fields("env", env) if key not in ("env", "env.split", "env.task_seeds")])
        variant = _built(layered(settings, changes)).env
        variant.resolve()
        if idle := unused(changes, RunConfig(env=variant)):
            raise InputError(no_effect(min(idle)))
    except InputError as error:
        raise InputError(f"in novice.envs: {error} To clear a study's entries, give novice.envs=[].") from error
    usual = asdict(env)
    return {name: value for name, value in asdict(variant).items() if value != usual[name]}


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
    """What the small networks, their algorithms and recordings need of the other settings."""
    env, algo, sft = config.env, config.algo, config.sft
    if network == "cnn" and not (isinstance(env, BrowserConfig) and env.supports("images")):
        raise InputError("policy=cnn needs a browser's screenshots, as from env=miniwob.")
    if network == "domnet" and not (env.supports("dom") and getattr(env, "observe", "") in ("elements", "both")):
        raise InputError("policy=domnet needs env=miniwob, with env.dom=true and env.observe=elements.")
    if network == "domnet" and getattr(env, "keystrokes", False):
        raise InputError("policy=domnet types whole fields, so it cannot have env.keystrokes.")
    if network and getattr(env, "syntax", "") != "short":
        raise InputError(f"policy={network} writes only env.syntax=short.")
    if network and (config.train.processes > 1 or config.policy.lora_rank):
        raise InputError(f"policy={network} takes neither policy.lora_rank nor train.processes.")
    if algo.name == "wge" and network != "domnet" and config.policy.name not in UNTRAINABLE:
        raise InputError("algo=wge needs policy=domnet.")
    if algo.name == "a2c" and not network and config.policy.name not in UNTRAINABLE:
        raise InputError("algo=a2c needs policy=cnn or policy=domnet. For a language model, use algo=ppo.")
    if algo.reads_demonstrations and config.train.updates and not sft.given:
        wanted = "algo=wge" if algo.name == "wge" else "algo.demo_share"
        raise InputError(f"{wanted} needs demonstrations: sft.demos, sft.data or sft.recordings.")
    if sft.given and not sft.epochs and not algo.reads_demonstrations and network:
        raise InputError("with sft.epochs=0 only algo=wge and algo.demo_share read demonstrations.")
    if sft.recordings:
        if sft.play != "expert":
            raise InputError("sft.demos counts the recordings in sft.recordings, so sft.play cannot be aimless.")
        if network != "domnet":
            raise InputError("recordings hold no screenshots or element lists, so sft.recordings needs policy=domnet.")
        if not (path := Path(sft.recordings).expanduser()).exists():
            raise InputError(f"sft.recordings: there is no file or folder {path}.")
        sft.recordings = str(path.resolve())
