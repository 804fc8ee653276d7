"""The stage `pretrain`: a small base model, from scripted play. `recipes.tiny` has the training itself."""

from typing import Any

from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.policies.config import ContextConfig
from turnlab.stages.graph import Graph
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.stages.tasks import add_demos, add_play
from turnlab.store.spec import Arguments
from turnlab.types import NOVICE

SKILL_MIX = {"expert": 0.6, "careless": 0.3, "aimless": 0.1}
MODEL_SHAPE = ("vocabulary", "heads", "layers")  # the settings that size a new model


def add_base_model(graph: Graph, config: RunConfig) -> list[str]:
    """Add the stage that pretrains the novice, if that is the policy. All seeds share it, like a published model."""

    def add_novice() -> str:
        novice = config.novice
        shape = {"pretrain": {name: getattr(novice, name) for name in MODEL_SHAPE}}
        args = Arguments(updates=novice.updates, lr=novice.lr, batch_size=novice.batch_size, seed=novice.seed)
        args |= {"mix": {"aimless": 1.0}, "novice": True}
        envs = config.aimless_envs()
        played = add_play(graph, envs, "pretrain", novice.tasks, "novice.tasks", "aimless", novice.attempts)
        return graph.add("pretrain", shape, args, NOVICE, novice.updates / 10, aimless=played)

    return [graph.once_for(config, add_novice)] if config.policy.name == NOVICE else []


def add_pretraining(graph: Graph, config: RunConfig, seed: int) -> str:
    """Add the two stages that pretrain a tiny model. The short second one can then be redone alone."""
    settings, skip, mixed = config.pretrain, 0, config.env.supports("actions")
    rest = 1 - settings.habit_aimless
    habit_mix = {"expert": rest * 2 / 3, "careless": rest / 3, "aimless": settings.habit_aimless}
    skill = ("skill", SKILL_MIX if mixed else {"expert": 1.0}, settings.updates, settings.lr)
    habit = ("habit", habit_mix, settings.habit_updates if mixed else 0, settings.habit_lr)
    if not (phases := [phase for phase in (skill, habit) if phase[2]]):
        raise InputError("pretrain.updates=0 leaves nothing to train here. Give it a number above 0.")

    plays: dict[str, list[str]] = {play: [] for _, mix, _, _ in phases for play in mix if mix[play]}
    for env, share in config.env.pretraining_mix():
        env.resolve()
        seeds = env.seeds("pretrain", max(1, round(share * settings.tasks)), skip)
        skip += len(seeds)
        for play, stages in plays.items():
            stages += add_demos(graph, env, seeds, play)

    shape: dict[str, Any] = {"pretrain": {name: getattr(settings, name) for name in MODEL_SHAPE}}
    if config.context != ContextConfig():
        shape["context"] = config.context
    model: list[str] = []
    for label, mix, updates, lr in phases:
        args = Arguments(mix=mix, updates=updates, lr=lr, batch_size=settings.batch_size, seed=seed)
        model = [graph.add("pretrain", shape, args, label, updates / 3, model=model, **plays)]
    return model[0]


def run(stage: Inputs) -> StageResult:
    from turnlab.recipes.tiny.pretrain import blank_policy, imitate

    args = stage.args
    plays = [(stage.chats(kind), share) for kind, share in sorted(args["mix"].items())]
    if stage.job.parents("model"):
        policy = stage.model(train=True)
    else:
        everything = [chat for chats, _ in plays for chat in chats]
        policy = blank_policy(everything, stage.config.pretrain, stage.config.context, args["seed"])

    def on_update(update: int, loss: float) -> None:
        stage.job.report_progress(update / args["updates"])
        stage.job.log(f"update {update}: loss {loss:.4f}")

    phase: dict[str, Any] = {name: args.get(name) for name in ("updates", "lr", "batch_size", "seed")}
    imitate(policy, plays, **phase, novice=args.get("novice", False), on_update=on_update)
    return stage.save(policy)
