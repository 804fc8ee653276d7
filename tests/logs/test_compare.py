from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from support import read_csv
from turnlab.errors import InputError
from turnlab.logs.scores import final_scores, read_scores

PLAIN = {"A": [0.5, 0.25, 1200.75], "B": [0.1, 0.3]}
REPORT = Path("reports/compare")


def read(folder, text, name="s.csv", **names):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    final = final_scores(read_scores([folder / name], names).rows).mean(axis=1)
    return {arm: own.tolist() for arm, own in final.groupby("arm")}


@pytest.mark.parametrize(
    "text",
    [
        "A,B\n0.5,0.1\n0.25,0.3\n1200.75,\n",
        "\ufeffsep=;\r\nMy results;;\r\n;;\r\n;A;B\r\n0;0,5;0,1\r\n;;\r\n1;0,25;0,3\r\n2;1.200,75\r\n",
        'Unnamed: 0, A, B,\n0, .5, 1e-1,\n1, 0.25, 0.3,\n2, "1,200.75"',
        "A,B\n-,-\n0.5,0.1\n0.25,0.3\n1200.75,\n",
        "A\tB\n50%\t10 %\n25%\t30%\n120 075%\t\n",
        "ARM,Seed,Score,remark\nA,1,0.5,x\nB,1,0.1,\na,2,0.25,\nA,3,1200.75,\nB,2,0.3,\n",
        "arm,score\nA,0.5\nB,0.1\nA,0.25\nA,1200.75\nB,0.3\n",
        "seed,step,A,B\n1,20,0.5,0.1\n1,3,9,9\n2,20,0.25,0.3\n3,20,1200.75,\n",
    ],
)
def test_files_as_they_are_saved_give_the_same_scores(tmp_path, text):
    layout = "long" if "score" in text.casefold() else "wide"
    assert read(tmp_path, text, layout=layout) == PLAIN


def test_jsonl_parquet_and_other_column_names(tmp_path):
    rows = [{"algo": arm, "run": n, "return": score} for arm, own in PLAIN.items() for n, score in enumerate(own)]
    names = {"arm": "algo", "seed": "run", "score": "Return"}
    assert read(tmp_path, pd.DataFrame(rows).to_json(orient="records", lines=True), "s.jsonl", **names) == PLAIN
    pd.DataFrame(rows).to_parquet(tmp_path / "s.parquet")
    assert read_scores([tmp_path / "s.parquet"], names).rows.score.tolist() == [row["return"] for row in rows]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no scores"),
        ("1,2\n3,4\n", "needs a header"),
        ("A,a\n1,2\n", "two columns named"),
        ("A,B\n1,2\n3,oops\n", "line 3: 'oops' is not"),
        ("A,B\ncrashed,diverged\n1,2\n3,4\n", "line 2: 'crashed' is not"),
        ("A,B\n1,inf\n2,3\n", "not a finite number"),
        ("A,B\n1,2\n3,4,5\n", "line 3: there are 3 cells"),
        ("A;B\n1,234;2\n", "may be 1234 or 1.234"),
        ("A;B\n1,5;2.5\n", "written like the other"),
        ("A,B\n50%,50\n", "percent sign"),
        (",A,B\n0,1,2\nMean,1,2\n", "line 3: 'Mean' starts a summary"),
        ("algo,return\nppo,1\n", "'algo' does not look like the scores"),
        ("arm,task,seed,return\nppo,t,0,1\n", "no score column"),
        ("arm,task,score\nppo,t,1\n", "needs a seed column"),
        ("arm,seed,score\nppo,1,1\nppo,1.0,2\n", "line 3: 'ppo' already has a score for seed 1"),  # S2
    ],
)
def test_a_file_that_cannot_be_trusted_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text, layout="long" if "score" in text else "wide")


def test_the_walker_files(turnlab, outside_data):
    command = ["compare", *(str(outside_data / f"walker{number}.csv") for number in range(1, 6))]
    status, output = turnlab(command)
    assert status == 2 and "add layout=wide" in output
    assert turnlab([*command, "layout=wide"])[0] == 0
    means = {row["arm"]: float(row["mean"]) for row in read_csv(REPORT / "summary.csv")}
    assert means == pytest.approx({"PPO": 2901.53, "DDPG": 884.119, "SAC": 4543.40, "TRPO": 1215.42}, abs=0.005)
    assert len(read_csv(REPORT / "comparisons.csv")) == 6


def test_a_bare_list_of_scores_and_a_table_of_two_factors(outside_data):
    td3 = final_scores(read_scores([outside_data / "{arm}-halfcheetah.txt"], {"layout": "long"}).rows)
    assert td3[""].tolist() == pytest.approx(np.loadtxt(outside_data / "td3-halfcheetah.txt").tolist())
    path, keys = outside_data / "coin-collector-seeds.csv", {"arm": "density", "score": "test"}
    with pytest.raises(InputError, match="task=COLUMN or step=COLUMN: 'algo'"):
        read_scores([path], keys)
    means = final_scores(read_scores([path], keys | {"task": "algo"}).rows).mean(axis=1).groupby("arm").mean()
    assert means.to_dict() == pytest.approx(pd.read_csv(path).groupby("density").test.mean().to_dict())


def test_runs_are_paired_only_on_request_and_labels_stay_text(turnlab):
    a, b = [1, 5, 9, 3], [2, 6.1, 9.9, 4]
    Path("s.csv").write_text("=a,<b>$x^$\n" + "".join(f"{x},{y}\n" for x, y in zip(a, b, strict=True)))
    for option, test in (("", stats.ttest_ind(b, a, equal_var=False)), ("paired=true", stats.ttest_rel(b, a))):
        assert turnlab(f"compare s.csv layout=wide baseline==a {option}")[0] == 0
        (row,) = read_csv(REPORT / "comparisons.csv")
        assert (row["b"], float(row["p_adjusted"])) == ("'=a", pytest.approx(test.pvalue))
    assert "<b>" not in (REPORT / "index.html").read_text()
    refused = {
        "s.csv": "twice",
        "pared=true": "paired",
        "margin=0": "above 0",
        "last=0": "a count",
        "last=200%": "a count",
    }
    refused |= {"last=2": "nothing to average", "at=5": "no steps", "at=x": "or end", "failed=x": "or skip"}
    for word, cause in refused.items():
        status, output = turnlab(f"compare s.csv layout=wide {word}")
        assert (status, cause in output) == (2, True)
    assert (REPORT / "index.html").exists()


@pytest.mark.slow
@pytest.mark.figures
def test_tasks_and_steps_give_their_measures_and_a_run_with_gaps_is_counted_as_failed(turnlab):  # S2, S5, S7
    rows = [
        {"arm": arm, "seed": seed, "task": task, "step": step, "score": step * (base + seed / 10 + task)}
        for arm, base in (("a", 0), ("b", 4))
        for seed in range(3)
        for task in range(4)
        for step in (0, 1)
    ]
    pd.DataFrame([*rows, {"arm": "a", "seed": 7, "task": 0, "step": 0, "score": 99}]).to_csv("s.csv")
    status, output = turnlab("compare s.csv at=1 failed=skip")
    assert status == 0
    a, _ = read_csv(REPORT / "summary.csv")
    assert [float(a[name]) for name in ("n", "failed", "mean", "iqm")] == pytest.approx([3, 1, 1.6, 1.6])
    (row,) = read_csv(REPORT / "comparisons.csv")
    assert (row["verdict"], row["improvement"]) == ("worse", "0")
    assert "seed 7, lacks a final score" in output
    assert {path.stem for path in REPORT.glob("*.png")} == {"scores", "differences", "curves", "profiles"}


def summary():
    return {
        row["arm"]: (int(row["n"]), int(row["failed"]), float(row["mean"])) for row in read_csv(REPORT / "summary.csv")
    }


def test_an_arm_does_not_win_by_losing_its_bad_runs(turnlab):
    good = [0.9, 0.91, 0.92]
    arms = {"a": [*good, "nan", "nan", "nan"], "b": [0.6, 0.61, 0.62] * 2, "c": [0.1, 0.11, 0.12] * 2}
    pd.DataFrame(arms).to_csv("s.csv", index_label="seed")
    for key, verdicts, a in (
        ("", ["withheld", "withheld", "better"], (3, 3, 0.91)),
        ("failed=0", ["undecided", "undecided", "better"], (6, 3, 0.455)),
        ("failed=skip", ["better"] * 3, (3, 3, 0.91)),
    ):
        status, output = turnlab(f"compare s.csv {key}")
        assert status == 0 and summary()["a"] == pytest.approx(a)
        assert [row["verdict"] for row in read_csv(REPORT / "comparisons.csv")] == verdicts
        assert ("failed=SCORE" in output) == (not key)


def test_unequal_budgets_stop_and_each_key_in_the_message_settles_them(turnlab):
    ends = {("a", 0): 100, ("a", 1): 100, ("b", 0): 100, ("b", 1): 50}
    rows = [(*run, step, step + run[1]) for run, end in ends.items() for step in range(10, end + 1, 10)]
    pd.DataFrame(rows, columns=["arm", "seed", "step", "score"]).to_csv("s.csv")
    status, output = turnlab("compare s.csv")
    assert status == 2 and "b, seed 1, has its last score at step 50" in output
    expected = {
        "at=50": {"a": (2, 0, 50.5), "b": (2, 0, 50.5)},
        "at=100": {"a": (2, 0, 100.5), "b": (1, 1, 100)},
        "at=end": {"a": (2, 0, 100.5), "b": (2, 0, 75.5)},
    }
    for key, means in expected.items():
        assert key in output and turnlab(f"compare s.csv {key}")[0] == 0 and summary() == means
    assert turnlab("compare s.csv at=55")[0] == 0 and summary()["a"] == (2, 0, 50.5)
    assert turnlab("compare s.csv at=500")[0] == 2
