"""GEM's games, and reasoning-gym's problems through GEM."""

import importlib.util
import logging
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

from turnlab.envs.adapters.games import Game, GameConfig, GlobalGenerators, faults_of, lines, parse_options
from turnlab.envs.adapters.winning import TOLERANCE, Referee, WinRule
from turnlab.errors import InputError, needs_extra, pip_install
from turnlab.types import Observation, Step

RANDOM_ACTION_DRAWS = 32


@cache
def _gem() -> Any:
    """Import GEM. Unless the root logger has a handler at that time, GEM turns on every library's log."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return importlib.import_module("gem")
    finally:
        logging.root.removeHandler(placeholder)


@dataclass
class GEMConfig(WinRule, GameConfig):
    packages = ("gem-llm",)

    name: str = "gem"

    def registry(self) -> dict[str, Any]:
        registry: dict[str, Any] = _gem().envs.registration.ENV_REGISTRY
        return registry

    def is_reasoning_gym(self) -> bool:
        return self.game_id().startswith("rg:")

    def resolve(self) -> None:
        if not importlib.util.find_spec("gem"):
            if sys.version_info < (3, 12):
                raise InputError(f"env=gem {needs_extra('gem')}")
            raise InputError(
                "env=gem needs gem-llm, which declares an older Python than this one. Use Python 3.11, or try: "
                f"{pip_install()} --ignore-requires-python gem-llm"
            )
        self.require_at_most_one_rule()
        defaults = self.registry()[self.game_id()].kwargs
        if dataset := defaults.get("dataset_name"):
            raise InputError(
                f"{self.task} draws every task from the same rows, so a test would be on training tasks. Read them as "
                f"a data set: env=dataset env.data={dataset} env.prompt={defaults.get('question_key', 'problem')}"
            )
        self.started_game()
        limit = 1 if self.is_reasoning_gym() else (defaults | parse_options(self.options)).get("max_turns")
        self.max_steps = self.max_steps or limit or self.steps_if_unlimited

    def open(self) -> Game:
        return GEMGame(self)

    def supports(self, ability: str) -> bool:
        if ability == "actions":
            return getattr(self.game_class(), "sample_random_action", None) is not _gem().Env.sample_random_action
        return ability == "native_reward"


class GEMGame(Game):
    config: GEMConfig
    _asks_goal = True

    @property
    def instructions(self) -> str:
        if self.config.is_reasoning_gym():  # its graders read only a boxed answer
            return lines(self.config.instructions, "Put your final answer in \\boxed{}.")
        return self.config.instructions

    def begin(self, seed: int) -> Observation:
        config = self.config
        self.seed, self.turns, self.referee = seed, 0, Referee(config)
        if config.is_reasoning_gym():
            # By default GEM picks one of 500 questions, so that every split would have the same ones.
            self.game = game = _gem().make(config.game_id(), size=1, seed=seed)
            if options := parse_options(config.options):
                game.ds = sys.modules["reasoning_gym"].create_dataset(game.name, size=1, seed=seed, **options)
                game.ds_iter, game.reward_fn = iter(game.ds), game.ds.score_answer
            self.goal, info = game.reset()
        else:
            self.game = _gem().make(config.game_id(), **config.checked_options())
            self.goal, info = self.game.reset(seed=seed)
        self.first_suffix = info.get("suffix") or ""
        return Observation(lines(self.goal.rstrip("\n"), self.first_suffix))

    def starting_state(self) -> Any:
        return None if self.config.is_reasoning_gym() else [self.first_suffix, self.game]

    def actions(self) -> list[str]:
        """Sample the game's random actions, with separate generators so that asking for them changes no episode."""
        with GlobalGenerators(1000 * self.seed + self.turns), faults_of(self.config.task):
            return sorted({self.game.sample_random_action() for _ in range(RANDOM_ACTION_DRAWS)})

    def move(self, action: str) -> Step:
        text, reward, terminated, truncated, info = self.game.step(action)
        self.turns += 1
        text = "" if text == importlib.import_module("gem.utils.constants").TERMINAL_STATE else text
        end = self.referee.end(reward, terminated, truncated, info, self._gem_says_won(text, reward))
        shown = text if end else lines(text.rstrip("\n"), info.get("suffix"))
        return Step(Observation(shown), end=end, native_reward=float(reward))

    def _gem_says_won(self, text: str, reward: float) -> bool | None:
        """Return GEM's verdict on a step. Its games give partial rewards, so only their text shows a win."""
        if type(self.game).__module__.startswith("gem.envs.game_env."):
            return text.startswith("Congratulations!")
        return reward >= 1 - TOLERANCE if self.config.is_reasoning_gym() else None
