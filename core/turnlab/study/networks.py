"""What the small networks, their algorithms and recordings need of a run's other settings."""

from pathlib import Path

from turnlab.algorithms import A2C, WGE
from turnlab.envs.browser import BrowserConfig
from turnlab.policies import UNTRAINABLE
from turnlab.settings import InputError
from turnlab.training.config import RunConfig

OF_LANGUAGE = {"sampler", "sampler.memory_share", "sampler.ratio_cap", "policy.max_new_tokens", "policy.dtype"}
OF_LANGUAGE |= {"policy.gradient_checkpointing", "policy.image_tiles", "policy.revision"}


def check_networks(config: RunConfig, network: str | None) -> None:
    env, algo, sft = config.env, config.algo, config.sft
    if network == "cnn" and not (isinstance(env, BrowserConfig) and env.offers("images")):
        raise InputError("policy=cnn needs a browser's screenshots, as from env=miniwob.")
    if network == "domnet" and not (env.offers("dom") and getattr(env, "observe", "") in ("elements", "both")):
        raise InputError("policy=domnet needs env=miniwob, with env.dom=true and env.observe=elements.")
    if network == "domnet" and getattr(env, "keystrokes", False):
        raise InputError("policy=domnet types whole fields, so it cannot have env.keystrokes.")
    if network and getattr(env, "syntax", "") != "short":
        raise InputError(f"policy={network} writes only env.syntax=short.")
    if network and (config.train.processes > 1 or config.policy.lora_rank):
        raise InputError(f"policy={network} takes neither policy.lora_rank nor train.processes.")
    if isinstance(algo, WGE) and network != "domnet" and config.policy.name not in UNTRAINABLE:
        raise InputError("algo=wge needs policy=domnet.")
    if isinstance(algo, A2C) and not network and config.policy.name not in UNTRAINABLE:
        raise InputError("algo=a2c needs policy=cnn or policy=domnet. For a language model, use algo=ppo.")
    if algo.reads_demonstrations and config.train.updates and not sft.given:
        wanted = "algo=wge" if isinstance(algo, WGE) else "algo.demo_share"
        raise InputError(f"{wanted} needs demonstrations: sft.demos, sft.data or sft.recordings.")
    if sft.given and not sft.epochs and not algo.reads_demonstrations and network:
        raise InputError("with sft.epochs=0 only algo=wge and algo.demo_share read demonstrations.")
    if sft.recordings:
        if network != "domnet":
            raise InputError("recordings hold no screenshots or element lists, so sft.recordings needs policy=domnet.")
        if not (path := Path(sft.recordings).expanduser()).exists():
            raise InputError(f"sft.recordings: there is no file or folder {path}.")
        sft.recordings = str(path.resolve())
