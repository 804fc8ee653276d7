"""Runs a game with TextWorld's PDDL engine and grammar, as its `PddlEnv` does, but computes each position once."""

import re
import zlib
from functools import cache, cached_property, lru_cache
from typing import Any

import fast_downward
import textworld.logic
from textworld.envs.pddl.logic import Atom, GameLogic, PddlState
from textworld.generator.game import EntityInfo
from textworld.logic import Placeholder, Proposition, State, Type, Variable

from turnlab.envs.alfworld import games, planner
from turnlab.envs.alfworld.planner import Fact, library
from turnlab.envs.alfworld.searching import searching_command
from turnlab.types import End, Observation, Step, Task, state_name

CACHED_POSITIONS = 2000  # for each game
_NO_RULES = textworld.logic.GameLogic()
_logic = cache(GameLogic)


class _Facts(PddlState):
    """A state for the grammar to query. `PddlState` itself would ground the game twice more."""

    def __init__(self, logic: GameLogic) -> None:
        State.__init__(self, _NO_RULES)
        self._logic = logic


class _Shared(dict[Any, Any]):
    """A dict whose deep copy is shallow. The grammar copies its variables for every word, and never changes one."""

    def __deepcopy__(self, _: Any) -> "_Shared":
        return _Shared(self)


class Game:
    """A grounded game, with the positions that its episodes have reached."""

    def __init__(self, packed: str) -> None:
        grounded = games.unpack(packed)
        self.sas, self.goal = zlib.compress(grounded["sas"].encode(), 1), grounded["goal"]
        self.types, self.parameters = grounded["types"], grounded["parameters"]
        self.logic = _logic(grounded["domain"], grounded["grammar"])
        for name, supertypes in grounded["supertypes"].items():
            if name not in {each.name for each in self.logic.types}:
                self.logic.types.add(Type(name, supertypes))
        self.facts = frozenset(map(tuple, grounded["facts"]))
        self.described = {name.removeprefix("not_") for name in re.findall(r"(\w+)\(", grounded["grammar"])}
        self.names = games.readable({entity for fact in self.facts for entity in fact[1:]})
        self.infos = {entity: EntityInfo(entity, self.types[entity]) for entity in self.names}
        for entity, info in self.infos.items():
            info.name, info.definite, info.indefinite = self.names[entity], "the", "a"
        self.positions: dict[frozenset[Fact], Position] = {}
        self.start = Position(self, frozenset(), (), self.enter(()))

    def command(self, action: str) -> str:
        """Return the command that a player types for a ground action, such as "go to drawer 2"."""
        name, *arguments = action.split()
        template = re.sub(r"\[\{(\w+)\.name \|.*?\}\]", r"{\1}", self.logic.actions[name].template)
        roles = zip(self.parameters[name], arguments, strict=False)
        return str(template.format(**{role: self.names.get(entity) for (role, _), entity in roles}))

    def enter(self, path: tuple[int, ...]) -> Any:
        """Load this game into the engine, which holds one at a time, apply some operators, and return the engine."""
        library().load_sas(zlib.decompress(self.sas))
        for operator in path:
            library().apply_operator(operator, None)
        return library()

    def describe(self, rule: str, changes: frozenset[Fact], action: str = "") -> str:
        """Return the text that a grammar rule generates for the state in which `changes` have been applied."""
        state, (name, *arguments) = _Facts(self.logic), action.split() or [""]
        for predicate, *entities in (
            fact for fact in self.facts_after(changes) if fact[0].removeprefix("not_") in self.described
        ):
            state.add_fact(Proposition(predicate, [Variable(each, self.types[each]) for each in entities]))
        roles = list(zip(self.parameters.get(name, ()), arguments, strict=False))
        context = {
            "state": state,
            "facts": [],
            "variables": _Shared({role: self.infos[entity] for (role, _), entity in roles}),
            "mapping": _Shared({Placeholder(role, kind): Variable(entity, kind) for (role, kind), entity in roles}),
            "entity_infos": self.infos,
        }
        return str(self.logic.grammar.derive(rule, context)).strip()

    def facts_after(self, changes: frozenset[Fact]) -> frozenset[Fact]:
        return self.facts - set(map(_negated, changes)) | changes

    @cached_property
    def opening(self) -> str:
        return self.describe("#intro#", frozenset()).partition("=-")[2].strip()


def _negated(fact: Fact) -> Fact:
    return (fact[0].removeprefix("not_") if fact[0].startswith("not_") else f"not_{fact[0]}", *fact[1:])


class Position:
    """A game state: `changes` are the facts added or negated since the start, and `path` is one way to reach it."""

    def __init__(self, game: Game, changes: frozenset[Fact], path: tuple[int, ...], engine: Any) -> None:
        """Read the state from `engine`, which must have just followed `path`."""
        self.game, self.changes, self.path = game, changes, path
        self.won = bool(engine.check_goal())
        operators = (fast_downward.Operator * engine.get_applicable_operators_count())()
        engine.get_applicable_operators(operators)
        self.moves: dict[str, tuple[str, int, int]] = {}
        for each in operators:
            self.moves.setdefault(game.command(each.name), (each.name, each.id, each.nb_effect_atoms))
        self._after: dict[str, tuple[Position, str]] = {}

    def after(self, command: str) -> tuple["Position", str]:
        """Return the position that a command leads to, and the game's reply."""
        if command not in self.moves:
            return self, "Nothing happens."
        if command in self._after:
            return self._after[command]
        game, changes = self.game, self.changes
        action, operator, count = self.moves[command]
        effects, engine = (Atom * count)(), game.enter(self.path)
        engine.apply_operator(operator, effects)
        for effect in (effect.get_fact(game.types) for effect in effects):
            fact = (effect.name, *effect.names)
            changes = changes - {_negated(fact)} | {fact}
        position = game.positions.get(changes) or Position(game, changes, (*self.path, operator), engine)
        reply = game.describe(game.logic.actions[action.split()[0]].feedback_rule, changes, action)
        if len(game.positions) < CACHED_POSITIONS:
            game.positions[changes], self._after[command] = position, (position, reply)
        return position, reply

    @property
    def true_facts(self) -> list[Fact]:
        return [fact for fact in self.game.facts_after(self.changes) if not fact[0].startswith("not_")]

    @cached_property
    def name(self) -> str:
        return state_name(sorted(self.true_facts))

    @cached_property
    def plan(self) -> list[str]:
        game = self.game
        return list(map(game.command, planner.plan(game.logic.domain, game.goal, self.true_facts, game.types)))


_game = lru_cache(maxsize=512)(Game)


class ALFWorldEnv:
    instructions = "Reply with one game command."

    def __init__(self, searches: bool = False) -> None:
        self._searches = searches

    def reset(self, task: Task) -> Observation:
        game = _game(task.data["game"])
        self._position, self._best = game.start, 0.0
        self._seen: set[str] = set()  # the receptacles whose contents the player has been told
        return Observation(game.opening, state=self._position.name)

    def step(self, action: str) -> Step:
        command = " ".join(action.lower().split())
        self._position, text = self._position.after(command)
        if "you see" in text.lower() and (looked := re.fullmatch(r"(?:go to|open|examine) (.+)", command)):
            self._seen.add(looked[1])
        seen = Observation(text, state=self._position.name)
        if self._position.won:
            return Step(seen, 1.0, End.WON, metrics={"progress": 1.0})
        left, at_start = len(self._position.plan), len(self._position.game.start.plan)
        progress = max(0, at_start - left) / at_start if left and at_start else 0.0
        self._best = max(self._best, progress)
        return Step(seen, progress, metrics={"progress": self._best}, invalid=text == "Nothing happens.")

    def expert(self) -> str:
        if self._searches:
            return searching_command(self._position, self._seen)
        return next(iter(self._position.plan), "look")

    def actions(self) -> list[str]:
        return sorted(self._position.moves)
