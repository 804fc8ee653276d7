"""The settings of the warm start and of the RL loop. Nothing here imports torch."""

import math
from dataclasses import dataclass
from typing import Any

from turnlab.algorithms.base import LR_DECAYS
from turnlab.settings import setting
from turnlab.types import Truncation


@dataclass
class SFTConfig:
    # `demos`, `data` and `envs` are not in ids: a stage's arguments and parents hold the demonstrations.
    demos: int = setting(0, "How many tasks the warm start's demonstrations come from.", min=0, identity=False)
    data: str | None = setting(None, "A JSONL file of conversations to imitate; null for none.", identity=False)
    epochs: int = setting(1, "The warm start's epochs; 0 skips it.", min=0)
    lr: float = setting(
        1e-4,
        "The warm start's peak learning rate. A large model has 1e-5, or 1e-4 with LoRA.",
        min=0,
    )
    warmup_share: float = setting(0.0, "The share of the warm start's steps over which its rate rises.", min=0, max=1)
    lr_schedule: str = setting("linear", "How the warm start's learning rate decays.", choices=tuple(LR_DECAYS))
    batch_size: int = setting(8, "The sequences in each optimiser step of the warm start.", min=1)
    recordings: str | None = setting(None, "MiniWoB recordings for DOMNet to imitate; null for none.", identity=False)
    play: str = setting(
        "expert", "Whether the expert or a random policy makes sft.demos.", choices=("expert", "aimless")
    )
    # Once resolved, each entry holds all the settings of one environment.
    envs: list[Any] = setting(
        [], "The `env` settings under which sft.demos are collected, in turn; by default the run's.", identity=False
    )
    merge_adapter: bool = setting(True, "Whether a LoRA warm start is merged into the model before RL.", identity=False)

    @property
    def given(self) -> bool:
        """Say whether there are any demonstrations."""
        return bool(self.demos or self.data or self.recordings)

    def lr_factor(self, done: int, steps: int) -> float:
        """Return the share of the peak learning rate for the next step, when `done` of all the `steps` are done."""
        warmup = math.ceil(round(self.warmup_share * steps, 9))
        if done < warmup:
            return (done + 1) / warmup
        return LR_DECAYS[self.lr_schedule]((done - warmup) / max(steps - warmup, 1))


@dataclass
class TrainConfig:
    updates: int = setting(30, "How many batches RL trains on; 0 scores the start policy alone.", min=0)
    batch_size: int = setting(40, "The episodes in a batch, rounded down to whole groups.", min=1)
    tasks: int = setting(300, "How many distinct tasks are trained on.", min=1)
    validation_tasks: int = setting(64, "How many tasks the validation curve is measured on.", min=0)
    validate_every: int = setting(10, "The updates between validations.", min=1)
    max_episodes: int | None = setting(None, "Ends training after this many episodes; null for no limit.", min=1)
    max_turns: int | None = setting(None, "Ends training after this many environment steps; null for no limit.", min=1)
    dynamic_sampling: bool = setting(False, "Whether groups with equal rewards are dropped, and others drawn.")
    max_draws: int = setting(4, "The most rounds in which dynamic sampling or a curriculum fills a batch.", min=1)
    early_steps: int | None = setting(None, "A lower step limit for the first updates; null for none.", min=1)
    early_updates: int = setting(0, "How many of the first updates use train.early_steps.", min=0)
    top_k: int | None = setting(None, "Training samples from only this many likeliest tokens; null for all.", min=2)
    top_p: float | None = setting(
        None, "Training samples from only the likeliest tokens that hold this mass; null for all.", above=0, max=1
    )
    checkpoint_seconds: float = setting(30.0, "The least time between checkpoints.", min=0, identity=False)
    processes: int = setting(1, "How many processes, one for each GPU, train one run.", min=1)
    parallel: str = setting("ddp", "Whether each process holds the whole model or a shard.", choices=("ddp", "fsdp"))
    # A value that equals the sampler's default is changed to null, so that it gives the same id.
    lockstep: bool | None = setting(
        None,
        "Whether episodes wait for each other at each turn; null for true, except with vLLM, endpoints or OpenEnv.",
    )
    max_staleness: int = setting(0, "With 1, the next batch is sampled while this one is trained on.", min=0, max=1)
    log_kl: bool = setting(False, "Whether KL to the start policy is logged even with no KL penalty.", identity=False)
    stored_episodes: int = setting(8, "How many episodes of each update are stored to be read.", min=0, identity=False)
    stored_images_mb: float = setting(200.0, "The megabytes of screenshots that a run stores.", min=0, identity=False)
    # The next two do not affect training. They are in ids, since a run stored without them lacks the saved weights.
    save_every: int | None = setting(None, "Keeps the weights of every Nth update; null for only the last.", min=1)
    save_best: bool = setting(False, "Whether the weights with the best validation success are kept.")
    validation_temperature: float | None = setting(  # it reaches ids through the `eval` section; see `stages.rl`
        None, "The sampling temperature in validation; null for eval.temperature.", min=0, identity=False
    )
    wandb: str | None = setting(None, "The Weights & Biases project to log to; null for none.", identity=False)

    @property
    def truncation(self) -> Truncation:
        return Truncation(self.top_k, self.top_p)

    @property
    def most_kept(self) -> int:
        """Return the most sets of weights that a run keeps, besides the last."""
        return (max(self.updates - 1, 0) // self.save_every if self.save_every else 0) + self.save_best
