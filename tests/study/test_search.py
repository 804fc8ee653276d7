import json
import math
import subprocess
from pathlib import Path

import optuna
import pytest
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage

from support import COMMAND, read_csv, wait_for, without_rendering
from turnlab.errors import InputError
from turnlab.report.search import write_search
from turnlab.store import snapshots
from turnlab.store.jobs import METRICS, Job
from turnlab.study.arms import expand
from turnlab.study.definition import loading
from turnlab.study.definition.tuned import read_tuned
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
EVERY_ARM = STUDY.replace("  per: [algo]\n  at: {reward.density: dense}\n", "")
ONE_KEY = EVERY_ARM[: EVERY_ARM.index("    algo.epochs")]


def problem(tmp_path, text=STUDY):
    (tmp_path / "s.yaml").write_text(text)
    return Problem(loading.load(str(tmp_path / "s.yaml"), None), {}, download=False)


class Bowl:
    """Stands in for training, to test the driver's own rules: scores peak at a learning rate of 1e-4.

    Sparse reward scores half as much, and a seed adds a thousandth of its number.
    """

    def __init__(self, root):
        self.root, self.runs, self.most, self.stopped = root, {}, 0, []

    def add(self, stages):
        for stage in (stage for stage in stages if stage.kind == "rl"):
            lr, density = stage.spec.config["algo"]["lr"], stage.spec.config["reward"]["density"]
            score = min(lr / 1e-4, 1e-4 / lr) / (1 if density == "dense" else 2) + stage.spec.args["seed"] / 1000
            self.runs[stage.id] = (score, [])
        self.most = max(self.most, len(self.runs))

    def step(self):
        for name, (score, rows) in list(self.runs.items()):
            (job := Job(self.root / name)).path.mkdir(exist_ok=True)
            rows.append({"update": 2 * len(rows), "episodes": 16 * len(rows), "validation_success": score})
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
    """Return the results of a search that the bowl scores, and the bowl."""
    journal = Journal(tmp_path / "journal.log", problem(tmp_path, text), tmp_path, snapshots.present(tmp_path))
    (names, _), bowl = journal.choose(trials, redo=False, accept=""), Bowl(tmp_path)
    driver = Driver(journal, names, bowl.add)
    driver.run(bowl, trials, at_once)
    return driver.results(), bowl


@pytest.mark.slow
def test_the_driver_fills_its_slots_prunes_and_gives_each_arm_the_same_trials(tmp_path):  # L8, S7
    results, launcher = searched_bowl(tmp_path, STUDY, trials=36, at_once=3)
    trials = results.trials
    assert [sum(trial["arm"] == arm for trial in trials) for arm in ("algo=ppo", "algo=grpo")] == [36, 36]
    assert launcher.most == 3 * 2
    pruned = [trial for trial in trials if trial["state"] == "pruned"]
    assert len(launcher.stopped) == 2 * len(pruned) > 0
    assert {(trial["episodes"], trial["phase"]) for trial in pruned} == {(32, "tpe")}
    for arm in results.arms:
        phases = [trial["phase"] for trial in trials if trial["arm"] == arm]
        assert phases[:35] == ["spread"] * 16 + ["tpe"] * 8 + ["rerun"] * 11
    for trial in trials:
        assert ("algo.critic_lr" in trial["settings"]) == (trial["arm"] == "algo=ppo")
        assert ("algo.clip_high" in trial["settings"]) == (trial["settings"]["algo.epochs"] == 2)
    assert max(trial["score"] for trial in trials) > 0.8


@pytest.mark.slow
def test_four_trials_reach_every_quarter_of_every_range_for_any_seed_and_alike_for_all_arms(tmp_path):
    text, first = EVERY_ARM.replace("{int: [1, 2]}", "{int: [1, 4]}"), set()
    for seed in (*range(12), 2**32 - 1):
        made = problem(tmp_path, text.replace("search:", f"search:\n  seed: {seed}"))
        drawn = {}
        for arm, strategy in made.strategies.items():
            study = optuna.create_study()
            for _ in range(4):
                study.enqueue_trial(*strategy.next_trial(study, 4))
                drawn.setdefault(arm, []).append(strategy.suggest(study.ask()))
        ppo = drawn["algo=ppo, reward.density=sparse"]
        assert {int(2 * math.log10(each["algo.lr"] / 1e-5)) for each in ppo} == {0, 1, 2, 3}
        assert {int(4 * (each["algo.critic_lr"] - 1e-4) / 9e-4) for each in ppo} == {0, 1, 2, 3}
        assert {each["algo.epochs"] for each in ppo} == {1, 2, 3, 4}
        assert len(drawn) == 4 and len({tuple(each["algo.lr"] for each in own) for own in drawn.values()}) == 1
        first.add((ppo[0]["algo.lr"], made.journal_name("arm", [])))
    assert [len(set(column)) for column in zip(*first, strict=True)] == [13, 13]


@pytest.mark.slow
def test_the_best_settings_get_fresh_seeds_within_the_budget_whatever_the_timing(tmp_path):  # S4, S7
    text, found = ONE_KEY.replace("seeds: 2", "seeds: [0, 10]"), []
    for at_once in (1, 7):
        (folder := tmp_path / str(at_once)).mkdir()
        results, _ = searched_bowl(folder, text, trials=12, at_once=at_once)
        found.append([(trial["arm"], trial["settings"], trial["seeds"]) for trial in results.trials])
    assert found[0] == found[1] and len(found[0]) == 4 * 12

    with without_rendering():
        write_search(results, tmp_path)
    rows = [row for row in read_csv(tmp_path / "trials.csv") if row["arm"] == "algo=grpo, reward.density=dense"]
    reruns = [row for row in rows if row["phase"] == "rerun"]
    best = sorted(rows[:8], key=lambda row: float(row["score"]))[-3:]
    assert {row["algo.lr"] for row in reruns} == {row["algo.lr"] for row in best}
    for row in rows:
        lr, seeds = float(row["algo.lr"]), (7, 8) if row["phase"] != "rerun" else (9, 11)  # the study reports 10
        expected = [min(lr / 1e-4, 1e-4 / lr) + seed / 1000 for seed in seeds]
        assert [float(row[f"seed_{seed}"]) for seed in seeds] == pytest.approx(expected)
    assert {7, 8, 9, 11} <= set(read_tuned(tmp_path / "best.yaml").seeds)

    longer, _ = searched_bowl(folder, text, trials=15, at_once=2)
    assert len(longer.trials) == 4 * 15
    assert len({run for trial in longer.trials for run in trial["runs"]}) == 4 * 15 * 2


def tuning_of_arms(tmp_path, text, **overrides):
    """Search the bowl, and return how each arm of the study is then tuned, and the search's results."""
    results, _ = searched_bowl(tmp_path, text, trials=4, at_once=4)
    with without_rendering():
        write_search(results, tmp_path)
    design = expand(loading.load(str(tmp_path / "s.yaml"), None), overrides, 1, read_tuned(tmp_path / "best.yaml"))
    return {arm.name: arm.tuning for arm in design.arms}, results


def test_every_arm_is_tuned_by_default_if_it_has_anything_to_tune(tmp_path):  # S7
    extras = "arms: {hot: {algo.temperature: 1.5}, still: {train.updates: 0}, fixed: {algo.lr: 0.5}}\n"
    tunings, results = tuning_of_arms(tmp_path, f"{ONE_KEY}{extras}exclude: [{{algo: grpo, reward.density: dense}}]")
    cells = ["algo=ppo, reward.density=sparse", "algo=ppo, reward.density=dense", "algo=grpo, reward.density=sparse"]
    assert list(results.arms) == [*cells, "hot"]
    sources = dict.fromkeys([*cells, "hot"], "own") | {"still": "nothing", "fixed": "nothing"}
    assert {arm: tuning["source"] for arm, tuning in tunings.items()} == sources
    assert all(tunings[arm]["same_setup"] and tunings[arm]["trials"] == 4 for arm in results.arms)


def test_levels_that_share_settings_are_all_scored(tmp_path):
    tunings, results = tuning_of_arms(tmp_path, ONE_KEY + "  per: [algo]", **{"env.max_steps": ["7"]})
    assert {(tuning["source"], tuning["same_setup"]) for tuning in tunings.values()} == {("shared", False)}
    for trial in results.trials:
        peak = min(trial["settings"]["algo.lr"] / 1e-4, 1e-4 / trial["settings"]["algo.lr"])
        assert (len(trial["runs"]), trial["score"]) == (4, pytest.approx(0.75 * peak + 0.0075))
    sparse, dense = (
        tunings[f"algo=ppo, reward.density={level}"]["tried"][0]["scores"] for level in ("sparse", "dense")
    )
    assert dense[0] - 0.007 == pytest.approx(2 * (sparse[0] - 0.007), abs=1e-3)


def test_levels_outside_at_borrow_their_settings(tmp_path):
    tunings, _ = tuning_of_arms(tmp_path, ONE_KEY + "  at: {reward.density: dense}")
    assert [tuning["source"] for tuning in tunings.values()] == ["borrowed", "own"] * 2
    tunings, _ = tuning_of_arms(tmp_path, ONE_KEY, **{"reward.shuffle": ["true", "false"]})
    assert {tuning["source"] for tuning in tunings.values()} == {"borrowed"}


@pytest.mark.parametrize(
    ("space", "edges"),
    [
        ("{log: [1e-5, 1e-3]}", {}),
        ("{log: [1e-4, 1e-2]}", {"algo.lr": "low"}),
        ("[1e-6, 5e-5, 1e-5]", {"algo.lr": "high"}),
    ],
)
def test_a_winner_at_the_edge_of_its_range_is_marked(tmp_path, space, edges):
    tunings, _ = tuning_of_arms(tmp_path, ONE_KEY.replace("{log: [1e-5, 1e-3]}", space))
    assert [tuning["edges"] for tuning in tunings.values()] == [edges] * 4


def test_an_edge_beyond_which_the_setting_has_no_values_is_not_marked(tmp_path):
    made = problem(tmp_path, STUDY + "    algo.lam: {uniform: [0.5, 1.0]}")
    found = [made.edges("algo=ppo", {"algo.lam": lam, "algo.epochs": 1}, []) for lam in (0.99, 0.51)]
    assert found == [{}, {"algo.lam": "low"}]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("[7, 8]", "[1, 8]", "seeds that the study reports"),  # S4
        ("algo.epochs: {int", "train.updates: {int", "cannot tune train.updates"),  # S7
        ("[1e-5, 1e-3]", "[0, 1e-3]", "above 0"),
        ("{int: [1, 2]}", "{int: [0, 2]}", "at least 1"),
        ("when: {algo.epochs", "when: {algo.kl", "neither above it"),
        ("per: [algo]", "per: [algos]", "Did you mean 'algo'"),
        ("per: [algo]", "per: [algo, reward.density]", "both `per` and `at`"),
        ("seeds: [7, 8]", "seed: [7, 8]", "one whole number"),
        ("updates: 4", "updates: 0", "needs train.updates above 0"),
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
    assert {"sensitivity.png", "history.png", "importance.pdf"} <= {
        path.name for path in Path("reports/s/search").iterdir()
    }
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
    trials = searched_bowl(tmp_path, few, trials=9, at_once=2)[0].trials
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
