import copy
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import SMALL, assembled, configured, slow, tiny
from turnlab.config.run import RunConfig
from turnlab.log import warnings_so_far
from turnlab.rollout.collector import ShuffledTasks
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.evaluation import evaluate, success_rate
from turnlab.store.files import read_lines
from turnlab.store.jobs import Job
from turnlab.training.loop import train
from turnlab.training.state import State
from turnlab.types import Task

SHORT = {"train__updates": 4, "train__batch_size": 8, "algo__group_size": 4, "env__max_steps": 5}


def run(folder, tasks, seed=0, on_update=lambda update: None, resumable=False, **settings):
    config = configured(reward__density="dense", **SHORT | settings)
    policy = tiny(config)
    folder.mkdir(exist_ok=True)
    parts = assembled(policy, config, tasks[:5], tasks[5:], folder, seed=seed)
    state = train(parts, lambda state: on_update(state.update))
    assert State.from_rows(parts.log.rows) == state
    if resumable:
        parts.checkpoint.save()
    return (
        policy,
        {"warnings": warnings_so_far(), "diverged": state.diverged},
        [row | {"seconds": 0} for row in Job(folder).metrics()],
    )


def weights(policy):
    return torch.nn.utils.parameters_to_vector(policy.model.parameters())


@pytest.mark.parametrize(
    "choice",
    [
        {"algo": "ppo"},
        slow(
            {"algo": "mm_grpo", "algo__warmup_updates": 1, "algo__lr_schedule": "cosine", "algo__entropy_weight": 0.01}
        ),
        slow({"algo": "ppo", "algo__critic": "head", "policy__lora_rank": 2}),
        {"algo": "ppo", "train__max_staleness": 1},
        slow({"algo": "grpo", "train__max_staleness": 1, "policy__lora_rank": 2, "train__dynamic_sampling": True}),
        slow({"algo": "webrl", "algo__replay": "all", "train__max_draws": 2}),
    ],
)
def test_a_restart_changes_nothing(tmp_path, tasks, choice):  # T11
    def stop(update):
        if update == 2:
            raise KeyboardInterrupt

    straight, _, rows = run(tmp_path / "a", tasks, **choice)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "b", tasks, on_update=stop, train__checkpoint_seconds=0, **choice)
    with (tmp_path / "b" / "metrics.jsonl").open("a") as log:
        log.write('{"update": 3}\n{"upd')  # written after the checkpoint, by the process that died
    done = []
    resumed, _, resumed_rows = run(tmp_path / "b", tasks, on_update=done.append, **choice)
    assert done == [3, 4]
    assert torch.equal(weights(resumed), weights(straight))
    assert not torch.equal(weights(resumed), weights(tiny(configured(**choice))))
    assert resumed_rows == rows


@pytest.mark.slow
def test_a_kept_run_can_be_lengthened_and_a_damaged_checkpoint_is_passed_over(tmp_path, tasks):  # T11
    straight, _, rows = run(tmp_path / "a", tasks)
    run(tmp_path / "b", tasks, resumable=True, train__updates=3)
    whole, done = (tmp_path / "b" / "checkpoint.pt").read_bytes(), []
    longer, _, longer_rows = run(tmp_path / "b", tasks, on_update=done.append)
    assert (done, longer_rows) == ([4], rows)
    assert torch.equal(weights(longer), weights(straight))

    (tmp_path / "b" / "checkpoint.pt").write_bytes(whole[: len(whole) // 2])
    again, result, _ = run(tmp_path / "b", tasks)
    assert "damaged_checkpoint" in [each.code for each in result["warnings"]]
    assert torch.equal(weights(again), weights(straight))


def test_a_stale_batch_is_played_by_the_weights_of_one_update_before_and_is_corrected_for(tmp_path, tasks):
    config = configured(reward__density="dense", algo__lr=3e-3, train__max_staleness=1, **SHORT)
    run = assembled(policy := tiny(config), config, tasks, folder=tmp_path)
    versions, batches, prepare = [], [], run.learner.prepare

    def note(groups, rng):
        versions.append(policy.reference())
        versions[-1].model = copy.deepcopy(policy.model)
        batches.append([turn.action for group in groups for episode in group for turn in episode.turns])
        return prepare(groups, rng)

    run.learner.prepare = note
    state = train(run)

    @torch.no_grad()
    def gap(version, actions):
        sampled = torch.tensor([score for action in actions for score in action.logprobs])
        return float((version.logprobs(actions, config.algo.temperature)[0] - sampled).abs().mean())

    assert [[gap(version, batch) < 1e-4 for version in versions].index(True) for batch in batches] == [0, 0, 1, 2]
    assert (state.spent.episodes, run.batches.next_batch) == (32, None)  # no batch is played that is not learned from
    logged = [row["train/stale_gap"] for row in run.log.rows[1:]]
    assert logged == pytest.approx(list(map(gap, versions, batches)), abs=1e-4)
    assert min(logged[1:]) > 0.01 and "truncated_share" in run.log.rows[-1] and "mismatch" not in run.log.rows[-1]


def test_a_batch_played_ahead_is_stale_even_if_the_update_ends_before_its_first_reply(tmp_path, tasks):
    config = configured(reward__density="dense", algo__lr=3e-3, train__max_staleness=1, **SHORT | {"train__updates": 2})
    run = assembled(policy := tiny(config), config, tasks, folder=tmp_path)
    sample_batch, batches = run.collector.sample_batch, []

    def after_the_update(update):  # as on a GPU, or with an environment that is slow to start
        while batches and not policy.version:
            time.sleep(0.01)
        batches.append(sample_batch(update))
        return batches[-1]

    run.collector.sample_batch = after_the_update
    train(run)
    assert {turn.action.version for group in batches[1].groups for each in group for turn in each.turns} == {0}


def test_metrics_reach_jsonl_and_tensorboard(tmp_path, tasks):
    _, result, rows = run(tmp_path, tasks)
    assert [row["episodes"] for row in rows] == [0, 8, 16, 24, 32]
    assert ["validation_success" in row for row in rows] == [True, False, False, False, True]
    assert not result["diverged"]
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("reward", "success", "kl", "entropy", "clip_share", "grad_norm", "mismatch", "equal_group_share"):
        assert [event.value for event in board.Scalars(name)] == pytest.approx([row[name] for row in rows[1:]])


@pytest.mark.slow
def test_a_resumed_run_is_the_same_run_in_weights_and_biases(turnlab, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    opened, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **given: opened.append(given) or init(**given))
    Path("s.yaml").write_text(SMALL)
    line = "study=s.yaml seeds=[3] algo=grpo,rloo train.wandb=my-project keep=resumable"
    assert turnlab(line)[0] == 0
    (folder := opened[0]["dir"]).joinpath("done.json").unlink()  # as if it had been killed
    assert "resumed from" in turnlab(line)[1]

    first, other, again = (given["id"] for given in opened)
    assert (first == again != other, opened[2]["resume"]) == (True, "allow")
    assert (opened[0]["name"], opened[0]["group"]) == ("s: algo=grpo, seed 3", "s: algo=grpo")
    assert {"study": "s", "arm": "algo=grpo", "seed": 3}.items() <= opened[0]["config"].items()
    stored = max(folder.glob(f"wandb/offline-run-*-{first}/*.wandb")).read_bytes()
    assert all(word in stored for word in (b"my-project", b"grad_norm", b"s: algo=grpo, seed 3"))


def test_groups_of_equal_rewards_are_counted(tmp_path, tasks):  # T7
    _, _, rows = run(tmp_path, tasks, algo="mm_grpo", env__max_steps=1, algo__temperature=1e-4)
    assert {(row["equal_group_share"], row["grad_norm"]) for row in rows[1:]} == {(1, 0)}


def test_a_run_that_blows_up_stops_and_says_so(tmp_path, tasks):  # T10
    _, result, rows = run(tmp_path, tasks, algo="ppo", algo__lr=1e30, train__updates=20)
    assert result["diverged"]
    assert len(rows) < 10


@pytest.mark.slow
def test_rl_raises_success_on_unseen_games(tmp_path):
    config = configured(reward__density="dense", train__updates=8)
    games = [config.env.make_task(seed) for seed in (*range(30_001, 30_061), *range(20_001, 20_061))]
    policy = tiny(config)
    runner = EnvRunner(policy, config.env, config.eval.temperature, config.policy.batch_episodes)
    before = success_rate(evaluate(runner, games[60:], 0))
    train(assembled(policy, config, games[:60], folder=tmp_path))
    assert success_rate(evaluate(runner, games[60:], 0)) > before + 0.15


def test_tasks_come_once_an_epoch_in_the_seed_s_order():
    source = ShuffledTasks(range(10), seed=1)
    drawn = source.draw(4) + source.draw(13) + source.draw(3)
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert drawn[:10] != drawn[10:]
    assert drawn == ShuffledTasks(range(10), seed=1).draw(20) != ShuffledTasks(range(10), seed=2).draw(20)


@pytest.mark.slow
def test_each_run_s_start_score_is_its_own(turnlab):
    Path("s.yaml").write_text(SMALL)
    line = "study=s.yaml train.updates=0 train.validation_tasks=12 env.max_steps=6,12 algo=ppo,grpo"
    assert turnlab(line)[0] == 0
    scores = set()
    for job in map(Job, Path("results/runs").glob("rl-*")):
        config, seed = RunConfig.from_sections(job.spec().config), job.spec().args["seed"]
        tasks = [Task(**row) for parent in job.parents("validation") for row in read_lines(parent.output)]
        runner = EnvRunner(tiny(config), config.env, config.eval.temperature, config.policy.batch_episodes)
        scores.add(score := success_rate(evaluate(runner, tasks, seed)))
        assert job.metrics()[0]["validation_success"] == score
    assert len(scores) > 1


def test_validation_is_logged_by_each_tag_that_varies_and_replies_by_length(tmp_path, tasks):
    tagged = [Task(str(n), tasks[0].goal, tasks[0].data, {"side": "ab"[n % 2], "same": "x"}) for n in range(8)]
    *_, rows = run(tmp_path, tagged, train__updates=1, policy__max_new_tokens=1, env__max_cut_off=1)
    assert {name for name in rows[0] if "/" in name} == {"validation_success/side=a", "validation_success/side=b"}
    assert rows[1]["response_length"] == 1
