"""What `plan` says of a study's size, and what `run` refuses."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from support import SMALL, column, configured, slow
from turnlab.errors import InputError
from turnlab.launch.config import launcher_config
from turnlab.launch.resources import Needs, host_memory_gb, sbatch_options
from turnlab.policies.model.shapes import PUBLISHED, shape_of
from turnlab.policies.model.weights import TINY
from turnlab.runtime.stopwatch import GB, PARTS
from turnlab.store.files import read_lines
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.request import Request
from turnlab.study.sizing.memory import peak_of
from turnlab.study.study import studies_of

GPU = "study=reward_sparsity scale=gpu seeds=1 algo=ppo reward.density=dense"
SITE = "launcher=slurm launcher.gpus=1 launcher.memory_gb=200"
NO_TRANSFORMER = {"demo_efficiency", "pixel_a2c"}  # their networks have under a million weights


@pytest.mark.parametrize(("scale", "card"), [("gpu", 24), slow("paper", 80)])
def test_each_stage_of_every_shipped_scale_fits_its_cards_with_a_tenth_to_spare(tmp_path, scale, card):
    keys = {"study": "all", "scale": scale, "seeds": "1", "out": str(tmp_path), "launcher.gpu_memory_gb": str(card)}
    studies, refused = studies_of(Request.of(keys.items(), *STUDY_OPTIONS))
    assert not refused
    for study in (study for study in studies if study.file.name not in NO_TRANSFORMER):
        loads = study.loads(study.stages)
        with_model = {stage.kind for stage in study.stages} - {"tasks", "demos"}
        assert {load.kind for load in loads} == with_model
        assert max(load.peak.card for load in loads) <= 0.9 * card * GB, study.file.name
        assert max(load.peak.processes for load in loads) <= {"gpu": 1, "paper": 8}[scale]


@pytest.mark.parametrize(
    "config",
    [
        transformers.Qwen2Config(
            hidden_size=1536, num_attention_heads=12, num_key_value_heads=2, intermediate_size=8960
        ),
        transformers.Qwen3Config(tie_word_embeddings=True, head_dim=64),
        transformers.LlamaConfig(),
        transformers.MixtralConfig(num_hidden_layers=2),
        transformers.GPT2Config(),
    ],
    ids=lambda config: config.model_type,
)
def test_a_shape_from_a_config_alone_has_the_model_s_parameters(tmp_path, config):
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert shape_of(str(tmp_path)).parameters == pytest.approx(model.num_parameters(), rel=0.01)


def test_the_shipped_shapes_have_their_published_sizes():
    billions = [round(shape.parameters / 1e9, 2) for shape in PUBLISHED.values()]
    assert billions == [1.54, 7.62, 8.19, 4.44, 8.03, 4.44]


def test_episodes_tokens_and_disk_are_counted(turnlab):
    Path("s.yaml").write_text(SMALL)
    said = turnlab("plan study=s.yaml env.max_steps=5 context.max_tokens=100 train.validation_tasks=3")[1]
    episodes = 2 * (2 * 8 + 2 * 3 + 2 * 2)  # for each seed: training, validation at both ends, and tests at both
    assert f"At most {episodes} episodes are left, with {episodes * 5 * 32:,} sampled tokens" in said
    assert f"contexts of {episodes * 100:,} tokens" in said
    # Every run keeps weights of one size, so one short run shows what the two will keep.
    assert turnlab("study=s.yaml seeds=1 env=corridor train.updates=1")[0] == 0
    weights = 2 * sum(path.stat().st_size for path in Path().glob("results/runs/rl-*/model/*.safetensors"))
    assert float(re.search(r"at most (\S+) MB is kept", said)[1]) == pytest.approx(weights / 2**20, rel=0.05)


def test_a_job_with_no_gpu_little_memory_and_a_huge_pass_is_warned_of_and_refused(turnlab):
    line = f"{GPU} launcher=slurm policy.batch_tokens=1000000"
    status, said = turnlab(f"plan {line}")
    assert status == 0
    assert all(key in said for key in ("launcher.gpus=1", "launcher.memory_gb=", "fit with policy.batch_tokens="))

    (study,), _ = studies_of(Request.of([word.split("=") for word in line.split()], *STUDY_OPTIONS))
    for start in (study.run, study.pilot):
        with pytest.raises(InputError, match=r"ask for none.*host's memory.*Nothing was started"):
            start()
    assert not Path("results").exists()
    study.request.options["accept"] = "memory"
    study.check_fit()


@pytest.mark.parametrize(
    ("keys", "card", "helps"),
    [
        ("policy.batch_tokens=100000", 24, ["policy.batch_tokens"]),
        slow("policy.gradient_checkpointing=false context.max_tokens=16384", 24, ["policy.gradient_checkpointing"]),
        slow("policy=Qwen/Qwen2.5-7B-Instruct policy.lora_rank=null", 80, ["policy.lora_rank"]),
        slow("sft.demos=64 sft.batch_size=64 policy.batch_tokens=100000", 24, ["policy.batch_tokens"]),
        slow("sampler=transformers", 24, ["policy.batch_episodes"]),
        ("sampler.memory_share=0.9", 24, ["sampler.memory_share"]),
    ],
)
def test_the_key_that_is_named_makes_it_fit(turnlab, keys, card, helps):
    line = f"plan {GPU} {SITE} launcher.gpu_memory_gb={card}"
    named = " ".join(re.findall(r"would fit with (.*?)\.(?: |$)", turnlab(f"{line} {keys}")[1], re.MULTILINE))
    changes = dict(word.split("=") for word in named.split())
    assert list(changes) == helps
    mended = dict(word.split("=") for word in keys.split()) | changes
    status, said = turnlab([*line.split(), *map("=".join, mended.items())])
    assert (status, "takes up to" in said) == (0, False)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("launcher.gpus=4", "gets 4 GPUs, and uses one"),
        ("launcher.sbatch.gres=gpu:a100:1 train.processes=8", "needs a GPU for each"),
        ("launcher.gpus=1 sampler.memory_share=0.15", "gives vLLM 3.6 GB"),
        ("launcher.gpus=1 policy=Qwen/Qwen2.5-7B-Instruct", "sampler=transformers"),
    ],
)
def test_what_would_fail_or_idle_after_the_queue_is_said_before_it(turnlab, keys, said):
    assert said in turnlab(f"plan {GPU} launcher=slurm launcher.memory_gb=200 launcher.gpu_memory_gb=24 {keys}")[1]


@pytest.mark.parametrize(
    "keys",
    [
        slow("scale=cpu algo=grpo"),
        slow("scale=cpu algo=grpo,ppo sft.demos=64"),
        slow("scale=gpu algo=grpo"),
        "scale=gpu algo=grpo sampler.memory_share=0.9",
    ],
)
def test_one_combination_is_named_with_which_every_stage_of_a_7b_model_fits_one_small_card(turnlab, keys):
    line = f"plan study=reward_sparsity seeds=1 reward.density=dense {SITE} launcher.gpu_memory_gb=24 {keys}"
    line += " policy=Qwen/Qwen2.5-7B-Instruct"
    said = turnlab(line)[1]
    (named,) = set(re.findall(r"would fit with (.*?)\.(?: |$)", said, re.MULTILINE))
    assert "No setting" not in said and "train.processes" not in named
    mended = dict(word.split("=") for word in f"{line} {named}".split()[1:])
    status, said = turnlab(["plan", *map("=".join, mended.items())])
    assert (status, "takes up to" in said) == (0, False), said
    assert max(map(float, re.findall(r"([\d.]+) GB on the card", said))) <= 0.9 * 24


def test_a_model_that_no_setting_can_fit_is_said_to_be_too_large(turnlab):
    said = turnlab(f"plan {GPU} {SITE} policy=Qwen/Qwen3-8B launcher.gpu_memory_gb=8")[1]
    assert "No setting makes it fit" in said


def test_a_7b_warm_start_is_sharded_as_its_run_is():
    config = configured(policy="Qwen/Qwen2.5-7B-Instruct", policy__dtype="bfloat16", context__max_tokens=1024)
    sharded = replace(config, train=replace(config.train, processes=8, parallel="fsdp"))
    alone, spread = (peak_of("sft", each, 0) for each in (config, sharded))
    assert (alone.resident, spread.resident) == (16 * PUBLISHED[config.policy.name].parameters, alone.resident / 8)


def test_plan_shows_each_request_to_slurm(turnlab):
    said = turnlab(f"plan {GPU} launcher=slurm launcher.gpus=h100:1 launcher.memory_gb=32 train.processes=4")[1]
    requests = dict(re.findall(r"SLURM, for (.*?): (.*)", said))
    assert "gpus" not in requests["tasks"]
    assert {"--gpus-per-node=h100:1", "--mem=32768M"} < set(requests["eval"].split())
    assert {"--gpus-per-node=h100:4", "--mem=131072M", "--ntasks-per-node=4"} < set(requests["rl"].split())


def test_a_small_model_runs_on_the_cpu_and_plan_warns_of_a_gpu_that_it_would_leave_idle(turnlab):
    assert configured().policy.device == "cpu"
    assert configured(policy="Qwen/Qwen2.5-1.5B-Instruct").policy.device is None
    assert configured(judge="Qwen/Qwen2.5-1.5B-Instruct").policy.device is None
    assert configured(train__processes=2).policy.device is None
    line = f"plan study=pixel_a2c scale=smoke {SITE}"
    assert "every model runs on the CPU" in turnlab(line)[1]
    assert "every model runs on the CPU" not in turnlab(f"{line} policy.device=cuda")[1]


def test_a_site_s_own_way_of_asking_for_memory_and_gpus_is_kept():
    own = {"mem_per_gpu": "40G", "gres": "gpu:a100:1", "constraint": "a100", "comment": "mine"}
    config = launcher_config({"launcher": "slurm", **{f"launcher.sbatch.{name}": value for name, value in own.items()}})
    trains, plays = (sbatch_options(config, Needs(model=model)) for model in (True, False))
    assert ("mem" in trains, trains["mem-per-gpu"], host_memory_gb(config, Needs())) == (False, "40G", 40)
    assert (plays.keys() & {"mem", "mem-per-gpu", "gres", "constraint", "comment"}) == {"mem", "comment"}
    with pytest.raises(InputError, match="both ask for memory"):
        launcher_config({"launcher": "slurm", "launcher.sbatch.mem-per-cpu": "3G", "launcher.memory_gb": "8"})


def test_a_pilot_measures_peaks_and_where_the_time_goes_and_a_run_logs_them(turnlab):
    Path("s.yaml").write_text(SMALL)
    said = turnlab("pilot study=s.yaml env=corridor")[1]
    assert re.search(r"rl: measured peak of [\d.]+ GB on the host", said)
    shares = re.search(r"sampling (\d+)%, environments (\d+)%, training (\d+)%, weight sync (\d+)%", said).groups()
    assert sum(map(int, shares)) == pytest.approx(100, abs=2)
    (run,) = Path().glob("results/runs/rl-*")
    rows, done = read_lines(run / "costs.jsonl"), json.loads((run / "done.json").read_text())
    assert [row["update"] for row in rows] == [0, 1, 2]
    assert {part: rows[-1][f"seconds/{part}"] for part in PARTS} == done["seconds_in"]
    assert min(done["seconds_in"][part] for part in PARTS[:3]) > 0
    assert "rl: measured peak" not in turnlab("plan study=s.yaml env=corridor policy.batch_tokens=99999")[1]


@pytest.mark.slow
def test_another_batch_tokens_trains_no_finished_run_again(turnlab):
    Path("s.yaml").write_text(SMALL)
    assert turnlab("study=s.yaml seeds=1 policy.batch_tokens=4000")[0] == 0
    (finished,) = column(".", "run_id")
    assert "1 to run, 1 cached" in turnlab("plan study=s.yaml policy.batch_tokens=1000")[1]
    assert turnlab("study=s.yaml policy.batch_tokens=1000")[0] == 0
    specs = {run.name: json.loads((run / "job.json").read_text()) for run in Path().glob("results/runs/rl-*")}
    used = {name == finished: spec["config"]["policy"]["batch_tokens"] for name, spec in specs.items()}
    assert used == {True: 4000, False: 1000}


@pytest.mark.parametrize(("kind", "is_plain"), [("sliding_attention", False), ("chunked_attention", True)])
def test_plan_says_what_a_model_without_the_fast_paths_costs(turnlab, kind, is_plain):
    config = shutil.copytree(TINY, Path("model")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_types": [kind] * 3, "sliding_window": 8}))
    Path("s.yaml").write_text("question: Q?\nbase: {policy: model}\nfactors: {algo: [grpo, rloo]}")
    status, output = turnlab("plan study=s.yaml")
    assert status == 0 and output.count("cannot take the fast paths") == is_plain
    assert ("the whole context at every turn" in output) == is_plain
