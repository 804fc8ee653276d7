"""Starts a vLLM server and talks to it. A start takes a minute, so the last one is kept, asleep, for the next stage."""

from __future__ import annotations

import http.client
import json
import os
import secrets
import select
import signal
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, ClassVar

from turnlab.errors import InputError
from turnlab.policies.config import VLLM_PYTHON

START_SECONDS = 1800
# What would make vLLM take itself for one of the trainer's processes.
NOT_INHERITED = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class VLLMProcess:
    """It ends with this process, however that ends. `kind` says which models' weights it can take."""

    kept: ClassVar[VLLMProcess | None] = None

    def __init__(self, options: dict[str, Any], kind: str, gpu: int | None) -> None:
        self.options, self.kind, self.token = options, kind, secrets.token_hex(16)
        self._stopping = threading.Lock()
        reader, writer = os.pipe()
        with os.fdopen(reader) as answers:
            with os.fdopen(writer):
                self.process = subprocess.Popen(
                    [os.environ.get(VLLM_PYTHON) or sys.executable, "-P", Path(__file__).with_name("vllm_server.py")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    env=variables(gpu),
                    pass_fds=[writer],
                    process_group=0,
                )
            try:
                self.port = self._await_port({"options": options, "token": self.token, "answer_to": writer}, answers)
            except BaseException:
                self.stop()
                raise

    def _await_port(self, order: dict[str, Any], answers: IO[str]) -> int:
        assert self.process.stdin and self.process.stdout
        self._relay = threading.Thread(target=_relay, args=[self.process.stdout], daemon=True)
        self._relay.start()
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        for _ in range(START_SECONDS):
            if select.select([answers], [], [], 1)[0] or self.process.poll() is not None:
                break
        if not select.select([answers], [], [], 0)[0] or not (port := answers.readline()):
            raise InputError(
                "vLLM did not start; the log has its reason. If memory is short, lower context.max_tokens, or unset "
                "sampler.memory_share."
            )
        return int(port)

    def call(self, method: str, **arguments: Any) -> Any:
        """After any fault it is stopped, since it may hold half of some weights."""
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:  # never through a proxy
                connection.request("POST", f"/{method}", json.dumps(arguments), {"Authorization": self.token})
                answer = json.load(connection.getresponse())
            if "error" in answer:
                raise RuntimeError(f"vLLM: {answer['error']}")
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError | http.client.HTTPException):
                raise InputError(
                    "vLLM stopped; the log has its last words. If memory ran out, lower sampler.memory_share."
                ) from error
            raise
        return answer["result"]

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        with self._stopping:  # every call that is open fails at once
            if self.process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self._relay.join(5)  # its last words
            with self.process:
                pass

    @classmethod
    def stop_kept(cls) -> None:
        kept, cls.kept = cls.kept, None
        if kept:
            kept.stop()


def _relay(output: IO[bytes]) -> None:
    """To whatever standard error is by then, which in a worker is the log of the stage at hand."""
    with suppress(OSError, ValueError):
        while text := output.read(65536):
            with suppress(OSError):  # a full disk must not block the server
                os.write(2, text)


def variables(gpu: int | None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    inherited |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    inherited |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    if gpu is None:
        return {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"} | inherited
    visible = inherited.get("CUDA_VISIBLE_DEVICES")
    return inherited | {"CUDA_VISIBLE_DEVICES": visible.split(",")[gpu] if visible else str(gpu)}
