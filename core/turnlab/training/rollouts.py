"""Stores a few whole groups of each update, for people to read. Nothing in training depends on it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.store.files import write_lines
from turnlab.store.rollouts import file_of, packed, seen_in, updates_in
from turnlab.types import Action, Episode, Group, Turn, rng_for

Advantages = Mapping[int, Sequence[float]]  # for each turn, by the `id` of an episode


@dataclass(kw_only=True)
class RolloutLog:
    folder: Path | None  # None in all processes but the first
    seed: int
    episodes: int  # whole groups are taken until there are this many
    image_bytes: float  # for the whole run
    prompts: Callable[[Sequence[Action]], list[str]]
    _written: int = field(default=0, init=False)

    def go_on_from(self, update: int) -> None:
        """Delete the rollouts that were stored after this update, from which the run resumes."""
        if folder := self.folder:
            for later in (stored for stored in updates_in(folder) if stored > update):
                file_of(folder, later).unlink()
            self._written = sum(file_of(folder, stored).stat().st_size for stored in updates_in(folder))

    def choose(self, update: int, groups: Sequence[Group]) -> list[Group]:
        """Choose the groups to store at random, so that they are typical."""
        chosen: list[Group] = []
        for group in rng_for(self.seed, "rollouts", update).sample(groups, len(groups)):
            if self.folder and sum(map(len, chosen)) < self.episodes:
                chosen.append(group)
        return chosen

    def write(self, update: int, groups: Sequence[Group], advantages: Advantages, share_done: float) -> None:
        """Store an update's groups. Omit screenshots while the run has used more than `share_done` of `image_bytes`."""
        if not self.folder or not groups:
            return
        with_images = self._written < self.image_bytes * share_done
        rows = (
            {"group": number} | self._record(episode, advantages.get(id(episode)), with_images)
            for number, group in enumerate(groups)
            for episode in group
        )
        write_lines(path := file_of(self.folder, update), rows, durable=False)
        self._written += path.stat().st_size

    def _record(self, episode: Episode, advantages: Sequence[float] | None, with_images: bool) -> dict[str, Any]:
        """Return an episode as a stored row. It has no advantages if dynamic sampling dropped its group."""
        turns = zip(episode.turns, advantages or [math.nan] * len(episode.turns), strict=True)
        return {
            "task": episode.task.id,
            "goal": episode.task.goal,
            "end": episode.end,
            "outcome": episode._outcome,
            "turns": [_turn(turn, advantage, with_images) for turn, advantage in turns],
            "prompts": packed(self.prompts([turn.action for turn in episode.turns])),
            "last": seen_in(episode.turns[-1].step.observation._message),
        }


def _turn(turn: Turn, advantage: float, with_images: bool) -> dict[str, Any]:
    seen = turn.observation._message
    optional = {"reasoning": turn.action.reasoning, "points": turn.step.points}
    optional |= {"images": seen["images"]} if with_images and "images" in seen else {}
    return {
        "observation": seen_in(seen),
        "action": turn.action.text,
        "reward": float(turn.reward),
        "advantage": advantage if math.isfinite(advantage) else None,
    } | {name: value for name, value in optional.items() if value}
