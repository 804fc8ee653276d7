"""The defaults that depend on the model: its learning rates, and the length of its replies.

The defaults of the config classes suit the shipped tiny models. A pretrained model needs far lower rates, and writes
far longer replies.
"""

from pathlib import Path

from turnlab.config.keys import Settings
from turnlab.config.run import RunConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.policies.config import POLICIES
from turnlab.policies.model.weights import model_files

LARGE = 100e6  # bytes of weights
RATES = {  # of a large model: for all its weights, and for a LoRA adapter
    "algo.lr": (1e-6, 1e-5),
    "algo.critic_lr": (1e-5, 1e-4),
    "sft.lr": (1e-5, 1e-4),
    "judge.lr": (1e-5, 1e-4),
}
HOMES = {"tiny": "textworld", "tiny_shop": "shop", "tiny_alfworld": "alfworld", "tiny_errands": "alfworld"}
COMMAND_TOKENS, CALL_TOKENS, SOLUTION_TOKENS = 256, 1024, 4096


def is_large(name: str | None) -> bool:
    """Say whether a model is a large folder or a Hugging Face id. No default may depend on what is downloaded yet."""
    if not name or name in POLICIES:
        return False
    folder = Path(name).expanduser()
    return not folder.is_dir() or sum(path.stat().st_size for path in model_files(folder)) >= LARGE


def is_away_from_home(config: RunConfig) -> bool:
    """Say whether the policy is a shipped tiny model, in another environment than the one that it has seen."""
    return HOMES.get(config.policy.name, config.env.name) != config.env.name


def apply_model_defaults(config: RunConfig, settings: Settings) -> None:
    """Set those of the defaults to which neither the user nor the user's own algorithm has given a value."""
    given = {*settings, *(f"algo.{name}" for name in getattr(config.algo, "own", ()))}
    defaults: Settings = usual_rates(config) | {"policy.max_new_tokens": _reply_tokens(config)}
    # Such a model rambles however high the limit, so its score is a true one. But one token leaves room for no reply.
    if is_away_from_home(config) and not config.sft.given and config.policy.max_new_tokens > 1:
        defaults["env.max_cut_off"] = 1.0
    # Merging an adapter into bf16 would round much of it away. On a GPU, vLLM always holds its weights in bf16.
    if config.policy.dtype == "bfloat16" or (config.sampler.name == "vllm" and config.policy.device != "cpu"):
        defaults["sft.merge_adapter"] = not config.policy.lora_rank
    for key, value in defaults.items():
        if key not in given:
            section, _, name = key.partition(".")
            setattr(getattr(config, section), name, value)


def usual_rates(config: RunConfig) -> dict[str, float]:
    """Return the default rate, by its key, of each large model that the run may train."""
    ranks: dict[str, int | None] = {}
    if is_large(config.policy.name):
        has_critic = getattr(config.algo, "critic", None) == "model" and "critic_lr" not in config.algo.unread_keys()
        ranks = dict.fromkeys(["algo.lr", "sft.lr", *["algo.critic_lr"] * has_critic], config.policy.lora_rank)
    if config.judge.learns and is_large(config.judge.name):
        ranks["judge.lr"] = config.judge.lora_rank
    return {key: RATES[key][bool(rank)] for key, rank in ranks.items()}


def _reply_tokens(config: RunConfig) -> int:
    name, env = config.policy.name, config.env
    is_free_form = env.name in ("dataset", "swe") or env.supports("tools")
    if name == "endpoint" or is_large(name):
        if env.max_steps == 1 or config.context.thinking:
            return SOLUTION_TOKENS
        return CALL_TOKENS if is_free_form or isinstance(env, BrowserConfig) else COMMAND_TOKENS
    return CALL_TOKENS if is_free_form and name not in POLICIES else config.policy.max_new_tokens
