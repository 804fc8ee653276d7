"""The settings of evaluation and of a judge."""

import re
from dataclasses import dataclass
from pathlib import Path

from turnlab.data.files import DataPath
from turnlab.errors import InputError
from turnlab.policies.config import AuxModelConfig
from turnlab.settings import setting
from turnlab.types import Truncation


@dataclass
class EvalConfig:
    tasks: int = setting(200, "How many tasks are scored.", min=1, identity=False)  # the tasks themselves go into ids
    temperature: float = setting(0.4, "The sampling temperature in scoring; 0 is greedy.", min=0)
    top_k: int | None = setting(None, "Scoring samples from only this many likeliest tokens; null for all.", min=1)
    top_p: float | None = setting(
        None, "Scoring samples from only the likeliest tokens that hold this mass; null for all.", above=0, max=1
    )
    attempts: int = setting(1, "How many episodes each scored task gets, for pass@k.", min=1)
    weights: str = setting("last", "Which weights of a run are scored: last, best or the number of an update.")

    @property
    def truncation(self) -> Truncation:
        return Truncation(self.top_k, self.top_p)


@dataclass
class JudgeConfig(AuxModelConfig):
    view: str = setting(
        "trajectory", "Whether the judge sees each step's feedback or only the end.", choices=("trajectory", "outcome")
    )
    explain: bool = setting(False, "Whether the judge writes its reasons before its verdict.")
    screenshots: int = setting(3, "How many of an episode's last screenshots the judge sees.", min=0)
    hide: str | None = setting(None, "A regular expression for text that the judge must not see; null for none.")
    control: bool | None = setting(
        None, "Whether a success is judged again under another goal; null does so if the policy addressed the judge."
    )
    # The rest are for training the judge. The episodes themselves go into ids, so the counts do not.
    tasks: int = setting(0, "How many tasks give episodes to train and audit the judge on.", min=0, identity=False)
    attempts: int = setting(1, "How many episodes each of judge.tasks gets.", min=1, identity=False)
    data: str | None = setting(None, "A JSONL file of labelled episodes to train and audit on; null for none.")
    epochs: int = setting(3, "The epochs of the judge's training; 0 only audits it.", min=0)
    lr: float = setting(
        1e-4, "The learning rate of the judge's training. A large model has 1e-5, or 1e-4 with LoRA.", above=0
    )
    batch_size: int = setting(16, "The episodes in each optimiser step of the judge's training.", min=1)
    lora_rank: int | None = setting(None, "The judge's LoRA rank; null trains all its weights.", min=1, max=512)
    swap_goals: bool = setting(False, "Whether each success is also trained on as a failure at another task's goal.")

    @property
    def writes(self) -> bool:
        """Say whether the judge writes its verdict. If not, the verdict is the likelier of YES and NO."""
        return self.explain or self.name == "endpoint"

    @property
    def learns(self) -> bool:
        return bool((self.tasks or self.data) and self.epochs and self.name != "endpoint")

    def check(self) -> None:
        try:
            re.compile(self.hide or "")
        except re.error as error:
            raise InputError(f"judge.hide is not a regular expression: {error}.") from error
        if self.learns and self.explain:
            raise InputError("a judge is trained to answer only YES or NO, so unset judge.explain to train one.")
        self.data = DataPath(Path(self.data).expanduser().resolve()) if self.data else None
