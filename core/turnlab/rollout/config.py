"""The settings of evaluation and of a judge."""

import re
from dataclasses import dataclass
from pathlib import Path

from turnlab.data.files import DataPath
from turnlab.errors import InputError
from turnlab.policies.config import AuxModelConfig
from turnlab.settings import setting


@dataclass
class EvalConfig:
    tasks: int = setting(200, min=1, identity=False)  # the tasks themselves go into ids
    temperature: float = setting(0.4, min=0)
    attempts: int = setting(1, min=1)
    weights: str = "last"  # or best, or an update


@dataclass
class JudgeConfig(AuxModelConfig):
    view: str = setting("trajectory", choices=("trajectory", "outcome"))
    explain: bool = False
    screenshots: int = setting(3, min=0)
    hide: str | None = None
    control: bool | None = None  # by default, where a policy seems to address it
    # The rest are for training it.
    tasks: int = setting(0, min=0, identity=False)  # the episodes themselves go into ids
    attempts: int = setting(1, min=1, identity=False)
    data: str | None = None
    epochs: int = setting(3, min=0)
    lr: float = setting(1e-4, above=0)
    batch_size: int = setting(16, min=1)
    lora_rank: int | None = setting(None, min=1, max=512)
    swap_goals: bool = False

    @property
    def writes(self) -> bool:
        """Or else its verdict is the likelier of YES and NO."""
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
            raise InputError("a judge is trained to answer YES or NO, so it cannot have judge.explain.")
        self.data = DataPath(Path(self.data).expanduser().resolve()) if self.data else None
