"""Gets a policy's trained weights onto disk: at the end of a run, and for a sampler that keeps a copy of its own."""

import shutil
from pathlib import Path

import torch

from turnlab.store.files import replacing
from turnlab.team import Team
from turnlab.types import Learner


def save(policy: Learner, folder: Path, team: Team, dtype: torch.dtype | None = None) -> None:
    """In `dtype`, it is a passing copy."""
    trained = None
    if team.shards or dtype:
        named = policy.model.named_parameters()
        trained = team.whole({name: own.detach().to(dtype or own.dtype) for name, own in named if own.requires_grad})

    def write() -> None:
        with replacing(folder, durable=not dtype) as scratch:
            policy.save(scratch, trained)

    team.follow(write)


class Publisher:
    """vLLM has its own weights. So does any sampler under FSDP, where a process cannot run the model by itself."""

    def __init__(self, policy: Learner, folder: Path, team: Team, dtype: str) -> None:
        self.policy, self.folder, self.team, self.dtype = policy, folder, team, getattr(torch, dtype)
        self.version = None if team.shards and not policy.samples_apart else 0

    def refresh(self) -> None:
        if (self.policy.samples_apart or self.team.shards) and self.version != self.policy.version:
            save(self.policy, self.folder, self.team, self.dtype)
            self.policy.sample_from(self.folder)
            self.version = self.policy.version

    def close(self) -> None:
        if self.team.leads:
            shutil.rmtree(self.folder, ignore_errors=True)
