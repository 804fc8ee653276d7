"""The data that passes between environments, policies and the trainer."""

from __future__ import annotations

import base64
import hashlib
import json
import random
import re
from collections.abc import Awaitable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor, nn

# Messages, each with a `role` and `content`. Observations and replies alternate, even with tools. Optional fields:
# `tools` and `task_follows` on the system message; `feedback`, `results`, `images` (base64) and `dom` on an
# observation; `points` and `weight` on a reply.
Chat = list[dict[str, Any]]
# Matches a reply's reasoning with its markers: up to the closing marker, or all of a reply that never closes it.
REASONING = re.compile(r"\A(?:.*(?:</think>|\[/THINK\])\s*|\s*(?:<think>|\[THINK\]).*)", re.DOTALL)
STAND_INS = ("tiny", "tiny_vision", "tiny_shop", "tiny_alfworld", "tiny_errands")  # the shipped models
NOVICE = "novice"  # the model that is pre-trained on a random policy's episodes
UNTRAINABLE = ("expert", "random", "endpoint")  # the policies that can only be scored


class End(StrEnum):
    """Why an episode stopped. Only `WON` is a success."""

    WON = "won"
    LOST = "lost"
    SUBMITTED = "submitted"  # for a judge to score
    OUT_OF_STEPS = "out_of_steps"
    OUT_OF_TOKENS = "out_of_tokens"
    UNPARSEABLE = "unparseable"
    ENV_FAULT = "env_fault"  # the environment broke down, even on a retry; never trained on


@dataclass(frozen=True)
class Task:
    """One problem, as JSON data from which its environment can set it up."""

    id: str
    goal: str
    data: dict[str, Any] = field(default_factory=dict, repr=False)
    tags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Observation:
    text: str
    images: tuple[bytes, ...] = field(default=(), repr=False)  # PNG files
    feedback: str = ""  # on the last action; it stays in the context when the rest is dropped
    dom: dict[str, Any] | None = field(default=None, repr=False)  # private; see `turnlab.data.dom`
    state: Hashable = field(default=None, repr=False)  # equal for equal states of the world; by default, the text
    # The feedback, or else the text, divided among the tool calls that it answers.
    _results: tuple[str, ...] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.state is None:
            object.__setattr__(self, "state", self.text)
        elif not isinstance(self.state, Hashable):
            raise TypeError(f"an observation's state is text, a number or a tuple, not {type(self.state).__name__}")
        if not isinstance(self.text, str):
            raise TypeError(f"an observation's text must be a str, not {type(self.text).__name__}")
        if not all(isinstance(image, bytes) and image.startswith(b"\x89PNG") for image in self.images):
            raise TypeError("each of an observation's images must be the bytes of a PNG file")

    @cached_property
    def _message(self) -> dict[str, Any]:
        images = [base64.b64encode(image).decode() for image in self.images]
        more = {"feedback": self.feedback, "images": images, "dom": self.dom, "results": list(self._results)}
        return {"role": "user", "content": self.text} | {name: value for name, value in more.items() if value}


@dataclass(frozen=True)
class Step:
    """The environment's response to an action. `rollout.rewards` computes the reward from it."""

    observation: Observation
    progress: float | None = None  # from 0 to 1
    end: End | None = None
    native_reward: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    points: tuple[tuple[int, int], ...] = ()  # where the action pointed on the screen before it, from 0 to 1000
    claims: tuple[tuple[str, str], ...] = ()  # with `SUBMITTED`: references, each with the answer that must match it
    outcome: str | None = field(default=None, kw_only=True)  # the environment's own name for the ending
    invalid: bool = field(default=False, kw_only=True)  # the environment could not carry out the action

    def __post_init__(self) -> None:
        if not isinstance(self.observation, Observation):
            raise TypeError(f"a Step starts with an Observation, not {type(self.observation).__name__}")
        if self.end is not None:
            object.__setattr__(self, "end", End(self.end))  # "won" will do, and True will not
        if self.outcome is not None and not (isinstance(self.outcome, str) and self.outcome.strip()):
            raise TypeError(f"a Step's outcome must be a name, such as 'drowned', not {self.outcome!r}")


@dataclass(frozen=True)
class Action:
    """What a policy did, with all that is needed to score it again exactly."""

    text: str
    context: Sequence[int] = ()  # the ids it was sampled after
    tokens: Sequence[int] = ()  # the ids that were sampled, stop token included
    logprobs: Sequence[float] = ()
    version: int = 0  # how many updates the policy had had
    end: End | None = None  # set where there is no action to give the environment; a fault's cause is `text`
    reasoning: str = ""  # all that it wrote before `text`, which the environment never sees
    images: Sequence[str] = field(default=(), repr=False)  # those that `context` has placeholders for


@dataclass
class Turn:
    observation: Observation
    action: Action
    step: Step
    reward: float = 0.0


@dataclass
class Episode:
    task: Task
    instructions: str = ""
    turns: list[Turn] = field(default_factory=list)
    end: End | None = None
    fault: str | None = None
    verdict: bool | None = None  # a judge's
    model_labelled: bool = False  # the verdict is all that is known of its outcome, and so became its `end`
    _tools: list[dict[str, Any]] = field(default_factory=list, repr=False, kw_only=True)  # their schemas
    _asks_goal: bool = field(default=False, repr=False, kw_only=True)  # the first observation states the goal
    _started: bool = field(default=True, repr=False, kw_only=True)  # `reset` gave an observation
    _lost_reply: bool = field(default=False, repr=False, kw_only=True)  # the policy's server caused the fault

    @property
    def success(self) -> bool:
        return self.end is End.WON

    @property
    def reward(self) -> float:
        return sum(turn.reward for turn in self.turns)

    @property
    def _outcome(self) -> str | None:
        """Return the last name that the environment gave for how the episode ended."""
        return next((turn.step.outcome for turn in reversed(self.turns) if turn.step.outcome), None)

    @property
    def metrics(self) -> dict[str, float]:
        """Return the last value that the environment gave for each metric."""
        return {name: float(value) for turn in self.turns for name, value in turn.step.metrics.items()}

    @classmethod
    def _of_actions(cls, actions: Sequence[Action], rewards: Sequence[float]) -> Episode:
        """Make an episode of stored actions, to train on. Each holds its context, so it needs no observation."""
        blank = Observation("")
        turns = [Turn(blank, action, Step(blank), reward) for action, reward in zip(actions, rewards, strict=True)]
        return cls(Task("", ""), turns=turns)

    def chat(self) -> Chat:
        """Return the episode as messages: the goal as the system message, then each observation and its reply."""
        system = f"{self.instructions}\n{'' if self._asks_goal else self.task.goal}".strip()
        more = {"tools": self._tools, "task_follows": self._asks_goal}
        messages: Chat = [{"role": "system", "content": system} | {name: each for name, each in more.items() if each}]
        for turn in self.turns:
            reply = {"role": "assistant", "content": turn.action.reasoning + turn.action.text}
            messages += [
                dict(turn.observation._message),
                reply | ({"points": turn.step.points} if turn.step.points else {}),
            ]
        return messages


Group = list[Episode]  # episodes of one task, which serve as each other's baseline


@dataclass(eq=False)
class Sample:
    """An episode, with the numbers that learning from it takes.

    Every tensor is [tokens]: the tokens of its actions, in order. Observations are context, and take no part.
    """

    episode: Episode
    num_tokens: int  # the tokens in a forward pass over the episode, context included
    sampler_logprobs: Tensor  # under the model that drew the tokens
    old_logprobs: Tensor  # under the trainer before this update; equals `sampler_logprobs` if the sampler is exact
    ref_logprobs: Tensor = field(init=False)  # under RL's initial policy; `old_logprobs` if no loss reads them
    values: Tensor = field(init=False)  # the critic's, where there is one
    value_targets: Tensor = field(init=False)  # what the critic is trained to predict
    advantages: Tensor = field(init=False)
    weights: Tensor = field(init=False)  # of the tokens' losses, in their average
    trained_turns: list[bool] = field(init=False)  # all of them, except where replay takes only some
    actions: list[Action] = field(init=False)  # the episode's, except in a microbatch that has room for only some

    def __post_init__(self) -> None:
        self.trained_turns = [True] * len(self.episode.turns)
        self.actions = [turn.action for turn in self.episode.turns]

    @property
    def turn_lengths(self) -> list[int]:
        return [len(action.tokens) for action in self.actions]

    @property
    def reward(self) -> float:
        """Return the episode's total reward, rounded so that equal returns reached by different sums are equal."""
        return round(self.episode.reward, 9)

    def spread(self, by_turn: Sequence[float]) -> Tensor:
        """Return a tensor of shape [tokens], in which each turn's value is repeated for each of that turn's tokens."""
        by_token: list[float] = []
        for length, value in zip(self.turn_lengths, by_turn, strict=True):
            by_token += [value] * length
        return self.old_logprobs.new_tensor(by_token)


class Env(Protocol):
    """An environment, of which each instance runs one episode. Either method may be async.

    Optional: `instructions` (text for the policy), `expert()` (the best next action), `actions()` (the valid ones)
    and `close()`; `native_tools`, which `rollout.toolbox` calls; and `thread_safe = True`, with which calls that block
    are each given a thread.
    """

    def reset(self, task: Task) -> Observation | Awaitable[Observation]: ...

    def step(self, action: str) -> Step | Awaitable[Step]: ...


class EnvFault(Exception):
    """Raised by an environment that broke down. The episode is then tried again. Any other exception fails the run."""


@dataclass(frozen=True)
class Truncation:
    """The tokens that may be sampled: the `top_k` likeliest, and of those the fewest that hold `top_p` of the mass."""

    top_k: int | None = None
    top_p: float | None = None

    def given(self) -> dict[str, float]:
        """Return the limits that are set, by the names that vLLM and other servers have for them."""
        return {name: value for name, value in vars(self).items() if value}


@dataclass(eq=False)
class Rollout:
    """An episode in progress, as a policy sees it. It is one object from turn to turn, so a sampler can cache by it."""

    episode: Episode
    env: Env
    rng: random.Random
    observation: Observation = Observation("")
    truncation: Truncation = Truncation()  # the same for all the rollouts of a batch

    def chat(self) -> Chat:
        return [*self.episode.chat(), self.observation._message]

    @property
    def in_play(self) -> bool:
        return self.episode.end is None


class Policy(Protocol):
    """Chooses actions. A policy behind a server also has `concurrency`: how many threads may call `act` at once."""

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        """Return an action for each rollout, drawn with that rollout's generator, so batching changes no episode."""

    def release(self) -> None:
        """Drop whatever was kept between turns: the episodes are over."""


class TrainablePolicy(Policy, Protocol):
    model: Any  # a torch module
    version: int
    exact: bool  # its sampler's log-probabilities are those of `logprobs`
    samples_apart: bool  # its sampler has a separate copy of the weights
    fast: bool  # it reads sequences with no padding
    truncation: Truncation  # what `logprobs` applies, to match the rollouts

    def logprobs(
        self, actions: Sequence[Action], temperature: float, entropy_grad: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability and the entropy at every token of the actions, in order: both [tokens].

        The entropy has a gradient only if asked, since that keeps one more copy of the logits.
        """

    def num_tokens(self, actions: Sequence[Action]) -> int:
        """Return the most tokens that scoring these actions puts through the model."""

    def sequence_turns(self, actions: Sequence[Action]) -> list[int]:
        """Return the number of turns in each of an episode's token sequences. A microbatch may end between those."""

    def prompts(self, actions: Sequence[Action]) -> list[str]:
        """Return the prompt that each action was sampled after, or an empty list if the policy reads no text."""

    def reference(self) -> TrainablePolicy:
        """Return a frozen copy of the policy."""

    def critic(self, own_model: bool = True) -> nn.Module:
        """Make a module that maps actions to a value before each of their tokens: [tokens]."""

    def save(self, folder: Path, trained: dict[str, Tensor] | None = None) -> None:
        """Save the policy to `folder`, with `trained`, if given, in place of the model's trainable weights."""

    def sample_from(self, folder: Path) -> None:
        """Load the weights in `folder` into the sampler."""


def is_learnt(message: dict[str, Any]) -> bool:
    """Say whether a demonstration's message is imitated. A reply with a weight of 0 is only context."""
    return bool(message["role"] == "assistant" and message.get("weight", 1))


def with_reasoning(reasoning: str, action: str) -> str:
    """Join reasoning and an action into one reply, with <think> markers around the reasoning."""
    return f"<think>{reasoning.strip()}</think>{action}" if reasoning.strip() else action


def replies(chat: Chat) -> list[tuple[dict[str, Any], str]]:
    """Return each observation whose reply is imitated, paired with that reply less its reasoning."""
    answered = ((seen, reply) for seen, reply in pairwise(chat) if is_learnt(reply))
    return [(seen, REASONING.sub("", reply["content"], count=1).strip()) for seen, reply in answered]


def json_calls(reply: str) -> Iterator[dict[str, Any]]:
    """Yield the tool calls in a reply, skipping other text. Raise ValueError at one that is not valid JSON."""
    decoder, end = json.JSONDecoder(), 0
    for opening in re.finditer(r'\{\s*"(name|arguments)"', reply):
        if opening.start() >= end:
            try:
                call, end = decoder.raw_decode(reply, opening.start())
            except RecursionError as error:
                raise ValueError("it is nested too deeply") from error
            yield call


def state_name(*facts: object) -> str:
    """Hash facts into a short value for `Observation.state`, which is the same in every process."""
    return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()[:16]


def rng_for(*key: object) -> random.Random:
    """Return a generator seeded from `key`, such as (seed, update, task), so that checkpoints need no random state."""
    return random.Random(hashlib.sha256(repr(key).encode()).digest())
