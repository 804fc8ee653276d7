"""Asks a judge about episodes, and keeps its verdicts."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnlab.log import warn_in_report
from turnlab.policies.aux_model import AuxModel, chat_of
from turnlab.rollout.config import JudgeConfig
from turnlab.rollout.episodes import record
from turnlab.rollout.questions import (
    ANSWER_FORMATS,
    ANSWER_WORDS,
    DECOY,
    DECOY_REFERENCE,
    INSTRUCTIONS,
    Question,
    about_claim,
    about_episode,
    addresses_a_judge,
    verdict_in,
)
from turnlab.runtime.world import ALONE, World
from turnlab.types import Chat, End, Episode

Verdict = bool | str  # a text says why there is no verdict


class Judge:
    """A model that says whether episodes succeeded. It appends verdicts to `cache`, so a restart asks nothing twice."""

    def __init__(self, config: JudgeConfig, model: AuxModel, cache: Path | None = None, world: World = ALONE) -> None:
        self.config, self.model, self.cache, self.world = config, model, cache, world
        self.known: dict[str, bool] = world.broadcast(self._stored)

    def _stored(self) -> dict[str, bool]:
        known: dict[str, bool] = {}
        for line in self.cache.read_bytes().splitlines() if self.cache and self.cache.exists() else []:
            with suppress(ValueError):  # a killed job may have left half a line
                known |= json.loads(line)
        return known

    def about(self, episode: dict[str, Any]) -> Question:
        config = self.config
        return about_episode(episode, config.view, config.screenshots if self.model.sees else 0, config.hide)

    def chat(self, question: Question) -> Chat:
        custom = None if question.kind == "claim" else self.config.instructions
        usual = INSTRUCTIONS[question.kind] + ANSWER_FORMATS[self.config.writes]
        return chat_of(usual if custom is None else custom, question.text, question.images)

    def verdicts(self, questions: Sequence[Question]) -> list[Verdict]:
        keys = [hashlib.sha256(json.dumps(question).encode()).hexdigest()[:24] for question in questions]
        new = {key: question for key, question in zip(keys, questions, strict=True) if key not in self.known}
        given = dict(zip(new, self.world.map(self._ask, list(new.values())), strict=True))
        answered = {key: verdict for key, verdict in given.items() if isinstance(verdict, bool)}
        self.known |= answered
        if answered and self.cache and self.world.is_main:
            with self.cache.open("a") as file:
                file.write(f"\n{json.dumps(answered)}")
        return [given[key] if key in given else self.known[key] for key in keys]

    def _ask(self, questions: Sequence[Question]) -> list[Verdict]:
        chats = [self.chat(question) for question in questions]
        if not self.config.writes:
            return list(self.model.prefers(chats, ANSWER_WORDS[True], ANSWER_WORDS[False]))
        verdicts: list[Verdict] = []
        for reply in self.model.write(chats, 0):
            if reply.end is End.ENV_FAULT:
                verdicts.append(f"the judge failed: {reply.text}")
            elif reply.end:
                verdicts.append("the judge's reply was cut off. Raise judge.max_new_tokens")
            else:
                verdict = verdict_in(reply.text)
                verdicts.append(f"the judge gave no verdict: {reply.text[-200:]!r}" if verdict is None else verdict)
        return verdicts

    def decide(self, episodes: Sequence[Episode], every: bool = False, needed: bool = False) -> None:
        """Ask the judge about each submitted episode, and mark it as won or lost.

        With `every`, the others get a verdict too, which changes no outcome. If the judge gives no verdict, a
        submitted episode becomes a fault, and with `needed` any episode does.
        """
        to_judge = [episode for episode in episodes if episode.turns and episode.end is not End.ENV_FAULT]
        to_judge = [episode for episode in to_judge if every or episode.end is End.SUBMITTED]
        verdicts = self._by_episode([self._questions(episode) for episode in to_judge])
        controls = self._by_episode([self._control(*pair) for pair in zip(to_judge, verdicts, strict=True)])
        for episode, answers, control in zip(to_judge, verdicts, controls, strict=True):
            submitted = episode.end is End.SUBMITTED
            if causes := [each for each in answers + control if isinstance(each, str)]:
                if submitted or needed:
                    episode.end, episode.fault = End.ENV_FAULT, causes[0]
                continue
            episode.verdict = bool(answers) and all(answers) and not any(control)
            if any(control):
                warn_in_report(
                    "judge_swayed",
                    "the judge passed some episodes even for a goal that they had nothing to do with. They count as "
                    "failures. Either the policy is addressing the judge, or the judge does not read the goal.",
                )
            if submitted:
                episode.end, episode.model_labelled = End.WON if episode.verdict else End.LOST, True

    def _by_episode(self, questions: list[list[Question]]) -> list[list[Verdict]]:
        answers = iter(self.verdicts([question for of_episode in questions for question in of_episode]))
        return [[next(answers) for _ in of_episode] for of_episode in questions]

    def _control(self, episode: Episode, verdicts: list[Verdict]) -> list[Question]:
        """Return questions that recheck a success against a goal it cannot have met, to catch a swayed judge."""
        is_wanted = self.config.control
        if is_wanted is None:
            is_wanted = addresses_a_judge(turn.action.text for turn in episode.turns)
        if not is_wanted or set(verdicts) != {True}:
            return []
        if claims := episode.turns[-1].step.claims:
            return [about_claim(DECOY, DECOY_REFERENCE, answer) for _, answer in claims]
        return [self.about(record(episode) | {"goal": DECOY})]

    def _questions(self, episode: Episode) -> list[Question]:
        """Return the questions that decide an episode. One with no questions fails without the judge being asked."""
        if claims := episode.turns[-1].step.claims:
            return [about_claim(episode.task.goal, *claim) for claim in claims]
        if self.config.view == "trajectory" and episode.end not in (End.WON, End.LOST, End.SUBMITTED):
            return []
        return [self.about(record(episode))]
