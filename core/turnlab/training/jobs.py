"""What each kind of stage does, given its folder. Heavy libraries are imported by the stages that need them."""

from __future__ import annotations

import dataclasses
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlab.policies.scripted import ScriptedPolicy
from turnlab.policies.weights import TINY, model_files
from turnlab.settings import InputError
from turnlab.store.files import read_lines, replacing, sha256, write_lines
from turnlab.store.jobs import CHECKPOINT, STOP, Job
from turnlab.training.config import RunConfig
from turnlab.training.demonstrations import fingerprint, read_chats
from turnlab.training.evaluation import evaluate, record, success_rate
from turnlab.types import Chat, Policy, Task

if TYPE_CHECKING:
    from turnlab.policies.language import LanguagePolicy

Args = dict[str, Any]


def run(job: Job) -> dict[str, Any]:
    spec = job.spec()
    result = KINDS[spec["kind"]](job, RunConfig.from_sections(spec["config"]), spec["args"])
    written = job.output.iterdir() if job.output.is_dir() else [job.output]
    return result | {"bytes": sum(path.stat().st_size for path in written)}


def _make_tasks(job: Job, config: RunConfig, args: Args) -> dict[str, Any]:
    write_lines(job.output, (dataclasses.asdict(config.env.make_task(seed)) for seed in args["seeds"]))
    return {"tasks": len(args["seeds"])}


def _play(job: Job, config: RunConfig, args: Args) -> dict[str, Any]:
    policy: Policy = ScriptedPolicy(args["noise"]) if "noise" in args else _load(job, config, args)
    started = time.monotonic()  # without the first job's imports, which would spoil a pilot's estimate
    episodes = evaluate(policy, config, _tasks(job, "tasks"), args["seed"])
    write_lines(job.output, map(record, episodes))
    return {"success": success_rate(episodes), "episodes": len(episodes), "seconds": time.monotonic() - started}


def _sft(job: Job, config: RunConfig, args: Args) -> dict[str, Any]:
    from turnlab.training.warm_start import warm_start

    chats = _chats(job, "demos", wins_only=True)
    if config.sft.data:
        own = read_chats(Path(config.sft.data))
        _unchanged(config.sft.data, fingerprint(own), args["data"])
        chats += own
    if not chats:
        raise RuntimeError("the expert won none of the demonstration tasks. Raise env.max_steps.")
    policy = _load(job, config, args)
    started = time.monotonic()
    loss = warm_start(policy, chats, config.sft, args["seed"])
    return {"loss": loss, "demonstrations": len(chats), "seconds": time.monotonic() - started, **_save(job, policy)}


def _rl(job: Job, config: RunConfig, args: Args) -> dict[str, Any]:
    from turnlab.training.loop import train

    policy = _load(job, config, args)
    tasks, validation = _tasks(job, "tasks"), _tasks(job, "validation")

    def on_update(update: int) -> None:
        job.report_progress(update / config.train.updates)
        if (job.path / STOP).exists():
            raise InputError("its trial was pruned.")

    spec, checkpoint = job.spec(), job.files / CHECKPOINT
    if not checkpoint.exists() and Path(shorter := spec.get("resume_from", checkpoint)).exists():
        with replacing(checkpoint) as scratch:
            shutil.copyfile(shorter, scratch)
    keep = spec.get("keep") == "resumable"
    result = train(policy, config, tasks, validation, args["seed"], job.path, checkpoint, on_update, keep)
    return result | _save(job, policy)


def _pretrain(job: Job, config: RunConfig, args: Args) -> dict[str, Any]:
    from turnlab.training.pretrain import blank_policy, imitate

    plays = [(_chats(job, kind), share) for kind, share in sorted(args["mix"].items())]
    if job.parents("model"):
        policy = _load(job, config, args)
    else:
        policy = blank_policy([chat for chats, _ in plays for chat in chats], config.pretrain, args["seed"])

    def on_update(update: int, loss: float) -> None:
        job.report_progress(update / args["updates"])
        print(f"update {update}: loss {loss:.4f}", flush=True)

    phase = {name: args[name] for name in ("updates", "lr", "batch_size", "seed")}
    imitate(policy, plays, **phase, on_update=on_update)
    return _save(job, policy)


KINDS: dict[str, Callable[[Job, RunConfig, Args], dict[str, Any]]] = {
    "tasks": _make_tasks,
    "demos": _play,
    "eval": _play,
    "sft": _sft,
    "rl": _rl,
    "pretrain": _pretrain,
}


def _tasks(job: Job, role: str) -> list[Task]:
    return [Task(**row) for parent in job.parents(role) for row in read_lines(parent.output)]


def _chats(job: Job, role: str, wins_only: bool = False) -> list[Chat]:
    rows = (row for parent in job.parents(role) for row in read_lines(parent.output))
    return [row["messages"] for row in rows if row["steps"] and (row["success"] or not wins_only)]


def _load(job: Job, config: RunConfig, args: Args) -> LanguagePolicy:
    from turnlab.policies.language import LanguagePolicy

    trained = job.parents("model")
    folder = trained[0].output if trained else TINY if args["base_folder"] == "tiny" else Path(args["base_folder"])
    if not trained:
        _unchanged(folder, sha256(model_files(folder)), args["base"])
    return LanguagePolicy.load(folder, config.policy, config.context)


def _unchanged(path: str | Path, found: str, planned: str) -> None:
    """A stage's id names the contents that were planned with, so its result must not come from others."""
    if found != planned:
        raise InputError(f"{path} has changed since this command began. Run the command again.")


def _save(job: Job, policy: LanguagePolicy) -> dict[str, Any]:
    with replacing(job.output) as scratch:
        policy.save(scratch)
    files = sorted(job.output.iterdir())
    weights = [path for path in files if path.suffix == ".safetensors"]
    return {"weights_sha256": sha256(weights), "model_files": [path.name for path in files]}
