"""An algorithm whose three parts are chosen by keys. A preset, such as GRPO, only sets their defaults."""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from turnlab.algorithms import advantages, losses
from turnlab.algorithms.base import AlgoConfig, Algorithm, Critic
from turnlab.errors import InputError, unknown
from turnlab.settings import defaults_of, setting

# The built-in parts. Each parameter of a class is filled in from the config's field of the same name.
PARTS: dict[str, dict[str, type]] = {
    "advantage": {
        "grpo": advantages.GroupNormalised,
        "rloo": advantages.LeaveOneOut,
        "dr_grpo": advantages.GroupCentred,
        "gigpo": advantages.GroupInGroup,
        "rebn": advantages.BatchNormalised,
        "reinforce_pp": advantages.ReturnToGo,
        "ppo": advantages.GAE,
        "turn_ppo": advantages.TurnGAE,
    },
    "loss": {
        "clipped": losses.ClippedSurrogate,
        "gspo": losses.ClippedByEpisode,
        "turn_ppo": losses.ClippedByTurn,
        "cispo": losses.CappedWeight,
    },
    "average": {
        "tokens": losses.OverTokens,
        "turns": losses.WithinTurns,
        "episodes": losses.WithinEpisodes,
        "sum": losses.OverEpisodes,
        "constant": losses.OverConstant,
    },
}
VALUE_LOSSES: dict[type, type] = {  # for the advantages that need a critic
    advantages.GAE: losses.ClippedValueLoss,
    advantages.TurnGAE: losses.ClippedTurnValueLoss,
}


@dataclass
class Composed(AlgoConfig):
    advantage: str = setting("grpo", "The advantage estimator: that of a built-in algorithm, or module:name.")
    loss: str = setting("clipped", "The loss on each token: clipped, gspo, cispo, turn_ppo or module:name.")
    average: str = setting("tokens", "How losses are averaged: tokens, turns, episodes, sum, constant or module:name.")

    gamma: float = setting(1.0, "The discount factor.", min=0, max=1)
    discount: str = setting("token", "Whether algo.gamma applies per token or per turn.", choices=("token", "turn"))
    lam: float = setting(1.0, "The λ of generalised advantage estimation.", min=0, max=1)
    critic: str = setting("model", "Whether the critic is a model or a head on the policy.", choices=("model", "head"))
    critic_lr: float = setting(
        1e-3, "Adam's learning rate for the critic. A large model has 1e-5, or 1e-4 with LoRA.", min=0
    )
    value_clip: float = setting(0.5, "How far a value may move in one update before its loss is clipped.", above=0)
    step_weight: float = setting(1.0, "The weight of GiGPO's turn-level advantage.", min=0)
    normalise: bool = setting(True, "Whether GiGPO divides its two advantages by their standard deviations.")
    weight_cap: float = setting(5.0, "CISPO's cap on the policy ratio.", min=1)
    turns: str = setting("sum", "How average=turns combines the losses of an episode's turns.", choices=("sum", "mean"))
    episode_tokens: int | None = setting(
        None, "The divisor of average=constant; null for env.max_steps × policy.max_new_tokens.", min=1
    )

    own: ClassVar[tuple[str, ...]] = ()  # the keys that are parameters of a user's code
    _epsilon: ClassVar[float] = 1e-4  # GRPO's advantage adds this to the standard deviation

    def build(self) -> Algorithm:
        return self._compose({})

    def _compose(self, hooks: dict[str, Any]) -> Algorithm:
        """Put the algorithm together from the user's `hooks`, by part, and the built-in parts for the rest."""
        advantage, loss, average = (hooks.get(part) or self._make(part) for part in PARTS)
        critic = None
        if value_loss := VALUE_LOSSES.get(type(advantage)):
            critic = Critic(self.critic == "model", self.critic_lr, value_loss(self.value_clip))
        kl_in_loss = 0.0 if advantage.kl_in_reward else getattr(self, "kl", 0.0)
        return Algorithm(advantage, loss, average, critic, kl_in_loss)

    def _make(self, part: str) -> Any:
        kind = PARTS[part][getattr(self, part)]
        return kind(**{key: getattr(self, key) for key in inspect.signature(kind).parameters if hasattr(self, key)})

    def _built_in(self, part: str) -> str | None:
        """Return the name of the chosen built-in part, or None if the user's code replaces it."""
        return str(getattr(self, part))

    def resolve(self, episode_tokens: int) -> None:
        for part, names in PARTS.items():
            if (name := self._built_in(part)) is not None and name not in names:
                raise InputError(f"{unknown(f'algo.{part}', name, names)} Your own is written as module:name.")
        advantage = self._built_in("advantage")
        if self.group_size == 1 and advantage in ("grpo", "rloo", "dr_grpo", "gigpo"):
            raise InputError(
                f"algo.group_size must be at least 2, not 1: {advantage}'s advantage compares the episodes of a task."
            )
        if self._built_in("loss") == "turn_ppo" and advantage in ("reinforce_pp", "ppo"):
            raise InputError(
                f"algo.loss=turn_ppo takes a turn as one action, but algo.advantage={advantage} gives each of its "
                "tokens a different advantage. Use algo.advantage=turn_ppo or rebn."
            )
        # A study's base may hold keys for other algorithms, and those must not change this one's id.
        for key in self.unread_keys().keys() & Composed.__annotations__.keys():
            setattr(self, key, defaults_of(self)[key])
        if self._built_in("average") == "constant":
            self.episode_tokens = self.episode_tokens or episode_tokens

    def unread_keys(self) -> dict[str, str]:
        return super().unread_keys() | {
            key: f"it needs an algorithm that reads it, as with algo.{part}={' or '.join(readers)}"
            for part in PARTS
            for key, readers in _readers_by_key(part).items()
            if self._built_in(part) not in readers and key not in self.own
        }

    def idle_keys(self, groups: int, max_steps: int) -> dict[str, str]:
        idle = super().idle_keys(groups, max_steps)
        if "clip_high" in idle:
            idle["weight_cap"] = idle["clip_high"]
            if self._built_in("loss"):
                idle["loss"] = "a batch has one optimiser step, at which these losses agree. Raise algo.epochs"
        if self.gamma == 1:
            idle["discount"] = "algo.gamma is 1"
        # Never report a parameter of a user's code as idle, since its effect cannot be known.
        return {key: reason for key, reason in idle.items() if key not in self.own}


@dataclass
class ComposedWithKL(Composed):
    """The base of every preset but MM-GRPO, which has no KL penalty."""

    kl: float = setting(0.0, "The coefficient of the KL penalty to the policy that RL started from.", min=0)


@cache
def _readers_by_key(part: str) -> dict[str, list[str]]:
    """Map each key that only some choices of this part read to the names of the choices that read it."""
    readers: dict[str, list[str]] = {}
    for name, kind in PARTS[part].items():
        critic_keys = ("critic", "critic_lr", "value_clip") if kind in VALUE_LOSSES else ()
        for key in (*inspect.signature(kind).parameters, *critic_keys):
            if key in defaults_of(Composed):
                readers.setdefault(key, []).append(name)
    return readers
