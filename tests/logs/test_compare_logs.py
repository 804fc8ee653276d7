"""`compare` on a file or folder for each run."""

import json
import math
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from support import read_csv
from turnlab.errors import InputError
from turnlab.logs.path_patterns import match
from turnlab.logs.run_log import read_log
from turnlab.logs.scores import final_scores, read_scores
from turnlab.policies.model.weights import TINY

PATTERN = "logs/{arm}/{seed}"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def write_log(name, points):
    write(name, "step,score\n" + "".join(f"{step},{score}\n" for step, score in points))


def write_events(folder, points, began=0, tensors=False, tag="score"):
    path = Path(folder, f"events.out.tfevents.{began}.host")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for index, (step, score) in enumerate(points):
            number = {"tensor": make_tensor_proto(float(score))} if tensors else {"simple_value": score}
            values = [Summary.Value(tag=tag, **number), Summary.Value(tag="epoch", simple_value=step / 2)]
            event = Event(step=step, wall_time=began + index, summary=Summary(value=values))
            RecordWriter(file).write(event.SerializeToString())
    return path


def read(pattern, **keys):
    return read_scores([Path(pattern)], keys)


def curves(scores):
    return {run: dict(zip(own.step, own.score, strict=True)) for run, own in scores.rows.groupby(["arm", "seed"])}


def finals(scores):
    """None for a run that failed."""
    means = final_scores(scores.rows, scores.last).mean(axis=1, skipna=False)
    return {run: None if math.isnan(score) else score for run, score in means.items()}


@pytest.mark.parametrize(
    ("pattern", "name", "fields"),
    [
        ("{arm}_seed{seed}", "mm_grpo_seed12", {"arm": "mm_grpo", "seed": "12"}),
        ("{arm}_{seed}.csv", "mm_grpo_1.csv", {"arm": "mm_grpo", "seed": "1"}),
        ("{seed}-{arm}", "3-lr-1e-4", {"arm": "lr-1e-4", "seed": "3"}),
        ("{task}__{arm}__{seed}__*", "Ant-v4__ppo_rnd__1__1700", {"task": "Ant-v4", "arm": "ppo_rnd", "seed": "1"}),
        ("{arm}/**/{arm}[{seed}]", "a/x/y/a[b]", {"arm": "a", "seed": "b"}),
        ("{arm}/{arm}_{seed}", "a/b_1", None),
    ],
)
def test_what_a_name_says(pattern, name, fields):
    assert match(pattern, name) == fields


def test_stable_baselines_logs_are_read_by_a_pattern(turnlab):
    for arm, top in (("ppo", 10), ("sac", 20)):
        for seed in (0, 1):
            rows = [f"{top + seed},{512 * n + seed},\n,{512 * n + 100},{n * top - seed}\n" for n in (1, 2, 3)]
            header = "rollout/ep_rew_mean,time/total_timesteps,eval/mean_reward\n"
            write(f"algo={arm}/seed{seed}/progress.csv", header + "".join(rows))
    status, output = turnlab(["compare", *map(str, Path().glob("*/*/progress.csv"))])
    pattern = "algo={arm}/seed{seed}/progress.csv"
    assert status == 2 and "'logs/{arm}/{seed}/progress.csv'" in output
    status, output = turnlab(f"compare {pattern} score=rollout/ep_rew_mean step=time/total_timesteps")
    assert status == 0 and "Read algo=sac/seed1/progress.csv: arm sac, seed 1; score in 'rollout/ep_rew_mean'" in output
    summary = {row["arm"]: (row["n"], row["mean"]) for row in read_csv(Path("reports/compare/summary.csv"))}
    assert summary == {"ppo": ("2", "10.5"), "sac": ("2", "20.5")}
    assert curves(read(pattern, score="eval/mean_reward"))["sac", "1"] == {612: 19, 1124: 39, 1636: 59}


def test_tensorboards_downloads_and_a_file_for_each_arm():
    write("tb_a_0.csv", "Wall time,Step,Value\n1.7e9,0,1\n1.8e9,10,2\n")
    assert curves(read("tb_{arm}_{seed}.csv")) == {("a", "0"): {0: 1, 10: 2}}
    write("long/a.csv", "seed,step,score\n0,1,9\n0,2,1\n1,2,2\n")
    write("columns/a.csv", "step,seed 0,seed 1\n1,9,9\n2,1,2\n")
    write("charts/a.csv", "Step,x-s0 - r,x-s1 - r\n1,9,9\n2,1,2\n")
    for folder in ("long", "columns", "charts"):
        assert finals(read(folder + "/{arm}.csv")) == {("a", "0"): 1, ("a", "1"): 2}


def test_a_file_for_each_seed_may_hold_the_episodes_of_several_arms():
    write("0.csv", "arm,episode_return\na,1\na,3\nb,5\nb,7\n")
    assert finals(read("{seed}.csv", score="episode_return", last="100%")) == {("a", "0"): 2, ("b", "0"): 6}


def test_runs_that_diverged_were_killed_or_never_began():
    write("logs/a/0/log.jsonl", '{"lr": 1}\n{"step": 1, "score": NaN}\n{"step": 2, "score": 5}\n')
    write("logs/a/1/log.jsonl", '{"step": 1, "score": 3}\n{"step": 2, "score": Infinity}\n')
    write("logs/a/2/log.jsonl", '{"step": 1, "score": 4}\n{"step": 2, "sco')
    write("logs/a/3/log.jsonl", "")
    write("logs/a/4/config.yaml", "")
    write("logs/a/5/log.csv", "score,step,loss\n1,10,0.5\n2,2")
    write("logs/a/mean/log.jsonl", '{"step": 2, "score": 4.5}\n')
    Path("logs/a/latest").symlink_to("0")
    scores = read(PATTERN + "/log.*")
    assert finals(scores) == {("a", str(seed)): score for seed, score in enumerate([5, None, 4, None, None, 1])}
    for part in ("log.jsonl is unfinished", "is a summary", "the same as logs/a/0"):
        assert part in " ".join(scores.notes)


def test_a_resumed_run_loses_what_it_logged_after_its_checkpoint():
    before, after = [(10, 1), (20, 2), (30, 9), (35, 9), (40, 9)], [(30, 3), (40, 4), (50, 5)]
    write_log("logs/a/0/log.csv", [*before, ("step", "score"), *after])
    write_log("logs/a/1/log9.csv", before)
    write_log("logs/a/1/log10.csv", after)
    write_events("events/a/0", before, began=900)
    write_events("events/a/0", after, began=1000)
    write_events("events/a/1/runs/Nov30_23-00-00_node1", before, began=900)
    write_events("events/a/1/runs/Dec01_01-00-00_other", after, began=1000, tensors=True)
    curve = {10: 1, 20: 2, 30: 3, 40: 4, 50: 5}
    for pattern in (PATTERN + "/*.csv", "events/{arm}/{seed}", "events/{arm}/{seed}/**/events.*"):
        scores = read(pattern)
        assert curves(scores) == {("a", "0"): curve, ("a", "1"): curve}
        assert "goes back to step 30" in scores.notes[0]
    assert curves(read("events/{arm}/{seed}", step="epoch"))["a", "0"] == {5: 1, 10: 2, 15: 3, 20: 4, 25: 5}


def test_a_run_that_was_started_again_counts_once():
    write_events("logs/a/0/PPO_1", [(1, 9), (2, 9)])
    write_events("logs/a/0/PPO_2", [(1, 1), (2, 2), (3, 3)], began=100)
    assert curves(read(PATTERN)) == {("a", "0"): {1: 1, 2: 2, 3: 3}}


@pytest.mark.parametrize(
    ("first", "second", "began", "pattern"),
    [
        ("0/train", "0/eval", 100, PATTERN),
        ("0/PPO_1", "0/PPO_2", 100, PATTERN),
        ("0", "0", 1, PATTERN),
        ("0", "1", 100, "logs/{arm}"),
    ],
)
def test_two_logs_of_the_same_steps_are_not_one_run(first, second, began, pattern):
    write_events(f"logs/a/{first}", [(10, 1), (200, 2), (400, 3)])
    write_events(f"logs/a/{second}", [(15, 4), (220, 5), (410, 6)], began)
    with pytest.raises(InputError, match="do not look like one resumed run"):
        read(pattern)


def test_an_unfinished_event_file_is_read_and_a_damaged_one_is_not():
    path = write_events("logs/a/0", [(1, 1), (2, 2), (3, 3)])
    whole = path.read_bytes()
    path.write_bytes(whole[:-5])
    scores = read(PATTERN)
    assert finals(scores) == {("a", "0"): 2} and "stops in the middle" in scores.notes[0]
    path.write_bytes(whole[:20] + b"????" + whole[24:])
    with pytest.raises(InputError, match="is damaged"):
        read(PATTERN)


@pytest.mark.parametrize(
    ("text", "pattern", "keys", "cause"),
    [
        ("", "nowhere/{arm}/{seed}", {}, "no path fits"),
        ("", "logs/{algo}/{seed}", {}, "unknown field 'algo'"),
        ("", "logs/{arm}_{task}/{seed}/log.csv", {}, "in two ways"),
        ("", PATTERN, {}, "write 'logs/{arm}/{seed}/log.csv'"),
        ("step,r\n1,2\n", PATTERN + "/log.csv", {}, "with score=NAME: 'step', 'r'"),
        ("step,return\n1,2\n", PATTERN + "/log.csv", {"score": "retrun"}, "Did you mean 'return'"),
        ("step,score\n1,2\n", PATTERN + "/log.csv", {"step": "t"}, "unknown step column 't'"),
        ("step,score\n1,2\n", PATTERN + "/log.csv", {"seed": "step"}, "seed= names nothing"),
        ("step,score\n1,2\n", PATTERN + "/log.csv", {"layout": "long"}, "layout= does not apply"),
        ("epoch,score\n1,2\n2,3\n", PATTERN + "/log.csv", {}, "with task=COLUMN or step=COLUMN: 'epoch'"),
        ("step,score\n1,2\n1,3\n2,4\n2,5\n", PATTERN + "/log.csv", {}, "several scores at step 2"),
        ("step,env,score\n1,x,2\n1,y,3\n2,y,4\n", PATTERN + "/log.csv", {}, "add task=env"),
        ("t,step,score\n1,1,2\n2,2,3\nTotal,3,5\n", PATTERN + "/log.csv", {}, "'Total' starts a summary"),
        ("seed,step,score\n1,1,2\n2,2,3\n", PATTERN + "/log.csv", {}, "more than one seed"),
        ("step,score\n1,2\n", "logs/{arm}/*/log.csv", {}, "with {seed} where their paths differ"),
    ],
)
def test_logs_that_cannot_be_read_name_the_cause(text, pattern, keys, cause):
    for seed in (0, 1):
        write(f"logs/a_b_c/{seed}/log.csv", text)
    with pytest.raises(InputError) as raised:
        read(pattern, **keys)
    assert cause in str(raised.value)


@pytest.mark.slow
def test_a_real_trl_run_gives_the_trainers_own_values():
    import transformers
    import trl
    from datasets import Dataset

    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    data = Dataset.from_dict({"input_ids": [[5, 6, 7], [8, 9, 10], [11, 12, 13], [14, 15, 16]]})
    logged = {}
    for arm, rate in (("slow", 1e-4), ("fast", 1e-2)):
        for seed in (0, 1):
            arguments = trl.SFTConfig(
                f"out/{arm}_seed{seed}",
                learning_rate=rate,
                seed=seed,
                max_steps=2,
                per_device_train_batch_size=1,
                logging_steps=1,
                report_to="tensorboard",
                save_strategy="no",
                use_cpu=True,
                bf16=False,
                gradient_checkpointing=False,
                disable_tqdm=True,
                dataset_kwargs={"skip_prepare_dataset": True},
            )
            model = transformers.AutoModelForCausalLM.from_pretrained(TINY)
            trainer = trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer)
            trainer.train()
            trainer.save_state()
            logged[arm, str(seed)] = {row["step"]: row["loss"] for row in trainer.state.log_history if "loss" in row}
    assert len({curve[2] for curve in logged.values()}) == 4
    assert curves(read("out/{arm}_seed{seed}/trainer_state.json", score="loss")) == logged
    from_events = curves(read("out/{arm}_seed{seed}", score="train/loss"))
    assert from_events == {run: pytest.approx(curve, rel=1e-6) for run, curve in logged.items()}


def test_the_histories_of_several_checkpoints_are_one_run():
    history = [{"step": 1, "loss": 9}, {"step": 2, "eval_loss": 3}, {"step": 10, "eval_loss": 2}, {"step": 11}]
    for step, length in ((2, 2), (11, 4)):
        write(f"logs/a/0/checkpoint-{step}/trainer_state.json", json.dumps({"log_history": history[:length]}, indent=2))
    assert curves(read(PATTERN + "/*/trainer_state.json", score="eval_loss")) == {("a", "0"): {2: 3, 10: 2}}
    rows = read_log(sorted(Path("logs/a/0").glob("*/trainer_state.json")), {"score": "eval_loss"}).rows
    assert rows[["step", "score"]].to_numpy().tolist() == [[2, 3], [10, 2]]


RETURNS = [0] * 36 + [1, 2, 3, 10]  # the last tenth has a mean of 4


@pytest.mark.parametrize(
    ("header", "row", "keys"),
    [
        ('#{"t_start": 1.5, "env_id": "x"}\nr,l,t', "{score},7,{n}.5", {"score": "r"}),
        ("r,l,t", "{score},7,{n}.5", {"score": "r", "step": "t"}),
        ("episode,return", "{n},{score}", {"score": "return", "step": "episode"}),
        ("episode,step,score", "{n},{n}000,{score}", {}),
        ("step,episodic_return", "{n}000,{score}", {"score": "episodic_return"}),
        ("step,score", "{uneven},{score}", {}),
        ("step,score", "{n},{score}", {"last": "4"}),
        ("step,score", "{batch},{score}", {"last": "1"}),
        ("score", "{score}", {"last": "10%"}),
    ],
)
def test_a_log_of_episodes_is_averaged_over_its_last_part(header, row, keys):
    rows = [row.format(n=n, score=score, uneven=10 * n + n * n % 7, batch=n // 4) for n, score in enumerate(RETURNS)]
    write("a/0.csv", "\n".join([header, *rows]))
    assert finals(read("{arm}/{seed}.csv", **keys)) == {("a", "0"): 4}
    assert finals(read("{arm}/{seed}.csv", **keys | {"last": "100%"})) == {("a", "0"): 0.4}


def test_cleanrls_episodes_are_averaged_and_a_mean_over_episodes_is_not():
    for tag, score in (("charts/episodic_return", 4), ("rollout/ep_rew_mean", 10)):
        points = [(10 * n + n * n % 7, each) for n, each in enumerate(RETURNS)]
        write_events("logs/a/0", points, tag=tag)
        assert finals(read(PATTERN, score=tag)) == {("a", "0"): score}


def test_the_report_states_the_part_and_as_many_episodes_are_one_budget(turnlab):
    for arm, length in (("a", 7), ("b", 20)):
        write(f"{arm}/0/monitor.csv", "r,l,t\n" + "".join(f"{score},{length},{n}\n" for n, score in enumerate(RETURNS)))
    assert turnlab("compare {arm}/{seed}/monitor.csv score=r")[0] == 0
    assert [row["mean"] for row in read_csv(Path("reports/compare/summary.csv"))] == ["4", "4"]
    assert "last 10% of scores" in Path("reports/compare/table.md").read_text()


def test_verls_console_output_is_refused_and_the_log_that_it_names_is_read():
    write("a_0.log", "Starting\n\x1b[36m(TaskRunner pid=7)\x1b[0m step:1 - actor/entropy:0.5 - val-core/acc:0.25\n")
    with pytest.raises(InputError, match=r"console output.*'file' to trainer\.logger.*score=data\.NAME"):
        read("{arm}_{seed}.log", score="val-core/acc")
    write("a_0.out", "Loading\nEpoch 1, reward 0.5\n")
    with pytest.raises(InputError, match="console output"):
        read("{arm}_{seed}.out", score="reward")
    write("a_0.jsonl", '{"step": 1, "data": {"val-core/acc": 0.25}}\n{"step": 2, "data": {"actor/entropy": 0.5}}\n')
    assert finals(read("{arm}_{seed}.jsonl", score="data.val-core/acc")) == {("a", "0"): 0.25}
