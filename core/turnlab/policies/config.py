"""Policies, and the settings that they share. Nothing here imports torch."""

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
FORMS: dict[str, dict[str, object]] = {  # in which these know pages; the defaults wherever they play
    "tiny_vision": {"env.observe": "screenshot", "env.syntax": "short", "env.grid": 20, "env.instructions": ""},
    "tiny_shop": {"env.syntax": "short", "env.instructions": ""},
    "cnn": _NETWORK | {"env.observe": "screenshot", "env.grid": 16, "env.keystrokes": True},
    "domnet": _NETWORK | {"env.dom": True},
}
SCRIPTED_NOISE = {"expert": 0.0, "random": 1.0}
UNTRAINABLE = (*SCRIPTED_NOISE, "endpoint")
VLLM_PYTHON = "TURNLAB_VLLM_PYTHON"  # names the Python of an environment that has vLLM


@dataclass
class PolicyConfig:
    name: str = setting("tiny", identity=False)  # the contents of the weights go into ids instead
    revision: str | None = setting(None, identity=False)
    max_new_tokens: int = setting(32, min=1)
    batch_tokens: int = setting(16_384, min=1, identity=False)
    batch_episodes: int = setting(128, min=1)
    dtype: str = setting("float32", choices=("float32", "bfloat16"))
    device: str | None = setting(None, choices=("cpu", "cuda", "mps"), identity=False)
    lora_rank: int | None = setting(None, min=1, max=512)
    lora_alpha: float | None = setting(None, above=0)
    gradient_checkpointing: bool = False
    vision: bool = False
    image_tiles: bool | None = None


@dataclass
class ContextConfig:
    k: int | None = setting(None, min=1)
    max_tokens: int | None = setting(None, min=16)
    reasoning: bool = True
    actions: bool = True
    feedback: bool = True
    thinking: bool | None = None
    native_tools: bool | None = None  # by default, wherever the model has a form


@dataclass
class SamplerConfig:
    name: str = setting("transformers", choices=("transformers", "vllm"))
    memory_share: float | None = setting(None, above=0, max=1, identity=False)
    ratio_cap: float = setting(2.0, min=1)


@dataclass
class EndpointConfig:
    url: str | None = None
    model: str | None = None
    key_variable: str = setting("TURNLAB_API_KEY", identity=False)
    timeout: float = setting(120.0, above=0, identity=False)
    retries: int = setting(7, min=0, max=20, identity=False)  # two minutes, to outlast a limit by the minute
    concurrency: int = setting(8, min=1, identity=False)

    def resolve(self, role: str = "policy", keys: str = "endpoint") -> None:
        """No message repeats a value, which may hold a key."""
        if not self.url or not self.model:
            raise InputError(f"{role}=endpoint needs {keys}.url, such as http://localhost:8000/v1, and {keys}.model.")
        require_plain_url(f"{keys}.url", self.url, " Put a key in TURNLAB_API_KEY.")
        if not self.key_variable.isidentifier() or not self.key_variable.isupper():
            raise InputError(f"{keys}.key_variable takes the NAME of an environment variable, and not the key itself.")


@dataclass
class AuxModelConfig(EndpointConfig):
    """A judge, or a writer of tasks. It is named as a policy is, and has the keys of an endpoint."""

    name: str | None = setting(None, identity=False)  # the contents of the weights go into ids instead
    instructions: str | None = None
    max_new_tokens: int = setting(512, min=1)

    @property
    def writes(self) -> bool:
        """Or else it is asked only which of two words it would begin with."""
        return True
