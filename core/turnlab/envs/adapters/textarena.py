"""TextArena's games for one player."""

import importlib.util
from dataclasses import dataclass, field
from typing import Any

from turnlab.envs.adapters.games import GameConfig, OwnChance, faults_of, seed_of, seeded_task
from turnlab.envs.adapters.winning import ROUNDING
from turnlab.errors import InputError, needs_extra
from turnlab.types import End, Env, EnvFault, Observation, Step, Task

NO_LIMIT_STEPS = 100  # for a game that names no limit of its own; but 2048 takes half as many moves as its tile
SCORED_ONLY = ("Set", "Klondike")  # these pay points, of which 1 is no win
OPENING = "Begin."  # the first observation, where a game shows nothing but its rules


@dataclass
class TextArenaConfig(GameConfig):
    packages = ("textarena",)

    name: str = "textarena"
    winning_reward: float | None = None  # a game pays once, at its end
    actions: list[str] = field(default_factory=list)  # for random play: TextArena has no way to list them

    def registry(self) -> dict[str, Any]:
        from textarena.envs.registration import ENV_REGISTRY

        return ENV_REGISTRY

    def resolve(self) -> None:
        if not importlib.util.find_spec("textarena"):
            raise InputError(f"env=textarena {needs_extra('textarena')}")
        if not self.task:
            raise InputError("env=textarena needs env.task: a game's id, such as FrozenLake-v0.")
        family = self.game_id().partition("-")[0]
        if family in SCORED_ONLY and self.winning_reward is None:
            raise InputError(f"{self.task} only counts points. Say how many are a win, in env.winning_reward.")
        self.winning_reward = 1.0 if self.winning_reward is None else self.winning_reward
        game = self._tried()
        limit = getattr(game.state, "max_turns", None)
        # A game ends one move after its limit, and does not count an invalid move that is made good.
        self.max_steps = self.max_steps or (
            2 * (limit + 1) if limit else max(NO_LIMIT_STEPS, getattr(game, "target_tile", 0))
        )

    def _tried(self) -> Any:
        import textarena

        try:
            game = _Game(self, seed=0).game
        except InputError:
            raise
        except Exception as error:  # as for a word list or a key that it lacks, or a second player
            cause = " ".join(str(error).replace("*", "").split())[:300]
            alone = " with one player" * isinstance(error, AssertionError)
            raise InputError(f"{self.task} cannot start{alone}: {type(error).__name__}: {cause}") from error
        if getattr(game.state, "num_players", 1) != 1 or not isinstance(game.state, textarena.State):
            raise InputError(f"{self.task} is not a game for one player.")
        return game

    def make_task(self, seed: int) -> Task:
        try:
            game = _Game(self, seed)
        except Exception:  # some generators fail on a few seeds; its episodes are then faults, which name the cause
            return seeded_task(self.task, seed, "", seed)
        return seeded_task(self.task, seed, game.rules, [game.opening, game.game.state.game_state, game.hidden()])

    def open(self) -> Env:
        return _Adapter(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "actions" and bool(self.actions))

    def require(self, ability: str) -> None:
        if ability == "actions" and not self.actions:
            raise InputError("TextArena does not list a game's actions. For random play, name them in env.actions.")
        super().require(ability)


class _Game:
    """One game, just begun, without the wrappers that would repeat its whole history in every observation."""

    def __init__(self, config: TextArenaConfig, seed: int) -> None:
        import textarena

        self.chance, self._kinds = OwnChance(seed), textarena.ObservationType
        with self.chance.in_place():
            game = textarena.make(config.game_id(), **config.checked_options())
            self.formatters = []  # such as the one that adds missing brackets
            while isinstance(game, textarena.Wrapper):
                self.formatters += [game.action] if isinstance(game, textarena.ActionWrapper) else []
                game = game.env
            game.reset(num_players=1, seed=seed)
            _, messages = game.get_observation()
        self.game, state = game, game.state
        if not hasattr(state, "set_winners"):  # which FifteenPuzzle calls when it is solved
            state.set_winners = lambda player_ids, reason: state.set_outcome(1.0, reason)
        self.rules = "\n".join(text for _, text, kind in messages if kind is self._kinds.PROMPT)
        self.opening = "\n".join(text for _, text, kind in messages if kind is not self._kinds.PROMPT)

    def hidden(self) -> dict[str, Any]:
        """What some games keep beside their state."""
        return {name: value for name, value in vars(self.game).items() if name != "state"}

    def play(self, action: str) -> tuple[str, bool]:
        """What the game says, less its echo of the action; and whether it is over."""
        for formatted in self.formatters:
            action = formatted(action)
        with self.chance.in_place():
            is_over, _ = self.game.step(action)
            _, messages = self.game.get_observation()
        # Some games put the echo's arguments in the wrong order, so that it has no kind.
        said = (
            text
            for _, text, kind in messages
            if isinstance(kind, self._kinds) and kind is not self._kinds.PLAYER_ACTION
        )
        return "\n".join(said), is_over


class _Adapter:
    def __init__(self, config: TextArenaConfig) -> None:
        self.config, self.instructions = config, config.instructions

    def reset(self, task: Task) -> Observation:
        with faults_of(self.config.task):
            self.game = _Game(self.config, seed_of(task))
        return Observation(self.game.opening or OPENING)

    def actions(self) -> list[str]:
        return self.config.actions

    def step(self, action: str) -> Step:
        with faults_of(self.config.task):
            text, is_over = self.game.play(action)
            if not is_over:
                return Step(Observation(text), native_reward=0.0)
            rewards, infos = self.game.game.close()
        reward, info = rewards[0], infos[0]
        if isinstance(reward, str):  # some games swap the reward and the reason of an invalid move
            reward = -1.0 if info["invalid_move"] else None
        if reward is None:
            raise EnvFault(f"{self.config.task} ended with a reward that is no number: {rewards[0]!r:.80}")
        if self.config.task.startswith("Bandit-") and 0 <= reward < 1:  # it pays its regret, which is 0 for a win
            reward = 1 - reward
        # An invalid move is paid for how far the game had come, which can be all the way.
        won = not info["invalid_move"] and reward >= (self.config.winning_reward or 0) - ROUNDING
        seen = Observation("\n".join(filter(None, [text, str(info.get("reason") or "")])))
        metrics = {"invalid_move": float(info["invalid_move"])}
        return Step(seen, end=End.WON if won else End.LOST, native_reward=float(reward), metrics=metrics)
