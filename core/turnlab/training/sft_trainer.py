"""Runs TRL's SFTTrainer on sequences that are already tokenised, in one process or sharded over several."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import trl
from datasets import Dataset
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import SequentialSampler
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from turnlab.policies.chat.images import image_inputs
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.sequences import TokenSequence
from turnlab.runtime.world import World
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.config import SFTConfig
from turnlab.training.optimiser import load_adam, trained_weights
from turnlab.types import rng_for


def train(
    policy: LanguagePolicy,
    sequences: Sequence[TokenSequence],
    config: SFTConfig,
    seed: int,
    world: World,
    scratch: str,
    checkpointing: tuple[Path, float] | None,
) -> float:
    """Train the policy in place, from its checkpoint if it has one, and return the mean loss."""
    tokenizer = policy.format.tokenizer
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batches = list(_batches(len(sequences), config, seed))
    at_once = max(1, policy.config.batch_tokens // max(len(sequence.ids) for sequence in sequences))
    passes = math.ceil(len(batches[0]) / world.size / at_once)  # the microbatches of each process in one step

    def rows_from(step: int) -> Dataset:
        """Return a row for each microbatch of each process. The trainer deals the rows out in turn."""
        rows = [share[n::passes] for batch in batches[step:] for n in range(passes) for share in world.shares(batch)]
        return Dataset.from_dict({"sequences": rows})

    def collate(given: list[dict[str, Any]]) -> dict[str, Any]:
        batch = [sequences[index] for row in given for index in row["sequences"]]
        # A process with no share must still join the forward pass, so it reads a sequence that has nothing to learn.
        batch = batch or [TokenSequence(sequences[0].ids, [], sequences[0].images)]
        examples = [{"input_ids": each.ids, "labels": each.labels()} for each in batch]
        inputs = DataCollatorForLanguageModeling(tokenizer.pad_token_id)(examples)
        return {**inputs, **image_inputs(policy.model, inputs["input_ids"], [each.images for each in batch])}

    arguments = trl.SFTConfig(
        output_dir=scratch,
        num_train_epochs=1,
        learning_rate=config.lr,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=passes,
        seed=seed,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        bf16=policy.config.dtype == "bfloat16",
        gradient_checkpointing=False,  # the policy turns it on itself
        use_cpu=policy.model.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # or it would multiply the batch by the GPUs that it sees
    trainer = _Trainer(
        policy.peft or policy.model,
        arguments,
        train_dataset=rows_from(0),
        processing_class=tokenizer,
        data_collator=collate,
    )
    world.shard(policy.model)
    trainer.lr_scheduler = LambdaLR(trainer.create_optimizer(), lambda done: config.lr_factor(done, len(batches)))
    trainer.progress = progress = _Progress(trainer.optimizer, trainer.lr_scheduler, world)
    if checkpointing:
        path, seconds = checkpointing
        trainer.checkpoint = Checkpoint(path, {"sft": progress}, seconds, world)
        trainer.checkpoint.restore()
        trainer.train_dataset = rows_from(len(progress.losses))
    trainer.train()
    return fmean(progress.losses)


def _batches(count: int, config: SFTConfig, seed: int) -> Iterator[list[int]]:
    """Yield the batches of every epoch, in the order that TRL would draw them in one process."""
    for epoch in range(config.epochs):
        order = torch.randperm(count, generator=torch.Generator().manual_seed(seed + epoch))
        yield from (batch.tolist() for batch in order.split(config.batch_size))


@dataclass
class _Progress:
    """The checkpoint of supervised training: the trained weights, Adam's state, the schedule and each step's loss."""

    adam: Any
    schedule: Any
    world: World
    losses: list[float] = field(default_factory=list)

    def state_dict(self) -> dict[str, Any]:
        tensors = self.world.whole({"weights": trained_weights(self.adam), "adam": self.adam.state_dict()})
        return {**tensors, "schedule": self.schedule.state_dict(), "losses": self.losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_adam(self.adam, state["weights"], state["adam"], self.world)
        self.schedule.load_state_dict(state["schedule"])
        self.losses = state["losses"]


class _Trainer(trl.SFTTrainer):
    """TRL's trainer with the sharding and checkpoints of RL. TRL's FSDP needs GPUs, and ours can be tested on CPUs."""

    progress: _Progress
    checkpoint: Checkpoint | None = None
    passes_done = 0

    def training_step(self, *arguments: Any, **options: Any) -> torch.Tensor:
        """Add one microbatch's gradient, and its part of the optimiser step's loss."""
        if self.passes_done % self.args.gradient_accumulation_steps == 0:
            if self.checkpoint and self.passes_done:  # the previous step is complete by now
                self.checkpoint.save_if_due()
            torch.manual_seed(rng_for(self.args.seed, "dropout", len(self.progress.losses)).getrandbits(63))
            self.progress.losses.append(0.0)
        loss: torch.Tensor = super().training_step(*arguments, **options)
        self.progress.losses[-1] += fmean(self.progress.world.gather([loss.item()]))
        self.passes_done += 1
        return loss

    def _get_train_sampler(self, *_: Any) -> Any:
        return SequentialSampler(range(len(self.train_dataset)))

    def _wrap_model(self, model: nn.Module, *_: Any, **__: Any) -> nn.Module:
        return _PassThrough(model) if self.progress.world.shards else model


class _PassThrough(nn.Module):
    """A wrapper that does nothing, so that the trainer does not wrap a sharded model in DDP."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, **inputs: Any) -> Any:
        return self.module(**inputs)
