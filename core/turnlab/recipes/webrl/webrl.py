"""WebRL: each turn's log-ratio to the last phase's actor is regressed on its advantage; with replay and a curriculum.

    loss = mean over turns of  (β log(π / π_old) − A)²        log π is the sum over a turn's tokens; A is `by_turn`'s

Paper: Qi et al., arXiv 2411.02337.

Departures:
- This is the paper's loss. Its released code trains another, which binarises the advantage.
- The paper does not give its β, nor say exactly where γ enters A.
- By default the environment says who won, and varies the failed tasks. `judge` and `writer` put models in those
  places, as the paper does.
"""

from dataclasses import dataclass, replace

from turnlab.algorithms.base import Algorithm
from turnlab.algorithms.losses import Loss, Scored, Tokens
from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.settings import setting


@dataclass(frozen=True)
class LogRatioRegression(Loss):
    beta: float

    def __call__(self, tokens: Tokens) -> Scored:
        new, turn = tokens.logprobs, tokens.turn
        lengths = new.new_tensor(tokens.turn_lengths).long()  # [turns]
        logratios = new.new_zeros(len(lengths)).index_add(0, turn, new - tokens.old_logprobs)  # [turns]
        turn_losses = (self.beta * logratios[turn] - tokens.advantages) ** 2  # [tokens]
        losses = turn_losses / lengths[turn]  # a turn's loss is shared out among its tokens
        # The KL term's share of a turn's gradient: near 0 the step is plain REINFORCE, and at 1/2 the two cancel.
        kl_part = (self.beta * logratios[turn]).abs().detach()
        share = kl_part / (kl_part + tokens.advantages.abs()).clamp(min=1e-12)
        return losses, {"clip_share": new.new_zeros(len(new)), "kl_term_share": share}


@dataclass
class WebRL(PhaseConfig):
    name: str = "webrl"
    beta: float = setting(0.1, "The weight β of the log-ratio to the last phase's policy.", above=0)
    replay: str = setting("successes", choices=("none", "successes", "all"))
    curriculum: bool = True

    def build(self) -> Algorithm:
        return replace(super().build(), loss=LogRatioRegression(self.beta))
