"""TextArena's games for one player."""

import importlib.util
from dataclasses import dataclass
from typing import Any

from turnlab.envs.adapters.games import Game, GameConfig, lines
from turnlab.envs.adapters.winning import TOLERANCE
from turnlab.errors import InputError, needs_extra
from turnlab.settings import setting
from turnlab.types import End, EnvFault, Observation, Step

GAMES_OF_POINTS = ("Set", "Klondike")  # their reward is a number of points, so 1 is not a win


@dataclass
class TextArenaConfig(GameConfig):
    packages = ("textarena",)

    name: str = "textarena"
    winning_reward: float | None = setting(None, "The least final reward that wins; null means 1.")
    actions: list[str] = setting([], "The moves that a random policy chooses from, since TextArena lists none.")

    def registry(self) -> dict[str, Any]:
        from textarena.envs.registration import ENV_REGISTRY

        return ENV_REGISTRY

    def resolve(self) -> None:
        if not importlib.util.find_spec("textarena"):
            raise InputError(f"env=textarena {needs_extra('textarena')}")
        import textarena

        if self.game_id().partition("-")[0] in GAMES_OF_POINTS and self.winning_reward is None:
            raise InputError(f"{self.task} only counts points. Say how many are a win, in env.winning_reward.")
        self.winning_reward = 1.0 if self.winning_reward is None else self.winning_reward
        game = self.started_game()
        if not isinstance(game.state, textarena.State) or game.state.num_players != 1:
            raise InputError(f"{self.task} is not a game for one player. Choose another env.task.")
        if game.state.max_turns:  # a game ends one move after its limit, and does not count a corrected invalid move
            self.max_steps = self.max_steps or 2 * (game.state.max_turns + 1)
        else:  # 2048 takes about half as many moves as its target tile
            self.max_steps = self.max_steps or max(self.steps_if_unlimited, getattr(game, "target_tile", 0))

    def open(self) -> Game:
        return TextArenaGame(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "actions" and bool(self.actions))

    def require(self, ability: str) -> None:
        if ability == "actions" and not self.actions:
            raise InputError("TextArena does not list a game's actions. For a random policy, name them in env.actions.")
        super().require(ability)


class TextArenaGame(Game):
    """An episode of TextArena, without the wrappers that would repeat its whole history in every observation."""

    config: TextArenaConfig

    def begin(self, seed: int) -> Observation:
        import textarena

        self.kinds = textarena.ObservationType
        self.formatters = []  # of actions, such as the one that adds missing brackets
        self.game = textarena.make(self.config.game_id(), **self.config.checked_options())
        while isinstance(self.game, textarena.Wrapper):
            if isinstance(self.game, textarena.ActionWrapper):
                self.formatters.append(self.game.action)
            self.game = self.game.env
        self.game.reset(num_players=1, seed=seed)
        state, messages = self.game.state, self.game.get_observation()[1]
        if not hasattr(state, "set_winners"):  # which FifteenPuzzle calls when it is solved
            state.set_winners = lambda player_ids, reason: state.set_outcome(1.0, reason)
        self.goal = "\n".join(text for _, text, kind in messages if kind is self.kinds.PROMPT)
        self.opening = "\n".join(text for _, text, kind in messages if kind is not self.kinds.PROMPT)
        return Observation(self.opening or "Begin.")

    def starting_state(self) -> Any:
        beside_state = {name: value for name, value in vars(self.game).items() if name != "state"}
        return [self.opening, self.game.state.game_state, beside_state]

    def actions(self) -> list[str]:
        return self.config.actions

    def move(self, action: str) -> Step:
        for formatter in self.formatters:
            action = formatter(action)
        is_over, _ = self.game.step(action)
        # Leave out the echo of the action. Some games swap the echo's arguments, so that it has no kind.
        shown_kinds = [kind for kind in self.kinds if kind is not self.kinds.PLAYER_ACTION]
        text = "\n".join(text for _, text, kind in self.game.get_observation()[1] if kind in shown_kinds)
        if not is_over:
            return Step(Observation(text), native_reward=0.0)

        rewards, infos = self.game.close()
        reward, was_invalid = rewards[0], infos[0]["invalid_move"]
        if isinstance(reward, str) and was_invalid:  # some games swap the reward and the reason of an invalid move
            reward = -1.0
        if isinstance(reward, str | None):
            raise EnvFault(f"{self.config.task} ended with a reward that is not a number: {reward!r:.80}")
        if self.config.task.startswith("Bandit-") and 0 <= reward < 1:  # its reward is the regret, so 0 is a win
            reward = 1 - reward
        # A game that ends on an invalid move is rewarded for its progress, which can be full, but is not a win.
        won = not was_invalid and reward >= (self.config.winning_reward or 0) - TOLERANCE
        observation = Observation(lines(text, str(infos[0].get("reason") or "")))
        metrics, outcome = {"invalid_move": float(was_invalid)}, "invalid move" if was_invalid else None
        return Step(observation, None, End.WON if won else End.LOST, float(reward), metrics, outcome=outcome)
