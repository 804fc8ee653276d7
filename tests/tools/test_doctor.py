"""Faults that a model's own short check on loading would miss, and one that it would not."""

import json
from functools import partial

import pytest
import torch

from support import slow
from turnlab.cli import main
from turnlab.policies.model import network, prefix_tree
from turnlab.policies.samplers import kv_cache
from turnlab.tools.doctor import checks, parity


def forget_on_growing(cache, kept, slots, width, resize=kv_cache.SlotKVCache.resize):
    resize(cache, kept[::-1], slots, width)


def no_gradient_through_the_gate(mlp, hidden):
    return mlp.down_proj(mlp.act_fn(mlp.gate_proj(hidden)) * mlp.up_proj(hidden.detach()))


def short_sighted(query, key, value, rule, causal_attention=prefix_tree.causal_attention):
    return causal_attention(query, key, value * (torch.arange(value.shape[2]) < 100)[:, None], rule)


@pytest.mark.parametrize(
    ("target", "fault", "dtype", "named"),
    [
        ((kv_cache.SlotKVCache, "resize"), forget_on_growing, "bfloat16", "sampler against trainer"),
        slow((prefix_tree, "causal_attention"), short_sighted, "bfloat16", "trainer against plain"),
        slow((network, "_gated"), no_gradient_through_the_gate, "float32", "gradient against plain"),
        ((prefix_tree, "causal_attention"), lambda query, *_: query, "float32", "failed their test on loading"),
    ],
)
def test_a_fault_in_a_fast_path_fails_it(tmp_path, monkeypatch, capsys, target, fault, dtype, named):
    monkeypatch.setattr(*target, fault)
    wanted = [("fast paths", partial(parity.fast_paths, tmp_path, "cpu", dtype, None)), ("versions", checks.versions)]
    monkeypatch.setattr(checks, "_checks", lambda *_: wanted)
    assert main(["doctor", f"out={tmp_path}"]) == 1
    assert "FAILED     fast paths: " in capsys.readouterr().out
    record = json.loads((tmp_path / "doctor.json").read_text())
    assert named in record["checks"]["fast paths"]["detail"]
    assert (record["passed"], record["checks"]["versions"]["status"]) == (False, "passed")


def test_a_lock_that_keeps_nobody_out_fails_it(tmp_path, monkeypatch):
    assert checks.file_locks(tmp_path).status == "passed"
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    assert "two processes can hold one lock" in checks.file_locks(tmp_path).detail


def test_it_refuses_keys_that_it_would_not_use(capsys):
    assert main(["doctor", "policy=tiny"]) == main(["doctor", "policy.device=tpu"]) == 2
    assert "tpu" in capsys.readouterr().err


def test_doctor_is_left_to_find_a_gpu_unless_a_device_is_named(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(checks, "_checks", lambda out, scratch, work, device: asked.append(device) or [])
    assert main(["doctor", f"out={tmp_path}"]) == main(["doctor", f"out={tmp_path}", "policy.device=cpu"]) == 0
    assert asked == [None, "cpu"]
