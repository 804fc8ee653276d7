"""The settings of the warm start and of the RL loop. Nothing here imports torch."""

from dataclasses import dataclass

from turnlab.settings import setting


@dataclass
class SFTConfig:
    demos: int = setting(0, min=0, identity=False)  # the demonstrations themselves go into ids
    data: str | None = setting(None, identity=False)
    epochs: int = setting(1, min=0)
    lr: float = setting(1e-4, min=0)
    batch_size: int = setting(8, min=1)
    recordings: str | None = setting(None, identity=False)
    play: str = setting("expert", choices=("expert", "aimless"))
    merge_adapter: bool = setting(True, identity=False)  # under LoRA; the stage's arguments say so in its id

    @property
    def given(self) -> bool:
        """Whether there are any demonstrations."""
        return bool(self.demos or self.data or self.recordings)


@dataclass
class TrainConfig:
    updates: int = setting(30, min=0)
    batch_size: int = setting(40, min=1)
    tasks: int = setting(300, min=1)
    validation_tasks: int = setting(64, min=0)
    validate_every: int = setting(10, min=1)
    max_episodes: int | None = setting(None, min=1)
    max_turns: int | None = setting(None, min=1)
    dynamic_sampling: bool = False
    max_draws: int = setting(4, min=1)
    early_steps: int | None = setting(None, min=1)
    early_updates: int = setting(0, min=0)
    checkpoint_seconds: float = setting(30.0, min=0, identity=False)
    processes: int = setting(1, min=1)
    parallel: str = setting("ddp", choices=("ddp", "fsdp"))
    # Null is what suits the sampler. A value that says the same is set to null, so that it gives no other id.
    lockstep: bool | None = None
    max_staleness: int = setting(0, min=0, max=1)
    log_kl: bool = setting(False, identity=False)  # even where the algorithm has no KL term
    stored_episodes: int = setting(8, min=0, identity=False)
    stored_images_mb: float = setting(200.0, min=0, identity=False)
    # These two change no weight. They are in ids, since a run that was stored without them lacks what they keep.
    save_every: int | None = setting(None, min=1)
    save_best: bool = False
    validation_temperature: float | None = setting(None, min=0, identity=False)  # see `stages.rl`
    wandb: str | None = setting(None, identity=False)

    @property
    def most_kept(self) -> int:
        """Sets of weights, besides the last."""
        return (max(self.updates - 1, 0) // self.save_every if self.save_every else 0) + self.save_best
