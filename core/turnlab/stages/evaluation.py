"""The stage `eval`: a policy plays tasks, and its episodes are kept."""

import time
from collections.abc import Sequence
from dataclasses import replace

from turnlab.config.run import RunConfig
from turnlab.envs.mix import PART, MixConfig
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.rollout.episodes import EnvRunner, record
from turnlab.rollout.evaluation import evaluate, limit_cut_off, require_few_faults, success_by, success_rate
from turnlab.stages.graph import Graph, policy_with
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.stages.tasks import add_tasks, env_section
from turnlab.store.files import write_lines
from turnlab.store.jobs import PROMPTS, Job
from turnlab.store.rollouts import packed
from turnlab.store.spec import Arguments
from turnlab.types import End, Episode, Policy


def add_evaluation(
    graph: Graph,
    config: RunConfig,
    seed: int,
    model: list[str],
    seeds: Sequence[int],
    label: str,
    judge: Sequence[str] = (),
) -> str:
    """Add the stage that scores a model on some tasks. `judge` is the stage that trains their judge, if any."""
    read = ("env", "context", "eval", "endpoint" if config.policy.name == "endpoint" else "sampler")
    sections = {name: getattr(config, name) for name in read} | {"env": env_section(graph, config.env)}
    if config.eval.weights != "last" and not (model and graph.stages[model[-1]].kind == "rl"):  # before RL
        sections["eval"] = replace(config.eval, weights="last")
    if config.train.lockstep is not None:
        sections["train"] = {"lockstep": config.train.lockstep}
    sections["policy"] = policy_with(config.policy, "max_new_tokens", "batch_episodes")
    args: Arguments = {"seed": seed, **graph.policy_args(config, model)}
    parents = {"model": model, "tasks": add_tasks(graph, config.env, seeds)}
    if config.env.supports("submissions"):
        sections["judge"], parents["judge"] = config.judge, list(judge)
        args |= graph.aux_model_args("judge", config.judge)
    return graph.add("eval", sections, args, label, len(seeds) * config.eval.attempts / 25, **parents)


def run(stage: Inputs) -> StageResult:
    config = stage.config
    judge = stage.judge()  # first, since vLLM takes what is left of the card
    runner = EnvRunner(
        _policy(stage),
        config.env,
        config.eval.temperature,
        config.policy.batch_episodes,
        lockstep=config.lockstep,
        truncation=config.eval.truncation,
    )
    started = time.monotonic()  # without the first job's imports, which would spoil a pilot's estimate
    episodes = evaluate(runner, stage.tasks("tasks"), stage.args["seed"], config.eval.attempts, judge)
    write_lines(stage.job.output, map(record, episodes))
    if stage.job.kind == "eval":
        _store_prompts(stage.job, runner.policy, episodes)
    if not (started_ones := [episode for episode in episodes if episode._started]):
        raise RuntimeError(f"the environment failed in all {len(episodes)} episodes: {episodes[0].fault}")
    require_few_faults(episodes, config.env.max_faults)
    if not any(parent.kind == "rl" for parent in stage.job.parents("model")):  # RL may have lengthened replies
        limit_cut_off(episodes, config.env.max_cut_off)
    faults = sum(episode.end is End.ENV_FAULT for episode in episodes)
    result: StageResult = {"success": success_rate(started_ones), "episodes": len(episodes), "faults": faults}
    if isinstance(config.env, MixConfig):
        result["success_by_part"] = success_by(PART, started_ones)
    result["seconds"] = time.monotonic() - started
    return result if (update := stage.chosen_update()) is None else result | {"update": update}


def _store_prompts(job: Job, policy: Policy, episodes: Sequence[Episode]) -> None:
    """Store the prompts that the model saw. Scripted policies and endpoints have none."""
    if prompts := getattr(policy, "prompts", None):
        rows = ({"prompts": packed(prompts([turn.action for turn in episode.turns]))} for episode in episodes)
        write_lines(job.path / PROMPTS, rows)


def _policy(stage: Inputs) -> Policy:
    config = stage.config
    if "noise" in stage.args:
        return ScriptedPolicy(stage.args["noise"])
    if not config.endpoint.url:
        return stage.policy(train=False)
    from turnlab.policies.endpoint import EndpointPolicy

    return EndpointPolicy(config.endpoint, config.context, config.policy.max_new_tokens)
