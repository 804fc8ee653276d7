"""Checks that a study's stages fit the GPUs and host memory that they get, and finds settings with which they do."""

import itertools
import math
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from turnlab.config.keys import Settings
from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.launch.config import LauncherConfig
from turnlab.launch.machine import gpus
from turnlab.launch.resources import Needs, gpus_a_process, host_memory_gb, may_use_gpu
from turnlab.log import Warning, warn
from turnlab.policies.config import POLICIES
from turnlab.policies.model.shapes import shape_of
from turnlab.recipes.wge import network_in
from turnlab.runtime.stopwatch import GB
from turnlab.stages.graph import Stage
from turnlab.study.arms import Arm
from turnlab.study.sizing.memory import Peak, context_length, least_for_vllm, peak_of, trained_shape

DEFAULT_GPU_GB = 80  # where launcher.gpu_memory_gb does not say
USABLE_SHARE = 0.9  # of a GPU's memory; the rest is for fragmentation, and for the error of the estimate
MAX_CPU_PARAMETERS = 1e9  # nobody means to train a larger model on a CPU
WILL_FAIL, MAY_FAIL = "will_not_fit", "may_not_fit"  # the codes of these warnings; `run` refuses the first


@dataclass
class Load:
    """The peak memory of one kind of stage of one arm, with the machine that it will run on."""

    kind: str
    arm: str
    config: RunConfig
    peak: Peak
    launcher: LauncherConfig
    has_gpu: bool

    @property
    def wants_gpu(self) -> bool:
        policy, shape = self.config.policy, trained_shape(self.kind, self.config)
        return policy.device == "cuda" or (
            policy.device is None and bool(shape and shape.parameters > MAX_CPU_PARAMETERS)
        )

    @property
    def on_card(self) -> bool:
        given = self.has_gpu or bool(self.launcher.gpu_memory_gb)
        return self.wants_gpu or (given and self.config.policy.device != "cpu")

    def host_gb(self, certain: bool = False) -> float:
        per_node = self.peak.processes // min(self.launcher.nodes, self.peak.processes)
        return self.peak.host(per_node, self.on_card, certain) / GB


def loads_of(stages: Iterable[Stage], arms: Collection[Arm], launcher: LauncherConfig) -> list[Load]:
    by_name, card = {arm.name: arm for arm in arms}, (launcher.gpu_memory_gb or DEFAULT_GPU_GB) * GB
    has_gpu = launcher.asks_for_gpus if launcher.name == "slurm" else bool(gpus())
    return [
        Load(kind, arm, config, peak, launcher, has_gpu)
        for kind, arm in dict.fromkeys((stage.kind, stage.arm) for stage in stages)
        for config in (by_name[arm].test_sets.values() if kind == "eval" else [by_name[arm].config])
        if (peak := peak_of(kind, config, card))
    ]


def heaviest(loads: Iterable[Load]) -> list[Load]:
    """Return, for each kind of stage, the load with the highest peak on the GPU."""
    return list({load.kind: load for load in sorted(loads, key=lambda load: load.peak.card)}.values())


def unsized(stages: Iterable[Stage], arms: Collection[Arm]) -> list[str]:
    """List the models of these stages whose memory cannot be estimated, since their config.json cannot be read."""
    names = {stage.arm for stage in stages}
    policies = [(arm.config.policy.name, arm.config.policy.revision) for arm in arms if arm.name in names]
    models = dict.fromkeys([*policies, *((arm.config.judge.name, None) for arm in arms)])
    return [name for name, at in models if name and not (name in POLICIES or network_in(name) or shape_of(name, at))]


def memory_warnings(loads: Collection[Load]) -> list[Warning]:
    """Return a warning for each way in which the stages may not fit the GPUs or host memory that they get."""
    on_card = [load for load in loads if load.on_card]
    return list(dict.fromkeys([*_gpu_count(loads), *_gpu_memory(on_card), *_host_memory(loads)]))


def require_fit(loads: Collection[Load], accepted: bool) -> None:
    """Refuse stages that cannot fit, unless the user has accepted that, and warn of those that may not."""
    warnings = memory_warnings(loads)
    refusals = [warning.message for warning in warnings if warning.code == WILL_FAIL and not accepted]
    warn(*(warning.message for warning in warnings if warning.message not in refusals))
    if refusals:
        raise InputError(f"{' And '.join(refusals)} Nothing was started; accept=memory starts it all the same.")


def warn_of_idle_gpus(stages: Iterable[Stage], launcher: LauncherConfig) -> None:
    if launcher.asks_for_gpus and not any(may_use_gpu(stage.spec) for stage in stages):
        cause = "the launcher asks for GPUs, and every model runs on the CPU, as small ones do by default"
        warn(f"{cause}. Ask for none, or set policy.device=cuda.")


def _gpu_count(loads: Collection[Load]) -> Iterator[Warning]:
    """Check that each process that needs a GPU gets exactly one."""
    lacking = next((load for load in loads if load.wants_gpu and not load.has_gpu), None)
    if lacking:
        need = f"the {lacking.kind} stages have a model that needs a GPU"
        if lacking.launcher.name == "slurm":
            yield Warning(WILL_FAIL, f"{need}, and their jobs ask for none. Set launcher.gpus=1, or policy.device=cpu.")
        else:
            yield Warning(MAY_FAIL, f"{need}, and this machine has none from NVIDIA. Use one that has, or SLURM.")
    loads = [load for load in loads if load.on_card and load.has_gpu]
    if not loads:
        return
    launcher, processes = loads[0].launcher, max(load.peak.processes for load in loads)
    given = gpus_a_process(launcher, Needs(processes)) if launcher.name == "slurm" else None
    if given is not None and given < 1:
        cause = f"train.processes={processes} needs a GPU for each process, and launcher.sbatch asks for fewer"
        yield Warning(WILL_FAIL, f"{cause}. Replace that option with launcher.gpus=1, which counts per process.")
    elif given is not None and given > 1:
        yield Warning(MAY_FAIL, f"each process gets {given:g} GPUs, and uses one. To use several, set train.processes.")
    elif launcher.name == "local" and (launcher.workers or 0) * processes > len(gpus()):
        cause = f"launcher.workers={launcher.workers} puts several stages on one GPU, and each may need all of it"
        yield Warning(WILL_FAIL if any(load.peak.vllm for load in loads) else MAY_FAIL, f"{cause}. Leave that key out.")


def _gpu_memory(loads: Collection[Load]) -> Iterator[Warning]:
    """Check each kind of stage against the GPU's memory. Only a size that the user stated can cause a refusal."""
    remedy = ""
    for load in heaviest(loads):
        stated = load.launcher.gpu_memory_gb
        card, code = (stated or DEFAULT_GPU_GB) * GB, WILL_FAIL if stated else MAY_FAIL
        share, shape = load.config.sampler.memory_share, trained_shape(load.kind, load.config)
        least = least_for_vllm(load.config, shape) if shape and load.peak.vllm else 0
        if share and share * card < least:
            cause = (
                f"sampler.memory_share={share:g} gives vLLM {share * card / GB:.1f} GB, and it needs {least / GB:.1f}"
            )
            yield Warning(code, f"{cause}. Set it to null, and vLLM takes what is free.")
        if load.peak.card > USABLE_SHARE * card:
            remedy = remedy or _how_to_fit(loads, card)
            need = f"the {load.kind} stage of {load.arm} takes up to {load.peak.card / GB:.1f} GB in {load.peak.when}"
            size = f"launcher.gpu_memory_gb={stated:g}" if stated else f"a GPU of {DEFAULT_GPU_GB} GB"
            if load.peak.card > card:
                yield Warning(code, f"{need}, which is more than {size}. {remedy}")
            else:
                yield Warning(MAY_FAIL, f"{need}, which leaves under a tenth of {size}. {remedy}")


def _host_memory(loads: Collection[Load]) -> Iterator[Warning]:
    """Check the stages against the host memory that their SLURM jobs ask for. Other launchers set no limit."""
    limits = [(load, host_memory_gb(load.launcher, Needs(load.peak.processes))) for load in loads]
    over = [(load, gb) for load, gb in limits if load.launcher.name == "slurm" and gb and load.host_gb() > gb]
    if over:
        load, given = max(over, key=lambda pair: pair[0].host_gb())
        option = load.launcher.memory_option
        remedy = f"Raise launcher.sbatch.{option}" if option else f"Set launcher.memory_gb={math.ceil(load.host_gb())}"
        yield Warning(
            WILL_FAIL if any(load.host_gb(certain=True) > gb for load, gb in over) else MAY_FAIL,
            f"the {load.kind} stage of {load.arm} takes up to {load.host_gb():.1f} GB of the host's memory for each "
            f"process, and its jobs ask for {given:g}. {remedy}.",
        )


def _how_to_fit(loads: Collection[Load], card: float) -> str:
    """Return a sentence that names one set of overrides with which every stage of every arm fits the GPU."""
    distinct = list({(load.kind, *load.peak.tensors.values()): load for load in loads}.values())

    def fits(changes: list[Settings]) -> bool:
        peaks = (peak_of(load.kind, _changed(load.config, ChainMap(*changes)), card) for load in distinct)
        return all(peak is not None and peak.card <= USABLE_SHARE * card for peak in peaks)

    mild, drastic = _savings(distinct)
    # A drastic saving can also cost memory, as FSDP does beside LoRA, so each is tried with and without the others.
    for used in itertools.product([False, True], repeat=len(drastic)):
        savings = [*mild, *itertools.compress(drastic, reversed(used))]
        chosen = [steps[-1] for steps in savings]
        if fits(chosen):  # then take back as much as possible, the most drastic first
            for index, steps in reversed(list(enumerate(savings))):
                others = chosen[:index] + chosen[index + 1 :]
                candidates: list[Settings] = [{}, *steps]
                chosen[index] = next(step for step in candidates if fits([*others, step]))
            words = {key: f"{key}={str(value).lower()}" for step in chosen for key, value in step.items()}
            return f"It would fit with {' '.join(words.values())}."
    return "No setting makes it fit with a tenth to spare: use a smaller model or a larger GPU."


def _savings(loads: list[Load]) -> tuple[list[list[Settings]], list[list[Settings]]]:
    """List the mild and the drastic ways to save memory, each in steps. Those that change a result least are first."""

    def halved(key: str, values: Iterable[int], least: int) -> list[Settings]:
        most = max(values, default=0)
        return [{key: most >> times} for times in range(1, 32) if most >> times >= least]

    configs = [load.config for load in loads]
    policies, trains = [config.policy for config in configs], [config.train for config in configs]
    lengths = (context_length(load.config, shape) for load in loads if (shape := trained_shape("rl", load.config)))
    unshared: Settings = {"sampler.memory_share": "null"} if any(each.sampler.memory_share for each in configs) else {}
    is_async = any(train.max_staleness for train in trains)  # which needs sampler.memory_share, and one process
    fewest = max(train.processes + (train.parallel == "fsdp") for train in trains)
    mild: list[list[Settings]] = [
        halved("policy.batch_tokens", (policy.batch_tokens for policy in policies), 512),
        [unshared] if unshared and not is_async else [],
        halved("policy.batch_episodes", (policy.batch_episodes for policy in policies), 1),
        [{"policy.gradient_checkpointing": True}],
        [{"policy.dtype": "bfloat16"}],
        [] if all(config.judge.lora_rank for config in configs) else [{"judge.lora_rank": 32}],
        [] if all(policy.lora_rank for policy in policies) else [{"policy.lora_rank": 32}],
    ]
    drastic: list[list[Settings]] = [
        [{"sampler": "transformers"} | unshared],
        [{"train.processes": n, "train.parallel": "fsdp"} for n in (2, 4, 8) if n >= fewest and not is_async],
        halved("context.max_tokens", lengths, 1024),
    ]
    return [steps for steps in mild if steps], [steps for steps in drastic if steps]


def _changed(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    for key, value in changes.items():
        section, name = key.split(".") if "." in key else (key, "name")
        part: Any = replace(getattr(config, section), **{name: None if value == "null" else value})
        config = replace(config, **{section: part})
    return config
