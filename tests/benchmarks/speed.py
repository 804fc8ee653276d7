"""`make bench`: the figures of docs/measurements.md, into reports/bench.json. Arguments name the parts to run."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from turnlab.launch.config import LauncherConfig
from turnlab.launch.machine import cores, gpus
from turnlab.policies.model.weights import TINY

TESTS = Path(__file__).parents[1]
TURNLAB = Path(sys.executable).with_name("turnlab")
# The rate is low so that both sides keep playing like the model that they started from.
WORK = {"algo": "grpo", "algo.group_size": 8, "algo.lr": 1e-6, "reward.density": "dense"}
WORK |= {"policy.device": "cpu", "train.checkpoint_seconds": 10**6}  # TRL saves none either
LAP = {"click-button": 64, "login-user": 32}  # episodes
COLUMNS = ("seconds", "episodes", "turns", "sampled", "trained", "forward", "backward", "unequal", "won", "peak_mb")


def variables(threads):
    """What a study's workers get, for both sides."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return os.environ | LauncherConfig(threads=threads).variables() | {"PYTHONPATH": path}


def python(module, *words):
    return [sys.executable, "-m", f"benchmarks.{module}", *map(str, words)]


def entry(ours, peer):
    return {"ours": ours, "peer": peer, "ratio": ours / peer}


def show(label, lap):
    print(f"{label:12}", *(f"{name} {round(lap.get(name, 0), 2):<6}" for name in COLUMNS), flush=True)


def race(folder, settings, best, pairs, threads, names=("turnlab", "trl", "unfused")):
    """Iterations in turn, each round on the same new games. The first round is a warm-up, and is left out."""
    settings, sides, laps = WORK | settings | {"train.updates": pairs + 1}, {}, []
    trainers = {"turnlab": ("turnlab", {}), "trl": ("trl", best), "unfused": ("turnlab", {"fused": False})}
    with ExitStack() as opened:
        log = opened.enter_context(tempfile.TemporaryFile("w+"))
        for pair in range(pairs + 1):
            laps.append([])
            for side in names:
                if side in sides:
                    print(file=sides[side].stdin, flush=True)
                else:
                    trainer, options = trainers[side]
                    command = python("trainers", trainer, folder, json.dumps(settings), json.dumps(options))
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                    sides[side] = opened.enter_context(
                        subprocess.Popen(command, env=variables(threads), text=True, **pipes)
                    )
                if not (answer := sides[side].stdout.readline()):
                    log.seek(0)
                    raise RuntimeError(f"{side} stopped:\n{log.read()}")
                laps[-1].append(json.loads(answer))
                show(f"{side} {pair or 'warm'}", laps[-1][-1])
    return laps[1:]


def compared(name, laps):
    for side in zip(*laps, strict=True):
        if sum(lap["unequal"] for lap in side) < len(side) / 2:
            raise RuntimeError("fewer than half the groups had unequal rewards, so this is not the work of RL")
    rates = sorted((entry(*(lap["episodes"] / lap["seconds"] for lap in pair)) for pair in laps), key=ratio_of)
    ours, peer = (lap["peak_mb"] for lap in laps[-1])
    return {
        name: rates[len(rates) // 2] | {"lowest": rates[0]["ratio"], "highest": rates[-1]["ratio"]},
        f"{name}_memory": {"ours": ours, "peer": peer, "ratio": peer / ours},
    }


def ratio_of(result):
    return result["ratio"]


def model_gflops(folder, laps):
    """In the linear layers, on the tokens really read. Each sampled token meets the head in 2 + 3 passes' worth."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from turnlab.policies.model.network import WIDE

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    head = model.get_output_embeddings().weight.numel()
    body = sum(part.weight.numel() for part in model.modules() if isinstance(part, torch.nn.Linear)) - head
    last = model.model.layers[-1]  # of which the fused pass needs only keys and values, where no output is read
    skipped = [last.self_attn.q_proj.weight, last.self_attn.o_proj.weight, *last.mlp.parameters()]
    total = sum((Counter(lap) for lap in laps), Counter())
    passes, wanted = total["forward"] + 3 * total["backward"], 5 * total["sampled"]
    trains_fused = model.config.hidden_size < WIDE
    unwanted = passes - wanted if trains_fused else total["forward"] - total["backward"] - total["sampled"]
    flops = 2 * (body * passes - sum(weights.numel() for weights in skipped) * unwanted + head * wanted)
    return flops / total["seconds"] / 1e9


def matrix_gflops(threads, size=3072):
    import timeit

    import torch

    torch.set_num_threads(threads)
    square = torch.randn(size, size)
    return 2 * size**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5)) / 1e9


def with_and_without_fusing(name, folder, settings, best, pairs, threads):
    """Only a small Llama has the fused pass, so the second ratio is that of the code which other models run."""
    laps = race(folder, settings, best, pairs, threads)
    results = compared(name, [(fused, trl) for fused, trl, _ in laps])
    unfused = compared(name, [(unfused, trl) for _, trl, unfused in laps])
    gflops = entry(model_gflops(folder, [fused for fused, *_ in laps]), matrix_gflops(threads))
    return results | {f"{name}_gflops": gflops, f"{name}_unfused": unfused[name]}


def grpo_tiny(scratch):
    settings = {"train.batch_size": 64, "policy.batch_tokens": 4096}  # each side's fastest size of a pass
    return with_and_without_fusing("grpo_tiny", TINY, settings, {"per_device_train_batch_size": 8}, 15, 1)


def grpo_one_turn(scratch):
    settings = {
        "train.batch_size": 64,
        "env.max_steps": 1,
        "reward.density": "native",
        "algo.kl": 0,
        "algo.temperature": 1,
    }
    return with_and_without_fusing("grpo_one_turn", TINY, settings, {}, 31, 1)


def grpo_135m(scratch):
    words = ["policy=HuggingFaceTB/SmolLM2-135M-Instruct", "sft.demos=40", "sft.batch_size=2", "sft.lr=4e-5"]
    words += ["train.updates=0", "train.tasks=1", "train.validation_tasks=0", "eval.tasks=1", "algo.lr=1e-6"]
    subprocess.run([TURNLAB, "train", *words, f"launcher.threads={cores()}", f"out={scratch}"], check=True)
    settings = {"train.batch_size": 16, "env.max_steps": 8}
    settings["policy.batch_tokens"] = 2048  # about a group in each pass, as TRL has
    return with_and_without_fusing(
        "grpo_135m", scratch / "model", settings, {"per_device_train_batch_size": 8}, 3, cores()
    )


def race_as_tiny(name, architecture, scratch):
    subprocess.run(python("small_models", architecture, scratch), env=variables(cores()), check=True)
    settings = {"train.batch_size": 64, "policy.batch_tokens": 4096}
    return compared(name, race(scratch, settings, {"per_device_train_batch_size": 8}, 7, 1, ["turnlab", "trl"]))


def grpo_sliding(scratch):
    return race_as_tiny("grpo_sliding", "gemma3_text", scratch)


def grpo_hybrid(scratch):
    return race_as_tiny("grpo_hybrid", "qwen3_5_text", scratch)


def grpo_gpu(scratch):
    """A random model of Qwen2.5-1.5B's shape. The card cannot hold both trainers, so one follows the other."""
    if not gpus():
        print("There is no GPU.")
        return {}
    subprocess.run(python("chatter", scratch), env=variables(1), check=True)
    settings = {
        "env": "benchmarks.chatter:Chatter",
        "reward.density": "native",
        "train.batch_size": 64,
        "algo.temperature": 1,
    }
    settings |= {"policy.device": "cuda", "policy.dtype": "bfloat16", "policy.batch_tokens": 9000}  # 8 episodes
    results = {}
    for name, rank in {"grpo_gpu": None, "grpo_gpu_lora": 32}.items():
        work = scratch, settings | {"policy.lora_rank": rank}, {"per_device_train_batch_size": 8}, 3, 1
        laps = [ours + peer for ours, peer in zip(race(*work, ["turnlab"]), race(*work, ["trl"]), strict=True)]
        results |= compared(name, laps)
    return results


def stragglers(scratch):
    """`peer` is lockstep. The first has its whole batch in play, and the second a quarter of it at a time."""
    results = {}
    for name, word in {"stragglers": 64, "stragglers_refilled": 16, "stragglers_browser": "browser"}.items():
        done = subprocess.run(python("stragglers", word), env=variables(1), stdout=subprocess.PIPE, check=True)
        results[name] = json.loads(done.stdout)
        print(name, results[name], flush=True)
    return results


def growth(scratch):
    """`ours` is the factor by which our cost grows, and `peer` that of attention's: pairs of tokens, or tokens."""
    laps = []
    for turns, episodes in ((12, 64), (120, 64), (12, 640)):
        done = subprocess.run(python("growth", turns, episodes), env=variables(1), stdout=subprocess.PIPE, check=True)
        laps.append(json.loads(done.stdout))
        show(f"{turns} × {episodes}", laps[-1])
    return {
        f"{cost}_10x_{name}": entry(lap[ours] / laps[0][ours], lap[needed] / laps[0][needed])
        for name, lap in zip(("turns", "episodes"), laps[1:], strict=True)
        for cost, ours, needed in (("time", "seconds", "attended"), ("memory", "peak_mb", "trained"))
    }


def study_overhead(scratch):
    started = time.monotonic()
    subprocess.run(
        [TURNLAB, "study=reward_sparsity", f"launcher.workers={cores()}", f"out={scratch}"],
        check=True,
        capture_output=True,
    )
    wall, own = time.monotonic() - started, Counter()
    for done in scratch.glob("results/runs/*/done.json"):
        own[done.parent.name.partition("-")[0]] += json.loads(done.read_text())["seconds"]
    print(f"{wall:.0f} s on {cores()} cores; stages:", *(f"{kind} {seconds:.0f} s" for kind, seconds in own.items()))
    return {"study_overhead": entry(own.total(), cores() * wall) | {"wall_seconds": wall}}


def commands(scratch):
    """Seconds for a study of 1,000 commands that only write a log, report included; `peer` is the commands alone."""
    words = ["sh", "-c", 'printf "step,score\\n0,0\\n1,$1$2\\n" > "$0/log.csv"', "{out}", "{x}", "{seed}"]
    study = {"question": "Q?", "command": {"run": words, "log": "log.csv"}, "factors": {"x": [*range(10)]}}
    (scratch / "s.yaml").write_text(json.dumps(study))
    started = time.monotonic()
    subprocess.run([TURNLAB, "study=s.yaml", "seeds=100"], cwd=scratch, check=True, capture_output=True)
    ours, started = time.monotonic() - started, time.monotonic()
    for seed in range(1000):
        subprocess.run([*words[:3], scratch, "1", str(seed)], check=True)
    return {"commands": entry(ours, time.monotonic() - started)}


def miniwob(scratch):
    """Each side has one core, as a run of a study does. A pair's rate is that of both tasks together."""
    one_core = partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "preexec_fn": one_core}
    results = {}
    for observe in ("dom", "pixels"):
        seconds = np.zeros((6, len(LAP), 2))  # by pair, task and side; the first pair is a warm-up
        for task, name in enumerate(LAP):
            with ExitStack() as opened:
                commands = (python("browsers", side, name, observe, LAP[name]) for side in ("turnlab", "farama"))
                sides = [opened.enter_context(subprocess.Popen(each, env=variables(1), **pipes)) for each in commands]
                for pair, side in itertools.product(range(len(seconds)), range(2)):
                    print(file=sides[side].stdin, flush=True)
                    seconds[pair, task, side] = float(sides[side].stdout.readline())
            ours, peer = np.median(LAP[name] / seconds[1:, task], axis=0)
            print(f"{name}, {observe}: {ours:.1f} against {peer:.1f} episodes/s", flush=True)
        rates = sorted((entry(*map(float, sum(LAP.values()) / pair.sum(0))) for pair in seconds[1:]), key=ratio_of)
        results[f"miniwob_{observe}"] = rates[2] | {"lowest": rates[0]["ratio"], "highest": rates[-1]["ratio"]}
    return results


def browser_memory(scratch):
    """`ours` is the peak over the second 5,000 episodes, and `peer` that over the first."""
    done = subprocess.run(python("browsers"), env=variables(1), stdout=subprocess.PIPE, text=True, check=True)
    print("MB:", *(sizes := [round(float(line)) for line in done.stdout.split()]))
    return {"browser_memory": entry(max(sizes[10:]), max(sizes[:10]))}


def main():
    races = (grpo_tiny, grpo_one_turn, grpo_135m, grpo_sliding, grpo_hybrid, grpo_gpu)
    in_a_browser = (miniwob, browser_memory)
    parts = {part.__name__: part for part in (*races, stragglers, growth, study_overhead, commands, *in_a_browser)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {unknown.pop()}. The parts are {', '.join(parts)}.")
    path = TESTS.parent / "reports" / "bench.json"
    results = json.loads(path.read_text()) if sys.argv[1:] and path.exists() else {}
    for name in sys.argv[1:] or parts:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            results |= parts[name](Path(scratch))
        path.write_text(json.dumps(results, indent=2) + "\n")
    for name, result in results.items():
        print(f"{name:22} ours {result['ours']:9.2f}   peer {result['peer']:9.2f}   ratio {result['ratio']:6.2f}")


if __name__ == "__main__":
    main()
