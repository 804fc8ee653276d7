"""Starts vLLM in a child process, and calls it through pipes. This module does not import torch."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from turnlab.errors import InputError
from turnlab.policies.config import VLLM_PYTHON

START_SECONDS = 1800
# These variables would make vLLM take itself for one of the trainer's processes.
NOT_INHERITED = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
STOPPED = "vLLM stopped; the log has its last output. If memory ran out, lower sampler.memory_share."


class VLLMProcess:
    """A running `vllm_server.py`, which ends with this process. `kind` identifies the architecture it can load."""

    kept: ClassVar[VLLMProcess | None] = None  # a start takes a minute, so the last one sleeps until the next stage

    def __init__(self, options: dict[str, Any], kind: str, gpu: int | None) -> None:
        self.options, self.kind = options, kind
        self._sending, self._stopping = threading.Lock(), threading.Lock()
        self._answers: dict[int, Future[Any]] = {}  # by the number of the call
        self._failure: Future[Any] = Future()  # the answer to every call, once the server has ended
        reader, writer = os.pipe()
        python, script = os.environ.get(VLLM_PYTHON) or sys.executable, Path(__file__).with_name("vllm_server.py")
        with os.fdopen(writer):
            self.process = subprocess.Popen(
                [python, "-P", script, str(writer)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables(gpu),
                pass_fds=[writer],
                process_group=0,
            )
        self._relay = threading.Thread(target=_relay, args=[self.process.stdout], daemon=True)
        self._relay.start()
        threading.Thread(target=self._receive, args=[reader], daemon=True).start()
        try:
            self.call("start", START_SECONDS, options=options)
        except (InputError, RuntimeError) as error:
            raise InputError(
                "vLLM did not start; the log has its reason. If memory is short, lower context.max_tokens, or unset "
                "sampler.memory_share."
            ) from error

    def call(self, method: str, timeout: float | None = None, **arguments: Any) -> Any:
        """Call a method of the server's `Engine`. Any failure stops the server, which may hold half-loaded weights."""
        assert self.process.stdin
        answer: Future[Any] = Future()
        self._answers[id(answer)] = answer
        line = json.dumps([id(answer), method, arguments]).encode() + b"\n"
        try:
            with self._sending, suppress(OSError, ValueError):  # if the server has ended, `_failure` says why
                self.process.stdin.write(line)
                self.process.stdin.flush()
            if not wait([answer, self._failure], timeout, FIRST_COMPLETED).done:
                raise InputError(STOPPED)
            return (answer if answer.done() else self._failure).result()
        except BaseException:
            self.stop()
            raise

    def _receive(self, pipe: int) -> None:
        """Hand each answer to the call that waits for it, until the server reports an error or ends."""
        failure: Exception = InputError(STOPPED)
        with os.fdopen(pipe) as lines, suppress(ValueError):  # a killed server may leave half a line
            for number, result in map(json.loads, lines):
                if number is None:
                    failure = RuntimeError(f"vLLM: {result}")
                    break
                self._answers.pop(number).set_result(result)
        self._failure.set_exception(failure)

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        with self._stopping:  # every open call fails at the same moment
            if self.process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self._relay.join(5)  # so that its last output reaches the log
            with suppress(BrokenPipeError), self.process:  # closes the pipes, and waits for it
                pass

    @classmethod
    def stop_kept(cls) -> None:
        kept, cls.kept = cls.kept, None
        if kept:
            kept.stop()


def _relay(output: Any) -> None:
    """Copy the server's output to this process's standard error, which in a worker is the current stage's log."""
    with suppress(OSError, ValueError):
        while text := output.raw.read(65536):
            with suppress(OSError):  # a full disk must not block the server
                os.write(2, text)


def variables(gpu: int | None) -> dict[str, str]:
    """Return the environment variables for a vLLM server on this GPU, or on the CPU if that is None."""
    inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    inherited |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    inherited |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    if gpu is None:
        return {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"} | inherited
    visible = inherited.get("CUDA_VISIBLE_DEVICES")
    return inherited | {"CUDA_VISIBLE_DEVICES": visible.split(",")[gpu] if visible else str(gpu)}
