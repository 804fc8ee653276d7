"""An episode as a line of `episodes.jsonl`, and what several of them add up to."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from turnlab.log import warn_in_report
from turnlab.types import End, Episode


def success_rate(episodes: Sequence[Episode]) -> float:
    """Return the share of wins. An episode that broke down is not one, so a fault never raises it."""
    return fmean(episode.success for episode in episodes)


def limit_faults(faults: int, episodes: int, limit: float, cause: str | None) -> None:
    """Fail where the score would say more about the environment's health than about the policy."""
    is_lone_fault = faults == 1 and episodes >= 4 and limit > 0  # which in a small test says nothing of the rate
    if faults > limit * episodes and not is_lone_fault:
        raise RuntimeError(f"{faults} of {episodes} episodes broke down, above env.max_faults={limit:g}. One: {cause}")


def require_few_faults(episodes: Sequence[Episode], limit: float) -> None:
    causes = [episode.fault for episode in episodes if episode.end is End.ENV_FAULT]
    limit_faults(len(causes), len(episodes), limit, next(iter(causes), None))


def limit_cut_off(episodes: Sequence[Episode], limit: float) -> None:
    """Fail where the start policy hardly ever gets to act, so that its score would be that of a limit on tokens."""
    short = [episode for episode in episodes if episode.end is End.OUT_OF_TOKENS]
    no_room = sum(not episode.turns for episode in short)
    cut_off = [episode.turns[0].action for episode in short if episode.turns and episode.turns[0].action.end]
    share = (no_room + len(cut_off)) / len(episodes)
    seen, key = f"{len(cut_off)} of {len(episodes)} first replies were cut off", "policy.max_new_tokens"
    if no_room > len(cut_off):
        seen, key = f"in {no_room} of {len(episodes)} episodes the first prompt left no room", "context.max_tokens"
    if share > limit:
        raise RuntimeError(f"{seen}. Raise {key}; or, to count them as lost, set env.max_cut_off=1.")
    if share > 0.5:
        warn_in_report("cut_off", f"before RL, most episodes met {key} in their first turn, and count as lost.")


def record(episode: Episode) -> dict[str, Any]:
    return {
        "task": episode.task.id,
        "goal": episode.task.goal,
        "end": episode.end,
        "success": episode.success,
        **({"model_labelled": True} if episode.model_labelled else {}),
        "steps": len(episode.turns),
        "fault": episode.fault,
        **({"started": episode._started} if episode.end is End.ENV_FAULT else {}),
        "tags": episode.task.tags,
        "metrics": episode.metrics,
        "messages": episode.chat(),
        "last": episode.turns[-1].step.observation._message if episode.turns else None,
    }
