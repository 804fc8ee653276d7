from dataclasses import dataclass

import pytest

from support import Custom, Script, assembled, collect, collector_of, configured, episode_with, tiny
from turnlab.data.demonstrations import shortest_wins
from turnlab.rollout.rewards import RewardConfig, assign_rewards
from turnlab.store.jobs import Job
from turnlab.training.loop import train
from turnlab.types import End, EnvFault, Observation, Step, Task, rng_for


def game(breakdowns=0):
    """On a task named `mixed`, every other episode wins. No other ever ends."""
    started = []

    @dataclass
    class Game:
        def reset(self, task):
            started.append(task)
            if len(started) <= breakdowns:
                raise EnvFault("gone")
            self.wins = task.id == "mixed" and len(started) % 2
            return Observation("go")

        def step(self, action):
            return Step(Observation("on"), end=End.WON if self.wins else None)

    return Game


def setup(breakdowns=0, **settings):
    config = configured(algo="mm_grpo", algo__group_size=2, train__batch_size=4, **settings)
    config.env = Custom(make=game(breakdowns), max_steps=3, max_cut_off=1)
    return config, Script(dict.fromkeys(("mixed", "same"), "abc"))


def test_dynamic_sampling_replaces_groups_of_equal_rewards_up_to_its_cap():
    config, policy = setup(train__dynamic_sampling=True, train__max_draws=3)
    mixed, same = Task("mixed", ""), Task("same", "")
    batch = collector_of(policy, config, [mixed, same]).sample_batch(1)
    assert [group[0].task for group in batch.groups] == [mixed, mixed]
    assert len(batch.played) == 2 * len(batch.rewarded) > 4
    batch = collector_of(policy, config, [same]).sample_batch(1)
    assert (len(batch.played), batch.groups) == (12, [])


def test_dropped_groups_count_against_the_budget(tmp_path):  # S7
    config, _ = setup(train__dynamic_sampling=True, train__max_episodes=20, train__updates=9)
    train(assembled(tiny(), config, [Task("same", "")], [Task("same", "")], tmp_path))
    rows = Job(tmp_path).metrics()
    assert [(row["episodes"], "validation_success" in row) for row in rows] == [(0, True), (16, False), (32, True)]


def test_the_step_limit_follows_its_schedule():
    config, policy = setup(train__early_steps=1, train__early_updates=2)
    assert [len(collect(policy, config, [Task("same", "")], n)[0][0].turns) for n in (1, 2, 3)] == [1, 1, 3]


def test_a_batch_that_is_lost_whole_is_played_again():
    config, policy = setup(breakdowns=2)
    played, (group,) = collect(policy, config, [Task("same", "")])
    assert ([episode.end for episode in played], group) == ([End.OUT_OF_STEPS] * 2, played)


@pytest.mark.parametrize(
    ("end", "slips", "paid"), [("won", 0, 1), ("won", 1, 0), ("unparseable", 3, -1), ("lost", 1, 0)]
)
def test_the_format_penalty(end, slips, paid):
    episode = episode_with([0, 0], End(end))
    episode.turns[-1].step.metrics["unparseable"] = slips
    assign_rewards([[episode]], RewardConfig(format_penalty=1), rng_for())
    assert [turn.reward for turn in episode.turns] == [0, paid]


def test_rejection_sampling_keeps_each_task_s_shortest_win():
    tries = [("a", True, 3, "x"), ("a", True, 2, "xxx"), ("a", True, 2, "xx"), ("a", False, 1, ""), ("b", False, 1, "")]
    rows = [
        {"task": t, "success": won, "steps": n, "messages": [{"role": "assistant", "content": text}]}
        for t, won, n, text in tries
    ]
    assert shortest_wins(rows) == [rows[2]]
