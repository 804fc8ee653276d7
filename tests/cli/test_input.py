import os
import subprocess
import sys

import pytest

from support import COMMAND, slow
from turnlab.cli.arguments import VERBS
from turnlab.study.definition.loading import HOME
from turnlab.study.request import tag

STUDY = "study=reward_sparsity"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("study=reward_sparsty", "Did you mean 'reward_sparsity'"),
        ("stdy=reward_sparsity", "Did you mean 'study'"),
        ("study=missing.yaml", "cannot read missing.yaml"),
        (f"reprot {STUDY}", "Did you mean 'report'"),
        (f"{STUDY} scale=smok", "Did you mean 'smoke'"),
        (f"{STUDY} algo=ppo,grop", "Did you mean 'grpo'"),
        (f"{STUDY} algo.lrr=1", "Did you mean 'algo.lr'"),
        (f"{STUDY} density=dense", "Did you mean 'reward.density'"),
        (f"{STUDY} reward.density=dens", "Did you mean 'dense'"),
        (f"{STUDY} policy=tinny", "Did you mean 'tiny'"),
        (f"{STUDY} policy=./nowhere", "no such folder"),
        (f"{STUDY} policy=expert", "cannot be trained"),
        (f"{STUDY} env=textwrld", "Did you mean 'textworld'"),
        (f"{STUDY} env.task=tw-simpel", "Did you mean 'tw-simple'"),
        (f"{STUDY} launcher=slurm", "sbatch is not on the PATH"),  # L1: never a silent local run
        (f"{STUDY} launcher.worker=1", "Did you mean 'launcher.workers'"),
        (f"{STUDY} launcher.partition=gpu", "needs launcher=slurm"),
        (f"{STUDY} launcher=slurm launcher.time=2h", "such as 4:00:00"),
        (f"{STUDY} detach=true", "needs launcher=slurm"),
        (f"{STUDY} keep=finale", "Did you mean 'final'"),
        (f"{STUDY} scratch=/dev/null/bulk", "not a folder that can be written to"),
        ("eval scratch=/dev/null/bulk", "not a folder that can be written to"),
        (f"{STUDY} max_hours=-1", "above 0"),
        (f"{STUDY} code=abc launcher=local", "no longer run on an earlier snapshot"),
        (f"{STUDY} accept=mixed_code", "no longer holds two versions"),
        (f"{STUDY} policy.revision=abc", "needs a Hugging Face id"),
        (f"{STUDY} policy=tiny policy.revision=abc", "not a Hugging Face id"),
        (f"search {STUDY}", "trials=20"),
        (f"search {STUDY} trials=2 algo.lr=1", "it is searched"),
        ("search study=horizon trials=2", "no `search` entry"),
        (f"{STUDY} algo.lr=fast", "algo.lr must be a number"),
        (f"{STUDY} algo.lr=nan", "finite"),
        (f"{STUDY} context.k=0", "at least 1"),
        (f"{STUDY} seeds=1,2", "list such as [3,4,5]"),
        (f"{STUDY} max_seeds=9", "needs seeds=auto"),
        (f"{STUDY} first_seed=9", "needs seeds=auto"),
        (f"{STUDY} seeds=auto first_seed=-1", "whole number from 0"),
        (f"{STUDY} seeds=auto max_seeds=1", "from 2 to"),
        (f"{STUDY} seeds=auto launcher=slurm detach=true", "needs its driver"),
        (f"{STUDY} seeds=auto algo=ppo reward.density=dense", "this study has none"),
        ("study=placebo seeds=[0,1000]", "on other seeds"),  # S4
        (f"{STUDY} scale=smoke seeds=50000", "450,000 runs"),
        (f"{STUDY} scale=quests", 'See "Removed" in CHANGELOG.md'),
        ("study=webrl scale=shop", 'See "Removed" in CHANGELOG.md'),
        (f"{STUDY} algo=ppo algo=grpo", "given twice"),
        (f"{STUDY} sft.data=none.jsonl", "cannot read"),
        (f"{STUDY} train.batch_size=2", "less than algo.group_size"),
        (f"{STUDY} train.early_steps=13 train.early_updates=1", "cannot be above env.max_steps=8"),
        (f"{STUDY} report", "key=value"),
        (f"report {STUDY}", "holds no run"),
        ("study=placebo rewards=shufled", "Did you mean 'shuffled'"),
        ("eval env.split=tset", "Did you mean 'test'"),
        ("train algo=ppo,grpo", "one value for each key"),
        ("train algo=grpo algo.gamma=0.9", "it needs an algorithm that reads it"),
        ("train sft.lr=1e-3", "needs sft.demos, sft.data or"),
        ("eval env.split=validation env.task_seeds=1-5", "outside env.split"),
        ("eval env=nowhere:Env", "unknown module 'nowhere'"),
        ("eval env=json:JSONDecoder", "not an environment"),
        ("eval env=gymnasium", "needs env.task"),
        ("eval policy=endpoint", "needs endpoint.url"),
        ("eval policy=endpoint endpoint.model=m endpoint.url=http://me:secret@localhost/v1", "no password"),
        ("eval endpoint.model=m", "needs policy=endpoint"),
        ("train policy.lora_alpha=4", "needs policy.lora_rank"),
        ("train reward.density=native", "has no `has_native_reward"),
        ("train sampler=vllm", "pip install 'turnlab[vllm]'"),
        ("report from=nowhere.json", "nowhere.json"),
        ("list algo.lrr", "Did you mean 'algo.lr'?"),
        ("train lr=1", "Did you mean 'algo.lr' or 'judge.lr' or 'novice.lr' or 'sft.lr'"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_starts_nothing(turnlab, tmp_path, monkeypatch, line, said):
    monkeypatch.setenv("PATH", str(tmp_path))  # a machine with no SLURM
    monkeypatch.delenv("TURNLAB_VLLM_PYTHON", raising=False)
    status, output = turnlab(line)
    assert status == 2
    assert said in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "heavy"),
    [
        ("--help", "omegaconf"),
        ("bundle --help", "omegaconf"),
        (f"{STUDY} algo=pppo", "pandas"),
        (f"plan {STUDY}", "pandas"),
        ("list", "pandas"),
        slow("report study=small_model from=reference", "torch"),
    ],
)
def test_quick_answers_import_nothing_heavy(tmp_path, line, heavy):
    command = [sys.executable, "-X", "importtime", HOME / "studies" / "run.py", *line.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == (2 if "pppo" in line else 0)
    assert "turnlab.cli" in imported
    assert not imported & {"torch", "transformers", "textworld", heavy}


@pytest.mark.parametrize("line", ["gc", "train zebra=1", "train algo.zz=1", "train env=chess", "list nothing"])
def test_nothing_is_suggested_for_a_name_that_is_far_from_all(turnlab, line):
    status, output = turnlab(line)
    assert (status, "unknown" in output, "Did you mean" in output) == (2, True, False), output


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_s_help_explains_its_keys(turnlab, verb):
    status, output = turnlab(f"{verb} --help")
    assert (status, output.startswith(f"usage: turnlab {verb} ")) == (0, True)
    for key, meaning in VERBS[verb].keys.items():
        assert f"{key} {meaning}" in " ".join(output.split())
    assert ("trials" in output) == (verb in ("search", "cancel", "accept"))


@pytest.mark.parametrize(
    ("topic", "shown", "left_out"),
    [
        ("", ["reward_sparsity", "corridor", "grpo", "tiny_shop", "budget.demo_price", "launcher.pack"], []),
        ("budget.demo_price", ["What one demonstration costs, in RL tasks. Default: 10."], ["budget.total"]),
        ("algo", ["Algorithms", "algo.lr", "algo.critic_lr"], ["env.task", "reward_sparsity"]),
        ("grpo", ["algo.lr", "Default: 8."], ["algo.critic_lr", "for wge"]),
        ("studies", ["reward_sparsity"], ["Keys"]),
    ],
)
def test_list_shows_everything_or_one_topic(turnlab, topic, shown, left_out):
    status, output = turnlab(f"list {topic}")
    assert status == 0
    assert [text for text in (*shown, *left_out) if text in " ".join(output.split())] == shown


@pytest.mark.parametrize("line", ["--help", "list"])  # the first fits in the stream's buffer, and the second does not
def test_a_pipe_whose_reader_has_gone_is_no_error(line):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, line], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_folder_s_tag_shows_a_path_by_its_name_and_still_tells_paths_apart():
    a, b = (tag(["policy=a/x,a/y/", f"tuned={folder}/search/best.yaml"]) for folder in "ab")
    assert a[:-6] == b[:-6] == "-policy_x_y_tuned_best.yaml-"
    assert a != b
