"""Policies, and the settings that they share. Nothing here imports torch."""

from dataclasses import dataclass

from turnlab.settings import setting

POLICIES = {
    "tiny": "a small language model, shipped in the package",
    "expert": "the environment's own solver; cannot be trained",
    "random": "any valid action; cannot be trained",
}
SCRIPTED_NOISE = {"expert": 0.0, "random": 1.0}


@dataclass
class PolicyConfig:
    name: str = setting("tiny", identity=False)  # the contents of the weights go into ids instead
    revision: str | None = setting(None, identity=False)
    max_new_tokens: int = setting(32, min=1)
    batch_tokens: int = setting(16_384, min=1)
    batch_episodes: int = setting(128, min=1)


@dataclass
class ContextConfig:
    k: int | None = setting(None, min=1)
