"""What each kind of stage does, given its folder. Heavy libraries are imported by the stages that need them."""

from __future__ import annotations

import dataclasses
import gc
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlab.policies.networks import network_in
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.policies.weights import SHIPPED, adapter_rank, is_adapter, model_files
from turnlab.settings import DataPath, InputError
from turnlab.store.files import read_lines, replacing, sha256, write_json, write_lines
from turnlab.store.jobs import CHECKPOINT, JUDGE, STOP, VERDICTS, Job
from turnlab.training.config import RunConfig
from turnlab.training.demonstrations import fingerprint, read_chats
from turnlab.training.evaluation import evaluate
from turnlab.training.helpers import Helper
from turnlab.training.judging import Judge
from turnlab.training.labelled import audit, divided, has_label, read_labelled, teach
from turnlab.training.memory import short_of_memory
from turnlab.training.records import limit_faults, record, success_rate
from turnlab.training.team import ALONE, Team
from turnlab.types import Chat, Learner, Policy, Task

if TYPE_CHECKING:
    from turnlab.policies.language import LanguagePolicy
    from turnlab.policies.networks.policy import NetworkPolicy

Result = dict[str, Any]
_STARTS: dict[str, dict[str, float]] = {}  # validation scores before RL, which the arms of a seed share


def run(job: Job, team: Team = ALONE) -> Result:
    with ExitStack() as cleanup:
        result = KINDS[job.spec()["kind"]](_Stage(job, team, cleanup))
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():  # for the worker's next stage
        gc.collect()
        torch.cuda.empty_cache()
    written = job.output.iterdir() if job.output.is_dir() else [job.output]
    return result | {"bytes": sum(path.stat().st_size for path in written)}


class _Stage:
    """A job's inputs."""

    def __init__(self, job: Job, team: Team, cleanup: ExitStack) -> None:
        self.job, self.team, self.cleanup, self.spec = job, team, cleanup, job.spec()
        self.config, self.args = RunConfig.from_sections(self.spec["config"]), self.spec["args"]
        cleanup.callback(self.config.env.rest)

    def tasks(self, role: str) -> list[Task]:
        return [Task(**row) for parent in self.job.parents(role) for row in read_lines(parent.output)]

    def chats(self, role: str, wins_only: bool = False) -> list[Chat]:
        rows = (row for parent in self.job.parents(role) for row in read_lines(parent.output))
        return [row["messages"] for row in rows if row["steps"] and (row["success"] or not wins_only)]

    def demonstrations(self) -> list[Chat]:
        chats = self.chats("demos", wins_only=True)
        if data := self.config.sft.data:
            own = read_chats(Path(data))
            _unchanged(data, fingerprint(own), self.args["data"])
            chats += own
        if not chats:
            raise RuntimeError("the expert won none of the demonstration tasks. Raise env.max_steps.")
        return chats

    def learner(self, train: bool) -> LanguagePolicy | NetworkPolicy:
        sources = [parent.output for parent in self.job.parents("model")]
        if not network_in(sources[-1] if sources else self.args.get("network") or self.args["base_folder"]):
            return self.model(train)
        from turnlab.policies.networks.policy import NetworkPolicy

        source = sources[-1] if sources else self.args.get("network") or self._base("base")
        return NetworkPolicy(source, self.args["seed"], self.config.policy.device)

    @short_of_memory("loading the model", "Set policy.dtype=bfloat16 and policy.lora_rank")
    def model(self, train: bool) -> LanguagePolicy:
        """The base model or an earlier stage's, with any adapter that a later one trained."""
        from turnlab.policies.language import LanguagePolicy
        from turnlab.policies.models import load_adapter

        folders, config = [parent.output for parent in self.job.parents("model")], self.config
        adapter = folders.pop() if folders and is_adapter(folders[-1]) else None
        if not folders:
            folders = [self._base("base")]
        settings = dataclasses.replace(config.policy, lora_rank=adapter_rank(adapter)) if adapter else config.policy
        policy = self.cleanup.enter_context(closing(LanguagePolicy.load(folders[0], settings, config.context, train)))
        if train:
            policy.ready_to_train(self.args["seed"])
        if config.sampler.name == "vllm":
            policy.use_vllm(config.sampler)
        if adapter and policy.samples_apart:
            policy.sample_from(adapter)
        elif adapter:
            policy.peft = load_adapter(policy.model, adapter)
        return policy

    def _base(self, role: str) -> Path:
        folder = SHIPPED.get(where := self.args[f"{role}_folder"]) or Path(where)
        _unchanged(folder, sha256(model_files(folder)), self.args[role])
        return folder

    def helper(self, role: str, train: bool = False) -> Helper | None:
        """The judge or the writer, where this stage has one."""
        if not (config := getattr(self.config, role)).name:
            return None
        trained = [parent.output for parent in self.job.parents(role)]
        folder = trained[0] if trained else None if config.name == "endpoint" else self._base(role)
        (helper := Helper(config, folder, self.config.policy, train)).greet()
        return helper

    def judge(self, train: bool = False) -> Judge | None:
        helper = self.helper("judge", train)
        return Judge(self.config.judge, helper, self.job.path / VERDICTS, self.team) if helper else None

    def labelled(self) -> list[dict[str, Any]]:
        rows = [row for parent in self.job.parents("episodes") for row in read_lines(parent.output)]
        if data := self.config.judge.data:
            _unchanged(data, DataPath(data).digest(), self.args["data"])
        return rows + (read_labelled(Path(data)) if data else [])

    def player(self) -> Policy:
        if "noise" in self.args:
            return ScriptedPolicy(self.args["noise"])
        if not self.config.endpoint.url:
            return self.learner(train=False)
        from turnlab.policies.endpoint import EndpointPolicy

        return EndpointPolicy(self.config.endpoint, self.config.context, self.config.policy.max_new_tokens)

    def save(self, policy: Learner) -> Result:
        from turnlab.training.publishing import save

        save(policy, self.job.output, self.team)
        files = sorted(self.job.output.iterdir())
        weights = [path for path in files if path.suffix == ".safetensors" and self.team.leads]
        return {"weights_sha256": sha256(weights), "model_files": [path.name for path in files]}


def _unchanged(path: str | Path, found: str, planned: str) -> None:
    """A stage's id names the contents that were planned with, so its result must not come from others."""
    if found != planned:
        raise InputError(f"{path} has changed since this command began. Run the command again.")


def _make_tasks(stage: _Stage) -> Result:
    seeds = stage.args["seeds"]
    write_lines(stage.job.output, (dataclasses.asdict(stage.config.env.make_task(seed)) for seed in seeds))
    return {"tasks": len(seeds)}


def _play(stage: _Stage) -> Result:
    policy = stage.player()
    started = time.monotonic()  # without the first job's imports, which would spoil a pilot's estimate
    episodes = evaluate(policy, stage.config, stage.tasks("tasks"), stage.args["seed"], judge=stage.judge())
    write_lines(stage.job.output, map(record, episodes))
    faults = [episode.fault for episode in episodes if episode.fault is not None]
    limit_faults(len(faults), len(episodes), stage.config.env.max_faults, next(iter(faults), None))
    return {"success": success_rate(episodes), "episodes": len(episodes), "seconds": time.monotonic() - started}


def _recordings(stage: _Stage) -> Result:
    from turnlab.envs.miniwob.recordings import read_recordings

    path, count = stage.args["recordings_folder"], stage.args["count"]
    _unchanged(path, DataPath(path).digest(), stage.args["recordings"])
    rows, unusable = read_recordings(Path(path), stage.args["tasks"])
    note = f"{len(unusable)} recording(s) cannot be used:" + "".join(f"\n- {n}: {why}" for n, why in unusable.items())
    if len(rows) < max(count, 1):
        found = f"{path} has {len(rows)} usable recordings of {' and '.join(stage.args['tasks'])}"
        raise InputError(f"{found}{f', and sft.demos asks for {count}' * bool(count)}. {note * bool(unusable)}".strip())
    write_lines(stage.job.output, rows[: count or None])
    return {"episodes": count or len(rows), "unusable": unusable, "note": note if unusable else None}


def _sft(stage: _Stage) -> Result:
    from turnlab.policies.networks.policy import NetworkPolicy
    from turnlab.training.cloning import clone

    config, chats, policy = stage.config.sft, stage.demonstrations(), stage.learner(train=True)
    if isinstance(policy, NetworkPolicy):
        started = time.monotonic()
        loss = clone(policy, chats, config, stage.args["seed"])
    else:
        from turnlab.training.warm_start import warm_start

        started = time.monotonic()
        loss = warm_start(policy, chats, config, stage.args["seed"])
        policy.merge_adapter()  # RL's reference is this model, and its adapter a new one
    result: Result = {"loss": loss, "demonstrations": len(chats), "seconds": time.monotonic() - started}
    if (won := len(stage.chats("demos", wins_only=True))) < config.demos:
        result["note"] = f"the expert won only {won} of the {config.demos} demonstrations. Raise env.max_steps."
    return result | stage.save(policy)


def _rl(stage: _Stage) -> Result:
    from turnlab.training.loop import train

    job, policy = stage.job, stage.learner(train=True)

    def on_update(update: int) -> None:
        budget = stage.config.train
        job.report_progress(min(budget.share_spent(job.metrics()), 1) if budget.max_turns else update / budget.updates)
        if (job.path / STOP).exists():
            raise InputError("its trial was pruned.")

    checkpoint = job.files / CHECKPOINT
    shorter = Path(stage.spec.get("resume_from", checkpoint))
    if stage.team.leads and not checkpoint.exists() and shorter.exists():
        with replacing(checkpoint) as scratch:
            shutil.copyfile(shorter, scratch)
    data = stage.tasks("tasks"), stage.tasks("validation"), stage.args["seed"]
    keep = stage.spec.get("keep") == "resumable"
    start = _STARTS.setdefault(_start_of(stage), {})
    helpers = stage.judge(), stage.helper("writer"), stage.demonstrations() if stage.config.sft.given else []
    summary = train(policy, stage.config, *data, job.path, checkpoint, on_update, keep, stage.team, start, *helpers)
    return summary | stage.save(policy)


def _start_of(stage: _Stage) -> str:
    """All that a run's validation score before training depends on."""
    parents = [parent.path for role in ("model", "validation", "judge") for parent in stage.job.parents(role)]
    sections = {name: values for name, values in stage.spec["config"].items() if name not in ("algo", "reward")}
    return repr((parents, sections, stage.args))


def _judge(stage: _Stage) -> Result:
    rows, judge, config = divided(stage.labelled())[0], stage.judge(train=True), stage.config.judge
    assert judge
    started = time.monotonic()
    result = {"loss": teach(judge, rows), "episodes": len(rows), "seconds": time.monotonic() - started}
    result |= stage.save(judge.helper.policy)
    asked = {name: getattr(config, name) for name in ("view", "instructions", "screenshots", "hide")}
    write_json(stage.job.output / JUDGE, asked)
    return result | {"model_labelled": sum(bool(row.get("model_labelled")) for row in rows)}


def _audit(stage: _Stage) -> Result:
    rows, judge = stage.labelled(), stage.judge()
    assert judge
    judged, result = audit(judge, divided(rows)[1] if stage.config.judge.learns else list(filter(has_label, rows)))
    write_lines(stage.job.output, judged)
    return result


def _merge(stage: _Stage) -> Result:
    policy = stage.model(train=False)
    policy.merge_adapter()
    return stage.save(policy)


def _pretrain(stage: _Stage) -> Result:
    from turnlab.training.pretrain import blank_policy, imitate

    args = stage.args
    plays = [(stage.chats(kind), share) for kind, share in sorted(args["mix"].items())]
    if stage.job.parents("model"):
        policy = stage.model(train=True)
    else:
        everything = [chat for chats, _ in plays for chat in chats]
        policy = blank_policy(everything, stage.config.pretrain, stage.config.context, args["seed"])

    def on_update(update: int, loss: float) -> None:
        stage.job.report_progress(update / args["updates"])
        print(f"update {update}: loss {loss:.4f}", flush=True)

    phase = {name: args[name] for name in ("updates", "lr", "batch_size", "seed")}
    imitate(policy, plays, **phase, on_update=on_update)
    return stage.save(policy)


KINDS: dict[str, Callable[[_Stage], Result]] = {
    "tasks": _make_tasks,
    "demos": _play,
    "recordings": _recordings,
    "eval": _play,
    "sft": _sft,
    "rl": _rl,
    "judge": _judge,
    "audit": _audit,
    "merge": _merge,
    "pretrain": _pretrain,
}
