"""What a stage is to do: the contents of its job.json."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

HELD_OUT = "held_out"  # the role of the validation and test tasks among the parents of a stage that learns


class Arguments(TypedDict, total=False):
    """What a stage is given besides its settings. All are part of its id, but for the folders."""

    seed: int
    seeds: list[int]  # of the tasks to make
    part: str  # the part of a mixture that those tasks are of
    noise: float  # the share of random actions that a scripted player takes
    network: str  # the name of a small network that starts untrained
    asked: int  # the time, so that an endpoint's evaluation is never cached
    adapter: bool  # a warm start's LoRA adapter is not merged
    # Each NAME below is a hash of some contents, and NAME_folder is the folder to read those from.
    base: str
    base_folder: str
    judge: str
    judge_folder: str
    writer: str
    writer_folder: str
    recordings: str
    recordings_folder: str
    data: str  # the file's path is in the settings
    # The tasks and the number of recordings to read.
    tasks: list[str]
    count: int
    # One phase of pretraining.
    mix: dict[str, float]
    updates: int
    lr: float
    batch_size: int
    novice: bool


@dataclass
class Spec:
    kind: str
    config: dict[str, dict[str, Any]]  # every setting of the sections that it reads, defaults included
    args: Arguments
    parents: dict[str, list[str]]  # their ids, by role
    # The rest is no part of its id.
    processes: int = 1  # over which a warm start or a judge is sharded
    study: str | None = None  # these two name a run in TensorBoard and W&B
    arm: str | None = None
    families: list[str] = field(default_factory=list)  # keys shared by runs that differ only in train.updates
    shorter_runs: list[str] = field(default_factory=list)  # whose checkpoints it may carry on from, the longest first
    scratch: str | None = None
    keep: str = "final"

    def made_from(self) -> list[str]:
        """List the parent stages whose output this stage uses: all but the held-out tasks."""
        return [name for role, names in self.parents.items() if role != HELD_OUT for name in names]

    def folders(self) -> dict[str, str]:
        """Return the folders outside the store that the stage reads, by role, such as `base` or `judge`."""
        named = ((name.removesuffix("_folder"), value) for name, value in self.args.items() if name.endswith("_folder"))
        return {role: str(folder) for role, folder in named}
