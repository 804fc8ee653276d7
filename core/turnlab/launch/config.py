"""The `launcher` keys, from the command line and from a profile."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from turnlab.config.keys import Settings, build, fields, flatten, require
from turnlab.data.files import read_text
from turnlab.data.yaml_files import parse_yaml
from turnlab.errors import InputError
from turnlab.settings import setting

NOT_ONLY_SLURM = ("", "profile", "workers", "threads", "memory_gb", "gpus", "gpu_memory_gb")  # after `launcher.`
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
# On an H100 torch prefers cuDNN's attention, which builds a plan for each new shape, and nearly every batch is one.
NO_CUDNN_ATTENTION = {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}


@dataclass
class LauncherConfig:
    """These settings say where stages run, and with which resources."""

    name: str = setting(
        "local",
        "Where stages run: in worker processes (local), in the command's own process (inline), or as SLURM jobs.",
        choices=("local", "inline", "slurm"),
    )
    workers: int | None = setting(None, "Stages run at once; null is as many as cores, memory and GPUs allow.", min=1)
    threads: int = setting(1, "The CPU threads that each process gets.", min=1)
    memory_gb: float = setting(2.0, "The memory that each process is assumed to need, and asks SLURM for.", above=0)
    partition: str | None = setting(None, "The SLURM partition; null is the site's default.")
    light_partition: str | None = setting(None, "The SLURM partition for jobs with no model; null is the same one.")
    account: str | None = setting(None, "The SLURM account; null is the site's default.")
    qos: str | None = setting(None, "The SLURM quality of service; null is the site's default.")
    gpus: int = setting(0, "The GPUs of each process. On SLURM, the form a100:1 sets the type too.", min=0)
    gpu_type: str | None = setting(None, "The type of GPU to ask SLURM for; null takes any.")
    gpu_memory_gb: float | None = setting(
        None, "The memory of one GPU, in which each stage must fit by estimate; null assumes 80.", above=0, max=1000
    )
    nodes: int = setting(1, "The SLURM nodes over which a job's processes are spread.", min=1)
    time: str = setting("60", "A SLURM job's time limit: minutes, 4:00:00 or 2-00. Longer runs go on in a new job.")
    driver_time: str = setting("1-00", "The time limit of the SLURM job that drives a detached search.")
    array_limit: int = setting(256, "The most SLURM jobs of a study that may be queued or running at once.", min=1)
    pack: int = setting(1, "How many runs share one SLURM job, one after another.", min=1)
    retries: int = setting(2, "Further SLURM jobs for a stage that keeps dying without saving a checkpoint.", min=0)
    setup: Any = setting([], "Shell lines that each SLURM job runs first.")
    sbatch: Any = setting({}, "Further options for sbatch, each written as launcher.sbatch.NAME=VALUE.")

    def variables(self) -> dict[str, str]:
        """Return a job's environment variables. It is offline, since the driver has downloaded all that it needs."""
        return {
            "OMP_NUM_THREADS": str(self.threads),
            "MKL_NUM_THREADS": str(self.threads),
            "OPENBLAS_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "PYTHONSAFEPATH": "1",
            # Without these, glibc returns freed tensors to the system, and the next batch faults their pages in again.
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
        """Return the sbatch option by which the user asks for memory, if any. It replaces `memory_gb`."""
        return next((name for name in MEMORY_OPTIONS if name in self.sbatch), None)


LAUNCHER_KEYS = list(fields("launcher", LauncherConfig))


def launcher_config(given: Settings) -> LauncherConfig:
    """Build the config from the command line's launcher keys, on top of the profile that they may name."""
    settings = dict(given)
    if profile := settings.pop("launcher.profile", None):
        settings = {"launcher": "slurm"} | _read_profile(Path(profile).expanduser()) | settings
    sbatch = _take_sbatch_options(settings)
    require(settings, [*LAUNCHER_KEYS, "launcher.profile"])
    _normalise_gpus(settings, sbatch.pop("gpus-per-task", None))
    if settings.get("launcher.memory_gb", "") is None:  # null takes back a profile's value
        del settings["launcher.memory_gb"]
    setup = settings.pop("launcher.setup", None) or []  # kept from OmegaConf, which would read ${VARIABLE}
    config: LauncherConfig = build({"launcher": LauncherConfig}, settings)["launcher"]
    config.setup = [str(line) for line in (setup if isinstance(setup, list) else [setup])]
    config.sbatch = sbatch

    for key in ("time", "driver_time"):
        if not SLURM_TIME.fullmatch(limit := getattr(config, key)):
            raise InputError(f"launcher.{key} takes minutes, or a form such as 4:00:00 or 2-00, not {limit!r}.")
    if any("\n" in str(value) for value in (*settings.values(), *sbatch, *sbatch.values())):
        raise InputError("of the launcher's keys, only launcher.setup may hold more than one line.")
    asked = [f"launcher.sbatch.{name}" for name in MEMORY_OPTIONS if name in sbatch]
    if "launcher.memory_gb" in settings and "mem" not in sbatch:
        asked.append("launcher.memory_gb")
    if len(asked) > 1:
        raise InputError(f"{asked[0]} and {asked[1]} both ask for memory, and SLURM takes one. Set one to null.")
    if config.gpu_type and not config.gpus:
        raise InputError("launcher.gpu_type has no effect: it needs launcher.gpus.")
    slurm_keys = [key for key in given if key.partition(".")[2] not in NOT_ONLY_SLURM]
    if slurm_keys and config.name != "slurm" and not profile:
        raise InputError(f"{slurm_keys[0]} has no effect: it needs launcher=slurm.")
    if config.name == "inline" and (
        (config.workers or 1) > 1 or given.keys() & {"launcher.memory_gb", "launcher.gpus"}
    ):
        raise InputError("launcher=inline runs one stage at a time, and takes no launcher.workers, memory_gb or gpus.")
    return config


def _normalise_gpus(settings: Settings, per_task: str | None) -> None:
    """Rewrite SLURM's own ways of asking for GPUs as `launcher.gpus` and `launcher.gpu_type`."""
    if per_task:  # under that option, srun would hide each process's GPU from the others
        if str(settings.get("launcher.gpus") or per_task) != str(per_task):
            raise InputError("launcher.gpus and launcher.sbatch.gpus-per-task disagree. Set the second to null.")
        settings["launcher.gpus"] = per_task
    gpu_type, _, count = str(settings.get("launcher.gpus")).rpartition(":")  # such as a100:2
    if gpu_type:
        if settings.get("launcher.gpu_type") not in (None, gpu_type):
            raise InputError(f"launcher.gpus names the type {gpu_type}, and launcher.gpu_type names another.")
        settings |= {"launcher.gpus": count, "launcher.gpu_type": gpu_type}


def _take_sbatch_options(settings: Settings) -> dict[str, Any]:
    """Take the keys `launcher.sbatch.NAME` out of the settings, and return them by sbatch's own names."""
    if settings.pop("launcher.sbatch", None):
        raise InputError("launcher.sbatch takes each option by name, as in launcher.sbatch.constraint=a100.")
    keys = [key for key in settings if key.startswith("launcher.sbatch.")]
    given = {key.split(".", 2)[2].lstrip("-").replace("_", "-"): settings.pop(key) for key in keys}
    options = {name: True if value == "true" else value for name, value in given.items() if value is not None}
    for name in options:
        for pattern, remedy in RESERVED_OPTIONS.items():
            if re.fullmatch(pattern, name):
                raise InputError(f"launcher.sbatch.{name} would clash with how turnlab lays out its jobs. {remedy}.")
    return options


def _read_profile(path: Path) -> Settings:
    try:
        if not isinstance(parse_yaml(text := read_text(path)), dict):
            raise InputError("a profile is a mapping of launcher settings, such as `partition: gpu`.")
        content = yaml.load(text, yaml.BaseLoader)  # all as text: YAML would take 4:00:00 for a number
        settings = flatten(content if "launcher" in content else {"launcher": content})
        require([key for key in settings if not key.startswith("launcher.sbatch.")], LAUNCHER_KEYS)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return {key: None if value in ("", "null") else value for key, value in settings.items()}
