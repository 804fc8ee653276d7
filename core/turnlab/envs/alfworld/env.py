"""Plays a game with TextWorld's PDDL engine and grammar, as its `PddlEnv` does, but works each position out once."""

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
from turnlab.envs.alfworld.searching import Searcher
from turnlab.types import End, Observation, Step, Task, state_name

POSITIONS = 2000  # kept for each game
_NO_RULES = textworld.logic.GameLogic()
_logic = cache(GameLogic)


class _Facts(PddlState):
    """For the grammar to query. `PddlState` itself would ground the game twice more."""

    def __init__(self, logic: GameLogic) -> None:
        State.__init__(self, _NO_RULES)
        self._logic = logic


class _Shared(dict[Any, Any]):
    """The grammar makes a deep copy of its variables for every word, and never changes one."""

    def __deepcopy__(self, _: Any) -> "_Shared":
        return _Shared(self)


class Game:
    def __init__(self, packed: str) -> None:
        ready = games.unpack(packed)
        self.sas, self.goal = zlib.compress(ready["sas"].encode(), 1), ready["goal"]
        self.types, self.parameters = ready["types"], ready["parameters"]
        self.logic = _logic(ready["domain"], ready["grammar"])
        for name, supertypes in ready["supertypes"].items():
            if name not in {each.name for each in self.logic.types}:
                self.logic.types.add(Type(name, supertypes))
        self.facts = frozenset(map(tuple, ready["facts"]))
        self.told = {name.removeprefix("not_") for name in re.findall(r"(\w+)\(", ready["grammar"])}
        self.names = games.readable({entity for fact in self.facts for entity in fact[1:]})
        self.infos = {entity: EntityInfo(entity, self.types[entity]) for entity in self.names}
        for entity, info in self.infos.items():
            info.name, info.definite, info.indefinite = self.names[entity], "the", "a"
        self.positions: dict[frozenset[Fact], Position] = {}
        self.start = Position(self, frozenset(), ())

    def command(self, action: str) -> str:
        """A template's list is of the one thing that the action names."""
        name, *arguments = action.split()
        template = re.sub(r"\[\{(\w+)\.name \|.*?\}\]", r"{\1}", self.logic.actions[name].template)
        roles = zip(self.parameters[name], arguments, strict=False)
        return str(template.format(**{role: self.names.get(entity) for (role, _), entity in roles}))

    def enter(self, path: tuple[int, ...]) -> Any:
        """The engine holds one game at a time, and is quick to load another."""
        library().load_sas(zlib.decompress(self.sas))
        for operator in path:
            library().apply_operator(operator, None)
        return library()

    def tell(self, rule: str, changes: frozenset[Fact], action: str = "") -> str:
        state, (name, *arguments) = _Facts(self.logic), action.split() or [""]
        for predicate, *entities in (fact for fact in self.now(changes) if fact[0].removeprefix("not_") in self.told):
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

    def now(self, changes: frozenset[Fact]) -> frozenset[Fact]:
        return self.facts - set(map(_negated, changes)) | changes

    @cached_property
    def opening(self) -> str:
        return self.tell("#intro#", frozenset()).partition("=-")[2].strip()


def _negated(fact: Fact) -> Fact:
    return (fact[0].removeprefix("not_") if fact[0].startswith("not_") else f"not_{fact[0]}", *fact[1:])


class Position:
    """`changes` are the effects in force, some of them negative; `path` is one way to bring them about."""

    def __init__(self, game: Game, changes: frozenset[Fact], path: tuple[int, ...]) -> None:
        self.game, self.changes, self.path = game, changes, path
        engine = game.enter(path)
        self.won = bool(engine.check_goal())
        engine.get_applicable_operators(
            operators := (fast_downward.Operator * engine.get_applicable_operators_count())()
        )
        self.moves: dict[str, tuple[str, int, int]] = {}
        for each in operators:
            self.moves.setdefault(game.command(each.name), (each.name, each.id, each.nb_effect_atoms))
        self._after: dict[str, tuple[Position, str]] = {}

    def after(self, command: str) -> tuple["Position", str]:
        if command not in self.moves:
            return self, "Nothing happens."
        if not (known := self._after.get(command)):
            game, (action, operator, count), changes = self.game, self.moves[command], self.changes
            game.enter(self.path).apply_operator(operator, effects := (Atom * count)())
            for effect in (effect.get_fact(game.types) for effect in effects):
                fact = (effect.name, *effect.names)
                changes = changes - {_negated(fact)} | {fact}
            position = game.positions.get(changes) or Position(game, changes, (*self.path, operator))
            known = position, game.tell(game.logic.actions[action.split()[0]].feedback_rule, changes, action)
            if len(game.positions) < POSITIONS:
                game.positions[changes], self._after[command] = position, known
        return known

    @cached_property
    def name(self) -> str:
        return state_name(sorted(fact for fact in self.game.now(self.changes) if not fact[0].startswith("not_")))

    @cached_property
    def plan(self) -> list[str]:
        game = self.game
        facts = (fact for fact in game.now(self.changes) if not fact[0].startswith("not_"))
        return [game.command(action) for action in planner.plan(game.logic.domain, game.goal, facts, game.types)]


_game = lru_cache(maxsize=512)(Game)


class ALFWorldEnv:
    instructions = "Reply with one game command."

    def __init__(self, searches: bool = False) -> None:
        self._searches = searches

    def reset(self, task: Task) -> Observation:
        self._searcher = Searcher()
        self._position = (game := _game(task.data["game"])).start
        self._best = 0.0
        return Observation(game.opening, state=self._position.name)

    def step(self, action: str) -> Step:
        command = " ".join(action.lower().split())
        self._position, text = self._position.after(command)
        self._searcher.notice(command, text)
        seen = Observation(text, state=self._position.name)
        if self._position.won:
            return Step(seen, 1.0, End.WON, metrics={"progress": 1.0})
        left, whole = len(self._position.plan), len(self._position.game.start.plan)
        progress = max(0, whole - left) / whole if left and whole else 0.0
        self._best = max(self._best, progress)
        return Step(seen, progress, metrics={"progress": self._best})

    def expert(self) -> str:
        return self._searcher.command(self._position) if self._searches else next(iter(self._position.plan), "look")

    def actions(self) -> list[str]:
        return sorted(self._position.moves)
