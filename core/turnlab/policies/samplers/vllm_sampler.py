"""A sampler that uses vLLM, which occupies the GPU during rollouts and sleeps at all other times."""

import gc
import hashlib
import json
import threading
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import torch

from turnlab.errors import InputError
from turnlab.policies.config import PolicyConfig, SamplerConfig
from turnlab.policies.model.network import holds_experts
from turnlab.policies.model.weights import is_adapter
from turnlab.policies.samplers.plain import Replies, Sampler
from turnlab.policies.samplers.vllm_process import VLLMProcess

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # those that vLLM has kernels for
SHARE, RANK = "gpu_memory_utilization", "max_lora_rank"
SPARE_SHARE = 0.1  # of the GPU's memory, for what vLLM takes beyond its share
MAX_SHARE = 0.75  # so that a server started for an evaluation will also fit beside a small trainer
# Saving or a warm start changes these entries of a model's config. Each request names its stop tokens.
CHANGED_BY_SAVING = {"_name_or_path", "architectures", "transformers_version", "dtype", "use_cache"}
CHANGED_BY_SAVING |= {"pad_token_id", "bos_token_id", "eos_token_id"}


class VLLMSampler(Sampler):
    def __init__(self, model: Any, tokenizer: Any, policy: PolicyConfig, sampler: SamplerConfig, limit: int) -> None:
        self.folder, self.device, self.vision = Path(model.name_or_path), model.device, getattr(model, "vision", None)
        self.share = sampler.memory_share
        self.options: dict[str, Any] = {"dtype": policy.dtype, "max_model_len": limit}
        self.options |= {"max_num_seqs": policy.batch_episodes}
        if self.device.type == "cuda":
            self.options |= {"enable_sleep_mode": True}
        else:  # on a CPU, vLLM fails to seed a prompt under chunked prefill
            self.options |= {"enforce_eager": True, "enable_chunked_prefill": False}
            # Without chunked prefill, vLLM cannot cache the prefixes of a recurrent layer.
            if "linear_attention" in (getattr(model.config.get_text_config(), "layer_types", None) or ()):
                self.options["enable_prefix_caching"] = False
        self.rank = next(rank for rank in LORA_RANKS if rank >= policy.lora_rank) if policy.lora_rank else 0
        if self.rank and self.device.type == "cuda":
            self.options["dtype"] = "bfloat16"  # its LoRA kernels take no fp32
        if not self.vision:  # the folder may hold a vision tower all the same
            self.options["language_model_only"] = True
        if policy.image_tiles is not None:
            self.options["mm_processor_kwargs"] = {"do_image_splitting": policy.image_tiles}
        # A server can load the weights of any model that has the same `facts`, such as a warm start of this one.
        images = self.vision and self.vision.processor.image_processor.to_dict()
        facts = [_architecture(model.config.to_dict()), tokenizer.get_vocab(), images, self.options, str(self.device)]
        facts += json.loads((self.folder / "config.json").read_bytes()).get("architectures") or []  # vLLM's classes
        self.kind = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
        # vLLM's reload of MoE experts fails silently: it keeps gpt-oss's old ones, and garbles any model's on a CPU.
        has_experts = any(map(holds_experts, model.modules()))
        self._can_reload = model.config.model_type != "gpt_oss" and not (has_experts and self.device.type == "cpu")
        self.server: VLLMProcess | None = None
        self.first_adapter: Path | None = None  # loaded when the server starts, which is as late as can be
        self._failure: Exception | None = None
        self._awake, self._waking = False, threading.Lock()

    def sample(self, keys: Sequence[Hashable], contexts: list[list[int]], replies: Replies) -> None:
        prompts = [
            {"ids": ids, "seed": rng.getrandbits(31), "limit": limit}
            for ids, rng, limit in zip(contexts, replies.rngs, replies.limits, strict=True)
        ]
        if self.vision:
            for prompt, ids, images in zip(prompts, contexts, replies.images, strict=True):
                prompt |= {"ids": self.vision.folded(ids, images), "images": images, "banned": self.vision.banned}
        stopping = {"stops": sorted(replies.stops), "stop_text": replies.stop_text and replies.stop_text.text}
        sampling = {"temperature": replies.temperature, **replies.truncation.given()}
        answers = self.call("sample", prompts=prompts, **sampling, **stopping)
        if [answer["read"] for answer in answers] != list(map(len, contexts)):
            raise InputError(
                "vLLM and the trainer turn an image into different numbers of tokens. Use sampler=transformers."
            )
        for row, answer in enumerate(answers):
            replies.take(row, answer["tokens"], answer["logprobs"])

    def load(self, folder: Path) -> None:
        """Sample from these weights, or this adapter, from now on. The folder is not needed afterwards."""
        if self._can_reload or is_adapter(folder):
            self.call("load", folder=str(folder))
            return
        if self.server:
            self.server.stop()
        self.folder, self.server, self._awake = folder, None, False
        self._wake()

    def release(self) -> None:
        """Put the server to sleep, which moves its weights to the host's memory and drops its cache."""
        if self.server and self.server.alive and self._awake:
            self.server.call("sleep")
        self._awake = False

    def close(self) -> None:
        """Leave the server asleep, for a later stage to reuse."""
        self.release()
        if self.server and self.server.alive:
            VLLMProcess.stop_kept()
            VLLMProcess.kept = self.server
        self.server = None

    def call(self, method: str, **arguments: Any) -> Any:
        return self._wake().call(method, **arguments)

    def _wake(self) -> VLLMProcess:
        """Free GPU memory for the server, and start it if need be. Several threads may call this at once."""
        with self._waking:
            if self._failure:  # or each thread would try a start that takes minutes
                raise self._failure
            if not self._awake and self.device.type == "cuda":
                gc.collect()
                torch.cuda.empty_cache()  # or torch would sit on what the last update used
            try:
                if not self.server:
                    self.server = self._server()
                    if self.first_adapter:
                        self.server.call("load", folder=str(self.first_adapter))
                self._awake = True
            except Exception as error:
                self._failure = error
                raise
            return self.server

    def _server(self) -> VLLMProcess:
        """Return the server that an earlier stage left, if it suits this model; or else start a new one."""
        kept = VLLMProcess.kept
        if self._can_reload and kept and kept.alive and kept.kind == self.kind:
            share = kept.options.get(SHARE)  # None on a CPU
            fits = share is None or (share == self.share if self.share else share <= self._free_share())
            if fits and kept.options.get(RANK, 0) >= self.rank:
                VLLMProcess.kept = None
                print("vLLM is warm from an earlier stage.", flush=True)
                kept.call("load", folder=str(self.folder))
                return kept
        VLLMProcess.stop_kept()
        options = self.options | {"model": str(self.folder)}
        options |= {"enable_lora": True, "enable_mixed_moe_lora_format": True, RANK: self.rank} if self.rank else {}
        if self.device.type != "cuda":
            return VLLMProcess(options, self.kind, gpu=None)
        if (free := self._free_share()) < 2 * SPARE_SHARE and not self.share:
            raise InputError(
                f"only {free:.0%} of the GPU is free for vLLM. Set policy.lora_rank, or train.processes with "
                "train.parallel=fsdp."
            )
        options[SHARE] = self.share or min(MAX_SHARE, free - SPARE_SHARE)
        return VLLMProcess(options, self.kind, self.device.index)

    def _free_share(self) -> float:
        """Return the share of the GPU's memory that the trainer's weights and optimisers leave free."""
        free, total = torch.cuda.mem_get_info(self.device)
        return free / total


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    """Return a model's config without the entries that saving or a warm start changes."""
    return {
        name: _architecture(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in CHANGED_BY_SAVING
    }
