"""Studies of a program of the user's own."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from support import read_csv, wait_for
from turnlab import load
from turnlab.config.command import Command
from turnlab.logs.command_log import read_run

PROGRAM = """
import json, os, sys, time
from pathlib import Path
import helper

given = dict(word.split("=", 1) for word in sys.argv[1:])
out, seed, beta = Path(given["out"]), int(given["seed"]), float(given["beta"])
with open("calls.txt", "a") as calls:
    print(json.dumps(given), file=calls)
# MORE
with (out / "log.csv").open("w") as log:
    print("step,loss,reward", file=log)
    for step in (0, 10, 20):
        loss = 200 - step * (1 + beta) + seed * (1 + beta / 10) + helper.SHIFT
        print(step, loss, -loss, sep=",", file=log)
"""
STUDY = """
question: Does beta lower the loss?
command:
  run: [python3, train.py, "{settings}", "seed={seed}", "out={out}"]
  log: log.csv
  score: loss
  better: lower
base: {lr: 1e-5}
factors: {beta: [0, 2]}
seeds: 3
"""
REPORT, ONE = Path("reports/s/cpu"), "study=s.yaml seeds=1 beta=0"
TURNLAB = Path(sys.executable).with_name("turnlab")


@pytest.fixture(autouse=True)
def _project(turnlab):
    Path("train.py").write_text(PROGRAM)
    Path("helper.py").write_text("SHIFT = 0")
    Path("s.yaml").write_text(STUDY)


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def calls():
    return (
        [json.loads(line) for line in Path("calls.txt").read_text().splitlines()] if Path("calls.txt").exists() else []
    )


def test_a_study_of_a_program_is_answered_in_its_own_unit_and_cached(turnlab):
    primaries = "".join(f"\n  - {{arm: 2, against: 0, metric: {name}}}" for name in ("score", "auc", "to_threshold"))
    edit("s.yaml", "seeds: 3", f"seeds: 3\nthreshold: 175\nprimary:{primaries}")
    assert "6 runs, 6 to run" in (planned := turnlab("plan study=s.yaml")[1]) and "beta=0 lr=1e-05" in planned
    status, output = turnlab("study=s.yaml")
    assert status == 0 and "Yes: 'beta=2' beats 'beta=0' in loss and in AUC of loss." in output
    results = load(REPORT)
    assert list(results.runs.score) == pytest.approx([180, 181, 182, 140, 141.2, 142.4])
    assert list(results.answer["diff"]) == pytest.approx([-39.8, -19.8, -10])
    assert list(results.summary.start) == pytest.approx([201, 201.2])
    assert (results.model(results.runs.run_id[0]) / "log.csv").exists()
    words = output + "".join((REPORT / name).read_text() for name in ("table.md", "runs.csv"))
    assert not [word for word in ("success", "Success", "episode", " RL", "(%)", "points") if word in words]
    assert "nothing to run" in turnlab("study=s.yaml lr=1e-5")[1] and len(calls()) == 6
    assert "beta=2, seed 1  score 141.2" in turnlab("status study=s.yaml")[1]


def test_naming_another_score_runs_nothing_again(turnlab):
    edit("s.yaml", "score: loss", "score: los")
    status, output = turnlab(ONE)
    assert status == 1 and "'loss'" in output
    edit("s.yaml", "score: los", "score: loss")
    assert turnlab(ONE)[0] == 0
    edit("s.yaml", "score: loss", "score: reward\n  last: 2")
    assert turnlab(ONE)[0] == 0 and len(calls()) == 1
    assert [row["score"] for row in read_csv(next(REPORT.parent.glob("cpu-*")) / "runs.csv")] == ["-185"]


@pytest.mark.slow
def test_a_changed_script_module_or_input_is_a_change_of_code(turnlab):
    Path("data").mkdir()
    Path("extra.cfg").write_text("a")
    edit("s.yaml", "lr: 1e-5", "config: extra.cfg")
    assert turnlab(ONE)[0] == 0
    edit("train.py", "# MORE", "# a comment")
    assert "nothing to run" in turnlab(ONE)[1]
    for name, change in {
        "train.py": lambda: edit("train.py", "200", "300"),
        "helper.py": lambda: edit("helper.py", "0", "1"),
        "extra.cfg": lambda: edit("extra.cfg", "a", "b"),
        "data": lambda: edit("s.yaml", "  log:", "  inputs: [data]\n  log:"),
        "data.": lambda: Path("data/new.txt").write_text(""),
    }.items():
        change()
        assert f"Changed since they ran: {name}" in turnlab(ONE)[1]
    assert len({call["out"] for call in calls()}) == 6
    edit("train.py", "300", "3e2")
    assert turnlab(f"accept {ONE}")[0] == 0 and "nothing to run" in turnlab(ONE)[1]


@pytest.mark.parametrize(
    "run", ["[tools/bin/go.sh, 'd{seed}', '{out}']", "[sh, -c, 'true && sh tools/bin/go.sh d{seed} {out}']"]
)
@pytest.mark.slow
def test_a_script_counts_wherever_it_is_named_and_so_do_a_seed_s_file_and_a_variable(turnlab, monkeypatch, run):
    (script := Path("tools/bin/go.sh")).parent.mkdir(parents=True)
    script.write_text('#!/bin/sh\necho "score\n$(cat $1)$X" > $2/log.csv\n')
    script.chmod(0o755)
    Path("s.yaml").write_text(f"question: Q?\nseeds: 1\ncommand: {{log: log.csv, run: {run}}}")
    edit("s.yaml", "run: [", "run: [env, 'X=${oc.env:DIGIT}', ")
    assert "DIGIT, which is not set" in turnlab("study=s.yaml")[1]
    for digit, data, score in (("1", "2", 21), ("3", "2", 23), ("3", "4", 43), ("3", "4", 435)):
        monkeypatch.setenv("DIGIT", digit)
        Path("d0").write_text(data)
        edit(script, "$X", "${X}5" if score == 435 else "$X")
        assert turnlab("study=s.yaml")[0] == 0 and list(load(REPORT).runs.score) == [score]


@pytest.mark.slow
def test_a_purged_log_is_made_again_only_for_another_score(turnlab):
    assert turnlab(f"{ONE} scratch=scr")[0] == 0
    edit("s.yaml", "score: loss", "score: los")
    assert turnlab(f"{ONE} scratch=scr")[0] == 1
    shutil.rmtree("scr")
    for old, new, runs in (("los", "loss", 1), ("loss", "reward", 2)):
        edit("s.yaml", f"score: {old}", f"score: {new}")
        assert turnlab(f"{ONE} scratch=scr")[0] == 0 and len(calls()) == runs


def test_a_number_is_one_word_from_the_file_or_the_command_line(turnlab):
    assert turnlab(f"{ONE} lr=3e-5,1.0")[0] == 0 and [call["lr"] for call in calls()] == ["3e-05", "1.0"]
    edit("s.yaml", "lr: 1e-5", "lr: 0.00003")
    assert "nothing to run" in turnlab(ONE)[1]


def test_a_study_in_another_folder_does_not_get_these_results(turnlab):
    assert turnlab(ONE)[0] == 0
    Path("other").mkdir()
    for name in ("s.yaml", "train.py"):
        Path("other", name).write_text(Path(name).read_text())
    Path("other/helper.py").write_text("SHIFT = 7")
    assert "187" in turnlab(ONE.replace("s.yaml", "other/s.yaml"))[1]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise MemoryError('the card is full')", "status 1"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("sys.exit(0)", "wrote no log"),
        ("helper.SHIFT = float('nan')", "NaN"),
    ],
)
@pytest.mark.slow
def test_a_failure_has_the_end_of_the_output_and_a_retry_gets_the_same_folder(turnlab, fault, cause):
    edit(
        "train.py", "# MORE", f"if not (out / 'seen').exists():\n  (out / 'seen').touch(); print('last words'); {fault}"
    )
    status, output = turnlab(ONE)
    assert status == 1 and cause in output and "last words" in output
    assert turnlab(ONE)[0] == 0 and calls()[0] == calls()[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"{settings}"', '"beta={beta}", "{lr}", "{gamma}"', "has {gamma}, and an arm has no value"),
        ('"{settings}"', '"beta={beta}"', "lr has no effect"),
        ('"seed={seed}", ', "", "never gets {seed}"),
        (', "out={out}"', "", "never gets {out}"),
        ('"{settings}"', "{settings}", "a placeholder needs quotes"),
        ('"{settings}"', '"--set={settings}"', "a whole word"),
        ("python3", "no-such-python", "not on the PATH"),
        ("log: log.csv", "log: ../log.csv", "under {out}"),
        ("log: log.csv", "log: log.csv\n  last: all", "command.last"),
        ("log: log.csv", "log: log.csv\n  inputs: [nothing]", "no such file"),
        ("log: log.csv", "log: log.csv\n  inputs: [.]", "holds the results"),
        ("lr: 1e-5", "seed: 1", "cannot be named seed"),
        ("seeds: 3", "test_sets: {a: {}}", "test_sets has no effect"),
        ("seeds: 3", "report: {metric: success}", "metric"),
        ("seeds: 3", "report: {better: higher}", "disagree"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_runs(turnlab, old, new, message):
    edit("s.yaml", old, new)
    status, output = turnlab("study=s.yaml")
    assert status == 2 and message in output and not calls()


@pytest.mark.parametrize("line", ["study=s.yaml algo=ppo", "study=s.yaml keep=none", "pilot study=s.yaml"])
def test_what_only_turnlabs_trainer_has_is_refused(turnlab, line):
    assert turnlab(line)[0] == 2 and not calls()


def test_settings_reach_the_program_as_written_and_no_shell_reads_them(turnlab):
    settings = (
        "env: {name: 'a b; $(x)'}, v: '3.10', on: true, tags: [a, 1], to: '{out}/x', ref: '${seed}', f: '{{seed}}'"
    )
    edit("s.yaml", "lr: 1e-5", settings.replace("on:", "flag:"))
    assert turnlab(ONE)[0] == 0
    (call,) = calls()
    assert call == {"env.name": "a b; $(x)", "v": "3.10", "flag": "true", "tags": '["a",1]', "ref": "${seed}"} | {
        "f": "{seed}", "to": f"{call['out']}/x", "beta": "0", "seed": "0", "out": call["out"],
    }  # fmt: skip


def test_only_a_name_in_braces_is_a_placeholder():
    run = Command(run=["x", '{"a": {"b": 1}}', "{lr}{seed}", "{out}"]).resolve({"lr": 1e-4})
    assert run.words == ["x", '{"a": {"b": 1}}', "0.0001{seed}", "{out}"]


def test_a_log_of_episodes_is_averaged_and_its_curve_is_thinned(tmp_path):
    (tmp_path / "0.monitor.csv").write_text("r,l,t\n" + "".join(f"{number},2,0\n" for number in range(1000)))
    score, curve = read_run(tmp_path, {"log": "*.csv", "score": "r", "step": None, "last": None})
    assert (score, len(curve), curve[-1]) == (949.5, 500, {"update": 2000, "episodes": 2000, "score": 998.5})


@pytest.mark.slow
def test_seeds_are_added_until_the_answer_is_decided(turnlab):
    status, output = turnlab("study=s.yaml seeds=auto max_seeds=20")
    assert status == 0 and "Yes:" in output and len(calls()) == 10


@pytest.mark.parametrize("score", ["final", "mean"])
@pytest.mark.slow
def test_a_search_finds_the_lowest_loss_and_the_answer_survives_it(turnlab, score):
    edit("train.py", "helper.SHIFT", "30 * (float(given['x']) - 0.7) ** 2")
    edit("s.yaml", '"{settings}"', '"beta={beta}", "x={x}"')
    edit("s.yaml", "base: {lr: 1e-5}", f"search: {{score: {score}, seeds: [5], space: {{x: {{uniform: [0, 1]}}}}}}")
    assert turnlab("search study=s.yaml trials=7")[0] == 0 and len(calls()) == 2 * 7
    status, output = turnlab("study=s.yaml tuned=reports/s/search/best.yaml")
    assert status == 0 and "The lead of 'beta=2' over 'beta=0' holds at every setting tried." in output
    assert "no tuned value is used" in turnlab("study=s.yaml tuned=reports/s/search/best.yaml x=0.7")[1]
    edit("s.yaml", "train.py", "-B, train.py")
    assert "ran with other settings" in turnlab("study=s.yaml tuned=reports/s/search/best.yaml")[1]
    assert [abs(float(call["x"]) - 0.7) < 0.25 for call in calls()[14:]] == [True] * 18


@pytest.mark.figures
@pytest.mark.slow
def test_a_bundle_runs_the_program_again_and_keeps_a_secret(turnlab, monkeypatch):
    assert turnlab("study=s.yaml seeds=2")[0] == turnlab("bundle study=s.yaml seeds=2 to=b.zip")[0] == 0
    zipfile.ZipFile("b.zip").extractall("unpacked")
    assert Path("unpacked/b/report/curves.png").stat().st_size
    monkeypatch.chdir("unpacked/b/study")
    assert "The same: 4 of 4" in turnlab("study=s.yaml seeds=2 same_as=../report/results.json")[1]
    edit("s.yaml", '"{settings}"', '"{settings}", --api_key=hunter2hunter2')
    assert turnlab(ONE)[0] == 0
    assert not [path for path in REPORT.parent.rglob("*.*") if path.is_file() and b"hunter2" in path.read_bytes()]


SPAWNING = """
import subprocess
if not (out / "pids").exists():
    (out / "log.csv").write_text("step,loss\\n0,5\\n10,4.5\\n")
    orphan = "import os, signal, time; signal.signal(15, signal.SIG_IGN); os.fork() and os._exit(0); os.setsid(); "
    orphan += "print(os.getpid(), flush=True); time.sleep(300)"
    pid = int(subprocess.Popen([sys.executable, "-c", orphan], stdout=subprocess.PIPE).stdout.readline())
    seen = {"pids": [os.getpid(), pid], "variables": dict(os.environ)}
    (out / "part").write_text(json.dumps(seen)); (out / "part").rename(out / "pids")
    time.sleep(300)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_status_is_live_and_stopping_a_study_ends_all_of_its_processes(turnlab, how):
    edit("train.py", "# MORE", SPAWNING)
    with subprocess.Popen([TURNLAB, *ONE.split()], env=os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}) as driver:
        seen = json.loads(wait_for(lambda: next(Path("results/runs").glob("*/out/pids"), None)).read_text())
        assert "step 10, score 4.5" in turnlab(f"status {ONE}")[1]
        workers = psutil.Process(driver.pid).children()
        assert workers and not any("torch" in each.path for one in workers for each in one.memory_maps())
        driver.kill() if how == "kill" else turnlab("cancel study=s.yaml")
    wait_for(lambda: not any(map(psutil.pid_exists, seen["pids"])), 20)
    assert seen["variables"]["HF_HUB_DISABLE_PROGRESS_BARS"] == "1" and "PYTHONSAFEPATH" not in seen["variables"]
    assert seen["variables"].get("HF_HUB_OFFLINE") == os.environ.get("HF_HUB_OFFLINE")
    assert turnlab(ONE)[0] == 0 and calls()[0] == calls()[1]
