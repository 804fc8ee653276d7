"""vLLM behind three HTTP calls on loopback. A run starts this script, maybe in another environment, without turnlab.

It reads one line of JSON from stdin, writes its port to the pipe named there, and ends when stdin closes.
Calls may overlap: their prompts join the batch that is being decoded, and each is answered as soon as its own are done.
"""

import base64
import hmac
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
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from typing import Any
from unittest.mock import patch

ADAPTER_WEIGHTS = "adapter_model.safetensors"
OTHER_NAMES = (  # parts of a layer's name in transformers, and in vLLM
    ("base_model.model.", "base_model.model.language_model."),  # transformers loads Qwen3.5's text model by itself
    (".mlp.", ".block_sparse_moe."),  # Mixtral
)


class Engine:
    def __init__(self, options: dict[str, Any]) -> None:
        from vllm import LLM

        # These log-probabilities are those after the temperature, as the trainer's are.
        fixed = {"enable_prefix_caching": True, "generation_config": "vllm", "logprobs_mode": "processed_logprobs"}
        self.llm, self.adapter, self.loads = LLM(**fixed | options), None, 0
        self.model = self.llm.apply_model(lambda model: model)[0]  # it is in this process
        self.calls: queue.Queue[tuple[str, dict[str, Any], Future[Any]]] = queue.Queue()
        self._replies: dict[str, Future[dict[str, Any]]] = {}  # of the prompts being decoded, by vLLM's id

    def serve(self) -> None:
        """vLLM is used from this thread alone. Calls are taken between its steps."""
        methods: dict[str, Any] = {"/sample": self.sample, "/load": self.load, "/sleep": self.sleep}
        while True:
            while not self._replies or not self.calls.empty():
                method, arguments, outcome = self.calls.get()
                try:
                    outcome.set_result(methods[method](**arguments))
                except Exception as error:
                    outcome.set_exception(error)
            try:
                for done in (output for output in self.llm.llm_engine.step() if output.finished):
                    reply = _reply(done)
                    self._replies.pop(done.request_id).set_result(reply)
            except Exception as error:
                while self._replies:
                    self._replies.popitem()[1].set_exception(error)

    def sample(
        self, prompts: list[dict[str, Any]], temperature: float, stops: list[int], stop_text: str | None = None
    ) -> list[Future[dict[str, Any]]]:
        """A prompt has `ids`, a `seed`, a `limit`; and maybe `banned` ids, and `images` with a marker for each."""
        from PIL import Image
        from vllm import SamplingParams

        self._wake()
        inputs, rules = [], []
        shared = {"temperature": temperature, "stop_token_ids": stops, "ignore_eos": True, "detokenize": False}
        if stop_text:  # only decoding can find it
            shared |= {"stop": [stop_text], "detokenize": True, "skip_special_tokens": False}
        for prompt in prompts:
            images = [Image.open(io.BytesIO(base64.b64decode(image))) for image in prompt.get("images", [])]
            inputs.append(
                {"prompt_token_ids": prompt["ids"]} | ({"multi_modal_data": {"image": images}} if images else {})
            )
            own = {"seed": prompt["seed"], "max_tokens": prompt["limit"]}
            own["logit_bias"] = dict.fromkeys(prompt.get("banned", ()), -100) or None
            rules.append(SamplingParams(logprobs=0, **own, **shared))
        queued = self.llm.enqueue(inputs, rules, lora_request=self.adapter, use_tqdm=False)
        # An output names its request by a number, to which the id that is returned here adds a random part.
        return [self._replies.setdefault(name.partition("-")[0], Future()) for name in queued]

    def load(self, folder: str) -> None:
        """Whole weights, which also take any adapter off; or an adapter, on the weights that it has."""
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
            # vLLM passes over a tensor for which it has no layer, and would sample from the base model.
            _require_loaded(manager.get_adapter(self.loads).loras.keys() - manager.modules.keys())
        else:
            self._reload(folder)
        # The reload empties the worker's cache of encoded images, and leaves the scheduler believing it full.
        engine.reset_encoder_cache()
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept cached prefixes of the old weights.")

    def _reload(self, folder: str) -> None:
        """Replace all the weights. vLLM itself only logs those that the folder leaves as they were."""
        model, config = self.model, self.llm.llm_engine.model_config
        started_from, load_weights, loaded = config.model, model.load_weights, []
        wanted = {name.replace(".base_layer.", ".") for name, _ in model.named_parameters()}

        def recording(weights: Any) -> Any:
            loaded.append(load_weights(weights))
            return loaded[-1]

        with patch.object(model, "load_weights", recording):
            self.llm.collective_rpc("reload_weights", kwargs={"weights_path": folder})
        config.model = started_from  # by which it finds the image processor that it has cached
        if loaded[0] is not None:  # a few of its models do not say
            _require_loaded(wanted - {name.replace(".base_layer.", ".") for name in loaded[0]})
        _repack_tied_head(model)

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


class Server(ThreadingHTTPServer):
    request_queue_size = 4096  # every episode may call at the same moment


def _repack_tied_head(model: Any) -> None:
    """On a CPU, the head computes from a packed copy. A reload skips it where its weights are the embedding's."""
    for layer in model.modules():
        if type(layer).__name__ == "ParallelLMHead" and hasattr(layer, "cpu_linear"):
            layer.quant_method.process_weights_after_loading(layer)


def main() -> None:
    order = json.loads(sys.stdin.readline())

    def follow_the_run() -> None:
        while os.read(0, 1):
            pass
        os.killpg(0, signal.SIGKILL)  # with vLLM's own processes

    threading.Thread(target=follow_the_run, daemon=True).start()
    engine = Engine(order["options"])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), order["token"].encode()):
                return self.send_error(403)  # other people share this node
            try:
                arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                engine.calls.put((self.path, arguments, outcome := Future[Any]()))
                answer: dict[str, Any] = {"result": [reply.result() for reply in outcome.result() or ()]}
            except Exception as error:
                traceback.print_exc()
                answer = {"error": f"{type(error).__name__}: {error}"}
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    server = Server(("127.0.0.1", 0), Handler)
    with os.fdopen(order["answer_to"], "w") as pipe:
        pipe.write(f"{server.server_port}\n")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    engine.serve()


if __name__ == "__main__":
    main()
