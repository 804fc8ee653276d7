"""Against real vLLM, in the environment that .ci/vllm builds."""

import dataclasses
import io
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from architectures import ARCHITECTURES, MIXTURES, disturb, random_model
from calculator_runs import SETTINGS, trained_with
from support import (
    SMOLLM2,
    actions_of,
    can_fetch,
    collect,
    configured,
    exhaustive,
    learn,
    learner_of,
    published_model,
    random_llama,
    wait_for,
)
from toy_models import TAGGED, play, saved, tokenizer_of
from turnlab.errors import InputError
from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.config import VLLM_PYTHON, ContextConfig, PolicyConfig, SamplerConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.weights import locate
from turnlab.policies.samplers.vllm_process import VLLMProcess, variables
from turnlab.runtime.stopwatch import Stopwatch
from turnlab.runtime.world import ALONE
from turnlab.store.files import read_lines
from turnlab.training.weight_sync import WeightSync
from turnlab.types import Episode, Observation, Rollout, Task, rng_for


@pytest.fixture(autouse=True)
def _vllm():
    if VLLM_PYTHON not in os.environ:
        pytest.skip("no vLLM; see .ci/vllm")
    yield
    VLLMProcess.stop_kept()


def servers():
    return [child for child in psutil.Process().children(recursive=True) if "vllm" in " ".join(child.cmdline())]


@pytest.mark.parametrize(("published", "rank"), [(False, 4), exhaustive(True, None), exhaustive(True, 4)])
def test_after_an_update_vllm_samples_from_the_new_weights(tasks, tmp_path, published, rank):
    config = configured(
        policy__lora_rank=rank,
        policy__max_new_tokens=8,
        context__max_tokens=512,
        env__max_steps=2,
        env__engine="zmachine",  # its prompt fills a block of the prefix cache
        algo__group_size=2,
        algo__lr=1e-3 if rank else 1e-4,
    )
    # vLLM has no LoRA for GPT-2, so that cannot stand in here.
    published = published and can_fetch(SMOLLM2)
    folder = locate(SMOLLM2, True) if published else random_llama(tmp_path / "llama", initializer_range=0.1)
    with closing(LanguagePolicy.load(folder, config.policy, config.context)) as policy:
        policy.use_vllm(config.sampler)
        policy.ready_to_train(0)
        learner, weight_sync = learner_of(policy, config), WeightSync(policy, ALONE, "float32", Stopwatch())

        @torch.no_grad()
        def gap(scorer, group):
            sampled = torch.tensor([score for action in actions_of(group) for score in action.logprobs])
            return (scorer.logprobs(actions_of(group), 0.7)[0] - sampled).abs().mean()

        (group,) = collect(policy, config, tasks[:1], 0)[1]
        assert gap(policy, group) < 1e-3
        for _ in range(2):  # the second replaces what the first loaded
            group[0].turns[-1].reward = 1.0
            learn(learner, [group])
            assert gap(policy, group) > 0.05
            weight_sync.push()
            (group,) = collect(policy, config, tasks[:1], 0)[1]
            assert gap(policy, group) < 1e-3
        config.train.top_k, config.train.top_p = 20, 0.9
        (group,) = collect(policy, config, tasks[:1], 0)[1]
        untruncated, policy.truncation = gap(policy, group), config.train.truncation
        assert gap(policy, group) < 1e-3 < untruncated
        prompt = {"ids": list(group[0].turns[0].action.context), "seed": 0, "limit": 1}
        twice = [policy.sampler.call("sample", prompts=[prompt], temperature=1, stops=[])[0] for _ in range(2)]
        assert twice[0]["cached"] == 0 < twice[1]["cached"]  # it has slept, which drops its cache
        many = [prompt | {"ids": [100 + row] * 450} for row in range(10 if rank else 0)]  # more than one pass reads
        assert len(policy.sampler.call("sample", prompts=many, temperature=1, stops=[])) == len(many)
        started = servers()
    VLLMProcess.stop_kept()
    wait_for(lambda: not any(server.is_running() and server.status() != "zombie" for server in started))


def gap_in_play(policy, scorer=None):
    """Return the mean gap between the log-probabilities of two fresh replies and those that `scorer` gives them."""
    actions = play(policy, turns=2)
    sampled = torch.tensor([score for action in actions for score in action.logprobs])
    return float(((scorer or policy).logprobs(actions, 1)[0].detach() - sampled).abs().mean())


@contextmanager
def through_vllm(folder, rank, dtype="float32"):
    config = PolicyConfig(max_new_tokens=8, lora_rank=rank, batch_episodes=4, dtype=dtype)
    with closing(LanguagePolicy.load(folder, config, ContextConfig(max_tokens=256))) as policy:
        policy.use_vllm(SamplerConfig())
        yield policy


@pytest.mark.parametrize("name", [name if name == "qwen3_5" else exhaustive(name) for name in ARCHITECTURES])
def test_vllm_takes_an_update_of_each_architecture_and_leaves_no_tensor_out(tmp_path, name):
    """vLLM's CPU build loads an adapter on experts, but has no kernel to sample with one."""
    folder, has_experts = random_model(name, tmp_path / "base"), name in MIXTURES
    dtype = "bfloat16" if name.startswith("qwen3_5") else "float32"  # its linear attention takes nothing else
    for rank in (4, None):
        with through_vllm(folder, rank, dtype) as policy:
            policy.ready_to_train(0)
            start = policy.reference()
            disturb(policy)
            WeightSync(policy, ALONE, dtype, Stopwatch()).push()
            if rank and has_experts:
                policy.sampler.server.stop()
                continue
            assert gap_in_play(policy) < 0.1 < 0.2 < gap_in_play(policy, start)
            policy.save(tmp_path / str(rank))
    if has_experts:
        return

    with through_vllm(folder, 4, dtype) as policy:  # as after a warm start that stays an adapter
        policy.ready_to_train(0, tmp_path / "4")
        assert gap_in_play(policy) < 0.1
    with through_vllm(folder, 4, dtype) as policy:
        policy.sample_from(tmp_path / "4")  # which the model in this process lacks, as if vLLM ran another
        with pytest.raises(InputError, match="not running the trainer's model"):
            play(policy)
        rank, file = (None, "model.safetensors") if name == "qwen3" else (4, "adapter_model.safetensors")
        tensors = load_file(path := tmp_path / str(rank) / file)
        if rank:
            tensors = {key.replace("layers.1.mlp.up", "layers.7.mlp.up"): each for key, each in tensors.items()}
        else:
            tensors = {key: each for key, each in tensors.items() if "layers.1.mlp.down" not in key}
        save_file(tensors, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)
        with pytest.raises(RuntimeError, match=r"did not load .*layers\.[17]\.mlp"):
            policy.sample_from(path.parent)


def random_smolvlm(folder):
    """Save a narrow SmolVLM of one layer, with random weights and the published processor."""
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    size = {"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.AutoConfig.from_pretrained(name)
    config.text_config.update(size | {"num_key_value_heads": 2, "initializer_range": 0.1})
    config.vision_config.update(size)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(name).save_pretrained(folder)
    return folder


def screenshot(colour):
    Image.new("RGB", (160, 210), colour).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


@pytest.mark.parametrize("rank", [None, exhaustive(4)])
def test_vllm_samples_from_screenshots_as_the_trainer_scores_them_before_and_after_new_weights(tmp_path, rank):
    config = PolicyConfig(max_new_tokens=8, lora_rank=rank, batch_episodes=2, vision=True, image_tiles=False)
    red, blue = screenshot("red"), screenshot("blue")
    with closing(LanguagePolicy.load(random_smolvlm(tmp_path), config, ContextConfig(max_tokens=256))) as policy:
        policy.use_vllm(SamplerConfig())
        policy.ready_to_train(0)

        def sample():
            pages = [Observation("A page.", images) for images in [(red,), (blue, red)]]
            return policy.act([Rollout(Episode(Task("", "Look.")), None, rng_for(0), page) for page in pages], 1)

        @torch.no_grad()
        def gap(actions):
            sampled = torch.tensor([score for action in actions for score in action.logprobs])
            return (policy.logprobs(actions, 1)[0] - sampled).abs().mean()

        before = sample()
        swapped = dataclasses.replace(before[0], images=before[1].images[:1])
        assert gap(before) < 0.02 < 0.06 < gap([swapped])
        disturb(policy)
        assert gap(before) > 0.06
        WeightSync(policy, ALONE, "float32", Stopwatch()).push()
        assert gap(sample()) < 0.02  # on the same screenshots, which vLLM had encoded


def test_a_short_reply_waits_for_no_long_one_and_a_stale_run_trains(turnlab, tmp_path):
    model, finished = random_llama(tmp_path / "llama"), []
    with closing(LanguagePolicy.load(model, PolicyConfig(max_new_tokens=4), ContextConfig(max_tokens=512))) as policy:
        policy.use_vllm(SamplerConfig())

        def ask(limit):
            prompt = {"ids": [100] * 20, "seed": 0, "limit": limit}
            finished.append(policy.sampler.call("sample", prompts=[prompt], temperature=0, stops=[])[0]["tokens"])

        ask(8)
        with ThreadPoolExecutor() as threads:
            long = threads.submit(ask, 450)
            time.sleep(0.1)
            ask(8)
        assert (long.result(), list(map(len, finished))) == (None, [8, 8, 450])
        assert finished[0] == finished[1] == finished[2][:8]

    line = f"study=s.yaml seeds=1 policy={model} sampler=vllm context.max_tokens=512 policy.max_new_tokens=4"
    line += " env.max_cut_off=1"
    status, output = turnlab(f"{line} train.max_staleness=1 policy.device=cpu algo.entropy_weight=1 launcher=inline")
    assert status == 0, output
    (metrics,) = Path().glob("results/runs/rl-*/metrics.jsonl")
    first, second = (row["train/stale_gap"] for row in read_lines(metrics)[1:])
    assert first < 1e-4 < second


def test_a_worker_s_stages_share_one_server_and_no_weights_are_left_behind(turnlab, tmp_path):
    model = random_llama(tmp_path / "llama")
    line = f"study=s.yaml seeds=1 policy={model} sampler=vllm context.max_tokens=512 policy.max_new_tokens=4"
    line += " env.max_cut_off=1"
    status, output = turnlab(f"{line} sft.demos=2 scratch=scratch")
    assert status == 0, output
    logs = [path.read_text() for kind in ("eval", "rl") for path in Path().glob(f"results/runs/{kind}-*/log.txt")]
    assert sorted("vLLM is warm" in log for log in logs) == [False, True, True]
    assert len(list(Path("scratch").rglob("*.safetensors"))) == 2  # the warm start's and the run's
    (costs,) = Path().glob("results/runs/rl-*/costs.jsonl")
    assert read_lines(costs)[-1]["seconds/weight_sync"] > 0
    wait_for(lambda: not [server for server in servers() if server.status() != "zombie"])


@contextmanager
def openai_server(model, options):
    """vLLM's own, by its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options += f" --host 127.0.0.1 --port {port} --served-model-name m --dtype float32"
    options += " --enforce-eager --max-model-len 1024 --generation-config vllm"
    command = [os.environ[VLLM_PYTHON], "-m", "vllm.entrypoints.openai.api_server", "--model", model, *options.split()]
    server = subprocess.Popen(command, env=variables(None) | {"HF_HUB_OFFLINE": "1"}, process_group=0)

    def answers():
        assert server.poll() is None
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health").ok

    try:
        wait_for(answers, seconds=600)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        os.killpg(server.pid, 9)
        server.wait()


@pytest.mark.exhaustive
def test_an_openai_compatible_server_plays_as_the_same_model_does_here(turnlab, monkeypatch):
    common = "eval eval.tasks=2 eval.temperature=0 env.max_steps=2 policy.max_new_tokens=12 env.max_cut_off=1"
    assert turnlab(f"{common} policy={published_model()} out=here")[0] == 0
    with openai_server(locate(published_model(), True), "--api-key s3cret") as url:
        line = f"{common} policy=endpoint endpoint.url={url} endpoint.model=m"
        assert "answered 401" in turnlab(line)[1]
        monkeypatch.setenv("TURNLAB_API_KEY", "s3cret")
        assert turnlab(line)[0] == 0
    assert read_lines(Path("episodes.jsonl")) == read_lines(Path("here/episodes.jsonl"))


@pytest.mark.parametrize("through", ["sampler", exhaustive("endpoint")])
def test_native_calls_through_vllm_are_those_that_the_same_model_makes_here(turnlab, through):
    model = trained_with("qwen2_5", lambda line: turnlab(f"{line} launcher=inline"))
    common = "eval eval.tasks=8 eval.temperature=0 " + " ".join(f"{key}={value}" for key, value in SETTINGS.items())
    assert turnlab(f"{common} policy={model} out=here launcher=inline")[0] == 0
    with ExitStack() as stack:
        policy = f"policy={model} sampler=vllm context.max_tokens=512 launcher=inline"
        if through == "endpoint":
            url = stack.enter_context(openai_server(model, "--enable-auto-tool-choice --tool-call-parser hermes"))
            policy = f"policy=endpoint endpoint.url={url} endpoint.model=m"
        status, output = turnlab(f"{common} {policy}")
    assert status == 0, output
    episodes = read_lines(Path("episodes.jsonl"))
    assert episodes == read_lines(Path("here/episodes.jsonl"))
    assert all(episode["metrics"]["tool_calls"] == 1 for episode in episodes)


def test_vllm_ends_a_reply_where_the_other_samplers_do(tmp_path):
    words = ["go", "end", "]!", "take", "!\n"]
    chain = [">", "go", " ", "3", "[", "end", "]!", "x", "\n", "take", "!\n", "y"]
    saved(tmp_path, tokenizer_of("byte_level", words, template=TAGGED), *chain)
    with closing(LanguagePolicy.load(tmp_path, PolicyConfig(), context := ContextConfig(max_tokens=256))) as policy:
        policy.use_vllm(SamplerConfig())
        (action,) = play(policy)
        assert (action.text, action.end, len(action.tokens)) == ("go 3", None, 6)
        prompt = {"ids": list(action.context), "seed": 0, "limit": 32}
        (drawn,) = policy.sampler.call("sample", prompts=[prompt], temperature=0, stops=[], stop_text="[end]")
        assert drawn["tokens"] == action.tokens  # so none are drawn only to be cut off

        policy.format = ChatFormat(tokenizer_of("byte_level", words), context)  # as a base model
        (action,) = play(policy)
        assert (action.text, action.end, len(action.tokens)) == ("take!", None, 2)
