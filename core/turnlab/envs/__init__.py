"""Environments. A new one is a subclass of `EnvConfig` and a line in `ENVS`."""

from turnlab.envs.alfworld import ALFWorldConfig
from turnlab.envs.base import EnvConfig
from turnlab.envs.gym import GymnasiumConfig
from turnlab.envs.miniwob import MiniWoBConfig
from turnlab.envs.shop import ShopConfig
from turnlab.envs.swe import SWEConfig
from turnlab.envs.textworld import TextWorldConfig
from turnlab.envs.web import WebConfig

ENVS: dict[str, type[EnvConfig]] = {
    "textworld": TextWorldConfig,
    "alfworld": ALFWorldConfig,
    "swe": SWEConfig,
    "miniwob": MiniWoBConfig,
    "shop": ShopConfig,
    "web": WebConfig,
    "gymnasium": GymnasiumConfig,
}
