"""`compare` on tables of several runs: what it reads, and where it asks."""

import json
import random
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from support import read_csv
from turnlab.errors import InputError
from turnlab.logs.scores import at_one_budget, final_scores, read_scores
from turnlab.report.compare import learning_curves

RUNS = {"A": [0.5, 0.25], "B": [0.75, 0.125]}
LONG = "arm,seed,score\nA,0,0.5\nA,1,0.25\nB,0,0.75\nB,1,0.125\n"
WIDE = "A,B\n0.5,0.75\n0.25,0.125\n"
FAILED = -1


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores_of(text, keys="", name="s.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return read_scores([Path(name)], dict(word.split("=", 1) for word in shlex.split(keys)))


def finals(scores):
    runs = final_scores(scores.rows, scores.last).mean(axis=1, skipna=False).fillna(FAILED)
    return {arm: own.tolist() for arm, own in runs.groupby("arm")}


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def logged(header):
    """Each run of `RUNS` takes three rows to reach its score."""
    rows = [
        (arm, seed, step, score if step == 2 else 9)
        for arm, own in RUNS.items()
        for seed, score in enumerate(own)
        for step in range(3)
    ]
    return table(header, rows)


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        (logged("arm,run,epoch,score"), "seed=run step=epoch", RUNS),
        (logged("arm,seed,epoch,score"), "step=epoch", RUNS),
        (logged("arm,lauf,folge,score"), "seed=lauf step=folge", RUNS),
        ("arm,seed,env,step,score\nA,0,x,1,9\nA,0,x,8,1\nA,0,y,2,9\nA,0,y,7,3\n", "task=env", {"A": [2]}),
        ("arm,seed,score\nA,0,1\nA,0,0\nA,1,1\nA,1,1\n", "last=100%", {"A": [0.5, 1]}),
        ("arm,epoch,score\nA,1,9\nA,2,0.5\nB,1,9\nB,2,0.75\n", "step=epoch", {"A": [0.5], "B": [0.75]}),
        ("arm,score\nA,0.5\nA,0.25\nB,0.75\nB,0.125\n", "layout=long", RUNS),
        ("arm,run,hours,score\nA,0,1,0.5\nA,1,2,0.25\nB,0,1,0.75\nB,1,2,0.125\n", "seed=run", RUNS),
        (WIDE, "layout=wide", RUNS),
        ("A,,B,note\n0.5,0,0.75,best\n0.25,1,0.125,\n", "layout=wide", RUNS),
        ("Results, 3 March 2025\n" + WIDE, "layout=wide", RUNS),
        ("Results,2025\n\n" + WIDE, "layout=wide", RUNS),
        ("epoch,A,B\n1,9,9\n2,0.5,0.75\n", "step=epoch layout=wide", {"A": [0.5], "B": [0.75]}),
        ("A,B,Env Steps\n9,9,512\n0.5,0.75,700\n", "step='Env Steps' layout=wide", {"A": [0.5], "B": [0.75]}),
        ("step,A,B\n1,9,9\n2,0.5,0.75\n", "layout=wide", {"A": [0.5], "B": [0.75]}),
        ("trial,A,B\n7,0.5,0.75\n3,0.25,0.125\n", "seed=trial", RUNS),
        ("run,A,B\nfirst,0.5,0.75\nsecond,0.25,0.125\n", "seed=run", RUNS),
        ("run,x,y\nA,0.5,0.25\nB,0.75,0.125\n", "layout=transposed", RUNS),
        ("algo,0,1\nA,0.5,0.25\nB,0.75,0.125\n", "arm=algo layout=transposed", RUNS),
        ("seed,loss,reward\n0,1,2\n", "layout=wide", {"loss": [1], "reward": [2]}),
        ("Step,A_0 - r,A_1 - r,B_0 - r,B_1 - r\n1,0.5,0.25,0.75,0.125\n", "arm='{arm}_{seed}'", RUNS),
    ],
)
def test_a_table_in_doubt_names_the_keys_that_settle_it(text, keys, expected):
    with pytest.raises(InputError) as raised:
        scores_of(text)
    for name, value in (word.split("=", 1) for word in shlex.split(keys)):
        assert re.search(f"{name}=(COLUMN|'?{re.escape(value)})", str(raised.value))
    assert finals(scores_of(text, keys)) == expected


@pytest.mark.parametrize("path", ["a.{}", "{{arm}}.{}"])
@pytest.mark.parametrize("length", [5, 500])
@pytest.mark.parametrize("columns", ["score", "reward", "reward,loss", "kl,entropy", "epoch,reward", "arm,score"])
def test_the_flat_log_of_one_run_is_never_many_seeds(columns, length, path):
    rng = random.Random(0)
    log = pd.DataFrame(
        {name: ["a" if name == "arm" else rng.random() for _ in range(length)] for name in columns.split(",")}
    )
    log.to_csv("a.csv")
    log.to_json("a.jsonl", orient="records", lines=True)
    Path("a.json").write_text(json.dumps(log.to_dict("list")))
    for suffix in ("csv", "jsonl", "json"):
        for keys in ({}, {"score": columns.split(",")[-1]}):
            with pytest.raises(InputError, match="log of one run"):
                read_scores([Path(path.format(suffix))], keys)


def test_json_that_maps_each_task_to_the_scores_of_its_runs():
    Path("A.json").write_text(json.dumps({"maze": [1, 2, None], "race": [3, 6, 1]}))
    assert finals(read_scores([Path("{arm}.json")], {})) == {"A": [2, 4, FAILED]}
    Path("A.json").write_text(json.dumps({"maze": [1, 2] * 15, "race": [3, 6] * 15}))
    with pytest.raises(InputError, match="add layout=wide"):
        read_scores([Path("{arm}.json")], {})
    assert finals(read_scores([Path("{arm}.json")], {"layout": "wide"})) == {"A": [2, 4] * 15}
    text = json.dumps({"A": {"x": [1, 2], "y": [3, 6]}, "B": {"x": [5, 6], "y": [7, 8]}})
    for keys, runs in (("arm=key", {"A": [2, 4], "B": [6, 7]}), ("task=key", {"x": [3, 4], "y": [5, 7]})):
        with pytest.raises(InputError, match=f"{keys} layout=wide"):
            scores_of(text, name="s.json")
        assert finals(scores_of(text, f"{keys} layout=wide", "s.json")) == runs


@pytest.mark.parametrize(
    "text",
    [
        "run,seed 1,seed 2\nA,0.5,0.25\nB,0.75,0.125\n",
        ",Run_0,Run_1,Mean,Std\nA,0.5,0.25,0.375,0.18\nB,0.75,0.125,0.44,0.44\n",
        LONG.replace("B,1", "B.,1"),
        "step,A_seed0,A_seed1,B-s0,B-s1\n1,9,9,9,9\n2,0.5,0.25,0.75,0.125\n",
        "Results, 3 March 2025\n" + LONG,
        "Results, March 3, 2025\n" + LONG,
        "Results, final, all seeds, by Ann\n" + LONG,
        "Author,Ann\nYear,2025\n" + LONG,
    ],
)
def test_a_table_with_one_reading_is_read(text):
    assert finals(scores_of(text)) == RUNS


@pytest.mark.parametrize(
    "header", ["ID,OOD", "no,yes", "base,it", "all,half", "max pooling,mean pooling", "steps=1,steps=2"]
)
def test_an_arm_may_have_a_name_like_that_of_another_kind_of_column(header):
    first, second = header.split(",")
    assert finals(scores_of(f"seed,{header}\n0,0.9,0.6\n1,0.8,0.7\n")) == {first: [0.9, 0.8], second: [0.6, 0.7]}


@pytest.mark.parametrize(
    "label", ["mean", "Std dev", "AVG.", "95% CI", "mean ± sd", "Mean (n=2)", "mean return", "mean return of 2"]
)
def test_a_summary_among_the_seeds_is_left_out_with_a_note(label):
    for text in (f"{LONG}A,{label},0.3 ± 0.1\n", f"seed,A,B\n0,0.5,0.75\n1,0.25,0.125\n{label},0.3,0.4\n"):
        scores = scores_of(text)
        assert finals(scores) == RUNS
        assert label in scores.how[0]


def test_a_summary_among_the_tasks_is_left_out():
    scores = scores_of("arm,seed,task,score\nA,0,sum,1\nA,0,sort,3\nA,0,Total,4\n")
    assert finals(scores) == {"A": [2]} and "'Total'" in scores.how[0]


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        (LONG + "A,Mittelwert,0.375\n", "", "line 6: the other runs are numbered"),
        (",A,B\n0,1,2\n1,3,4\nStd dev,1,1\n", "layout=wide", "line 4: 'Std dev' starts a summary"),
        ("A,B,note\n1,2,\n3,4,\n2,3,average\n", "layout=wide", "line 4: 'average' starts a summary"),
        ("A,B\n0.31,0.52\n0.38,0.55\n0.30,0.51\n0.33,0.5267\n", "layout=wide", "line 5: this is the mean"),
        (
            "arm,score\nA,0.31\nA,0.38\nA,0.3\nA,0.33\nB,0.52\nB,0.55\nB,0.51\nB,0.5267\n",
            "layout=long",
            "line 5: this is the mean",
        ),
        (LONG + "Total,2,1.625\n", "", "line 6: 'Total' may be a summary"),
        ("arm,step,score\nA,1,1\nA,2,2\nA,1,3\n", "", "line 4: the steps start again"),
        ("run,A,B\n0,1,2\n0,3,4\n", "seed=run", "already has a score for seed 0"),
        ("epoch,A\n1,2\n2,3\n", "layout=wide", "'epoch' does not look like the scores"),
        ("A,B,Mean\n1,3,2\n", "layout=wide", "'Mean' may be a summary"),
        ("seed,A,A_std\n0,1,2\n", "", "'A_std' may be a summary"),
        (table("arm,episode,seed,score", [("A", n, 7 * n, n % 2) for n in range(30)]), "", "has episodes"),
        ("arm,seed,lr,step,ep_return\nA,0,1,5,1\nA,0,2,5,3\n", "score=ep_return", "step=COLUMN: 'lr'"),
        (WIDE, "layout=wide arm={arm}_{seed}", "can be a pattern only"),
        (LONG, "layout=wide", "cannot have layout=wide"),
        (LONG, "layout=transposed", "cannot have layout=transposed"),
        (WIDE, "layout=long", "no arm column"),
        ("Step,Group: a - r,Group: a - r__MIN,Group: a - r__MAX\n1,2,1,3\n", "", "Turn grouping off"),
        ("Step,a-s0 - r\n1,2\n", "seed=Step", "cannot be two of"),
        ("Step,a-s0 - r\n1,2\n", "score=loss", "unknown metric 'loss'"),
        ("Step,a_0 - r,a_00 - r\n1,2,\n2,,3\n", "arm={arm}_{seed}", "are each seed 0"),
    ],
)
def test_what_cannot_be_read_names_the_cause(text, keys, cause):
    with pytest.raises(InputError, match=cause):
        scores_of(text, keys)


def test_a_wandb_chart_with_two_metrics_its_own_axis_and_gaps():
    runs = ["A-s0", "A-s1", "B-s0", "B-s1", "B-s2"]
    metrics = ["_step", "eval/return", "loss"]
    header = [f"{run} - {metric}{bound}" for run in runs for metric in metrics for bound in ("", "__MIN", "__MAX")]
    returns = {10: [9, 9, 9, 9, ""], 20: [0.5, "", 0.75, 0.125, ""], 25: ["", 0.25, "", "", ""]}
    rows = [[step, *(cell for own in row for cell in [1] * 3 + [own] * 3 + [7] * 3)] for step, row in returns.items()]
    text = table(",".join(["global_step", *header]), rows)
    with pytest.raises(InputError, match=r"charts 'eval/return', 'loss'\. Choose one with score="):
        scores_of(text)
    assert finals(scores_of(text, "score=eval/return")) == {"A": RUNS["A"], "B": [*RUNS["B"], FAILED]}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, "", 2, ""], [3, "", 4, ""], [2, 4]),
        ([1, "", "", 2], ["", 3, 4, ""], [2, 4]),
        ([1, "", 2, ""], [3, "", "nan", ""], [2, FAILED]),
        ([1, "", 2, ""], ["", "", "", ""], [2, FAILED]),
    ],
)
def test_an_empty_score_at_a_step_says_nothing_and_nan_fails_the_run(first, second, expected):
    rows = [("A", seed, step, 0.1, score) for seed, own in enumerate([first, second]) for step, score in enumerate(own)]
    assert finals(scores_of(table("arm,seed,step,loss,score", rows))) == {"A": expected}


def test_a_run_that_lacks_only_the_last_score_of_the_schedule_is_not_taken_as_finished():
    rows = [("A", seed, step, "" if (seed, step) == (1, 99) else step) for seed in (0, 1) for step in range(100)]
    scores = scores_of(table("arm,seed,step,score", rows))
    with pytest.raises(InputError, match="at=99 to count shorter runs as failed"):
        at_one_budget(scores.rows, None)
    scores.rows = at_one_budget(scores.rows, 99)
    assert finals(scores) == {"A": [99, FAILED]}
    apart = scores_of("arm,seed,step,score\nA,0,503,1\nA,0,1004,2\nA,1,511,1\nA,1,1020,3\n").rows
    assert at_one_budget(apart, None) is apart


def test_json_lines_without_the_score_say_nothing():
    records = [{"config": {"lr": 0.1}}]
    for seed, length in ((0, 2), (1, 3)):
        records += [{"arm": "A", "seed": seed, "step": step, "eval": {"r": step + seed}} for step in range(length)]
    records.append({"arm": "A", "seed": 0, "step": 2, "loss": 0.1})
    scores = scores_of("\n".join(map(json.dumps, records)), "score=eval.r", "s.jsonl")
    assert finals(scores) == {"A": [1, 3]}


def test_curves_of_seeds_and_tasks_that_log_at_their_own_steps():
    steps = {(0, "x"): [0, 70, 100], (0, "y"): [5, 90], (1, "x"): [3, 40, 95], (1, "y"): [10, 20, 80]}
    rows = [
        ("A", seed, task, step, step * (seed + 1) + 10 * (task == "y"))
        for (seed, task), own in steps.items()
        for step in own
    ]
    scores = scores_of(table("arm,seed,task,step,score", rows))
    curve = learning_curves(scores.rows, pd.DataFrame({"arm": "A", "seed": ["0", "1"]}))["A"]
    assert curve.index.tolist() == [10, 20, 40, 70, 80]
    assert curve["0"].tolist() == pytest.approx([15, 25, 45, 75, 85])
    assert curve["1"].tolist() == pytest.approx([25, 45, 85, 145, 165])


def test_runs_are_paired_by_their_seeds_and_never_by_their_order(turnlab):
    a, b = [1, 5, 9, 3], [2, 6.1, 9.9, 4]
    Path("a.csv").write_text(table("A", zip(a)))
    Path("b.csv").write_text(table("B", zip(b)))
    status, output = turnlab("compare a.csv b.csv layout=wide paired=true")
    assert status == 2 and "share no seed" in output
    Path("a.csv").write_text(table("seed,A", enumerate(a)))
    Path("b.csv").write_text(table("seed,B", [(9, 7), *reversed(list(enumerate(b)))]))
    status, output = turnlab("compare a.csv b.csv paired=true")
    assert status == 0 and "leaves out 1 run" in output
    (row,) = read_csv(Path("reports/compare/comparisons.csv"))
    assert float(row["p_adjusted"]) == pytest.approx(stats.ttest_rel(a, b).pvalue)
    said = "Read b.csv: wide; seed in 'seed'; 'B' is arm B; 5 runs."
    assert said in output and said in Path("reports/compare/table.md").read_text()
