"""Stored rollouts, and the ways to read them: `Results.turns`, `show`, `status` and the page's viewer."""

import base64
import random
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest
from playwright.sync_api import sync_playwright

import turnlab as package
from support import assembled, column, configured, offline_page, tiny, without_rendering
from turnlab.cli import main
from turnlab.log import Warning
from turnlab.store.jobs import Job
from turnlab.store.rollouts import stored_updates, training_episodes
from turnlab.training.loop import train
from turnlab.training.rollouts import RolloutLog
from turnlab.types import Action, Episode, Observation, Step, Task, Turn

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b> \x1b[2J"
ENV = f"""
from turnlab import Observation
from turnlab.envs.corridor import Corridor

class Marked(Corridor):
    def reset(self, task):
        super().reset(task)
        return Observation({MARKUP!r})

def by_length(episode):
    return [len(turn.action.text) / 10 for turn in episode.turns]
"""
STUDY = """
question: What goes on?
base:
  env: {name: "marked:Marked", length: 1, max_steps: 3}
  reward.function: "marked:by_length"
  algo: {group_size: 4, temperature: 1.5}
  train: {updates: 3, batch_size: 8, tasks: 8, validation_tasks: 2}
  eval.tasks: 3
factors: {algo: [grpo, ppo]}
seeds: 2
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("episodes")
    (out / "marked.py").write_text(ENV)
    (out / "s.yaml").write_text(STUDY)
    with without_rendering():
        assert main([f"study={out}/s.yaml", f"out={out}", "launcher=inline"]) == 0
    return out


def test_turns_holds_whole_groups_with_the_advantages_that_were_trained_on(out):
    results = package.load(out / "reports/s/cpu")
    turns = results.turns(results.runs.run_id[0])
    assert list(turns)[:9] == "split update task episode turn observation action reward advantage".split()  # noqa: SIM905
    training, tests = turns[turns.split == "train"], turns[turns.split == "test"]
    assert training.groupby("update").episode.nunique().to_dict() == {1: 8, 2: 8, 3: 8}
    assert list(training.reward) == [len(action) / 10 for action in training.action]
    assert set(turns[turns.turn == 0].observation) == {MARKUP}
    for _, group in training.groupby(["update", "group"]):
        returns = group.groupby("episode").reward.sum()
        assert (len(returns), group.task.nunique()) == (4, 1)
        expected = (returns - fmean(returns)) / (stdev(returns) + 1e-4)
        assert list(group.advantage) == pytest.approx(list(expected[group.episode]), abs=5e-3)
    assert tests.groupby("update").task.nunique().to_dict() == {0: 3, 3: 3}
    assert tests.reward.isna().all()

    by_ppo = results.turns(results.runs.run_id[2]).query("split == 'train'")
    assert by_ppo.groupby(["update", "episode"]).advantage.nunique().max() > 1


@pytest.mark.slow
def test_storing_changes_no_id_and_no_weight(out, turnlab):
    assert turnlab(f"study={out}/s.yaml train.stored_episodes=0 seeds=1")[0] == 0
    for name in ("run_id", "weights_sha256"):
        assert column(".", name) == column(out, name)[::2]
    assert not list(Path("results/runs").glob("*/rollouts"))
    assert "train.stored_episodes=0" in turnlab(f"show study={out}/s.yaml")[1]


@pytest.mark.parametrize("k", [None, 1])
def test_the_stored_prompt_is_the_text_of_the_ids_that_were_sampled_after(tmp_path, k):
    config = configured(env="corridor", train__updates=1, train__batch_size=8, env__max_steps=4, context__k=k)
    tasks = [config.env.make_task(seed) for seed in range(4)]
    run = assembled(policy := tiny(config), config, tasks, folder=tmp_path)
    batches, sample_batch = [], run.collector.sample_batch
    run.collector.sample_batch = lambda update: batches.append(sample_batch(update)) or batches[-1]
    train(run)
    stored = [turn.prompt for episode in training_episodes(Job(tmp_path), 1) for turn in episode.turns]
    contexts = [turn.action.context for episode in batches[0].played for turn in episode.turns]
    assert stored == [policy.format.tokenizer.decode(context) for context in contexts]
    assert any("..." in prompt for prompt in stored) == bool(k)


def test_screenshots_are_kept_within_their_allowance_and_spread_over_the_run(tmp_path):
    def group(update):
        seen = Observation("", (b"\x89PNG" + random.Random(update).randbytes(10_000),))
        return [Episode(Task("t", "g"), turns=[Turn(seen, Action("click"), Step(seen, points=((1, 2),)))])]

    log = RolloutLog(folder=tmp_path / "rollouts", seed=0, episodes=1, image_bytes=50_000, prompts=lambda actions: [])
    for update in range(1, 21):
        log.write(update, [group(update)], {}, update / 20)
    turns = {update: next(training_episodes(Job(tmp_path), update)).turns[0] for update in range(1, 21)}
    with_images = [update for update, turn in turns.items() if turn.images]
    assert (len(with_images), with_images[0], with_images[-1] > 15) == (5, 1, True)
    assert base64.b64decode(turns[1].images[0]) == group(1)[0].turns[0].observation.images[0]
    log.go_on_from(7)
    assert stored_updates(Job(tmp_path)) == [*range(1, 8)]


def test_show_chooses_episodes_and_prints_them_harmlessly(out, turnlab):
    line = f"show study={out}/s.yaml out={out}"
    status, output = turnlab(f"{line} arm=ppo seed=1 update=2 episodes=99")
    headings = [each for each in output.splitlines() if each.startswith("===")]
    assert (status, len(headings)) == (0, 8)
    assert all(each.startswith("=== algo=ppo, seed 1; update 2, ") for each in headings)
    assert "\x1b" not in output and "<b>bold</b> \\x1b[2J" in output and "There are more" not in output

    output = turnlab(f"{line} split=test update=0 outcome=not_won prompt=true episodes=1")[1]
    assert (
        "test set 'test' before RL" in output and "<|system|>Reply with one command.\nFind the coin.<|user|>" in output
    )
    assert "update 3" in turnlab(f"show run={column(out, 'run_id')[0]} out={out}")[1]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("arm=pop", "Did you mean 'ppo'"),
        ("arm=ppo,grpo", "no one arm"),
        ("seed=7", "unknown seed"),
        ("update=9", "updates 1 to 3 only"),
        ("update=last", "whole number"),
        ("split=test update=1", "only at updates 0, 3"),
        ("split=tset", "Did you mean 'test'"),
        ("outcome=win", "Did you mean 'won'"),
        ("outcome=env_fault", "no stored episode of these runs has outcome=env_fault"),
        ("algo.lr=0.5", "holds none of these runs"),
        ("prompt=yes", "unknown prompt"),
    ],
)
def test_show_says_why_it_has_nothing(out, turnlab, keys, said):
    status, output = turnlab(f"show study={out}/s.yaml out={out} {keys}")
    assert (status, said in output) == (2, True), output


def test_a_run_under_way_can_be_followed_and_read(out, turnlab, tmp_path):
    shutil.copytree(out / "results/runs", "results/runs")
    job = Job(tmp_path / "results/runs" / column(out, "run_id")[0])
    (job.path / "done.json").unlink()
    job.note_warnings([Warning("timeout", "a step hung.")])
    last = job.metrics()[-1]
    assert f"update 3: episodes 24, reward {last['reward']:.4g}" in (job.path / "log.txt").read_text()
    with job.lock():
        output = turnlab(f"status study={out}/s.yaml")[1]
    figures = (
        f"update 3, reward {last['reward']:.3g}, validation 0%, KL {last['kl']:.2g}, entropy {last['entropy']:.2g}"
    )
    assert f"{figures}; WARNING: timeout\n         a step hung." in output
    assert "algo=grpo: update 3, reward" in output and "timeout in 1 of 2" in output

    (job.path / "rollouts/2.jsonl.gz").write_bytes(b"cut")
    assert "2.jsonl.gz is damaged" in turnlab(f"report study={out}/s.yaml")[1]


@pytest.mark.slow
def test_run_shows_its_runs_as_they_go(out, turnlab, monkeypatch):
    monkeypatch.setattr("turnlab.launch.progress.LOG_SECONDS", 0)
    Path("slow.py").write_text("import time\ndef paid(episode):\n    time.sleep(0.15)\n    return 1")
    output = turnlab(f"study={out}/s.yaml algo=grpo seeds=1 reward.function=slow:paid verbose=true")[1]
    assert "\n  algo=grpo, seed 0: update 1, reward 1, validation 0%, KL " in output
    assert "; update 3, reward 1, " in output and "WARNING: no_signal" in output


def test_tensorboard_knows_runs_by_study_arm_and_seed(out):
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    board = EventMultiplexer().AddRunsFromDirectory(str(out / "results/tensorboard")).Reload()
    assert set(board.Runs()) == {f"s/cpu/algo={algo}/seed {seed}" for algo in ("grpo", "ppo") for seed in (0, 1)}
    content = board.PluginRunToTagToContent("hparams")["s/cpu/algo=ppo/seed 1"]["_hparams_/session_start_info"]
    settings = parse_session_start_info_plugin_data(content).hparams
    assert (settings["study"].string_value, settings["arm"].string_value) == ("s", "algo=ppo")
    assert (settings["seed"].number_value, settings["algo.temperature"].number_value) == (1, 1.5)


@pytest.mark.slow
def test_the_viewer_shows_a_group_side_by_side_and_markup_stays_text(out, tmp_path):
    results = package.load(out / "reports/s/cpu")
    turns = results.turns(results.runs.run_id[3]).query("split == 'train' and update == 2")
    with sync_playwright() as playwright, offline_page(playwright, out / "reports/s/cpu/index.html", 1200) as page:
        assert page.input_value("#viewer-update") == "3"
        for menu, choice in {"arm": "algo=ppo", "seed": "1", "update": "2"}.items():
            page.select_option(f"#viewer-{menu}", choice)
        assert page.locator(".group li kbd").all_text_contents() == list(turns.action)
        assert page.locator(".group li samp").first.text_content() == MARKUP
        assert page.locator(".group b, .group img").count() == 0
        boxes = [each.bounding_box() for each in page.locator(".group").first.locator("article").all()]
        assert (len({box["x"] for box in boxes}), len({box["y"] for box in boxes})) == (4, 1)
        colours = page.eval_on_selector_all(".group li", "all => all.map(each => each.style.background)")
        assert [colour.startswith("rgba(1, 115") for colour in colours] == list(turns.advantage > 0)
