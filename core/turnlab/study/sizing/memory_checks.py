"""Whether a study's stages fit the cards and the memory that they are given, and which keys would make them."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from turnlab.config.keys import Settings
from turnlab.config.run import RunConfig
from turnlab.launch.config import LauncherConfig
from turnlab.launch.machine import gpus
from turnlab.launch.resources import Needs, gpus_a_process, host_memory_gb
from turnlab.policies.config import POLICIES
from turnlab.policies.model.shapes import shape_of
from turnlab.recipes.wge.networks import network_in
from turnlab.runtime.stopwatch import GB
from turnlab.stages.graph import Stage
from turnlab.study.arms import Arm
from turnlab.study.sizing.memory import Peak, context_length, least_for_vllm, peak_of, trained_shape

USUAL_CARD = 80  # GB, where launcher.gpu_memory_gb does not say
USABLE = 0.9  # of a card; the rest is for fragments, and for the error of the estimate
LARGE = 1e9  # parameters, which nobody means to train on a CPU


@dataclass(frozen=True)
class Misfit:
    seen: str
    advice: str
    refused: bool = False  # or else it only may not fit

    def in_words(self, between: str = "") -> str:
        return f"{self.seen}.{between} {self.advice}."


@dataclass
class Load:
    """What one kind of stage of one arm puts on a machine."""

    kind: str
    arm: str
    config: RunConfig
    peak: Peak
    launcher: LauncherConfig
    has_gpu: bool

    @property
    def wants_gpu(self) -> bool:
        policy = self.config.policy
        shape = trained_shape(self.kind, self.config)
        return policy.device == "cuda" or (policy.device is None and bool(shape and shape.parameters > LARGE))

    @property
    def on_card(self) -> bool:
        given = self.has_gpu or bool(self.launcher.gpu_memory_gb)
        return self.wants_gpu or (given and self.config.policy.device != "cpu")

    def host_gb(self, certain: bool = False) -> float:
        per_node = self.peak.processes // min(self.launcher.nodes, self.peak.processes)
        return self.peak.host(per_node, self.on_card, certain) / GB


def loads_of(stages: Iterable[Stage], arms: Collection[Arm], launcher: LauncherConfig) -> list[Load]:
    by_name, card = {arm.name: arm for arm in arms}, (launcher.gpu_memory_gb or USUAL_CARD) * GB
    has_gpu = launcher.asks_for_gpus if launcher.name == "slurm" else bool(gpus())
    return [
        Load(kind, arm, config, peak, launcher, has_gpu)
        for kind, arm in dict.fromkeys((stage.kind, stage.arm) for stage in stages)
        for config in (by_name[arm].test_sets.values() if kind == "eval" else [by_name[arm].config])
        if (peak := peak_of(kind, config, card))
    ]


def heaviest(loads: Iterable[Load]) -> list[Load]:
    """One of each kind."""
    return list({load.kind: load for load in sorted(loads, key=lambda load: load.peak.card)}.values())


def misfits(loads: Collection[Load]) -> list[Misfit]:
    found = [*_without_gpu(loads), *_on_the_card([load for load in loads if load.on_card])]
    return [*dict.fromkeys([*found, *_of_gpus(loads), *_on_the_host(loads)])]


def unsized(stages: Iterable[Stage], arms: Collection[Arm]) -> list[str]:
    """The published models whose configs cannot be had."""
    left = {stage.arm for stage in stages}
    configs = (arm.config for arm in arms if arm.name in left)
    named = [(c.policy.name, c.policy.revision) for c in configs] + [(arm.config.judge.name, None) for arm in arms]
    published = (pair for pair in dict.fromkeys(named) if pair[0] and pair[0] not in POLICIES)
    return [name for name, revision in published if name and not network_in(name) and not shape_of(name, revision)]


def _of_gpus(loads: Collection[Load]) -> Iterator[Misfit]:
    """Each process takes one, whole."""
    if not (loads := [load for load in loads if load.on_card and load.has_gpu]):
        return
    launcher, widest = loads[0].launcher, max(load.peak.processes for load in loads)
    if launcher.name == "slurm" and (given := gpus_a_process(launcher, Needs(widest))) is not None:
        if given < 1:
            seen = f"train.processes={widest} needs a GPU for each, and launcher.sbatch asks for fewer"
            yield Misfit(seen, "Set launcher.gpus=1 in its place, which is for each process", refused=True)
        elif given > 1:
            yield Misfit(f"each process gets {given:g} GPUs, and uses one", "To use several, set train.processes")
    elif launcher.name == "local" and (launcher.workers or 0) * widest > len(gpus()):
        seen = f"launcher.workers={launcher.workers} puts several stages on one card, and each is sized for a whole one"
        yield Misfit(seen, "vLLM cannot share a card; unset it", any(load.peak.vllm for load in loads))


def _without_gpu(loads: Collection[Load]) -> Iterator[Misfit]:
    if load := next((load for load in loads if load.wants_gpu and not load.has_gpu), None):
        start = f"the {load.kind} stages have a model that needs a GPU"
        if load.launcher.name == "slurm":
            yield Misfit(f"{start}, and their jobs ask for none", "Set launcher.gpus=1, or policy.device=cpu", True)
        else:
            yield Misfit(f"{start}, and this machine has none from NVIDIA", "Run it on one that has, or on SLURM")


def _on_the_card(loads: Collection[Load]) -> Iterator[Misfit]:
    advice = ""
    for load in heaviest(loads):
        stated = load.launcher.gpu_memory_gb
        card = (stated or USUAL_CARD) * GB
        share, shape = load.config.sampler.memory_share, trained_shape(load.kind, load.config)
        least = least_for_vllm(load.config, shape) if shape and load.peak.vllm else 0
        if share and share * card < least:
            seen = (
                f"sampler.memory_share={share:g} gives vLLM {share * card / GB:.1f} GB, and it needs {least / GB:.1f}"
            )
            yield Misfit(seen, "Set it to null, and vLLM takes what is free", refused=bool(stated))
        if load.peak.card > USABLE * card:
            too_much, advice = load.peak.card > card, advice or _how_to_fit(loads, card)
            size = f"launcher.gpu_memory_gb={stated:g}" if stated else f"a card of {USUAL_CARD} GB"
            yield Misfit(
                f"the {load.kind} stage of {load.arm} takes up to {load.peak.card / GB:.1f} GB in {load.peak.when}, "
                f"which {'is more than' if too_much else 'leaves under a tenth of'} {size}",
                advice,
                refused=too_much and bool(stated),
            )


def _how_to_fit(loads: Collection[Load], card: float) -> str:
    """Name one set of overrides with which every stage of every arm fits the card."""
    distinct = {(load.kind, *load.peak.tensors.values()): load for load in loads}.values()

    def fits(changes: Settings) -> bool:
        peaks = (peak_of(load.kind, _changed(load.config, changes), card) for load in distinct)
        return all(peak is not None and peak.card <= USABLE * card for peak in peaks)

    usual, drastic = _ways(list(distinct))
    # A drastic way can also cost memory, as FSDP does beside LoRA, so each is tried both with and without the others.
    for used in itertools.product([False, True], repeat=len(drastic)):
        if found := _mildest([*usual, *itertools.compress(drastic, reversed(used))], fits):
            return "It would fit with " + " ".join(f"{key}={str(value).lower()}" for key, value in found.items())
    return "No setting makes it fit with a tenth to spare: use a smaller model or a larger card"


def _on_the_host(loads: Collection[Load]) -> Iterator[Misfit]:
    """Only SLURM sets a limit."""
    limits = [(load, host_memory_gb(load.launcher, Needs(load.peak.processes))) for load in loads]
    over = [(load, gb) for load, gb in limits if load.launcher.name == "slurm" and gb and load.host_gb() > gb]
    if over:
        load, given = max(over, key=lambda pair: pair[0].host_gb())
        own = load.launcher.memory_option
        advice = f"Raise launcher.sbatch.{own}" if own else f"Set launcher.memory_gb={math.ceil(load.host_gb())}"
        yield Misfit(
            f"the {load.kind} stage of {load.arm} takes up to {load.host_gb():.1f} GB of the host's memory for each "
            f"process, and its jobs ask for {given:g}",
            advice,
            refused=any(load.host_gb(certain=True) > gb for load, gb in over),
        )


def _mildest(ways: list[list[Settings]], fits: Callable[[Settings], bool]) -> Settings:
    """Starts from every saving at once, and takes back as much as it can, the costliest first."""
    chosen = [steps[-1] for steps in ways]
    if not fits(_merged(chosen)):
        return {}
    for index in reversed(range(len(ways))):
        others = chosen[:index] + chosen[index + 1 :]
        chosen[index] = next(step for step in [{}, *ways[index]] if fits(_merged([*others, step])))
    return _merged(chosen)


def _ways(loads: list[Load]) -> tuple[list[list[Settings]], list[list[Settings]]]:
    """List the usual and the drastic ways to save memory, each in steps. Those that change a result least are first."""

    def halved(key: str, values: Iterable[int], least: int) -> list[Settings]:
        most = max(values, default=0)
        return [{key: most >> times} for times in range(1, 32) if most >> times >= least]

    configs = [load.config for load in loads]
    policies, trains = [config.policy for config in configs], [config.train for config in configs]
    lengths = (context_length(load.config, shape) for load in loads if (shape := trained_shape("rl", load.config)))
    unshared: Settings = {"sampler.memory_share": "null"} if any(each.sampler.memory_share for each in configs) else {}
    plays_ahead = any(train.max_staleness for train in trains)  # which needs that share, and one process
    fewest = max(train.processes + (train.parallel == "fsdp") for train in trains)
    usual: list[list[Settings]] = [
        halved("policy.batch_tokens", (policy.batch_tokens for policy in policies), 512),
        [unshared] if unshared and not plays_ahead else [],
        halved("policy.batch_episodes", (policy.batch_episodes for policy in policies), 1),
        [{"policy.gradient_checkpointing": True}],
        [{"policy.dtype": "bfloat16"}],
        halved("sft.batch_size", (config.sft.batch_size for config in configs), 1),
        halved("judge.batch_size", (config.judge.batch_size for config in configs), 1),
        [] if all(config.judge.lora_rank for config in configs) else [{"judge.lora_rank": 32}],
        [] if all(policy.lora_rank for policy in policies) else [{"policy.lora_rank": 32}],
    ]
    drastic: list[list[Settings]] = [
        [{"sampler": "transformers"} | unshared],
        [{"train.processes": n, "train.parallel": "fsdp"} for n in (2, 4, 8) if n >= fewest and not plays_ahead],
        halved("context.max_tokens", lengths, 1024),
    ]
    return [steps for steps in usual if steps], [steps for steps in drastic if steps]


def _merged(changes: Iterable[Settings]) -> Settings:
    return {key: value for each in changes for key, value in each.items()}


def _changed(config: RunConfig, changes: Settings) -> RunConfig:
    for key, value in changes.items():
        section, name = key.split(".") if "." in key else (key, "name")
        part: Any = replace(getattr(config, section), **{name: None if value == "null" else value})
        config = replace(config, **{section: part})
    return config
