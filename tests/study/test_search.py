import json
import subprocess
from pathlib import Path

import optuna
import pytest
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage

from support import COMMAND, read_csv, wait_for
from turnlab.errors import InputError
from turnlab.store import snapshots
from turnlab.store.jobs import METRICS, Job
from turnlab.study.arms import expand
from turnlab.study.definition import loading
from turnlab.study.definition.search import read_tuned
from turnlab.study.search.journal import Journal
from turnlab.study.search.problem import Problem
from turnlab.study.search.trials import Driver

STUDY = """
question: Tuned?
base: {train: {updates: 4, batch_size: 8, tasks: 2, validation_tasks: 4, validate_every: 2}, env.max_steps: 5}
factors: {algo: [ppo, grpo], reward.density: [sparse, dense]}
seeds: 2
search:
  per: [algo]
  at: {reward.density: dense}
  seeds: [7, 8]
  space:
    algo.lr: {log: [1e-5, 1e-3]}
    algo.epochs: {int: [1, 2]}
    algo.clip_high: {choice: [0.2, 0.3], when: {algo.epochs: 2}}
    algo.critic_lr: {uniform: [1e-4, 1e-3]}
"""


def problem(tmp_path, text=STUDY):
    (tmp_path / "s.yaml").write_text(text)
    return Problem(loading.load(str(tmp_path / "s.yaml"), None), {}, download=False)


class Bowl:
    """Stands in for training, to test the driver's own rules: scores peak at a learning rate of 1e-4."""

    def __init__(self, root):
        self.root, self.runs, self.most, self.stopped = root, {}, 0, []

    def add(self, stages):
        self.runs |= {stage.id: (stage.spec.config["algo"]["lr"], []) for stage in stages if stage.kind == "rl"}
        self.most = max(self.most, len(self.runs))

    def step(self):
        for name, (lr, rows) in list(self.runs.items()):
            (job := Job(self.root / name)).path.mkdir(exist_ok=True)
            rows.append(
                {"update": 2 * len(rows), "episodes": 16 * len(rows), "validation_success": min(lr / 1e-4, 1e-4 / lr)}
            )
            (job.path / METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))
            if len(rows) == 3:
                job.finish({})
                del self.runs[name]
        return bool(self.runs)

    def pending(self, stage):
        return stage in self.runs

    def abandon(self, stage):
        self.stopped.append(self.runs.pop(stage))


def searched_bowl(tmp_path, text, trials, at_once):
    """Return the trials of a search that the bowl scores, and the bowl."""
    journal = Journal(tmp_path / "journal.log", problem(tmp_path, text), tmp_path, snapshots.present(tmp_path))
    (names, _), bowl = journal.choose(trials, redo=False, accept=""), Bowl(tmp_path)
    driver = Driver(journal, names, bowl.add)
    driver.run(bowl, trials, at_once)
    return driver.results().trials, bowl


def test_the_driver_fills_its_slots_prunes_and_gives_each_arm_the_same_trials(tmp_path):  # L8, S7
    trials, launcher = searched_bowl(tmp_path, STUDY, trials=16, at_once=3)
    assert [sum(trial["arm"] == arm for trial in trials) for arm in ("algo=ppo", "algo=grpo")] == [16, 16]
    assert launcher.most == 3 * 2
    pruned = [trial for trial in trials if trial["state"] == "pruned"]
    assert len(launcher.stopped) == 2 * len(pruned) > 0
    assert {trial["episodes"] for trial in pruned} == {32}
    for trial in trials:
        assert ("algo.critic_lr" in trial["settings"]) == (trial["arm"] == "algo=ppo")
        assert ("algo.clip_high" in trial["settings"]) == (trial["settings"]["algo.epochs"] == 2)
    assert max(trial["score"] for trial in trials) > 0.8


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("[7, 8]", "[1, 8]", "seeds that the study reports"),  # S4
        ("algo.epochs: {int", "train.updates: {int", "unknown key"),  # S7
        ("[1e-5, 1e-3]", "[0, 1e-3]", "above 0"),
        ("{int: [1, 2]}", "{int: [0, 2]}", "at least 1"),
        ("when: {algo.epochs", "when: {algo.kl", "neither above it"),
        ("per: [algo]", "per: [algos]", "Did you mean 'algo'"),
        ("validation_tasks: 4", "validation_tasks: 0", "validation curves"),
    ],
)
def test_a_bad_search_is_refused(tmp_path, right, wrong, message):
    with pytest.raises(InputError, match=message):
        problem(tmp_path, STUDY.replace(right, wrong))


@pytest.mark.slow
@pytest.mark.figures
def test_a_killed_search_resumes_and_a_study_takes_its_result(turnlab):  # L8, S4
    Path("s.yaml").write_text(STUDY)
    line = "search study=s.yaml trials=2"
    killed = subprocess.Popen([*COMMAND, *line.split(), "launcher.workers=1"])
    wait_for(lambda: list(Path("results").rglob("rl-*/done.json")))
    assert "is already running" in turnlab(line)[1]
    killed.kill()
    killed.wait()
    (journal,) = Path("results").rglob("journal.log")
    with journal.open("a") as file:
        file.write('{"op_code": 4, "wor')

    assert turnlab(line)[0] == 0
    assert [row["state"] for row in read_csv(Path("reports/s/search/trials.csv"))] == ["complete"] * 4
    assert {"history.png", "importance.pdf"} <= {path.name for path in Path("reports/s/search").iterdir()}
    assert [s.n_trials for s in optuna.get_all_study_summaries(JournalStorage(JournalFileBackend(str(journal))))] == [
        2,
        2,
    ]
    jobs = [json.loads(path.read_text()) for path in Path("results").rglob("job.json")]
    assert {job["args"]["seed"] for job in jobs if job["kind"] != "tasks"} == {7, 8}
    assert min(seed for job in jobs for seed in job["args"].get("seeds", [])) > 20_000

    Path("s.yaml").write_text(STUDY + "tuned: reports/s/search/best.yaml")
    study = loading.load("s.yaml", None)
    best = {arm["when"]["algo"]: arm["settings"]["algo.lr"] for arm in yaml.safe_load(study.tuned.read_text())["arms"]}
    arms = expand(study, {}, 1, read_tuned(study.tuned)).arms
    assert [arm.config.algo.lr for arm in arms] == [best["ppo"]] * 2 + [best["grpo"]] * 2
    assert "tuned on seeds [7]" in turnlab("plan study=s.yaml seeds=8")[1]
    status, output = turnlab("plan study=s.yaml algo=rloo")
    assert status == 0 and "have no tuned settings" in output
    Path("s.yaml").write_text(Path("s.yaml").read_text().replace("[ppo, grpo]", "[ppo, rloo]"))
    status, output = turnlab("plan study=s.yaml")
    assert status == 2 and "tuned alike" in output


def test_failed_trials_name_their_cause_and_are_tried_again_by_the_next_command(turnlab):  # L8, S7
    Path("s.yaml").write_text(STUDY)
    line = "search study=s.yaml algo=grpo trials=2 parallel=1 sft.demos=1 env.max_steps=1"
    tried = []
    for numbers in (["0", "1"], ["2", "3"]):
        assert turnlab(line)[0] == 1
        rows = read_csv(Path("reports/s/search/trials.csv"))
        assert [row["trial"] for row in rows] == numbers
        assert all("the expert won none" in row["cause"] for row in rows)
        tried.append([row["algo.lr"] for row in rows])
    assert tried[0] == tried[1]
    assert not Path("reports/s/search/best.yaml").exists()


def test_no_setting_is_tried_twice_while_others_are_left(tmp_path):
    few = STUDY[: STUDY.index("    algo.lr")] + "    algo.lr: [1e-5, 1e-4, 1e-3]\n    algo.epochs: {int: [1, 3]}"
    trials, _ = searched_bowl(tmp_path, few, trials=9, at_once=2)
    assert len({(trial["arm"], repr(sorted(trial["settings"].items()))) for trial in trials}) == 2 * 9


@pytest.mark.parametrize(
    ("searched", "borrowed"), [([{"method": "critic"}, {"method": "groups"}], False), ([{}], True)]
)
def test_algorithms_are_said_to_borrow_tuned_settings_only_where_they_share_them(tmp_path, searched, borrowed):
    (tmp_path / "s.yaml").write_text("question: Q?\nfactors: {method: {critic: {algo: ppo}, groups: {algo: grpo}}}")
    arms = [{"when": when, "settings": {"algo.lr": 0.002}} for when in searched]
    (tmp_path / "best.yaml").write_text(yaml.safe_dump({"seeds": [7], "arms": arms}))
    design = expand(loading.load(str(tmp_path / "s.yaml"), None), {}, 1, read_tuned(tmp_path / "best.yaml"))
    assert any("only borrows them" in warning for warning in design.warnings) == borrowed
