"""The CNN and DOMNet in the loop, with A2C and WGE, in a real browser."""

from pathlib import Path

import pytest
import torch

from support import actions_of, assembled, column, configured, learn, learner_of, rollouts, sample_with
from turnlab.algorithms.losses import Tokens
from turnlab.config.registry import ALGORITHMS
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.recipes.wge.algorithms import A2C
from turnlab.recipes.wge.policy import NetworkPolicy
from turnlab.store.jobs import Job
from turnlab.training.loop import train
from turnlab.training.state import State


def setup(policy, task, count=2, **settings):
    config = configured(policy=policy, env="miniwob", env__task=task, env__pages=2, env__remember=True, **settings)
    tasks = [config.env.make_task(seed) for seed in range(30_001, 30_001 + count)]
    return config, tasks, rollouts(ScriptedPolicy(0), config, tasks)


def weights(policy):
    return torch.nn.utils.parameters_to_vector(policy.model.parameters())


def test_a2c_by_hand():
    algorithm = A2C(gamma=0.5).build()
    assert algorithm.advantages([[sample_with([1, 1, 1], [0.0, 1.0, 2.0])]])[0].tolist() == [1, 2, 2]
    logprob, entropy, value = (torch.tensor([each], requires_grad=True) for each in (-1.0, 2.0, 0.25))
    loss, _ = algorithm.loss(Tokens(logprob, None, None, 1 - value, entropy, [1]))
    loss.backward()
    assert loss.item() == pytest.approx(0.75 + 0.5 * 0.75**2 - 0.02)
    assert [logprob.grad, value.grad] == [-0.75, -0.75]


@pytest.mark.parametrize(("network", "task"), [("cnn", "enter-text"), ("domnet", "login-user+click-checkboxes")])
@pytest.mark.slow
def test_a_network_has_the_expert_s_actions_and_scores_as_it_sampled(network, task, tmp_path):  # T4, T6
    config, tasks, wins = setup(network, task)
    policy = NetworkPolicy(network, 0)
    for episode in wins:
        said = zip(policy.demonstrated(episode.chat()), episode.turns, strict=True)
        assert episode.success
        assert all(policy.model.decode(a.tokens[0], t.observation._message) == t.action.text for a, t in said)
    for parameter in policy.model.parameters():  # word vectors start at zero
        torch.nn.init.normal_(parameter, std=0.05 if network == "domnet" else 0.01)
    config.env.max_steps = 2
    actions = actions_of(rollouts(policy, config, tasks))
    policy.save(tmp_path)
    alone = torch.cat([NetworkPolicy(tmp_path, 1).logprobs(actions[:1], 0.7)[0], policy.logprobs(actions[1:], 0.7)[0]])
    assert alone.tolist() == pytest.approx([action.logprobs[0] for action in actions], abs=1e-4)
    assert configured(
        policy=str(tmp_path), env="miniwob", env__task=task, env__pages=2, env__remember=True
    ).env.dom == (network == "domnet")


def test_every_algorithm_makes_domnet_s_winning_action_likelier():
    config, tasks, wins = setup("domnet", "click-button", 1, env__max_steps=1)
    group = rollouts(NetworkPolicy("domnet", 0), config, tasks, members=24, temperature=1)
    for episode in group:
        episode.turns[0].reward = float(episode.success)
    winning = actions_of(episode for episode in group if episode.success)[:1]
    for name in ALGORITHMS:
        own = configured(policy="domnet", env="miniwob", algo=name, algo__temperature=1, sft__demos=1)
        policy = NetworkPolicy("domnet", 0)
        learn(learner_of(policy, own, chats=[wins[0].chat()]), [group])
        assert policy.logprobs(winning, 1)[0].item() > winning[0].logprobs[0], name


def test_demonstrations_make_up_their_share_of_a_batch(monkeypatch):
    config, tasks, wins = setup("domnet", "login-user", algo="a2c", algo__demo_share=0.25, sft__demos=1)
    policy, seen = NetworkPolicy("domnet", 0), []
    learner = learner_of(policy, config, chats=[wins[0].chat()])
    monkeypatch.setattr(learner, "step", lambda samples: seen.extend(samples) or {})
    config.env.max_steps = 1
    learn(learner, [rollouts(policy, config, tasks, members=3)])
    assert sorted(type(sample).__name__ for sample in seen) == ["Cloned"] * 2 + ["Sample"] * 6


def test_a_restart_of_wge_changes_nothing_and_turns_bound_it(tmp_path):  # T11
    settings = {"algo": "wge", "algo__workflow_episodes": 4, "algo__replay_steps": 2, "sft__demos": 2}
    settings |= {"env__max_steps": 1, "train__batch_size": 2, "train__max_turns": 18, "train__checkpoint_seconds": 0}
    config, tasks, wins = setup("domnet", "click-button", **settings)

    def run(name, on_update=lambda update: None):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        policy, chats = NetworkPolicy("domnet", 0), [win.chat() for win in wins]
        parts = assembled(policy, config, tasks, folder=folder, chats=chats)
        assert train(parts, lambda state: on_update(state.update)) == State.from_rows(parts.log.rows)
        return (
            weights(policy).tolist(),
            parts.learner.result_fields(),
            [row | {"seconds": 0} for row in Job(folder).metrics()],
        )

    def stop(update):
        if update == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("b", stop)
    assert (straight := run("a")) == run("b")
    assert [row["episodes"] for row in straight[2]] == [0, 6, 12, 18]


@pytest.mark.slow
def test_wge_learns_from_three_demonstrations_and_its_report_has_the_workflow(turnlab):
    Path("s.yaml").write_text("""
question: Does it learn?
base:
  policy: domnet
  algo: {name: wge, workflow_episodes: 16}
  env: {name: miniwob, task: click-button, max_steps: 1, pages: 2, remember: true}
  sft.demos: 3
  train: {max_turns: 100, batch_size: 4, tasks: 40, validation_tasks: 0}
  eval.tasks: 20
seeds: 1
""")
    status, output = turnlab("study=s.yaml")
    assert status == 0, output
    assert "(Field(target)))" in Path("reports/s/cpu/table.md").read_text()
    assert "steps in RL, for train.max_turns=100" in output
    (before,), (after,) = (map(float, column(".", name)) for name in ("success_start", "success"))
    assert before < 0.6 < 0.9 <= after


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("policy=cnn", "needs a browser's screenshots"),
        ("policy=domnet env=shop", "needs env=miniwob"),
        ("policy=domnet env=miniwob env.syntax=json", "only env.syntax=short"),
        ("policy=domnet env=miniwob context.k=2", "is for language models"),
        ("policy=domnet env=miniwob env.keystrokes=true", "types whole fields"),
        ("policy=domnet env=miniwob algo=a2c sft.demos=2 sft.epochs=0", "only algo=wge and algo.demo_share read"),
        ("policy=domnet env=miniwob algo=wge sft.demos=2 sft.lr=0.5", "sft.lr has no effect"),
        ("algo=a2c", "use algo=ppo"),
        ("policy=cnn env=miniwob algo=wge", "needs policy=domnet"),
        ("policy=cnn env=miniwob algo=a2c algo.demo_share=0.25", "needs demonstrations"),
        ("policy=cnn env=miniwob sft.recordings=.", "hold no screenshots"),
        ("policy=domnet env=miniwob sft.recordings=none", "no file or folder"),
    ],
)
def test_bad_input_names_its_cause(turnlab, line, cause):
    status, output = turnlab(f"train {line}")
    assert (status, cause in output) == (2, True), output
