"""The names of the built-in policies, and the settings of policies. This module does not import torch."""

from dataclasses import dataclass

from turnlab.errors import InputError, require_plain_url
from turnlab.settings import setting
from turnlab.types import NOVICE

POLICIES = {
    "tiny": "a small language model, shipped in the package",
    "tiny_vision": "a small vision-language model for a few MiniWoB tasks, shipped in the package",
    "tiny_shop": "a small language model for env=shop, shipped in the package",
    "tiny_alfworld": "a small language model that knows ALFWorld's words and no task, shipped in the package",
    "tiny_errands": "a small language model pre-trained to fetch objects in ALFWorld, shipped in the package",
    NOVICE: "a small language model, built from aimless play of the environment",
    "cnn": "a new convolutional network, which clicks on a grid and presses keys",
    "domnet": "a new DOMNet, which clicks on MiniWoB's elements and types its goal's fields",
    "expert": "the environment's own solver; cannot be trained",
    "random": "any valid action; cannot be trained",
    "endpoint": "a model behind an OpenAI-compatible server; cannot be trained",
}
_NETWORK: dict[str, object] = {"env.syntax": "short", "env.instructions": ""}
_NETWORK |= {"sft.lr": 1e-3, "sft.epochs": 10, "sft.batch_size": 32}
FORMS: dict[str, dict[str, object]] = {  # the defaults that these policies need in a browser
    "tiny_vision": {"env.observe": "screenshot", "env.syntax": "short", "env.grid": 20, "env.instructions": ""},
    "tiny_shop": {"env.syntax": "short", "env.instructions": ""},
    "cnn": _NETWORK | {"env.observe": "screenshot", "env.grid": 16, "env.keystrokes": True},
    "domnet": _NETWORK | {"env.dom": True},
}
SCRIPTED_NOISE = {"expert": 0.0, "random": 1.0}  # the chance that a step is a random valid action
VLLM_PYTHON = "TURNLAB_VLLM_PYTHON"  # names the Python of an environment that has vLLM


@dataclass
class PolicyConfig:
    # The name and revision are left out of stages' ids, which take the contents of the weights instead.
    name: str = setting("tiny", "The policy: a built-in name, a Hugging Face id or a folder.", identity=False)
    revision: str | None = setting(None, "The commit of a Hugging Face model; null keeps a cached one.", identity=False)
    max_new_tokens: int = setting(
        32, "The most tokens in a reply; a longer one ends the episode. A large model has 256 to 4,096.", min=1
    )
    batch_tokens: int = setting(16_384, "The most tokens in one forward and backward pass.", min=1, identity=False)
    batch_episodes: int = setting(128, "The most episodes that are sampled at once.", min=1)
    dtype: str = setting("float32", "The precision that the model computes in.", choices=("float32", "bfloat16"))
    device: str | None = setting(
        None,
        "The device that runs the model; null takes a GPU if any. For a built-in or small local model it is `cpu`.",
        choices=("cpu", "cuda", "mps"),
        identity=False,
    )
    lora_rank: int | None = setting(None, "The rank of a LoRA adapter; null trains all the weights.", min=1, max=512)
    lora_alpha: float | None = setting(None, "Scales the adapter by alpha / rank; null is twice the rank.", above=0)
    gradient_checkpointing: bool = setting(False, "Recomputes each layer in the backward pass, to save memory.")
    vision: bool = setting(False, "Loads the model's vision tower; an environment with images turns this on.")
    image_tiles: bool | None = setting(None, "Whether Idefics3 splits images into tiles; null leaves it to the model.")


@dataclass
class ContextConfig:
    k: int | None = setting(None, "How many recent observations stay in the context; null keeps all.", min=1)
    max_tokens: int | None = setting(None, "The context length that ends an episode; null is the model's.", min=16)
    reasoning: bool = setting(True, "Keeps the reasoning of earlier turns in the context.")
    actions: bool = setting(True, "Keeps the actions of earlier turns in the context.")
    feedback: bool = setting(True, "Shows the environment's feedback on each action in the context.")
    thinking: bool | None = setting(None, "Turns a model's reasoning on or off; null keeps its template's default.")
    native_tools: bool | None = setting(
        None, "Whether tools are in the model's native format, or in prose; null is native wherever that works."
    )


@dataclass
class SamplerConfig:
    name: str = setting("transformers", "The library that samples replies.", choices=("transformers", "vllm"))
    memory_share: float | None = setting(
        None, "The share of GPU memory for vLLM; null takes most of what is free.", above=0, max=1, identity=False
    )
    ratio_cap: float = setting(2.0, "The cap on the importance weight that corrects for an inexact sampler.", min=1)


@dataclass
class EndpointConfig:
    url: str | None = setting(None, "The address of an OpenAI-compatible server; an endpoint needs one.")
    model: str | None = setting(None, "The name of the model on that server; an endpoint needs one.")
    key_variable: str = setting("TURNLAB_API_KEY", "The environment variable that holds the API key.", identity=False)
    timeout: float = setting(120.0, "The seconds after which a request times out.", above=0, identity=False)
    # The default's waits add up to two minutes, which outlasts a rate limit per minute.
    retries: int = setting(7, "The most times that a failed request is sent again.", min=0, max=20, identity=False)
    concurrency: int = setting(8, "The most requests that are open at once.", min=1, identity=False)

    def resolve(self, role: str = "policy", keys: str = "endpoint") -> None:
        """Check the endpoint's settings. No message repeats a value, since that may hold an API key."""
        if not self.url or not self.model:
            raise InputError(f"{role}=endpoint needs {keys}.url, such as http://localhost:8000/v1, and {keys}.model.")
        require_plain_url(f"{keys}.url", self.url, " Put a key in TURNLAB_API_KEY.")
        if not self.key_variable.isidentifier() or not self.key_variable.isupper():
            raise InputError(f"{keys}.key_variable takes the NAME of an environment variable, and not the key itself.")


@dataclass
class AuxModelConfig(EndpointConfig):
    """The settings of a judge or a task writer, which is either a local model or an endpoint."""

    name: str | None = setting(
        None,
        "The model that judges episodes or writes tasks: as a policy is named, or `endpoint`; null uses none.",
        identity=False,
    )
    instructions: str | None = setting(None, "The model's system message; null uses the built-in one.")
    max_new_tokens: int = setting(512, "The most tokens in one of the model's replies.", min=1)

    @property
    def writes(self) -> bool:
        """Return whether the model generates replies, rather than only being scored on two possible first words."""
        return True
