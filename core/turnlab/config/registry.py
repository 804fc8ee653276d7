"""The names that `env=`, `algo=` and `reward.function=` take, each with the class of its config."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from turnlab.algorithms.base import AlgoConfig
from turnlab.algorithms.composed import PARTS, Composed
from turnlab.algorithms.custom.config import own_algorithm, own_part
from turnlab.algorithms.grpo import GRPO
from turnlab.algorithms.mm_grpo import MMGRPO
from turnlab.algorithms.ppo import PPO
from turnlab.algorithms.presets import CISPO, DAPO, GSPO, DrGRPO, GiGPO, ReBN, ReinforcePP, TurnPPO
from turnlab.algorithms.rloo import RLOO
from turnlab.envs.adapters.dataset import DatasetConfig
from turnlab.envs.adapters.gem import GEMConfig
from turnlab.envs.adapters.gymnasium import GymnasiumConfig
from turnlab.envs.adapters.openenv import OpenEnvConfig
from turnlab.envs.adapters.textarena import TextArenaConfig
from turnlab.envs.alfworld import ALFWorldConfig
from turnlab.envs.base import EnvConfig
from turnlab.envs.corridor import Corridor
from turnlab.envs.custom import user_env_config
from turnlab.envs.known_answers import KnownAnswer
from turnlab.envs.ladder import Ladder
from turnlab.envs.miniwob import MiniWoBConfig
from turnlab.envs.mix import MixConfig
from turnlab.envs.shop import ShopConfig
from turnlab.envs.swe import SWEConfig
from turnlab.envs.textworld import TextWorldConfig
from turnlab.envs.web import WebConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.recipes.webrl.baselines import AWR, DigiRL, FilteredBC, Reinforce
from turnlab.recipes.webrl.webrl import WebRL
from turnlab.recipes.wge.algorithms import A2C, WGE
from turnlab.rollout.rewards import RewardConfig, user_reward_config

_GAMES_AND_SITES = (TextWorldConfig, ALFWorldConfig, SWEConfig, MiniWoBConfig, ShopConfig, WebConfig)
_ADAPTERS = (GymnasiumConfig, TextArenaConfig, GEMConfig, OpenEnvConfig, DatasetConfig)
_EXAMPLES = {"corridor": Corridor, "ladder": Ladder, "known_answer": KnownAnswer}  # written as a user's class would be
ENVS: dict[str, type[EnvConfig]] = {kind.name: kind for kind in (*_GAMES_AND_SITES, *_ADAPTERS, MixConfig)}
ENVS |= {name: user_env_config(name, kind) for name, kind in _EXAMPLES.items()}

_COMPOSED = (PPO, GRPO, RLOO, MMGRPO, ReinforcePP, DAPO, DrGRPO, GSPO, CISPO, GiGPO, ReBN, TurnPPO)
_RECIPES = (WebRL, Reinforce, AWR, DigiRL, FilteredBC, A2C, WGE)
ALGORITHMS: dict[str, type[AlgoConfig]] = {kind.name: kind for kind in (*_COMPOSED, *_RECIPES)}

# The keys that pick their section's class: the classes known so far, and what makes one from the user's code.
REGISTRIES: dict[str, dict[Any, Any]] = {"env": ENVS, "algo": ALGORITHMS, "reward.function": {None: RewardConfig}}
_MAKERS: dict[str, Any] = {"env": user_env_config, "algo": own_algorithm, "reward.function": user_reward_config}
# A user's part adds its keys to whichever algorithm it goes into. These classes only make those keys known.
REGISTRIES |= {f"algo.{part}": {} for part in PARTS}
_MAKERS |= {f"algo.{part}": partial(own_part, part) for part in PARTS}


def registered(key: str, name: Any, folder: Path | None = None) -> type:
    """Return the config class that `key=name` picks. `module:name` is imported, from `folder` or the current one."""
    registry = REGISTRIES[key]
    if isinstance(name, list | dict):
        raise InputError(f"{key} takes one name, not {name!r}.")
    if name not in registry:
        if not usercode.is_reference(name):
            raise InputError(f"{unknown(key, name, filter(None, registry))} Write your own as module:name.")
        registry[name] = _MAKERS[key](name, usercode.load(name, folder))
    kind: type = registry[name]
    return kind


def picked(section: str, settings: Mapping[str, Any], default: type) -> type:
    """Return the class of a section's config under these settings, or `default` if they name none."""
    key = "reward.function" if section == "reward" else section
    kind = registered(key, settings[key]) if key in REGISTRIES and key in settings else default
    for part in PARTS if issubclass(kind, Composed) else ():
        reference: Any = settings.get(f"algo.{part}")
        if usercode.is_reference(reference) and part not in getattr(kind, "_sources", ()):
            kind = _with_part(kind, part, reference)
    return kind


@cache
def _with_part(kind: type, part: str, reference: str) -> type:
    return own_part(part, reference, usercode.load(reference), kind)


@contextmanager
def fresh_user_code(is_stage: bool = False) -> Iterator[None]:
    """Import the user's modules afresh within this block, so that it sees their edits and none of their state.

    With `is_stage`, for a stage that runs inline, they are looked for in the folders where its command found them.
    """
    outside = {key: dict(registry) for key, registry in REGISTRIES.items()}
    for registry in REGISTRIES.values():
        for name in list(filter(usercode.is_reference, registry)):
            del registry[name]
    _with_part.cache_clear()
    try:
        with usercode.fresh_modules(is_stage):
            yield
    finally:
        _with_part.cache_clear()
        for key, registry in REGISTRIES.items():
            registry.clear()
            registry.update(outside[key])
