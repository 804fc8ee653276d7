"""Estimates the peak memory of one process of a stage, from its settings and its models' shapes.

The tests compare these estimates with the real code on fake tensors. All amounts are in bytes. The allowances for CUDA,
vLLM and Python are round figures, since fake tensors cannot show them.
"""

import math
from dataclasses import dataclass, replace

from turnlab.config.run import RunConfig
from turnlab.policies.aux_model import AT_ONCE
from turnlab.policies.config import AuxModelConfig
from turnlab.policies.model.shapes import Shape, shape_of
from turnlab.recipes.tiny.config import small_llama
from turnlab.runtime.stopwatch import GB
from turnlab.stages.sft import sft_processes
from turnlab.types import NOVICE

FP32 = 4
OBSERVATION_TOKENS = 512  # assumed only where context.max_tokens is not set
CUDA_CONTEXT = 0.75 * GB
VLLM_ASLEEP, VLLM_WORKSPACE = 1.25 * GB, 2 * GB  # on the GPU: its context and graphs; and its activations
PINNED_COPIES = 2  # a sleeping vLLM's weights are in pinned memory, where torch rounds each tensor up to a power of two
PYTHON, VLLM_PYTHON = 1 * GB, 3 * GB  # on the host


@dataclass(frozen=True)
class Peak:
    """The most memory that one process of a stage holds, on its device and on the host."""

    tensors: dict[str, float]  # on the model's device, by phase, such as sampling or training
    host_weights: float  # copies of weights and optimisers in the host's memory, however short the episodes are
    resident: float  # weights and optimisers on the device
    processes: int = 1
    main_weights: float = 0  # further copies on the host, which only a node's first process holds
    vllm: bool = False

    @property
    def when(self) -> str:
        """Return the phase in which the device holds the most."""
        return max(self.tensors, key=self.tensors.__getitem__)

    @property
    def card(self) -> float:
        """Return the peak on a GPU, including what CUDA and a sleeping vLLM take."""
        return self.tensors[self.when] + CUDA_CONTEXT + VLLM_ASLEEP * self.vllm

    def host(self, per_node: int, on_card: bool, certain: bool = False) -> float:
        """Return the mean host memory of a node's processes. With `certain`, count only weights and optimisers."""
        on_device = self.resident if certain else self.tensors[self.when]
        weights = self.host_weights if on_card else max(self.host_weights, on_device)
        return weights + self.main_weights / per_node + (0 if certain else PYTHON + VLLM_PYTHON * self.vllm)


@dataclass(frozen=True)
class Network:
    """A model's shape, with the precision, LoRA, gradient checkpointing and sharding that set its memory."""

    shape: Shape
    compute: int  # bytes of a number in a matrix product
    lora_rank: int | None = None
    recompute: bool = False
    shards: int = 1

    @property
    def trained(self) -> int:
        """Return the number of parameters that get a gradient."""
        return self.shape.lora_parameters(self.lora_rank) if self.lora_rank else self.shape.parameters

    @property
    def copy(self) -> float:
        """Return the bytes of a frozen copy of the model."""
        return self.shape.parameters * self.compute

    @property
    def loaded(self) -> float:
        """Return the bytes of the unsharded model when it is trained, for which trained weights are in fp32."""
        return FP32 * self.trained + (self.copy if self.lora_rank else 0)

    @property
    def with_adam(self) -> float:
        return (self.loaded + 2 * FP32 * self.trained) / self.shards

    @property
    def gradient(self) -> float:
        return FP32 * self.trained / self.shards

    def backward(self, tokens: int) -> float:
        """Return the bytes that a forward and backward pass holds, beside the weights and their gradient."""
        shape, compute = self.shape, self.compute
        # Under autocast, the layers add their results to a stream that has the precision of the weights.
        casts = compute < FP32 and not self.lora_rank and self.shards == 1
        stream = FP32 if casts else compute
        attention = compute * 5 * shape.attention_width  # queries, keys and values for every head; the result, twice
        norms = 2 * (FP32 + stream) * shape.hidden
        inputs = compute * shape.hidden * (5 if casts or self.lora_rank else 2)  # a cast is a copy for each projection
        layer = attention + norms + inputs + compute * 4 * shape.intermediate
        if self.recompute:  # each layer's input is kept, and one layer at a time is recomputed
            kept = shape.layers * stream * shape.hidden + layer
        elif self.lora_rank:
            kept = shape.layers * layer
        else:  # norms and activation functions are recomputed even so
            kept = shape.layers * (layer - 2 * stream * shape.hidden - compute * 2 * shape.intermediate)
        flowing = (compute + (FP32 if self.lora_rank else compute)) * shape.intermediate + 3 * FP32 * shape.hidden
        cast_weights = compute * shape.layer_parameters * (1 if self.recompute else shape.layers) if casts else 0
        # Logits come 256 rows at a time. The head's full gradient exists before it is added, or scattered.
        head = 4 * FP32 * 256 * shape.vocabulary + (0 if self.lora_rank else FP32 * shape.head_parameters)
        gathered = compute * ((2 - shape.tied) * shape.head_parameters + 2 * shape.layer_parameters)
        return tokens * (kept + flowing) + cast_weights + head + (gathered if self.shards > 1 else 0)

    def forward(self, tokens: float) -> float:
        return tokens * (3 * self.compute * self.shape.intermediate + 4 * FP32 * self.shape.hidden)

    def cache(self, tokens: float) -> float:
        """Return the bytes of the KV cache for that many tokens."""
        return tokens * 2 * self.shape.layers * self.shape.kv_width * self.compute


def context_length(config: RunConfig, shape: Shape) -> int:
    """Return the most tokens that an episode's context is taken to reach."""
    turns = config.env.max_steps or 1
    assumed = turns * config.policy.max_new_tokens + min(turns, config.context.k or turns) * OBSERVATION_TOKENS
    return min(shape.context, config.context.max_tokens or assumed)


def network_of(config: RunConfig, shape: Shape, processes: int = 1) -> Network:
    policy = config.policy
    compute = 2 if policy.dtype == "bfloat16" else FP32
    return Network(shape, compute, policy.lora_rank, policy.gradient_checkpointing, processes)


def trained_shape(kind: str, config: RunConfig) -> Shape | None:
    """Return the shape of the model that a stage of this kind trains or scores, if its config can be read."""
    if kind == "judge":
        return _aux_shape(config.judge)
    if config.policy.name == NOVICE:
        return small_llama(config.novice.heads, config.novice.layers, config.novice.vocabulary)
    return shape_of(config.policy.name, config.policy.revision)


def peak_of(kind: str, config: RunConfig, card: float) -> Peak | None:
    """Estimate a stage's peak on a GPU of `card` bytes. Return None if it has no model whose config can be read."""
    policy, budget = trained_shape("rl", config), config.policy.batch_tokens
    if kind == "judge" and (judge := _aux_shape(config.judge)):
        network = network_of(config, judge, sft_processes(config, config.judge.lora_rank))
        length = min(judge.context, context_length(config, policy or judge))
        return _sft_peak(replace(network, lora_rank=config.judge.lora_rank), config.judge.batch_size, length, budget)
    if policy and kind == "sft":
        network = network_of(config, policy, sft_processes(config, config.policy.lora_rank))
        return _sft_peak(network, config.sft.batch_size, context_length(config, policy), budget)
    if policy and kind == "rl":
        return rl_peak(config, policy, card)
    return _eval_peak(config, policy, card) if policy and kind == "eval" else None


def _sft_peak(network: Network, batch_size: int, length: int, batch_tokens: int) -> Peak:
    rows = math.ceil(batch_size / network.shards)
    tokens = min(rows * length, max(length, batch_tokens))  # in a microbatch
    mask = (1 + network.compute) * tokens * min(length, tokens // 2) if rows > 1 else 0  # for the padding
    resident = network.with_adam + network.gradient
    loading = network.loaded + (network.loaded / network.shards if network.shards > 1 else 0)
    tensors = {"loading": loading, "training": resident + network.backward(tokens) + mask}
    saved = FP32 * network.trained if network.shards > 1 else 0
    return Peak(tensors, network.loaded, resident, network.shards, saved)


def rl_peak(config: RunConfig, shape: Shape, card: float) -> Peak:
    train, algorithm = config.train, config.algo.build()
    network = network_of(config, shape, train.processes if train.parallel == "fsdp" else 1)
    sharded, vllm = network.shards > 1, config.sampler.name == "vllm"
    networks = 1 + bool(algorithm.critic and algorithm.critic.own_model)
    has_reference = algorithm.reads_reference or train.log_kl

    resident = networks * network.with_adam
    if network.lora_rank and not sharded:  # the critic and the reference then share the frozen weights
        resident -= (networks - 1) * network.copy
    elif has_reference:
        resident += network.loaded / network.shards
    if train.processes > 1 and not sharded:
        resident += networks * network.gradient  # DDP's buckets
    # Each copy is loaded in full, and then sharded.
    full_copies = 2 if (has_reference or networks > 1) and not network.lora_rank else 1
    loading = network.loaded * (full_copies + (has_reference + 1) / network.shards) if sharded else resident

    length, episodes = context_length(config, shape), math.ceil(train.batch_size / train.processes)
    episode = length * (config.env.max_steps or 1 if config.context.k or not config.context.reasoning else 1)
    least = episode if algorithm.loss.needs_whole_episodes else length
    tokens = max(least, min(config.policy.batch_tokens, episodes * episode))
    judges, judging = _aux_models(config, shape, config.judge, config.writer)
    resident += judges
    if (sharded or train.max_staleness) and not vllm:
        resident += network.copy  # the sampler needs an unsharded copy of the weights

    tensors = {"loading": loading, "sampling": resident + _sampling(config, network, episodes, card)}
    tensors |= {"judging": resident + judging} if judges else {}
    if train.updates:
        tensors["training"] = resident + network.gradient + network.backward(tokens)
        tensors["training"] += (tensors["sampling"] - resident) * train.max_staleness  # both go on at once
    checkpoint = networks * 3 * FP32 * network.trained if sharded else 0
    # Weights that go to a separate sampler are gathered, and then copied to shared memory.
    synced = 2 * network.compute * network.trained if sharded or vllm or train.max_staleness else 0
    host = max(network.loaded, judges) + PINNED_COPIES * network.copy * vllm
    return Peak(tensors, host, resident, train.processes, max(checkpoint, synced), vllm)


def _eval_peak(config: RunConfig, shape: Shape, card: float) -> Peak:
    network, vllm = network_of(config, shape), config.sampler.name == "vllm"
    judges, judging = _aux_models(config, shape, config.judge) if config.env.supports("submissions") else (0, 0)
    resident, episodes = network.copy + judges, config.eval.tasks * config.eval.attempts
    tensors = {"sampling": resident + _sampling(config, network, episodes, card), "judging": resident + judging}
    return Peak(tensors, network.copy * (1 + PINNED_COPIES * vllm), resident, vllm=vllm)


def least_for_vllm(config: RunConfig, shape: Shape) -> float:
    """Return the least memory that vLLM runs in: its weights, its workspace and the KV cache of one context."""
    network = network_of(config, shape)
    return network.copy + network.cache(context_length(config, shape)) + VLLM_WORKSPACE


def _sampling(config: RunConfig, network: Network, episodes: int, card: float) -> float:
    length, episodes = context_length(config, network.shape), min(episodes, config.policy.batch_episodes)
    if config.sampler.name == "vllm":
        return max(least_for_vllm(config, network.shape), (config.sampler.memory_share or 0) * card)
    rereads_context = network.shape.vision_parameters or config.context.k
    read = length if rereads_context else length / (config.env.max_steps or 1)  # at one turn
    probabilities = 5 * FP32 * network.shape.vocabulary
    return episodes * (network.cache(1.5 * length) + network.forward(read) + probabilities)  # the cache grows by half


def _aux_models(config: RunConfig, policy: Shape, *roles: AuxModelConfig) -> tuple[float, float]:
    """Return the bytes of the judge's and the task writer's weights, and the most that running one of them adds."""
    weights, asking = 0.0, 0.0
    for role in roles:
        if shape := _aux_shape(role):
            network, length = network_of(config, shape), min(shape.context, context_length(config, policy))
            one = network.cache(1.5 * length) + network.forward(length)
            weights += network.copy
            asking = max(asking, AT_ONCE * one if role.writes else network.forward(2 * length))
    return weights, asking


def _aux_shape(role: AuxModelConfig) -> Shape | None:
    return shape_of(role.name) if role.name else None
