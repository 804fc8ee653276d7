"""The stage `sft`: the warm start, on demonstrations."""

import time
from pathlib import Path

from turnlab.config.run import RunConfig
from turnlab.data.demonstrations import fingerprint, read_chats
from turnlab.log import warn_in_report
from turnlab.stages.graph import Graph, policy_with
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.stages.pretrain import add_base_model
from turnlab.stages.recordings import add_recordings
from turnlab.stages.tasks import add_play
from turnlab.store.jobs import CHECKPOINT
from turnlab.store.spec import Arguments


def add_warm_start(graph: Graph, config: RunConfig, seed: int) -> list[str]:
    """Add the warm start, if there are demonstrations, and return the stages whose model RL starts from."""
    sft, base = config.sft, add_base_model(graph, config)
    if not sft.given or not sft.epochs:
        return base
    data_args, demos = add_demonstrations(graph, config)
    policy = policy_with(config.policy, "lora_rank", "lora_alpha", "gradient_checkpointing")
    sections = {"policy": policy, "context": config.context, "sft": sft}
    args: Arguments = {"seed": seed, **data_args, **graph.policy_args(config, base)}
    if config.policy.lora_rank and not sft.merge_adapter:
        args["adapter"] = True  # RL goes on training this adapter
        sections |= {"sampler": config.sampler} if config.policy.vision else {}  # which may rule out the vision tower
    size = 1 + sft.demos * sft.epochs / 30
    stage = graph.add("sft", sections, args, f"seed {seed}", size, model=base, demos=demos)
    set_up_training(graph, stage, config, config.policy.lora_rank)
    return [*base, stage] if graph.is_adapter(stage) else [stage]


def set_up_training(graph: Graph, stage: str, config: RunConfig, lora_rank: int | None) -> None:
    """Give a stage of supervised training the settings that change no weight, and so are no part of its id."""
    graph.spread(stage, sft_processes(config, lora_rank))
    sections = graph.stages[stage].spec.config
    sections["train"] = {"checkpoint_seconds": config.train.checkpoint_seconds}
    sections["policy"] = sections["policy"] | {"batch_tokens": config.policy.batch_tokens}


def checkpointing_of(stage: Inputs) -> tuple[Path, float]:
    return stage.job.files / CHECKPOINT, stage.config.train.checkpoint_seconds


def sft_processes(config: RunConfig, lora_rank: int | None) -> int:
    """Return the processes for supervised training, which is sharded wherever RL shards all the weights."""
    return config.train.processes if config.train.parallel == "fsdp" and not lora_rank else 1


def add_demonstrations(graph: Graph, config: RunConfig) -> tuple[Arguments, list[str]]:
    """Add the stages that make demonstrations. Return the argument that hashes sft.data, and those stages' keys."""
    sft, args = config.sft, Arguments()
    if data := sft.data:
        args["data"] = graph.once(("chats", data), lambda: fingerprint(read_chats(Path(data))))
    if sft.recordings:
        return args, [add_recordings(graph, config)]
    return args, add_play(graph, config.demonstration_envs(), "demos", sft.demos, "sft.demos", sft.play)


def run(stage: Inputs) -> StageResult:
    from turnlab.recipes.wge.policy import NetworkPolicy, clone

    config, chats, policy = stage.config.sft, stage.demonstrations(), stage.policy(train=True)
    if isinstance(policy, NetworkPolicy):
        started = time.monotonic()
        loss = clone(policy, chats, config, stage.args["seed"])
    else:
        from turnlab.training.warm_start import warm_start

        started = time.monotonic()
        loss = warm_start(policy, chats, config, stage.args["seed"], stage.world, checkpointing=checkpointing_of(stage))
        if not stage.args.get("adapter"):
            policy.merge_adapter()  # RL's reference is this model, and its adapter a new one
    result: StageResult = {"loss": loss, "demonstrations": len(chats), "seconds": time.monotonic() - started}
    if config.play == "expert" and (won := len(stage.chats("demos", wins_only=True))) < config.demos:
        message = f"the expert won only {won} of the {config.demos} demonstrations. Raise env.max_steps"
        message += " in sft.envs." if config.envs else "."
        warn_in_report("few_demonstrations", message)
    return result | stage.save(policy)
