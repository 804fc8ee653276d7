"""Coin Collector and Treasure Hunter: TextWorld's own games, with a goal that gives the aim and not the route.

TextWorld's objective lists every move, so a policy that can copy needs no exploration and no memory.
"""

import random
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import textworld
from textworld.challenges.tw_coin_collector import coin_collector
from textworld.challenges.tw_treasure_hunter import treasure_hunter
from textworld.generator import QuestGenerationError, World
from textworld.generator.game import Game, GameProgression

from turnlab.envs.textworld import COIN_COLLECTOR, DISTRACTORS, TREASURE_HUNTER, games
from turnlab.errors import InputError

MAPS = 20  # tried for one Treasure Hunter task
SPARE_SEEDS = 1_000_000  # between those maps' seeds, which so lie past the end of every split


def make(challenge: str, level: int, seed: int, distractors: int = 0) -> Game:
    return _coin_collector(level, seed, distractors) if challenge == COIN_COLLECTOR else _treasure_hunter(level, seed)


def _coin_collector(level: int, seed: int, distractors: int) -> Game:
    def finish(maker: textworld.GameMaker, commands: list[str]) -> None:
        """The generator's last step before it builds the game."""
        rng = random.Random(seed)  # not TextWorld's, so that the map is the same with them as without
        for name in rng.sample(DISTRACTORS, distractors):
            rng.choice(maker.rooms).add(maker.new(type="o", name=name))
        _set_walkthrough(maker, commands)

    with patch.object(textworld.GameMaker, "set_walkthrough", finish):
        game = _generate(coin_collector, COIN_COLLECTOR, level, seed)
    game.objective = "Find the coin and take it."
    game.quests[0].desc = ""  # as in tw-make's games; it would spell out the route
    return game


def _set_walkthrough(maker: textworld.GameMaker, commands: list[str]) -> None:
    """As TextWorld's own method, which compiles the game, for over a second, only to find each command's action."""
    tracker = GameProgression(Game(World.from_facts(maker.facts, maker._kb)), track_quests=False)
    names = {entity.id: entity.name for entity in maker._entities.values()}
    actions = []
    for command in commands:
        actions.append(next(action for action in tracker.valid_actions if action.format_command(names) == command))
        tracker.update(actions[-1])
    (event,) = maker.quests[0].win_events
    event.actions, event.commands = actions, commands


def _treasure_hunter(level: int, seed: int) -> Game:
    """Some maps have no room for a quest of the level's length. Such a seed takes the next of its spare maps."""
    for attempt in range(MAPS):
        with suppress(QuestGenerationError):
            game = _generate(treasure_hunter, TREASURE_HUNTER, level, seed + attempt * SPARE_SEEDS)
            (quest,) = game.quests
            treasure, decoy = (_carried(game, event) for event in (*quest.win_events, *quest.fail_events))
            game.objective = f"Find the {treasure} and take it. Do not take the {decoy}."
            return game
    raise InputError(f"TextWorld finds no Treasure Hunter quest of level {level} for seed {seed}. Lower env.level.")


def _carried(game: Game, event: Any) -> str:
    """The name of the object whose being in the inventory sets off this event."""
    (thing,) = (fact.names[0] for fact in event.condition.preconditions if fact.name == "in" and fact.names[1] == "I")
    return str(game.infos[thing].name)


def _generate(module: Any, challenge: str, level: int, seed: int) -> Game:
    options = textworld.GameOptions()
    options.seeds = seed
    games.rules(None)  # Treasure Hunter also asks for the default rules, which must not come from the patch below
    # The generators would parse their rules again for each game, which takes longer than all the rest.
    with patch.object(module.KnowledgeBase, "load", return_value=games.rules(challenge)):
        return module.make({"level": level}, options)
