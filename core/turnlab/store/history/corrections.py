"""The changes to turnlab that altered results, and the stored stages that each one concerns.

To add one, raise `BEHAVIOUR`, give the correction that number, and write its upgrade step in CHANGELOG.md.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass
class StageFacts:
    """The facts about a stage from which a correction decides whether it applies to that stage."""

    kind: str
    sections: Mapping[str, Any]  # the configs that it reads
    base_model: str  # the folder of the weights that its run started from, or the name of a shipped model
    has_former_defaults: bool  # it was planned by `former_settings`, and today's defaults would give another stage
    metrics: Path | None  # the path of its metrics file; None for a stage that has yet to run
    learnt_held_out: Callable[[], bool]

    def setting(self, key: str) -> Any:
        section, _, name = key.partition(".")
        config = self.sections.get(section)
        return config.get(name) if isinstance(config, dict) else getattr(config, name, None)

    def base_model_has(self, pattern: str) -> bool:
        return self.kind in ("sft", "rl", "eval") and _model_files_have(self.base_model, pattern)


@dataclass(frozen=True)
class Correction:
    behaviour: int  # the first value of `BEHAVIOUR` that includes the correction
    says: str
    concerns: Callable[[StageFacts], bool]


def former_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with format 1's defaults added, to find its runs. Format 1 had no model-specific defaults."""
    return ({"env.max_steps": 12} if settings.get("env") == "gymnasium" else {}) | settings


@cache
def _model_files_have(folder: str, pattern: str) -> bool:
    paths = (Path(folder, name) for name in ("config.json", "chat_template.jinja", "tokenizer_config.json"))
    return any(re.search(pattern.encode(), path.read_bytes()) for path in paths if path.is_file())


def _had_faults(stage: StageFacts) -> bool:
    if stage.kind != "rl" or stage.setting("env.name") in ("textworld", "corridor", "ladder"):
        return False
    if not (path := stage.metrics):
        return True
    return path.exists() and bool(re.search(rb'"end_env_fault": [0.]*[1-9]', path.read_bytes()))


def _uses_tools(stage: StageFacts) -> bool:
    return stage.kind != "tasks" and "env" in stage.sections and stage.sections["env"].supports("tools")


def _algorithm_remembers(stage: StageFacts) -> bool:
    remembers = stage.setting("algo._remembers")  # only a user's algorithm has this method
    return bool(remembers and remembers())


def _trains_experts_or_adapter(stage: StageFacts) -> bool:
    has_adapter, has_vllm = bool(stage.setting("policy.lora_rank")), stage.setting("sampler.name") == "vllm"
    has_experts = (has_adapter or has_vllm) and stage.base_model_has(r'"num_(local_)?experts"')
    return has_experts or (has_adapter and has_vllm and stage.base_model_has("qwen3_5"))


CORRECTIONS = (
    Correction(
        2,
        "the defaults suit the model and the environment (learning rates, the length of replies, the step limit, "
        "and a LoRA warm start that is not rounded to bf16)",
        lambda stage: stage.has_former_defaults,
    ),
    Correction(2, "training skips the validation and test tasks", lambda stage: stage.learnt_held_out()),
    Correction(2, "an episode that breaks down is played again, and cannot raise a validation score", _had_faults),
    Correction(
        2,
        "a data set has one split of distinct questions, and its graders read answers as they are written",
        lambda stage: stage.setting("env.name") == "dataset",
    ),
    Correction(
        2,
        "wins and errors in Gymnasium and OpenEnv are no longer guessed, and tasks that start alike count as alike",
        lambda stage: stage.setting("env.name") in ("gymnasium", "openenv"),
    ),
    Correction(2, "an algorithm's class keeps its attributes from one call to the next", _algorithm_remembers),
    Correction(2, "tools get their arguments, and show their results, unchanged", _uses_tools),
    Correction(2, "LoRA and vLLM reach every layer of Qwen3.5 and of mixtures of experts", _trains_experts_or_adapter),
    Correction(
        2, "prompts are trimmed as the chat template trims them", lambda stage: stage.base_model_has(r"\|\s*trim\b")
    ),
)
