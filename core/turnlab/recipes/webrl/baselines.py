"""The baselines that WebRL is compared with. Each turns the advantage of `by_turn` into a weight on log π."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from turnlab.recipes.webrl.by_turn import PhaseConfig, outcome
from turnlab.settings import setting
from turnlab.types import Sample

MAX_AWR_WEIGHT = 20  # as in the paper


@dataclass
class Reinforce(PhaseConfig):
    """REINFORCE with a value baseline: WebRL's advantage, with no KL term to the last phase's actor.

        loss = mean over turns of  −A log π        log π is the sum over a turn's tokens; A is `by_turn`'s

    Paper: Williams (1992). It is the ablation without a KL term in WebRL, arXiv 2411.02337.

    Departures: the advantage is WebRL's, and not the plain return less a baseline. Replay and the curriculum are off by
    default, and that ablation has them on.
    """

    name: str = "reinforce"


@dataclass
class AWR(PhaseConfig):
    """Advantage-weighted regression: every turn is cloned, with the weight exp(A / β).

        loss = mean over turns of  −min(exp(A / β), 20) log π

    Paper: Peng et al., arXiv 1910.00177.

    Departures: A and the critic are WebRL's (see `by_turn`), in place of TD(λ). It learns from the present phase alone,
    unless `algo.replay` is set.
    """

    name: str = "awr"
    beta: float = setting(0.1, "The temperature β in the weight exp(A / β) of each turn.", above=0)

    def turn_advantages(self, samples: Sequence[Sample]) -> list[list[float]]:
        return [[self._weight(advantage) for advantage in turns] for turns in super().turn_advantages(samples)]

    def _weight(self, advantage: float) -> float:
        return math.exp(
            min(advantage / self.beta, math.log(MAX_AWR_WEIGHT))
        )  # capped first, so that it cannot overflow


@dataclass
class DigiRL(PhaseConfig):
    """DigiRL: of the episodes that most beat their task's value, the turns of positive advantage are cloned.

        loss = mean over all turns of  −[A > 0, and its episode is in the top share by R − V(first state)] log π

    Paper: Bai et al., arXiv 2406.11896, as WebRL runs it for a baseline.

    Departures: the paper has a second critic for the value of a task, and here that is the value of its first state.
    A is WebRL's (see `by_turn`). The top share is taken even of a phase in which every episode failed.
    """

    name: str = "digirl"
    top: float = setting(
        0.1, "The share of episodes that DigiRL clones, those that most beat their value.", above=0, max=1
    )

    def turn_advantages(self, samples: Sequence[Sample]) -> list[list[float]]:
        ranked = sorted(samples, key=lambda sample: self.state_values(sample)[0] - outcome(sample))
        count = math.ceil(round(self.top * len(samples), 9))  # rounded, since 0.07 × 100 is a little over 7
        best = set(ranked[:count])
        return [
            [float(sample in best and advantage > 0) for advantage in turns]
            for sample, turns in zip(samples, super().turn_advantages(samples), strict=True)
        ]


@dataclass
class FilteredBC(PhaseConfig):
    """Filtered behaviour cloning: the episodes at or above a percentile of return are cloned.

        loss = mean over turns of  −[R ≥ the percentile, and R > 0] log π

    Paper: it is a baseline of WebRL, arXiv 2411.02337.

    Departure: an episode that earned nothing is never cloned. Or else a policy that seldom wins would clone all of its
    failures.
    """

    name: str = "filtered_bc"
    critic: str | None = setting(None, choices=("model", "head"))  # only a curriculum needs one
    percentile: float = setting(70.0, "The percentile of return from which episodes are cloned.", min=0, max=100)

    def idle_keys(self, groups: int, max_steps: int) -> dict[str, str]:
        idle = super().idle_keys(groups, max_steps) | dict.fromkeys(
            ("gamma", "lam"), "filtered_bc reads only the return"
        )
        if not self.curriculum:
            idle |= dict.fromkeys(("critic", "critic_lr"), "filtered_bc uses a critic only with algo.curriculum")
        return idle

    def turn_advantages(self, samples: Sequence[Sample]) -> list[list[float]]:
        returns = samples[0].old_logprobs.new_tensor([sample.reward for sample in samples])
        cloned = (returns >= returns.quantile(self.percentile / 100)) & (returns > 0)
        return [[float(keep)] * len(sample.episode.turns) for sample, keep in zip(samples, cloned, strict=True)]
