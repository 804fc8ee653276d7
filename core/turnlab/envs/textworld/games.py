"""Makes the games that `tw-make` would, and stores them without the rules that they all share.

Coin Collector and Treasure Hunter get a goal that gives the aim and not the route. TextWorld's objective lists every
move, so a policy that can copy would need no exploration and no memory.
"""

import json
import random
from contextlib import suppress
from functools import cache
from typing import Any
from unittest.mock import patch

import textworld
from textworld.challenges.tw_coin_collector import coin_collector as tw_coin_collector
from textworld.challenges.tw_simple import simple as tw_simple
from textworld.challenges.tw_treasure_hunter import treasure_hunter as tw_treasure_hunter
from textworld.generator import QuestGenerationError, World, make_game
from textworld.generator.data import KnowledgeBase
from textworld.generator.game import EntityInfo, Game, GameProgression, Quest

from turnlab.envs.textworld import COIN_COLLECTOR, DISTRACTORS, LEVELLED, SIMPLE, TREASURE_HUNTER
from turnlab.errors import InputError
from turnlab.types import End, Observation, Step, Task

GENERATORS = {SIMPLE: tw_simple, COIN_COLLECTOR: tw_coin_collector, TREASURE_HUNTER: tw_treasure_hunter}
MAX_MAPS = 20  # that are tried for one Treasure Hunter task
MAP_SEED_GAP = 1_000_000  # between those maps' seeds, which therefore lie past the end of every split


@cache
def rules(challenge: str | None) -> KnowledgeBase:
    """Parse the rules of a challenge, or the default ones. That takes several times as long as making a game."""
    return KnowledgeBase.load(GENERATORS[challenge].KB_PATH) if challenge else KnowledgeBase.default()


def custom(seed: int, rooms: int, objects: int, quest_length: int, quest_seed: int | None = None) -> Game:
    """Make the game of `tw-make custom`. A `quest_seed` gives another quest on the same map."""
    options = textworld.GameOptions()
    options.kb = rules(None)
    options.seeds = seed
    if quest_seed is not None:
        options.seeds = options.seeds | {"quest": quest_seed}
    options.nb_rooms, options.nb_objects, options.quest_length = rooms, objects, quest_length
    options.chaining.max_breadth = 5  # tw-make's default, which is not GameOptions'
    try:
        return make_game(options)
    except QuestGenerationError as error:
        raise InputError(
            f"TextWorld finds no quest of {quest_length} steps in {rooms} room(s) for seed {seed}. "
            "Raise env.rooms or lower env.quest_length."
        ) from error


def simple(seed: int) -> Game:
    # The game's score is not used, so its reward setting only decides how the quest is tracked.
    return _generate(SIMPLE, seed, rewards="sparse", goal="detailed", test=False)


def coin_collector(seed: int, level: int, distractors: int) -> Game:
    def finish(maker: textworld.GameMaker, commands: list[str]) -> None:
        """Add the distractors, and set the walkthrough. TextWorld's method would compile the game to do that."""
        rng = random.Random(seed)  # not TextWorld's, so that the map is the same with distractors as without
        for name in rng.sample(DISTRACTORS, distractors):
            rng.choice(maker.rooms).add(maker.new(type="o", name=name))
        tracker = GameProgression(Game(World.from_facts(maker.facts, maker._kb)), track_quests=False)
        names = {entity.id: entity.name for entity in maker._entities.values()}
        actions = []
        for command in commands:
            actions.append(next(action for action in tracker.valid_actions if action.format_command(names) == command))
            tracker.update(actions[-1])
        (event,) = maker.quests[0].win_events
        event.actions, event.commands = actions, commands

    with patch.object(textworld.GameMaker, "set_walkthrough", finish):
        game = _generate(COIN_COLLECTOR, seed, level=level)
    game.objective = "Find the coin and take it."
    game.quests[0].desc = ""  # as in tw-make's games; it would spell out the route
    return game


def treasure_hunter(seed: int, level: int) -> Game:
    """Make a Treasure Hunter game. If the seed's map has no room for a quest of the level's length, try other maps."""
    for attempt in range(MAX_MAPS):
        with suppress(QuestGenerationError):
            game = _generate(TREASURE_HUNTER, seed + attempt * MAP_SEED_GAP, level=level)
            (quest,) = game.quests
            treasure, decoy = (_object_taken(game, event) for event in (*quest.win_events, *quest.fail_events))
            game.objective = f"Find the {treasure} and take it. Do not take the {decoy}."
            return game
    raise InputError(f"TextWorld finds no Treasure Hunter quest of level {level} for seed {seed}. Lower env.level.")


def _object_taken(game: Game, event: Any) -> str:
    """Return the name of the object that the player must pick up to trigger this quest event."""
    (thing,) = (fact.names[0] for fact in event.condition.preconditions if fact.name == "in" and fact.names[1] == "I")
    return str(game.infos[thing].name)


def _generate(challenge: str, seed: int, **settings: Any) -> Game:
    options = textworld.GameOptions()
    options.seeds = seed
    rules(None)  # Treasure Hunter also asks for the default rules, which must not come from the patch below
    # The generators would parse their rules again for each game, which takes longer than all the rest.
    with patch.object(KnowledgeBase, "load", return_value=rules(challenge)):
        return GENERATORS[challenge].make(settings, options)


def as_task(name: str, game: Game, challenge: str | None = None) -> Task:
    data = game.serialize()
    stored = json.dumps({key: data[key] for key in ("world", "quests", "infos")}, separators=(",", ":"))
    tags = {"length": str(len(game.walkthrough)), "last_verb": game.walkthrough[-1].split()[0]}
    kind = {"challenge": challenge} if challenge in LEVELLED else {"simple": challenge == SIMPLE}
    return Task(name, game.objective, {"game": stored, **kind}, tags)


def load(goal: str, game: str, challenge: str | None = None, simple: bool = False) -> Game:
    """Rebuild a game from a task's goal and the fields of its data."""
    data = json.loads(game)
    loaded = Game(World.deserialize(data["world"], kb=rules(SIMPLE if simple else challenge)))
    loaded.quests = tuple(Quest.deserialize(quest) for quest in data["quests"])
    loaded.infos.update({name: EntityInfo.deserialize(info) for name, info in data["infos"]})
    loaded.objective = goal
    return loaded


def quest_step(
    observation: Observation, *, won: bool, lost: bool, steps_left: int, steps_at_start: int, invalid: bool
) -> Step:
    """Return a step whose progress is the share of the initial plan that is done. It falls when a move is undone.

    A quest that can no longer be finished is lost at once, though the Z-machine itself would go on.
    """
    if won:
        return Step(observation, 1.0, End.WON)
    if lost or not steps_left:
        return Step(observation, 0.0, End.LOST, outcome=None if lost else "made unwinnable")
    return Step(observation, max(0, steps_at_start - steps_left) / steps_at_start, invalid=invalid)
