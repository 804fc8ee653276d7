"""What a stage is given: its config, and its parents' tasks, episodes and models."""

from __future__ import annotations

import dataclasses
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlab.config.run import RunConfig
from turnlab.data.demonstrations import fingerprint, read_chats
from turnlab.data.files import sha256
from turnlab.envs.mix import parts_of
from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.plugins import watching
from turnlab.policies.aux_model import AuxModel
from turnlab.policies.model.out_of_memory import short_of_memory
from turnlab.policies.model.weights import SHIPPED, adapter_rank, is_adapter, model_files
from turnlab.recipes.wge import network_in
from turnlab.rollout.judge import Judge
from turnlab.runtime.world import World
from turnlab.store import snapshots
from turnlab.store.files import read_lines, write_json
from turnlab.store.jobs import CHECKPOINT, SKIPPED, VERDICTS, Job
from turnlab.store.origin import Origin
from turnlab.store.overlap import Overlap, asks, fingerprint_of, questions_of, skipped_by
from turnlab.store.spec import HELD_OUT
from turnlab.types import Chat, Task, TrainablePolicy

if TYPE_CHECKING:
    from turnlab.policies.language import LanguagePolicy
    from turnlab.recipes.wge.policy import NetworkPolicy

StageResult = dict[str, Any]  # what a stage reports; it becomes done.json


class Inputs:
    def __init__(self, job: Job, world: World, cleanup: ExitStack) -> None:
        self.job, self.world, self.cleanup, self.spec = job, world, cleanup, job.spec()
        self.config, self.args = RunConfig.from_sections(self.spec.config), self.spec.args
        if "policy" not in self.spec.config:  # pretraining and merging have no such settings, and need no GPU
            self.config.policy = dataclasses.replace(self.config.policy, device="cpu")
        cleanup.callback(self.config.env.shutdown)
        for env in parts_of(self.config.env).values() if "env" in self.spec.config else ():
            watching.note_packages(env.packages)

    def note_origin(self) -> None:
        """Record all that the stage has depended on so far."""
        if self.world.is_main:
            edits = snapshots.as_dependencies(snapshots.own_edits())
            self.job.note_origin(Origin.of(watching.versions_so_far() | edits))

    def tasks(self, role: str) -> list[Task]:
        return [Task(**row) for parent in self.job.parents(role) for row in read_lines(parent.output)]

    @cached_property
    def _skipped(self) -> set[str]:
        """Return the fingerprints of the tasks to keep out of training. A resumed or remade run keeps its own."""
        if self.job.done or (self.job.files / CHECKPOINT).exists():
            return skipped_by(self.job)
        skipped = Overlap(self.job.path.parent).to_skip(self.job)
        if self.world.is_main:
            write_json(self.job.path / SKIPPED, {"fingerprints": " ".join(sorted(skipped))})
        return skipped

    def is_held_out(self, task: Task) -> bool:
        return bool(self._skipped) and fingerprint_of(vars(task)) in self._skipped

    def training_tasks(self) -> list[Task]:
        fingerprints = Overlap(self.job.path.parent).tasks_of(self.job)
        return [task for task, each in zip(self.tasks("tasks"), fingerprints, strict=True) if each not in self._skipped]

    def _episodes(self, player: Job, held_out: bool) -> list[dict[str, Any]]:
        rows = read_lines(player.output)
        if held_out or not (tasks := Overlap(self.job.path.parent).tasks_of(player)):
            return rows
        attempts = len(rows) // len(tasks)
        return [row for number, row in enumerate(rows) if tasks[number // attempts] not in self._skipped]

    def chats(self, role: str, wins_only: bool = False, held_out: bool = True) -> list[Chat]:
        """Return the parent stages' episodes as chats. With `held_out=False`, leave out those of held-out tasks."""
        rows = (row for parent in self.job.parents(role) for row in self._episodes(parent, held_out))
        return [row["messages"] for row in rows if row["steps"] and (row["success"] or not wins_only)]

    def demonstrations(self) -> list[Chat]:
        chats = self.chats("demos", wins_only=self.config.sft.play == "expert", held_out=False)
        if data := self.config.sft.data:
            own = read_chats(Path(data))
            require_unchanged(data, fingerprint(own), self.args["data"])
            chats += self._without_test_questions(own)
        if not chats:
            raise RuntimeError("the expert won none of the demonstration tasks. Raise env.max_steps.")
        return chats

    def _without_test_questions(self, chats: list[Chat]) -> list[Chat]:
        """Drop the user's demonstrations that ask a validation or test question of a data set."""
        held_out = questions_of(self.job.parents(HELD_OUT))
        kept = [chat for chat in chats if not asks(chat, held_out)] if held_out else chats
        if not kept:
            raise InputError(
                "every conversation in sft.data asks a validation or test question. Give other conversations."
            )
        if len(kept) < len(chats):
            warn_in_report(
                "left_out",
                f"{len(chats) - len(kept)} conversations of sft.data ask held-out questions, and are skipped.",
            )
        return kept

    def chosen_update(self) -> int | None:
        """Return the update whose weights eval.weights chooses, or None for the last."""
        choice = self.config.eval.weights
        return None if choice == "last" else self.job.parents("model")[-1].update_for(choice)

    def _model_folders(self) -> list[Path]:
        parents = self.job.parents("model")
        folders = [parent.output for parent in parents]
        return folders if (update := self.chosen_update()) is None else [*folders[:-1], parents[-1].weights(update)]

    def policy(self, train: bool) -> LanguagePolicy | NetworkPolicy:
        sources = self._model_folders()
        if not network_in(sources[-1] if sources else self.args.get("network") or self.args["base_folder"]):
            return self.model(train)
        from turnlab.recipes.wge.policy import NetworkPolicy

        source = sources[-1] if sources else self.args.get("network") or self._base("base")
        return NetworkPolicy(source, self.args["seed"], self.config.policy.device)

    @short_of_memory("loading the model", "Set policy.dtype=bfloat16 and policy.lora_rank")
    def model(self, train: bool) -> LanguagePolicy:
        """Load the base model or an earlier stage's, with any adapter that a later stage trained."""
        from turnlab.policies.language import LanguagePolicy

        folders, config = self._model_folders(), self.config
        adapter = folders[-1] if folders and is_adapter(folders[-1]) else None  # a run's includes its warm start's
        base = next((folder for folder in folders if not is_adapter(folder)), None) or self._base("base")
        settings = dataclasses.replace(config.policy, lora_rank=adapter_rank(adapter)) if adapter else config.policy
        policy = self.cleanup.enter_context(closing(LanguagePolicy.load(base, settings, config.context, train)))
        if config.sampler.name == "vllm":
            policy.use_vllm(config.sampler)
        if train:
            policy.ready_to_train(self.args["seed"], adapter)
        elif adapter:
            policy.load_adapter(adapter)
        return policy

    def _base(self, role: str) -> Path:
        folder = SHIPPED.get(where := self.spec.folders()[role]) or Path(where)
        require_unchanged(folder, sha256(model_files(folder)), str(self.args.get(role)))
        return folder

    def aux_model(self, role: str, train: bool = False) -> AuxModel | None:
        """Load the judge or the task writer, or return None if this stage has none."""
        if not (config := getattr(self.config, role)).name:
            return None
        trained = [parent.output for parent in self.job.parents(role)]
        folder = trained[0] if trained else None if config.name == "endpoint" else self._base(role)
        model = AuxModel(config, folder, self.config.policy, train)
        model.check_endpoint()
        return model

    def judge(self, train: bool = False) -> Judge | None:
        model = self.aux_model("judge", train)
        return Judge(self.config.judge, model, self.job.path / VERDICTS, self.world) if model else None

    def save(self, policy: TrainablePolicy) -> StageResult:
        """Save the policy's weights as this stage's output, and return their hash and the names of their files."""
        from turnlab.training.weight_sync import save_weights

        save_weights(policy, self.job.output, self.world)
        return {
            "weights_sha256": weights_sha256(self.job.output) if self.world.is_main else "",
            "model_files": sorted(path.name for path in self.job.output.iterdir()),
        }


def weights_sha256(folder: Path) -> str:
    return sha256(sorted(path for path in folder.iterdir() if path.suffix == ".safetensors"))


def require_unchanged(path: str | Path, found: str, planned: str) -> None:
    """Fail the stage if a file no longer has the contents that went into the stage's id."""
    if found != planned:
        raise InputError(f"{path} has changed since this command began. Run the command again.")
