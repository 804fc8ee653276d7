"""The `launcher` keys, from the command line and from a profile."""

import re
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from turnlab.config.keys import Settings, build, fields, flatten, require
from turnlab.data.files import read_text
from turnlab.data.yaml_files import require_sound
from turnlab.errors import InputError
from turnlab.settings import setting

SLURM_ONLY = (
    "partition",
    "account",
    "qos",
    "gpus",
    "gpu_type",
    "nodes",
    "time",
    "driver_time",
    "array_limit",
    "pack",
    "retries",
    "light_partition",
)
SLURM_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")  # sbatch takes only one of them
# The sbatch options that would break a job once it had waited in the queue, each with what to do instead.
RESERVED_OPTIONS = {
    "ntasks(-per-.*)?": "Set train.processes",
    "nodes": "Set launcher.nodes",
    "cpus-per-gpu": "Set launcher.threads",
    "gpu-bind|tres-bind|tres-per-task": "Set launcher.gpus; each process must see all its job's GPUs on the node",
    "array|wrap|output|error": "Leave it out",
}
# On an H100 torch prefers cuDNN's attention, which builds a plan for each new shape, and ours are nearly all new.
NO_CUDNN_ATTENTION = {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}


@dataclass
class LauncherConfig:
    name: str = setting("local", choices=("local", "inline", "slurm"))
    workers: int | None = setting(None, min=1)
    threads: int = setting(1, min=1)
    memory_gb: float = setting(2.0, above=0)
    partition: str | None = None
    light_partition: str | None = None
    account: str | None = None
    qos: str | None = None
    gpus: int = setting(0, min=0)
    gpu_type: str | None = None
    gpu_memory_gb: float | None = setting(None, above=0, max=1000)
    nodes: int = setting(1, min=1)
    time: str = "60"
    driver_time: str = "1-00"
    array_limit: int = setting(256, min=1)
    pack: int = setting(1, min=1)
    retries: int = setting(2, min=0)
    setup: Any = field(default_factory=list)  # shell lines
    sbatch: Any = field(default_factory=dict)  # further options, by name

    def variables(self) -> dict[str, str]:
        """The environment of a job. It is offline, since the driver has fetched all that it needs."""
        return {
            "OMP_NUM_THREADS": str(self.threads),
            "MKL_NUM_THREADS": str(self.threads),
            "OPENBLAS_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "PYTHONSAFEPATH": "1",
            # Or glibc hands freed tensors back to the system, and faults their pages in again at the next pass.
            "MALLOC_MMAP_THRESHOLD_": str(2**25),
            "MALLOC_TRIM_THRESHOLD_": str(2**28),
            **NO_CUDNN_ATTENTION,
        }

    @property
    def asks_for_gpus(self) -> bool:
        by_name = any(name.startswith("gpus") for name in self.sbatch)
        return bool(self.gpus) or by_name or "gpu" in str(self.sbatch.get("gres"))

    @property
    def memory_option(self) -> str | None:
        """The user's own way of asking SLURM for memory, which then replaces `memory_gb`."""
        return next((name for name in MEMORY_OPTIONS if name in self.sbatch), None)


LAUNCHER_KEYS = [*fields("launcher", LauncherConfig), "launcher.profile"]


def launcher_config(given: Settings) -> LauncherConfig:
    """From the command line's launcher keys, on top of the profile that they may name."""
    settings = dict(given)
    if profile := settings.pop("launcher.profile", None):
        settings = {"launcher": "slurm"} | _profile(Path(profile).expanduser()) | settings
    sbatch = _sbatch_options(settings)
    if per_task := sbatch.pop("gpus-per-task", None):  # under which srun would hide each process's GPU from the others
        if str(settings.get("launcher.gpus") or per_task) != str(per_task):
            raise InputError("launcher.gpus and launcher.sbatch.gpus-per-task disagree. Set the second to null.")
        settings["launcher.gpus"] = per_task
    require(settings, LAUNCHER_KEYS)
    if settings.pop("launcher.sbatch", None):
        raise InputError("further sbatch options are given by name, as in launcher.sbatch.constraint=a100.")
    if settings.get("launcher.memory_gb", "") is None:  # which takes back a profile's
        del settings["launcher.memory_gb"]
    setup = settings.pop("launcher.setup", None) or []  # kept from OmegaConf, which would read ${VARIABLE}
    gpu_type, _, count = str(settings.get("launcher.gpus")).rpartition(":")
    if gpu_type:  # SLURM's own form, such as a100:2
        if settings.get("launcher.gpu_type") not in (None, gpu_type):
            raise InputError(f"launcher.gpus names the type {gpu_type}, and launcher.gpu_type names another.")
        settings |= {"launcher.gpus": count, "launcher.gpu_type": gpu_type}
    config: LauncherConfig = build({"launcher": LauncherConfig}, settings)["launcher"]
    config.setup = [str(line) for line in (setup if isinstance(setup, list) else [setup])]
    config.sbatch = sbatch

    for key in ("time", "driver_time"):
        if not SLURM_TIME.fullmatch(limit := getattr(config, key)):
            raise InputError(f"launcher.{key} takes minutes, or a form such as 4:00:00 or 2-00, not {limit!r}.")
    if any("\n" in str(value) for value in (*settings.values(), *sbatch, *sbatch.values())):
        raise InputError("only launcher.setup may hold more than one line.")
    asked = [f"launcher.sbatch.{name}" for name in MEMORY_OPTIONS if name in config.sbatch]
    asked += ["launcher.memory_gb"] * ("launcher.memory_gb" in settings and "mem" not in config.sbatch)
    if len(asked) > 1:
        raise InputError(f"{asked[0]} and {asked[1]} both ask for memory, and SLURM takes one. Set the other to null.")
    if config.gpu_type and not config.gpus:
        raise InputError("launcher.gpu_type has no effect: it needs launcher.gpus.")
    if config.name != "slurm" and not profile:
        for key in given:
            if key.split(".")[1:2] and key.split(".")[1] in (*SLURM_ONLY, "setup", "sbatch"):
                raise InputError(f"{key} has no effect: it needs launcher=slurm.")
    if config.name == "inline" and ((config.workers or 1) > 1 or "launcher.memory_gb" in given):
        raise InputError("launcher=inline runs one stage at a time, so it takes no launcher.workers or memory_gb.")
    return config


def _sbatch_options(settings: Settings) -> dict[str, Any]:
    """Take the keys `launcher.sbatch.NAME` out of the settings, and return them by sbatch's own names."""
    keys = [key for key in settings if key.startswith("launcher.sbatch.")]
    given = {key.split(".", 2)[2].lstrip("-").replace("_", "-"): settings.pop(key) for key in keys}
    options = {name: True if value == "true" else value for name, value in given.items() if value is not None}
    for name, (pattern, advice) in product(options, RESERVED_OPTIONS.items()):
        if re.fullmatch(pattern, name):
            raise InputError(f"launcher.sbatch.{name} would clash with how turnlab lays out its jobs. {advice}.")
    return options


def _profile(path: Path) -> Settings:
    try:
        require_sound(text := read_text(path))
        content = yaml.load(text, yaml.BaseLoader)  # all text: YAML would take 4:00:00 for a number
        if not isinstance(content, dict):
            raise InputError("a profile is a mapping of launcher settings, such as `partition: gpu`.")
        settings = flatten(content if "launcher" in content else {"launcher": content})
        require([key for key in settings if not key.startswith("launcher.sbatch.")], LAUNCHER_KEYS[:-1])
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    return {key: None if value in ("", "null") else value for key, value in settings.items()}
