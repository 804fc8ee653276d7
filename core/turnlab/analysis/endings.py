"""Sorts test episodes by how they ended, without a judge."""

from collections import Counter
from collections.abc import Mapping, Sequence

from turnlab.store.rollouts import Row, seen_in
from turnlab.types import REASONING, End


def kind_of(episode: Row) -> str:
    """Name the ending of a line of `episodes.jsonl` with a failure's cause, as in "lost: drowned"."""
    end, cause = episode["end"], None if episode["end"] == End.WON else episode.get("outcome")
    if not cause and end in (End.OUT_OF_STEPS, End.OUT_OF_TOKENS):
        if 2 * episode.get("invalid", 0) >= episode["steps"] > 0:
            cause = "invalid actions"
        elif ends_in_loop(episode["messages"]):
            cause = "loop"
    return end.replace("_", " ") + (f": {cause}" if cause else "")


def ends_in_loop(messages: Sequence[Row]) -> bool:
    """Say whether the last turns are one turn three times, or a longer cycle twice, in observations and actions."""
    turns = [
        (seen_in(seen), seen.get("images"), REASONING.sub("", reply["content"], count=1))
        for seen, reply in zip(messages[1::2], messages[2::2], strict=True)
    ]
    tails = ((period, turns[-max(3, 2 * period) :]) for period in range(1, len(turns) // 2 + 1))
    return len(turns) > 2 and any(tail[period:] == tail[:-period] for period, tail in tails)


def counted(evaluations: Mapping[str, Mapping[str, Sequence[Row]]]) -> list[list[str | int]]:
    """Return a test set's rows of `RunResult.endings`, from each task's episodes, which have their `ending`."""
    counts = Counter(
        (when, episode["ending"], episode["steps"])
        for when, tasks in evaluations.items()
        for episodes in tasks.values()
        for episode in episodes
    )
    return [[*key, count] for key, count in sorted(counts.items())]
