"""What a stage needs of a machine, and how that is put to SLURM."""

import math
import re
from dataclasses import dataclass
from typing import Any

from turnlab.launch.config import MEMORY_OPTIONS, LauncherConfig
from turnlab.store.spec import Spec

ANY_RESOURCE = re.compile(r"gres|gpu|tres|constraint|exclusive|mem|cpus|ntasks|nodes|nodelist|time|begin")
OF_GPU_NODES = re.compile(r"gpu|tres|constraint|exclusive|nodelist")


@dataclass(frozen=True, order=True)
class Needs:
    processes: int = 1
    model: bool = True  # whether the stage runs a model; one that does not would leave a GPU idle


def needs_of(spec: Spec) -> Needs:
    scripted = spec.kind in ("tasks", "recordings") or "noise" in spec.args
    at_endpoint = "asked" in spec.args and "judge" not in spec.config
    return Needs(max(spec.processes, spec.config.get("train", {}).get("processes", 1)), not (scripted or at_endpoint))


def may_use_gpu(spec: Spec) -> bool:
    """Return whether a stage would use a GPU that it could see. A user's own command may."""
    device = spec.config["policy"]["device"] if "policy" in spec.config else "cpu"
    return spec.kind == "command" or (needs_of(spec).model and device != "cpu")


def sbatch_options(config: LauncherConfig, needs: Needs | None) -> dict[str, Any]:
    """Return the sbatch options of a job with these needs. A steward or a driver has none, and gets a small job."""
    usual: dict[str, Any] = {"account": config.account, "qos": config.qos, "requeue": True}
    usual["partition"] = config.partition if needs and needs.model else config.light_partition or config.partition
    if needs is None:
        own = {name: value for name, value in config.sbatch.items() if not ANY_RESOURCE.match(name)}
        by_cpu = config.sbatch.get("mem-per-cpu")
        usual |= {"time": "15", "cpus-per-task": 1, "nodes": 1, "ntasks-per-node": 1}
        usual |= {"mem-per-cpu": by_cpu} if by_cpu else {"mem": "2048M"}
    else:
        own = {name: value for name, value in config.sbatch.items() if needs.model or not _for_gpus(name, value)}
        nodes = min(config.nodes, needs.processes)
        per_node = needs.processes // nodes
        usual |= {"time": config.time, "cpus-per-task": config.threads, "nodes": nodes, "ntasks-per-node": per_node}
        if own.keys().isdisjoint(MEMORY_OPTIONS):
            usual["mem"] = f"{math.ceil(per_node * config.memory_gb * 1024)}M"
        if needs.model and config.gpus:
            usual["gpus-per-node"] = ":".join(filter(None, [config.gpu_type, str(per_node * config.gpus)]))
    return {name: value for name, value in (usual | own).items() if value is not None}


def _for_gpus(name: str, value: Any) -> bool:
    return "gpu" in str(value) if name == "gres" else bool(OF_GPU_NODES.search(name))


def host_memory_gb(config: LauncherConfig, needs: Needs) -> float | None:
    """Return the memory that SLURM gives each of a job's processes, or None if that is the whole node's or unknown."""
    if not (option := config.memory_option):
        return config.memory_gb
    if not (amount := re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", str(config.sbatch[option]).upper())):
        return None
    gb = int(amount[1]) * 1024.0 ** ("KMGT".index(amount[2] or "M") - 2)
    per_node = needs.processes // min(config.nodes, needs.processes)
    return gb * {"mem": 1 / per_node, "mem-per-cpu": config.threads, "mem-per-gpu": config.gpus or 1}[option]


def gpus_a_process(config: LauncherConfig, needs: Needs) -> float | None:
    """Return the GPUs that each process gets, or None if the user's sbatch options do not show that."""
    per_node = needs.processes // min(config.nodes, needs.processes)
    sharing = {"gres": per_node, "gpus-per-node": per_node, "gpus": needs.processes}
    for name, value in config.sbatch.items():
        pattern = r"gpu(?::[^:,]+)?:(\d+)" if name == "gres" else r"(\d+)$"
        if name in sharing and (count := re.search(pattern, str(value))):
            return int(count[1]) / sharing[name]
    return config.gpus or None
