"""An algorithm whose three parts are chosen by keys. A preset, such as GRPO, only sets their defaults."""

from dataclasses import dataclass
from typing import ClassVar

from turnlab.algorithms import advantages, losses, turn_advantages
from turnlab.algorithms.base import AlgoConfig, Algorithm, Critic
from turnlab.errors import InputError, unknown
from turnlab.settings import defaults_of, setting

CRITIC = ("critic", "critic_lr", "value_clip")
CLIP = ("clip_low", "clip_high")
PARTS: dict[str, dict[str, tuple[str, ...]]] = {  # the built-in ones, each with the keys that it reads
    "advantage": {
        "grpo": (),
        "rloo": (),
        "dr_grpo": (),
        "gigpo": ("gamma", "step_weight", "normalise"),
        "rebn": ("gamma",),
        "reinforce_pp": ("gamma", "discount"),
        "ppo": ("gamma", "discount", "lam", *CRITIC),
        "turn_ppo": ("gamma", "lam", *CRITIC),
    },
    "loss": {"clipped": CLIP, "gspo": CLIP, "turn_ppo": CLIP, "cispo": ("weight_cap",)},
    "average": {"tokens": (), "turns": ("turns",), "episodes": (), "sum": (), "constant": ("episode_tokens",)},
}
IN_GROUPS = ("grpo", "rloo", "dr_grpo", "gigpo")
BY_TOKEN = ("reinforce_pp", "ppo")
KL_IN_REWARD = ("rloo", *BY_TOKEN)


@dataclass
class Composed(AlgoConfig):
    advantage: str = "grpo"
    loss: str = "clipped"
    average: str = "tokens"

    gamma: float = setting(1.0, min=0, max=1)
    discount: str = setting("token", choices=("token", "turn"))
    lam: float = setting(1.0, min=0, max=1)
    critic: str = setting("model", choices=("model", "head"))
    critic_lr: float = setting(1e-3, min=0)
    value_clip: float = setting(0.5, above=0)
    step_weight: float = setting(1.0, min=0)
    normalise: bool = True
    weight_cap: float = setting(5.0, min=1)
    turns: str = setting("sum", choices=("sum", "mean"))
    episode_tokens: int | None = setting(None, min=1)

    own: ClassVar[tuple[str, ...]] = ()  # the keys that are parameters of a user's code
    _epsilon: ClassVar[float] = 1e-4

    def build(self) -> Algorithm:
        advantage, critic = self._built_in("advantage"), None
        if advantage in ("ppo", "turn_ppo"):
            value_loss = losses.ClippedValueLoss if advantage == "ppo" else losses.ClippedTurnValueLoss
            critic = Critic(self.critic == "model", self.critic_lr, value_loss(self.value_clip))
        kl = 0.0 if advantage in KL_IN_REWARD else self._kl()
        return Algorithm(self._advantage(), self._loss(), self._average(), critic, kl)

    def _advantage(self) -> advantages.Advantage:
        by_turn = self.discount == "turn"
        return {
            "grpo": advantages.GroupNormalised(self._epsilon),
            "rloo": advantages.LeaveOneOut(self._kl()),
            "dr_grpo": advantages.GroupCentred(),
            "gigpo": turn_advantages.GroupInGroup(self.gamma, self.step_weight, self.normalise),
            "rebn": turn_advantages.BatchNormalised(self.gamma),
            "reinforce_pp": advantages.ReturnToGo(self._kl(), self.gamma, by_turn),
            "ppo": advantages.GAE(self._kl(), self.gamma, self.lam, by_turn),
            "turn_ppo": turn_advantages.TurnGAE(self.gamma, self.lam),
        }[self.advantage]

    def _loss(self) -> losses.Loss:
        return {
            "clipped": losses.ClippedSurrogate(self.clip_low, self.clip_high),
            "gspo": losses.ClippedByEpisode(self.clip_low, self.clip_high),
            "turn_ppo": losses.ClippedByTurn(self.clip_low, self.clip_high),
            "cispo": losses.CappedWeight(self.weight_cap),
        }[self.loss]

    def _average(self) -> losses.Average:
        return {
            "tokens": losses.OverTokens(),
            "turns": losses.WithinTurns(mean_over_turns=self.turns == "mean"),
            "episodes": losses.WithinEpisodes(),
            "sum": losses.OverEpisodes(),
            "constant": losses.OverConstant(self.episode_tokens or 1),
        }[self.average]

    def _kl(self) -> float:
        return getattr(self, "kl", 0.0)  # MM-GRPO has no such key

    def _built_in(self, part: str) -> str | None:
        """Its name, unless the user's code has taken its place."""
        return str(getattr(self, part))

    def resolve(self, episode_tokens: int) -> None:
        for part, names in PARTS.items():
            if (name := self._built_in(part)) is not None and name not in names:
                raise InputError(f"{unknown(f'algo.{part}', name, names)} Your own is written as module:name.")
        advantage = self._built_in("advantage")
        if self.group_size == 1 and advantage in IN_GROUPS:
            raise InputError(
                f"algo.group_size must be at least 2, not 1: {advantage}'s advantage compares the episodes of a task."
            )
        if self._built_in("loss") == "turn_ppo" and advantage in BY_TOKEN:
            raise InputError(
                f"algo.loss=turn_ppo takes a turn as one action, and algo.advantage={advantage} gives each of its "
                "tokens another number. Use algo.advantage=turn_ppo or rebn."
            )
        # A study's base may hold keys for other algorithms, and those must not change this one's id.
        for key in self.unread_keys().keys() & Composed.__annotations__.keys():
            setattr(self, key, defaults_of(self)[key])
        if self._built_in("average") == "constant":
            self.episode_tokens = self.episode_tokens or episode_tokens

    def unread_keys(self) -> dict[str, str]:
        unread = {}
        for part, names in PARTS.items():
            for key in {key for keys in names.values() for key in keys} - {*names.get(self._built_in(part) or "", ())}:
                readers = " or ".join(name for name in names if key in names[name])
                unread[key] = f"it needs an algorithm that reads it, as with algo.{part}={readers}"
        return {key: reason for key, reason in unread.items() if key not in self.own}

    def idle_keys(self, groups: int) -> dict[str, str]:
        """What a user's code does with its own parameters cannot be known."""
        idle = super().idle_keys(groups)
        if "clip_high" in idle:
            idle["weight_cap"] = idle["clip_high"]
            if self._built_in("loss"):
                idle["loss"] = "a batch has one optimiser step, at which these losses agree. Raise algo.epochs"
        if self.gamma == 1:
            idle["discount"] = "algo.gamma is 1"
        return {key: reason for key, reason in idle.items() if key not in self.own}
