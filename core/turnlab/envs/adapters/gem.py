"""GEM's games, and reasoning-gym's problems through it."""

import importlib.util
import logging
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

from turnlab.envs.adapters.games import GameConfig, OwnChance, faults_of, options_in, seed_of, seeded_task
from turnlab.envs.adapters.winning import ROUNDING, Referee, WinRule
from turnlab.errors import InputError, needs_extra, pip_install
from turnlab.types import End, Env, Observation, Step, Task

NO_LIMIT_STEPS = 100  # for a game that draws its limit anew in each episode, or names none
WON = "Congratulations!"  # how each of GEM's own games begins to say so
DRAWS = 32  # of a game's random action, for `actions`


@cache
def _gem() -> Any:
    """On import, GEM would turn on every library's log, unless the root logger has a handler."""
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
        games: dict[str, Any] = _gem().envs.registration.ENV_REGISTRY
        return games

    def is_question(self) -> bool:
        return self.game_id().startswith("rg:")

    def resolve(self) -> None:
        if not importlib.util.find_spec("gem"):
            if sys.version_info < (3, 12):
                raise InputError(f"env=gem {needs_extra('gem')}")
            raise InputError(
                "env=gem needs gem-llm, which declares an older Python than this one. Use Python 3.11, or try: "
                f"{pip_install()} --ignore-requires-python gem-llm"
            )
        if not self.task:
            raise InputError("env=gem needs env.task: an id, such as game:Sudoku-v0-easy or rg:leg_counting.")
        self.named_rule()
        usual = self.registry()[self.game_id()].kwargs
        if rows := usual.get("dataset_name"):
            raise InputError(
                f"{self.task} draws every task from the same rows, so a test would be on training tasks. Read them as "
                f"a data set: env=dataset env.data={rows} env.prompt={usual.get('question_key', 'problem')}"
            )
        try:
            self.begin(OwnChance(0), seed=0)
        except InputError:
            raise
        except Exception as error:  # as for a word list that it lacks
            cause = " ".join(str(error).replace("*", "").split())[:300]
            raise InputError(f"{self.task} cannot start: {type(error).__name__}: {cause}") from error
        limit = 1 if self.is_question() else (usual | options_in(self.options)).get("max_turns")
        self.max_steps = self.max_steps or limit or NO_LIMIT_STEPS

    def begin(self, chance: OwnChance, seed: int) -> tuple[Any, str, str]:
        """A game, its first text, and the suffix to that."""
        with chance.in_place():
            if self.is_question():
                # GEM's own reset picks one of 500 questions, so that every split would have the same ones.
                game = _gem().make(self.game_id(), size=1, seed=seed)
                if options := options_in(self.options):
                    game.ds = sys.modules["reasoning_gym"].create_dataset(game.name, size=1, seed=seed, **options)
                    game.ds_iter, game.reward_fn = iter(game.ds), game.ds.score_answer
                text, info = game.reset()
            else:
                game = _gem().make(self.game_id(), **self.checked_options())
                text, info = game.reset(seed=seed)
        return game, text, info.get("suffix") or ""

    def make_task(self, seed: int) -> Task:
        try:
            game, text, suffix = self.begin(OwnChance(seed), seed)
        except Exception:  # some generators fail on a few seeds; its episodes are then faults, which name the cause
            return seeded_task(self.task, seed, "", seed)
        return seeded_task(self.task, seed, text, None if self.is_question() else [suffix, game])

    def open(self) -> Env:
        return _Adapter(self)

    def supports(self, ability: str) -> bool:
        if ability == "actions":
            return getattr(self.game_class(), "sample_random_action", None) is not _gem().Env.sample_random_action
        return ability == "native_reward"


class _Adapter:
    _asks_goal = True

    def __init__(self, config: GEMConfig) -> None:
        self.config = config
        asks_for_a_box = "Put your final answer in \\boxed{}." * config.is_question()  # or none would be found
        self.instructions = "\n".join(filter(None, [config.instructions, asks_for_a_box]))

    def reset(self, task: Task) -> Observation:
        self.seed, self.turns, self.referee = seed_of(task), 0, Referee(self.config)
        self.chance = OwnChance(self.seed)
        with faults_of(self.config.task):
            self.game, text, suffix = self.config.begin(self.chance, self.seed)
        return _seen(text, suffix)

    def actions(self) -> list[str]:
        """By a generator apart from the game's, so that asking changes no episode."""
        with OwnChance(1000 * self.seed + self.turns).in_place(), faults_of(self.config.task):
            return sorted({self.game.sample_random_action() for _ in range(DRAWS)})

    def step(self, action: str) -> Step:
        with self.chance.in_place(), faults_of(self.config.task):
            text, reward, terminated, truncated, info = self.game.step(action)
        self.turns += 1
        text = "" if text == importlib.import_module("gem.utils.constants").TERMINAL_STATE else text
        won = self.referee.is_won(reward, bool(terminated or truncated), info, self._usual_verdict(text, reward))
        if not (won or terminated or truncated):
            return Step(_seen(text, info.get("suffix") or ""), native_reward=float(reward))
        # A question's only turn is both terminated and truncated.
        end = End.WON if won else End.LOST if terminated else End.OUT_OF_STEPS
        return Step(Observation(text), end=end, native_reward=float(reward))

    def _usual_verdict(self, text: str, reward: float) -> bool | None:
        """Return GEM's own verdict. Its games pay in parts, so a win may earn less than 1, and a loss as much."""
        if type(self.game).__module__.startswith("gem.envs.game_env."):
            return text.startswith(WON)
        return reward >= 1 - ROUNDING if self.config.is_question() else None


def _seen(text: str, suffix: str) -> Observation:
    return Observation("\n".join(filter(None, [text.rstrip("\n"), suffix])))
