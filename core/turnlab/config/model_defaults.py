"""The defaults that depend on the model: its learning rates, the length of its replies, and its device.

The defaults of the config classes suit the shipped tiny models. A pretrained model needs far lower rates, and writes
far longer replies.
"""

from pathlib import Path

from turnlab.config.keys import Settings
from turnlab.config.run import RunConfig
from turnlab.envs import EnvConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.envs.mix import parts_of
from turnlab.policies.config import POLICIES
from turnlab.policies.model.weights import model_files

LARGE_MODEL_BYTES = 100e6
LARGE_MODEL_RATES = {  # for training all the weights, and for a LoRA adapter
    "algo.lr": (1e-6, 1e-5),
    "algo.critic_lr": (1e-5, 1e-4),
    "sft.lr": (1e-5, 1e-4),
    "judge.lr": (1e-5, 1e-4),
}
TRAINED_ON = {"tiny": "textworld", "tiny_shop": "shop", "tiny_alfworld": "alfworld", "tiny_errands": "alfworld"}
COMMAND_TOKENS, CALL_TOKENS, SOLUTION_TOKENS = 256, 1024, 4096


def is_large(name: str | None) -> bool:
    """Say whether a model is a large folder or a Hugging Face id. No default may depend on what is downloaded yet."""
    if not name or name in POLICIES:
        return False
    folder = Path(name).expanduser()
    return not folder.is_dir() or sum(path.stat().st_size for path in model_files(folder)) >= LARGE_MODEL_BYTES


def is_in_unseen_env(config: RunConfig) -> bool:
    """Say whether the policy is a shipped tiny model that was pretrained on a different environment from the run's."""
    return any(TRAINED_ON.get(config.policy.name, env.name) != env.name for env in parts_of(config.env).values())


def apply_model_defaults(config: RunConfig, settings: Settings) -> None:
    """Apply the model's defaults to the keys that neither the user nor the user's own algorithm has set."""
    given = {*settings, *(f"algo.{name}" for name in getattr(config.algo, "own", ()))}
    reply_tokens = max(_reply_tokens(config, env) for env in parts_of(config.env).values())
    defaults: Settings = large_model_rates(config) | {"policy.max_new_tokens": reply_tokens}
    # In an unseen environment, replies are cut off at any limit, so a low score is real. A limit of 1 is still wrong.
    if is_in_unseen_env(config) and not config.sft.given and config.policy.max_new_tokens > 1:
        defaults["env.max_cut_off"] = 1.0
    # A small model leaves a GPU idle between its many short calls, and CPUs run many stages at once, bit for bit.
    models = (config.policy.name, config.judge.name, config.writer.name)
    if config.sampler.name != "vllm" and config.train.processes == 1 and not any(map(is_large, models)):
        defaults["policy.device"] = "cpu"
    # Merging an adapter into bf16 would round much of it away. On a GPU, vLLM always holds its weights in bf16.
    if config.policy.dtype == "bfloat16" or (config.sampler.name == "vllm" and config.policy.device != "cpu"):
        defaults["sft.merge_adapter"] = not config.policy.lora_rank
    for key, value in defaults.items():
        if key not in given:
            section, _, name = key.partition(".")
            setattr(getattr(config, section), name, value)


def large_model_rates(config: RunConfig) -> dict[str, float]:
    """Return the default learning rate, by its key, of each large model that the run may train."""
    ranks: dict[str, int | None] = {}
    if is_large(config.policy.name):
        ranks = dict.fromkeys(["algo.lr", "sft.lr"], config.policy.lora_rank)
        if getattr(config.algo, "critic", None) == "model" and "critic_lr" not in config.algo.unread_keys():
            ranks["algo.critic_lr"] = config.policy.lora_rank
    if config.judge.learns and is_large(config.judge.name):
        ranks["judge.lr"] = config.judge.lora_rank
    return {key: LARGE_MODEL_RATES[key][bool(rank)] for key, rank in ranks.items()}


def _reply_tokens(config: RunConfig, env: EnvConfig) -> int:
    """Return the default of `policy.max_new_tokens`, by how long a reply the environment needs."""
    name = config.policy.name
    is_free_form = env.name in ("dataset", "swe") or env.supports("tools")
    if name == "endpoint" or is_large(name):
        if env.max_steps == 1 or config.context.thinking:
            return SOLUTION_TOKENS
        return CALL_TOKENS if is_free_form or isinstance(env, BrowserConfig) else COMMAND_TOKENS
    return CALL_TOKENS if is_free_form and name not in POLICIES else config.policy.max_new_tokens
