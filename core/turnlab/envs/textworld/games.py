"""Makes the games that `tw-make` would, and stores them without the rules that they all share."""

import json
from functools import cache

import textworld
from textworld.challenges.tw_coin_collector import coin_collector
from textworld.challenges.tw_simple import simple as tw_simple
from textworld.challenges.tw_treasure_hunter import treasure_hunter
from textworld.generator import QuestGenerationError, World, make_game
from textworld.generator.data import KnowledgeBase
from textworld.generator.game import EntityInfo, Game, Quest

from turnlab.envs.textworld import COIN_COLLECTOR, SIMPLE, TREASURE_HUNTER
from turnlab.errors import InputError
from turnlab.types import Task

RULES = {SIMPLE: tw_simple.KB_PATH, COIN_COLLECTOR: coin_collector.KB_PATH, TREASURE_HUNTER: treasure_hunter.KB_PATH}


@cache
def rules(challenge: str | None) -> KnowledgeBase:
    """Parsing the rules takes several times as long as making a game, so it is done once."""
    return KnowledgeBase.load(RULES[challenge]) if challenge else KnowledgeBase.default()


def custom(seed: int, rooms: int, objects: int, quest_length: int, quest_seed: int | None = None) -> Game:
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
    options = textworld.GameOptions()
    options.seeds = seed
    # The game's own score is not used, so its reward setting only decides how the quest is tracked.
    return tw_simple.make({"rewards": "sparse", "goal": "detailed", "test": False}, options)


def dump(game: Game) -> str:
    data = game.serialize()
    return json.dumps({key: data[key] for key in ("world", "quests", "infos")}, separators=(",", ":"))


def as_task(name: str, game: Game, challenge: str | None = None) -> Task:
    tags = {"length": str(len(game.walkthrough)), "last_verb": game.walkthrough[-1].split()[0]}
    kind = {"challenge": challenge} if challenge in (COIN_COLLECTOR, TREASURE_HUNTER) else {"simple": bool(challenge)}
    return Task(name, game.objective, {"game": dump(game), **kind}, tags)


def load(task: Task) -> Game:
    data = json.loads(task.data["game"])
    challenge = SIMPLE if task.data.get("simple") else task.data.get("challenge")
    game = Game(World.deserialize(data["world"], kb=rules(challenge)))
    game.quests = tuple(Quest.deserialize(quest) for quest in data["quests"])
    game.infos.update({name: EntityInfo.deserialize(info) for name, info in data["infos"]})
    game.objective = task.goal
    return game
