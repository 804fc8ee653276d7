"""TextWorld's transitions, memoised: a position that two episodes reach, by any routes, is computed once."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Any

from textworld.generator.game import EventProgression, GameProgression, QuestProgression
from textworld.logic import Action

from turnlab.envs.textworld import games
from turnlab.types import state_name

CACHED_GAMES, CACHED_POSITIONS = 640, 8192  # they take about 100 MB; the default study's games fit


class Position:
    """A state of the world and of the quests. Its tracker is never changed."""

    def __init__(self, tracker: GameProgression, names: dict[str, str]) -> None:
        self.tracker, self.names = tracker, names
        self.won, self.lost = tracker.completed, tracker.failed
        events = [event for quest in tracker.quest_progressions for event in quest.win_events + quest.fail_events]
        self._key = (id(tracker.game), frozenset(tracker.state.facts), *map(_event_key, events))
        self._hash = hash(self._key)
        self._commands: dict[str, dict[str, Action]] = {}

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Position) and other._key == self._key

    def commands(self, verb: str = "") -> dict[str, Action]:
        """Return the valid commands that start with `verb`. Finding them is slow, so only those rules are tried."""
        kb, state = self.tracker.game.kb, self.tracker.state
        if verb not in self._commands:
            rules = [rule for rule in kb.rules.values() if rule.command_template.startswith(verb)]
            if not rules:  # a policy can write any word, so these are not cached
                return {}
            relations = {fact.name for fact in state.facts}  # to skip the many rules that need an absent relation
            rules = [rule for rule in rules if all(needed.name in relations for needed in rule.preconditions)]
            valid = state.all_applicable_actions(rules, kb.types.constants_mapping)
            self._commands[verb] = {action.format_command(self.names): action for action in valid}
        return self._commands[verb]

    @cached_property
    def plan(self) -> list[str]:
        return [action.format_command(self.names) for action in self.tracker.winning_policy or ()]

    @cached_property
    def facts(self) -> list[tuple[str, ...]]:
        return sorted((fact.name, *fact.names) for fact in self.tracker.state.facts)

    @cached_property
    def name(self) -> str:
        return state_name(self.facts)

    def after(self, action: Action) -> Position:
        return _after(self, action) if action.added or action.removed else self


@lru_cache(maxsize=CACHED_POSITIONS)
def _after(position: Position, action: Action) -> Position:
    """Copy and update the tracker as `GameProgression` would, but without listing all valid actions each time."""
    tracker = copy.copy(position.tracker)
    tracker.state = tracker.state.apply_on_copy(action)
    tracker.quest_progressions = [_copied(quest) for quest in tracker.quest_progressions]
    for quest in tracker.quest_progressions:
        quest.update(action, tracker.state)
    return _first_equal(Position(tracker, position.names))


@lru_cache(maxsize=CACHED_POSITIONS)
def _first_equal(position: Position) -> Position:
    """Return the first equal position that was seen, so that equal positions share one cache of transitions."""
    return position


def _copied(quest: QuestProgression) -> QuestProgression:
    quest = copy.copy(quest)
    quest.win_events = list(map(copy.copy, quest.win_events))
    quest.fail_events = list(map(copy.copy, quest.fail_events))
    for event in quest.win_events + quest.fail_events:
        event._tree = event._tree.copy()
    return quest


def _event_key(event: EventProgression) -> Hashable:
    """Return a hashable key for a quest event's progress, including which nodes of its tree share an element."""
    numbers: dict[int, int] = {}

    def element(part: Any) -> Hashable:
        return part and (numbers.setdefault(id(part), len(numbers)), part.action, element(part.parent))

    def node(part: Any) -> Hashable:
        return element(part.element), *map(node, part.children)

    return event.triggered, event.untriggerable, event._policy, *map(node, event._tree.roots)


@lru_cache(maxsize=CACHED_GAMES)
def opening(goal: str, **data: Any) -> Position:
    """Return the first position of a task, from its goal and the fields of its data."""
    game = games.load(goal, **data)
    return _first_equal(Position(GameProgression(game), {name: info.name for name, info in game.infos.items()}))
