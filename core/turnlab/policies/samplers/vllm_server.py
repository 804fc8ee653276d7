"""Runs vLLM for a trainer. This script may run in another Python environment, so it does not import turnlab.

Each line of stdin is a call, as JSON: `[number, method, arguments]`. Answers, `[number, replies]`, go to the pipe that
the script's argument names. Calls may overlap: their prompts join the batch that is being decoded, and each call is
answered as soon as its prompts are done. The script ends when stdin closes, or after it answers `[null, error]`.
"""

import base64
import io
import json
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from itertools import chain
from pathlib import Path
from typing import Any, TextIO
from unittest.mock import patch

ADAPTER_WEIGHTS = "adapter_model.safetensors"
OTHER_NAMES = (  # parts of a layer's name in transformers, and in vLLM
    ("base_model.model.", "base_model.model.language_model."),  # transformers loads Qwen3.5's text model by itself
    (".mlp.", ".block_sparse_moe."),  # Mixtral
)


class Engine:
    """The methods that a trainer can call, of which `start` must be the first."""

    def start(self, options: dict[str, Any]) -> None:
        from vllm import LLM

        # These log-probabilities are those after the temperature, top-k and top-p, as the trainer's are.
        fixed = {"enable_prefix_caching": True, "generation_config": "vllm", "logprobs_mode": "processed_logprobs"}
        self.llm, self.adapter, self.loads = LLM(**fixed | options), None, 0
        self.model = self.llm.apply_model(lambda model: model)[0]  # it is in this process

    def sample(
        self, prompts: list[dict[str, Any]], stops: list[int], stop_text: str | None = None, **sampling: float
    ) -> list[str]:
        """Queue prompts for decoding, and return their request ids.

        A prompt has `ids`, a `seed` and a `limit`; and maybe `banned` ids, and `images` with a marker for each.
        `sampling` has the `temperature`, and maybe `top_k` and `top_p`.
        """
        from PIL import Image
        from vllm import SamplingParams

        self._wake()
        inputs, rules = [], []
        shared = {**sampling, "stop_token_ids": stops, "ignore_eos": True, "detokenize": False}
        shared["logprobs"] = 0  # only that of the sampled token
        if stop_text:  # only decoding can find it
            shared |= {"stop": [stop_text], "detokenize": True, "skip_special_tokens": False}
        for prompt in prompts:
            images = [Image.open(io.BytesIO(base64.b64decode(image))) for image in prompt.get("images", [])]
            image_input = {"multi_modal_data": {"image": images}} if images else {}
            inputs.append({"prompt_token_ids": prompt["ids"]} | image_input)
            bias = dict.fromkeys(prompt.get("banned", ()), -100) or None
            rules.append(SamplingParams(seed=prompt["seed"], max_tokens=prompt["limit"], logit_bias=bias, **shared))
        queued = self.llm.enqueue(inputs, rules, lora_request=self.adapter, use_tqdm=False)
        # `enqueue` adds a random suffix to each id, which the request's output lacks.
        return [name.partition("-")[0] for name in queued]

    def load(self, folder: str) -> None:
        """Load a folder's full weights, which also takes any adapter off; or its adapter, onto the present weights."""
        from vllm.lora.request import LoRARequest

        self._wake()
        engine = self.llm.llm_engine
        if self.adapter:
            engine.remove_lora(self.loads)
        self.loads, self.adapter = self.loads + 1, None
        if Path(folder, "adapter_config.json").exists():
            manager = self.model.lora_manager
            with tempfile.TemporaryDirectory() as renamed:
                _rename_adapter(Path(folder), Path(renamed), self.model)
                # Prefixes are cached by this name. peft stacks the adapters of a layer's experts.
                self.adapter = LoRARequest(f"load-{self.loads}", self.loads, renamed, is_3d_lora_weight=True)
                engine.add_lora(self.adapter)  # now, while the folder is there
            # vLLM skips a tensor for which it has no layer, and would sample from the base model.
            _require_loaded(manager.get_adapter(self.loads).loras.keys() - manager.modules.keys())
        else:
            self._reload(folder)
        # The reload empties the worker's cache of encoded images, and leaves the scheduler believing it full.
        engine.reset_encoder_cache()
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept cached prefixes of the old weights.")

    def _reload(self, folder: str) -> None:
        """Replace all the weights, and fail if the folder lacks any, which vLLM itself would only log."""
        model, config = self.model, self.llm.llm_engine.model_config
        started_from, load_weights, loaded = config.model, model.load_weights, []
        wanted = {name.replace(".base_layer.", ".") for name, _ in model.named_parameters()}

        def recording(weights: Any) -> Any:
            loaded.append(load_weights(weights))
            return loaded[-1]

        with patch.object(model, "load_weights", recording):
            self.llm.collective_rpc("reload_weights", kwargs={"weights_path": folder})
        config.model = started_from  # vLLM finds its cached image processor by this path
        if loaded[0] is not None:  # a few of vLLM's models do not report what they loaded
            _require_loaded(wanted - {name.replace(".base_layer.", ".") for name in loaded[0]})
        # On a CPU, the head computes from a packed copy. A reload skips that where its weights are the embedding's.
        for layer in model.modules():
            if type(layer).__name__ == "ParallelLMHead" and hasattr(layer, "cpu_linear"):
                layer.quant_method.process_weights_after_loading(layer)

    def sleep(self) -> None:
        self.llm.sleep(level=1)  # the level that keeps the weights, in the host's memory

    def _wake(self) -> None:
        if self.llm.llm_engine.is_sleeping():
            self.llm.wake_up()


def _reply(done: Any) -> dict[str, Any]:
    tokens, scores = list(done.outputs[0].token_ids), done.outputs[0].logprobs
    logprobs = [score[token].logprob for token, score in zip(tokens, scores, strict=True)]
    return {
        "tokens": tokens,
        "logprobs": logprobs,
        "cached": done.num_cached_tokens,
        "read": len(done.prompt_token_ids),
    }


def _rename_adapter(folder: Path, renamed: Path, model: Any) -> None:
    """Copy an adapter, giving each tensor the name under which vLLM's model has its layer."""
    from safetensors.torch import load_file, save_file
    from vllm.lora.utils import parse_fine_tuned_lora_name

    manager, mapper = model.lora_manager, getattr(model, "hf_to_vllm_mapper", None)
    layers = {*manager.modules, *chain.from_iterable(manager.packed_modules.values())}

    def fits(name: str) -> bool:
        layer, _ = parse_fine_tuned_lora_name(name, mapper and mapper.get_rename_mapper())
        return layer.removesuffix(".base_layer") in layers

    tensors = {}
    for name, tensor in load_file(folder / ADAPTER_WEIGHTS).items():
        spellings = (name.replace(ours, theirs, 1) for ours, theirs in OTHER_NAMES)
        tensors[next(filter(fits, [name, *spellings]), name)] = tensor
    save_file(tensors, renamed / ADAPTER_WEIGHTS)
    shutil.copy(folder / "adapter_config.json", renamed)


def _require_loaded(left_out: set[str]) -> None:
    if left_out:
        raise RuntimeError(
            f"it did not load the weights of {len(left_out)} layers, such as {min(left_out)}, and would sample from "
            "another model than the trained one. Use sampler=transformers."
        )


def serve(calls: queue.Queue[Any], answers: TextIO) -> None:
    """Take calls between vLLM's decoding steps, and answer each when all its prompts have a reply."""
    engine = Engine()
    open_calls: dict[int, list[str]] = {}  # the ids of each call's requests to vLLM
    replies: dict[str, Any] = {}
    while True:
        if open_calls and calls.empty():
            replies |= {output.request_id: _reply(output) for output in engine.llm.llm_engine.step() if output.finished}
        else:
            number, method, arguments = calls.get()
            open_calls[number] = getattr(engine, method)(**arguments) or []
        for number, requests in list(open_calls.items()):
            if all(request in replies for request in requests):
                del open_calls[number]
                print(json.dumps([number, [replies.pop(request) for request in requests]]), file=answers, flush=True)


def main() -> None:
    calls: queue.Queue[Any] = queue.Queue()
    answers = os.fdopen(int(sys.argv[1]), "w")
    # The trainer learns of this process's end when the pipe closes, so no child of vLLM's may hold it open.
    os.set_inheritable(answers.fileno(), False)
    os.register_at_fork(after_in_child=answers.close)

    def read_calls() -> None:
        try:
            for line in os.fdopen(os.dup(0)):  # a forked child would hang on the lock of `sys.stdin`
                calls.put(json.loads(line))
        finally:
            os.killpg(0, signal.SIGKILL)  # the trainer has ended, so end with all of vLLM's processes

    threading.Thread(target=read_calls, daemon=True).start()
    try:
        serve(calls, answers)
    except Exception as error:
        traceback.print_exc()
        print(json.dumps([None, f"{type(error).__name__}: {error}"]), file=answers, flush=True)


if __name__ == "__main__":
    main()
