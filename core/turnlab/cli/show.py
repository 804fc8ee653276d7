"""The verb `show`."""

import itertools
from collections.abc import Iterator

from turnlab.cli.arguments import parse
from turnlab.store.rollouts import TRAIN, StoredEpisode, StoredTurn
from turnlab.study.request import STUDY_OPTIONS
from turnlab.tools.show import SHOW_OPTIONS, Chosen, chosen_episodes


def main(words: list[str]) -> int:
    request = parse(words, *STUDY_OPTIONS, *SHOW_OPTIONS)
    limit, prompts = int(request.number("episodes", whole=True) or 4), request.options.get("prompt") == "true"
    found = chosen_episodes(request)
    for chosen in itertools.islice(found, limit):
        print(*_lines(chosen, prompts), "", sep="\n")
    if next(found, None):
        print("There are more. Raise episodes=, or choose by arm=, seed=, split=, update=, outcome= or task=.")
    return 0


def _lines(chosen: Chosen, prompts: bool) -> Iterator[str]:
    episode = chosen.episode
    where = f"update {episode.update}, group {episode.group}"
    if episode.split != TRAIN:
        where = f"test set '{episode.split}' " + (f"after update {episode.update}" if episode.update else "before RL")
    total = "" if episode.reward is None else f", return {episode.reward:.4g}"
    yield f"=== {chosen.title}; {where}, episode {episode.number}: {episode.end}{total}"
    yield _labelled(f"task {episode.task}", episode.goal)
    for number, turn in enumerate(episode.turns):
        yield from _prompt(episode, number) if prompts else [_labelled(f"{number:2} sees", _seen(turn))]
        if turn.reasoning:
            yield _labelled(" thinks", turn.reasoning)
        paid = [
            f"{name} {value:+z.3g}" for name in ("reward", "advantage") if (value := getattr(turn, name)) is not None
        ]
        yield _labelled("   does", turn.action) + (f"    [{', '.join(paid)}]" if paid else "")
    yield _labelled("   ends", episode.last)


def _seen(turn: StoredTurn) -> str:
    return turn.observation + " [screenshot]" * len(turn.images)


def _prompt(episode: StoredEpisode, number: int) -> list[str]:
    if (prompt := episode.turns[number].prompt) is None:
        why = "no prompt is stored, since the policy reads no text or the run is older. It saw"
        return [_labelled(f"--- turn {number}: {why}", _seen(episode.turns[number]))]
    return [f"--- prompt of turn {number}", f"{prompt}\n--- end of prompt"]


def _labelled(label: str, text: str) -> str:
    return f"{label}: " + text.replace("\n", "\n" + " " * 9)
