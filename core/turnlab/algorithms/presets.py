"""More algorithms that are presets of the three parts. PPO, GRPO, RLOO and MM-GRPO each have a file.

In the formulas, R is an episode's return, A the advantage, and ρ = π / π_old a token's policy ratio.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from turnlab.algorithms.composed import ComposedWithKL
from turnlab.settings import setting


@dataclass
class DAPO(ComposedWithKL):
    """DAPO: GRPO with a higher upper clip, no KL term, dynamic sampling, and a penalty for overlong episodes.

        R    = Σ rewards − clip((n − (L − B)) / B, 0, 1)        for n action tokens, a limit L and a buffer B
        A    = (R − mean R) / (std R + 1e-4)        groups whose returns are all equal are dropped, and others drawn
        loss = mean over tokens of  −min(ρ A, clip(ρ, 0.8, 1.28) A)

    Paper: Yu et al., arXiv 2503.14476.

    Departures:
    - n counts the action tokens of all an episode's turns. L is by default the most that it may have, and B is L / 5.
    - Groups are dropped by their returns, with the penalty, and not by whether they won.
    - A batch has 4 optimiser steps, where the paper's has 16.
    """

    name: str = "dapo"
    minibatches: int = setting(4, min=1)  # with one step, nothing would be clipped
    clip_high: float | None = setting(0.28, min=0)

    other_defaults: ClassVar[dict[str, Any]] = {"train.dynamic_sampling": True, "reward.overlong_buffer": 0.2}


@dataclass
class DrGRPO(ComposedWithKL):
    """Dr. GRPO: GRPO less its two normalisations, which favour easy or hard tasks, and long wrong replies.

        A    = R − mean R        over the episodes of one task
        loss = Σ_tokens −min(ρ A, clip(ρ, 0.8, 1.2) A) / (episodes × L)

    Paper: Liu et al., Understanding R1-Zero-Like Training, arXiv 2503.20783.

    Departure: L is the most action tokens that a whole episode may have, env.max_steps × policy.max_new_tokens.
    """

    name: str = "dr_grpo"
    advantage: str = "dr_grpo"
    average: str = "constant"


@dataclass
class GSPO(ComposedWithKL):
    """GSPO: GRPO's advantage, with one ratio for a whole episode, which is clipped as one.

        s    = exp(mean over the episode's tokens of log π / π_old)
        loss = mean over episodes of  −min(s A, clip(s, 1 − 3e-4, 1 + 4e-4) A)

    Paper: Zheng et al., Group Sequence Policy Optimization, arXiv 2507.18071.

    Departures:
    - The sequence is an episode's action tokens, over all its turns.
    - The paper has no KL term. With `algo.kl`, it is GRPO's, token by token.
    """

    name: str = "gspo"
    loss: str = "gspo"
    average: str = "episodes"
    minibatches: int = setting(4, min=1)
    clip_low: float | None = setting(3e-4, min=0, max=1)
    clip_high: float | None = setting(4e-4, min=0)


@dataclass
class CISPO(ComposedWithKL):
    """CISPO: GRPO's advantage, with the importance weight capped in place of the update being clipped.

        loss = mean over tokens of  −stopgrad(min(ρ, c)) A log π        c = 5

    Paper: MiniMax-M1, arXiv 2506.13585.

    Departures:
    - The cap c is `algo.weight_cap` itself, as in TRL, where the paper writes it as 1 + ε.
    - A batch has 4 optimiser steps, where the paper's has 16.
    - Dynamic sampling and the length penalty are off by default.
    """

    name: str = "cispo"
    loss: str = "cispo"
    minibatches: int = setting(4, min=1)


@dataclass
class GiGPO(ComposedWithKL):
    """GiGPO: an episode's advantage within its group, plus a turn's among all the group's turns from the same state.

        G_t  = r_t + γ G_t+1        by turn
        A_t  = (R − mean R) / F + ω (G_t − mean_S G) / F_S        S: the turns that begin in the same state as this one
        loss = GRPO's

    F is the sample standard deviation + 1e-6, or 1 with `algo.normalise=false`. A turn alone in its state gets 0.

    Paper: Feng et al., Group-in-Group Policy Optimization, arXiv 2505.10978.

    Departures:
    - The mean return is over episodes, as in the paper. Its code takes it over turns, which weights long episodes.
    - The loss is the mean over tokens, and the paper's over turns. An invalid action has no separate penalty.
    """

    name: str = "gigpo"
    advantage: str = "gigpo"
    gamma: float = setting(0.95, min=0, max=1)
    kl: float = setting(0.01, min=0)


@dataclass
class ReinforcePP(ComposedWithKL):
    """REINFORCE++: each token's return to go, with the KL penalty in the reward, whitened over the batch. No critic.

        r    = the turn's reward on its last token, − kl log(π_old / π_ref) on every token
        A_t  = r_t + γ A_t+1;  then whitened over the batch
        loss = mean over tokens of  −min(ρ A, clip(ρ, 1 − low, 1 + high) A)

    Paper: Hu, arXiv 2501.03262.

    Departures:
    - The paper rewards one reply at its end. Here every turn may have a reward, and returns run across turns.
    - Its variant with a group's mean as a baseline is left out, so groups of more than one only repeat a task.
    """

    name: str = "reinforce_pp"
    advantage: str = "reinforce_pp"
    group_size: int = setting(1, min=1)
    kl: float = setting(0.001, min=0)


@dataclass
class ReBN(ComposedWithKL):
    """REINFORCE with return batch normalisation: it needs neither groups nor a critic, and takes a reward on any turn.

        G_t  = r_t + γ G_t+1        by turn
        A_t  = (G_t − mean G) / (std G + 1e-6)        over all the turns of the batch
        loss = mean over tokens of  −min(ρ A, clip(ρ, 0.8, 1.2) A)

    Paper: Liu et al., GEM, arXiv 2510.01051, which has γ = 0.9 or 1.

    Departure: a turn's context is the whole history, unless `context.k` says otherwise.
    """

    name: str = "rebn"
    advantage: str = "rebn"
    group_size: int = setting(1, min=1)
    epochs: int = setting(2, min=1)
    gamma: float = setting(0.9, min=0, max=1)


@dataclass
class TurnPPO(ComposedWithKL):
    """Turn-PPO: PPO in which a whole turn is one action, with one value, one advantage and one ratio.

        A_t    = δ_t + γ λ A_t+1,  with δ_t = r_t + γ V_t+1 − V_t;  V_t is read at the observation's last token
        loss   = mean over episodes of  Σ_turns −min(ρ A, clip(ρ, 0.8, 1.2) A)        ρ = Π_tokens π / π_old
        critic = mean over episodes of  Σ_turns ½ (V − target)², clipped;  the target is V + A

    Paper: Li et al., arXiv 2512.17008.

    Departures:
    - Turns are summed, with no division by an episode's length. Advantages are not whitened.
    - As in `ppo`, nothing is bootstrapped at the step limit, and the critic's head starts at zero.
    """

    name: str = "turn_ppo"
    advantage: str = "turn_ppo"
    loss: str = "turn_ppo"
    average: str = "sum"
    gamma: float = setting(0.99, min=0, max=1)
    lam: float = setting(0.9, min=0, max=1)
