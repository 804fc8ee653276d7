from pathlib import Path

import pytest

from support import NO_CPU_SCALE, OF_NO_PAPER, made_up, slow, without_rendering
from turnlab.errors import InputError
from turnlab.launch import sbatch
from turnlab.launch.config import LauncherConfig
from turnlab.report.build import write_report
from turnlab.report.view import View
from turnlab.study.arms import expand
from turnlab.study.definition import loading
from turnlab.study.plan import Plan

STUDY = """
question: What matters?
base:
  algo: {lr: 2e-4, critic_lr: 3e-4}
  env.rooms: 3
factors:
  algo: [ppo, grpo]
  size:
    small: {env.objects: 2}
    large: {env: {objects: 9, quest_length: 5}}
arms:
  untrained: {train.updates: 0}
  rloo: {algo: rloo}
exclude:
  - {algo: ppo, size: large}
baseline: {size: small}
seeds: [3, 4]
test_sets:
  home:
  away: {env.task: w4-o6-q8}
scales:
  cpu:
  quick:
    seeds: 1
    base: {algo.lr: 1e-3}
    factors: {algo: [ppo]}
"""


@pytest.fixture
def design(tmp_path):
    def make(text=STUDY, scale=None, **overrides):
        (path := tmp_path / "mine.yaml").write_text(text)
        asked = {key.replace("__", "."): value.split(",") for key, value in overrides.items()}
        return expand(loading.load(str(path), scale), asked, 1)

    return make


def test_factors_named_arms_and_excluded_cells(design):
    made = design()
    assert [(arm.name, arm.config.env.task, arm.config.algo.name) for arm in made.arms] == [
        ("algo=ppo, size=small", "w3-o2-q4", "ppo"),
        ("algo=grpo, size=small", "w3-o2-q4", "grpo"),
        ("algo=grpo, size=large", "w3-o9-q5", "grpo"),
        ("untrained", "w3-o2-q4", "ppo"),
        ("rloo", "w3-o2-q4", "rloo"),
    ]
    assert made.comparisons == [
        ("algo=grpo, size=large", "algo=grpo, size=small"),
        ("untrained", "algo=ppo, size=small"),
        ("rloo", "algo=ppo, size=small"),
    ]
    assert [config.env.task for config in made.arms[2].test_sets.values()] == ["w3-o9-q5", "w4-o6-q8"]


def test_a_value_may_refer_to_another(design):
    arm, *_ = design(STUDY.replace("3e-4", '"${algo.lr}"'), algo="ppo", algo__lr="5e-4").arms
    assert arm.config.algo.critic_lr == 5e-4


def test_a_scale_adds_to_the_base_and_replaces_a_factor(design):
    arm, *others = design(scale="quick").arms
    assert (arm.config.algo.lr, arm.config.env.task, len(others)) == (1e-3, "w3-o2-q4", 2)


def test_overrides_pin_sweep_and_set(design):
    arms = design(algo="mm_grpo", size="large", algo__lr="1e-5,3e-5", env__objects="4").arms
    assert [arm.name for arm in arms] == [
        "algo=mm_grpo, size=large, algo.lr=1e-05",
        "algo=mm_grpo, size=large, algo.lr=3e-05",
        "untrained, algo.lr=1e-05",
        "untrained, algo.lr=3e-05",
    ]
    assert {(arm.config.algo.name, arm.config.env.task) for arm in arms} == {("mm_grpo", "w3-o4-q5")}
    assert [arm.config.algo.lr for arm in arms] == [1e-5, 3e-5] * 2


def test_a_named_baseline_follows_a_sweep(design):
    made = design(STUDY.replace("{size: small}", "untrained"), algo="grpo,ppo", size="small")
    assert made.comparisons == [(f"algo={algo}, size=small", f"untrained, algo={algo}") for algo in ("grpo", "ppo")]


def test_an_excluded_baseline_is_pointed_out(design):
    (warning,) = design(STUDY.replace("{size: small}", "{algo: ppo}")).warnings
    assert warning.startswith("algo=grpo, size=large is compared with nothing")


def test_asking_for_validation_tasks_wins_over_the_file_s_test_seeds(design):  # S4
    env = design(STUDY.replace("env.rooms: 3", "env.task_seeds: 1-100"), env__split="validation").arms[0].config.env
    assert (env.split, env.task_seeds) == ("validation", None)


def test_the_manual_s_example_plans(design):
    example = (loading.HOME / "docs" / "studies.md").read_text().split("```")[1].removeprefix("yaml")
    assert len(design(example).arms) == 6
    section = (loading.HOME / "docs" / "reports.md").read_text().partition("## The `report` entry")[2]
    entry = section.split("```yaml")[1].partition("```")[0]
    styled = design(example + entry)
    assert (styled.arms, len(styled.comparisons)) == (design(example).arms, 2)


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ("[[grpo, ppo]]", [(1, 0)]),  # ppo has no large cell
        ("[[rloo, {algo: grpo}], [untrained, 'algo=ppo, size=small']]", [(4, 1), (4, 2), (3, 0)]),
        ("all", [(a, b) for b in range(5) for a in range(b + 1, 5)]),
    ],
)
def test_the_file_chooses_the_pairs(design, pairs, expected):
    made = design(f"{STUDY}report: {{pairs: {pairs}}}")
    assert made.comparisons == [(made.arms[a].name, made.arms[b].name) for a, b in expected]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("label: {}", "Did you mean 'labels'"),
        ("labels: {larg: L}", "Did you mean 'large'"),
        ("labels: {large: [L]}", "must be text"),
        ("order: ppo", "must be a list"),
        ("metric: entropie", "Did you mean 'entropy'"),
        ("metric: pass@4", "needs eval.attempts=4"),
        ("metric: kl, better: lower, by: length", "during training"),
        ("metric: steps", "say which is better"),
        ("limits: [0, 100]", "rates from 0 to 1"),
        ("better: up", "Valid: higher, lower"),
        ("pairs: [ppo, grpo]", "list of .arm, against."),
        ("pairs: [[ppo, ppo]]", "with itself"),
        ("colours: {ppo: blue}", "with its quotes"),
        ("limits: [1, 0]", "low, high"),
        ("font_size: 200", "at most 14"),
        ("published: {source: s, model: m, scores: [{algo: ppo, success: 88}]}", "from 0 to 1"),
    ],
)
def test_mistakes_in_the_report_entry_are_named(design, entry, message):
    with pytest.raises(InputError, match=message):
        design(f"{STUDY}report: {{{entry}}}")


def test_published_figures_stay_only_beside_the_arms_that_they_are_for(design):
    text = STUDY + "report: {published: {source: s, model: m, scores: [{algo: ppo, test_set: away, success: 0.8}]}}"
    (score,) = design(text, size="small").report.published["scores"]
    assert score["arm"] == "algo=ppo, size=small"
    assert not design(text, algo__lr="1").report.published


def test_published_scores_may_have_a_start_and_be_of_the_headline_metric(design, tmp_path):
    entry = "report: {metric: steps, better: lower, published: {source: s, model: m, scores: [{%s}]}}"
    (score,) = design(STUDY + entry % "arm: rloo, start: 9.25, steps: 4.125").report.published["scores"]
    results = made_up({"rloo": [0.1, 0.2], "other": [0.3, 0.4]})
    results.report.published = {"source": "s", "model": "m", "scores": [score | {"test_set": "test"}]}
    assert View(results).published("test") == {}  # its headline is success
    results.report.published["scores"] = [{"arm": "rloo", "test_set": "test", "start": 0.04, "success": 0.042}]
    with without_rendering():
        write_report(results, tmp_path / "report")
    table = (tmp_path / "report/table.md").read_text()
    assert "| published start | published |" in table and "| 4 | 4.2 |" in table
    assert (score["start"], score["steps"]) == (9.25, 4.125)
    with pytest.raises(InputError, match="needs a `start` that is a number"):
        design(STUDY + entry % "arm: rloo, start: x, steps: 4")


def test_a_budget_buys_demonstrations_and_tasks(design):
    text = "question: Q\nbase: {budget: {total: 1000, epochs: 2}}\nfactors: {budget.sft_share: [0, 0.6, 1]}"

    def bought(**overrides):
        configs = [arm.config for arm in design(text, **overrides).arms]
        return [(config.sft.demos, config.train.tasks, config.train.updates) for config in configs]

    assert bought() == [(0, 1000, 400), (60, 400, 160), (100, 1, 0)]  # five tasks to a batch
    assert bought(budget__demo_price="7")[1] == (85, 400, 160)
    with pytest.raises(InputError, match="follows from budget"):
        bought(sft__demos="3")


def test_a_setting_of_one_algorithm_needs_an_arm_that_runs_it(design):
    assert design(algo__gamma="0.9").arms[0].config.algo.gamma == 0.9
    with pytest.raises(InputError, match=r"algo\.gamma has no effect"):
        design(algo="grpo", algo__gamma="0.9")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("factors:\n", "factor:\n", "Did you mean 'factors'"),
        ("env.rooms", "env.room", "Did you mean 'env.rooms'"),
        ("size: large}", "size: larg}", "Did you mean 'large'"),
        ("baseline: {size: small}", "baseline: untraind", "Did you mean 'untrained'"),
        ("[ppo, grpo]", "[ppo, ppo]", "lists a level twice"),
        ("    small: {", "    1: {}\n    '1.0': {", "two names in factor size mean the same"),
        ("[ppo, grpo]", "ppo", "needs a list of values"),
        ("[3, 4]", "[3, 3]", "each once"),
        ("[3, 4]", "0", "count from 1"),
        ("env.rooms: 3", "env.rooms: many", "env.rooms must be a whole number or null"),
        ("env.rooms: 3", "env.rooms: 3\n  env.rooms: 4", "duplicate key"),
        ("env.rooms: 3", "env.rooms: 3\n  env: {rooms: 4}", "set twice"),
        ("3e-4", '"${algo.rl}"', "algo.rl"),
        ("question: What matters?", "", "needs a `question`"),
        ("  env.rooms", "\tenv.rooms", r"character '\\t'.* line 5"),
        ("question: What matters?", "question: [", "not valid YAML"),
        ("  size:\n", "  start:\n", "cannot be named 'start'"),
        ("{env.objects: 2}", "{algo: rloo}", "both set algo"),
        ("base: {algo.lr: 1e-3}", "base: {algo.lrr: {}}", "Did you mean 'algo.lr'"),
        ("[ppo, grpo]", "{lr: [1, 2]}", "write `algo.lr`"),
        (STUDY, "42", "must be a mapping"),
        ("  quick:", "  ../up:", "names a folder"),
        ("env.task: w4-o6-q8", "algo.lr: 1", "in test set away: unknown key"),
    ],
)
def test_mistakes_in_a_file_are_named(design, right, wrong, message):
    with pytest.raises(InputError, match=message):
        design(STUDY.replace(right, wrong))


@pytest.mark.parametrize("scale", [slow("smoke"), "cpu", slow("paper")])
@pytest.mark.parametrize("name", loading.shipped())
def test_shipped_studies_plan_at_every_scale(name, scale, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", "nowhere")
    lacking = [*((each, "cpu") for each in NO_CPU_SCALE), *((each, "paper") for each in OF_NO_PAPER)]
    scale = "smoke" if (name, scale) in lacking else scale
    study = loading.load(name, scale)
    plan = Plan(study, expand(study, {}, 1), study.seeds, download=False)
    assert plan.design.comparisons
    plays_tiny_elsewhere = scale == "smoke" and name.startswith(("swe_", "textarena"))  # and says that it will not win
    assert plays_tiny_elsewhere or not plan.warnings()


def laughs(depth):
    lines = [f"  a{n}: &a{n} {{x: [{', '.join([f'*a{n - 1}' if n else '1'] * 9)}]}}" for n in range(depth)]
    return "arms:\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (laughs(12), "node expansion exceeds"),
        ("base: &loop {algo: *loop}", "recursive aliases are not supported. at line 2"),
        ("factors:\n  algo.lr:\n    2e-4: {}\n    0.0002: {train.updates: 3}", "duplicate key, 0.0002, at line 5"),
        ("base: " + "[" * 2000 + "]" * 2000, "nested too deeply"),
        ("base: {train.max_turns: 1.5}", "train.max_turns must be a whole number"),
    ],
    ids=["aliases", "loop", "duplicate", "depth", "fraction"],
)
def test_yaml_that_cannot_mean_what_it_seems_to_is_refused(turnlab, text, said):
    Path("s.yaml").write_text(f"question: Q?\n{text}")
    status, output = turnlab("plan study=s.yaml")
    assert (status, said in output) == (2, True), output


@pytest.mark.parametrize("written", ["1e6", "1.0e+6", "1000000.0"])
def test_a_whole_number_may_be_written_as_a_float(tmp_path, written):
    (tmp_path / "s.yaml").write_text(f"question: Q?\nbase: {{train.max_turns: {written}}}")
    for overrides in ({}, {"train.max_turns": [written]}):
        train = expand(loading.load(str(tmp_path / "s.yaml"), None), overrides, 1).arms[0].config.train
        assert (train.max_turns, train.updates, type(train.max_turns)) == (10**6, 10**6, int)


def test_a_line_s_end_in_a_name_reaches_no_batch_script(tmp_path):
    (path := tmp_path / "a\ntouch b.yaml").write_text("question: Q?")
    assert loading.load(str(path), None).name == "a_touch b"
    with pytest.raises(InputError, match="control character"):
        sbatch.submit(print, [1], name="a", folder=tmp_path / "out\nx", config=LauncherConfig(), variables={})
