"""Scores a policy on tasks, and fails a stage whose score would mostly measure faults or a token limit."""

from collections.abc import Sequence
from statistics import fmean

from turnlab.envs.mix import as_alone
from turnlab.log import warn_in_report
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.judge import Judge
from turnlab.types import End, Episode, Task, rng_for


def evaluate(
    runner: EnvRunner, tasks: Sequence[Task], seed: int, attempts: int = 1, judge: Judge | None = None
) -> list[Episode]:
    """Roll out each task. Its random draws depend on the seed alone, so scores before and after training are paired."""
    # The first attempt has no number in its seed, so it is the same episode however many follow.
    numbers = [(), *((number,) for number in range(1, attempts))]
    own_ids = [(task, as_alone(runner.env, task)[1].id) for task in tasks]
    starts = [(task, rng_for(seed, "eval", own_id, *number)) for task, own_id in own_ids for number in numbers]
    episodes = runner.run_episodes(starts)
    if judge:
        judge.decide(episodes)
    return episodes


def success_rate(episodes: Sequence[Episode]) -> float:
    """Return the share of wins. An episode with a fault counts as a failure."""
    return fmean(episode.success for episode in episodes)


def success_by(tag: str, episodes: Sequence[Episode]) -> dict[str, float]:
    """Return the share of wins for each value of a task tag. Tasks that lack the tag count as `none`."""
    by_value: dict[str, list[Episode]] = {}
    for episode in episodes:
        by_value.setdefault(str(episode.task.tags.get(tag, "none")), []).append(episode)
    return {value: success_rate(own) for value, own in by_value.items()}


def limit_faults(faults: int, episodes: int, limit: float, cause: str | None) -> None:
    """Fail the stage if the environment broke down in more than the share `limit` of the episodes."""
    is_lone_fault = faults == 1 and episodes >= 4 and limit > 0  # one fault in a small test does not show the rate
    if faults > limit * episodes and not is_lone_fault:
        raise RuntimeError(f"{faults} of {episodes} episodes broke down, above env.max_faults={limit:g}. One: {cause}")


def require_few_faults(episodes: Sequence[Episode], limit: float) -> None:
    causes = [episode.fault for episode in episodes if episode.end is End.ENV_FAULT]
    limit_faults(len(causes), len(episodes), limit, next(iter(causes), None))


def limit_cut_off(episodes: Sequence[Episode], limit: float) -> None:
    """Fail the stage if more than the share `limit` of the episodes ran out of tokens before their first action."""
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
        warn_in_report("cut_off", f"before RL, most episodes reached {key} in their first turn, and count as lost.")
