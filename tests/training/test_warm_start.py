import json
from pathlib import Path

import pytest
import torch

from support import configured, gap, rollouts, tiny
from toy_models import CHATML, CHATML_MARKERS, play, policy_saying, tokenizer_of, trl_template
from turnlab.errors import InputError
from turnlab.log import warnings_of_a_stage
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.store.files import read_lines
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.config import SFTConfig
from turnlab.training.warm_start import warm_start

CHAT = [{"role": "user", "content": "Café\u2028one"}, {"role": "assistant", "content": "look"}]


def test_trl_trains_on_the_actions_alone(tasks):  # T3
    policy = tiny()
    chats = [episode.chat() for episode in rollouts(ScriptedPolicy(0), configured(), tasks)]

    def loss():
        return -policy.sequence_logprobs([s for chat in chats for s in policy.sequences(chat)], 1.0)[0].mean().item()

    before = loss()
    assert warm_start(policy, chats, SFTConfig(batch_size=len(chats)), 0) == pytest.approx(before, rel=1e-4)
    assert loss() < before
    assert not policy.model.training


def test_microbatches_change_no_step(tasks):
    chats, ends = [episode.chat() for episode in rollouts(ScriptedPolicy(0), configured(), tasks)], []
    config = SFTConfig(batch_size=len(chats) - 2, epochs=2, warmup_share=0.5, lr_schedule="cosine")
    for tokens in (10**6, 1):
        policy, rows = tiny(configured(policy__batch_tokens=tokens)), []
        start = torch.nn.utils.parameters_to_vector(policy.model.parameters()).detach()
        policy.model.get_input_embeddings().register_forward_pre_hook(
            lambda _, ids, rows=rows: rows.append(len(ids[0]))
        )
        loss = warm_start(policy, chats, config, 0)
        ends.append((max(rows), loss, torch.nn.utils.parameters_to_vector(policy.model.parameters()).detach() - start))
    (most, loss, step), (most_when_split, loss_when_split, step_when_split) = ends
    assert (most, most_when_split) == (config.batch_size, 1)
    assert loss_when_split == pytest.approx(loss, rel=1e-4) and gap(step_when_split, step) < 1e-2


@pytest.mark.slow
def test_arms_share_a_warm_start_from_other_environments(turnlab):
    Path("s.yaml").write_text(
        "question: Q\nseeds: 1\nfactors: {env.rooms: [2, 3]}\n"
        "base: {train: {updates: 0, validation_tasks: 0}, eval.tasks: 1, env.max_steps: 1, "
        "sft: {demos: 4, envs: [{env: {name: corridor, length: 2}}, {env: {rooms: 4, max_steps: 12}}]}}"
    )
    status, output = turnlab("study=s.yaml")
    assert status == 0, output
    assert len(list(Path("results/runs").glob("sft-*"))) == 1
    played = [row for path in Path("results/runs").glob("demos-*/*.jsonl.gz") for row in read_lines(path)]
    assert (
        sorted(row["task"].split("/")[0] for row in played if row["success"]) == ["corridor-2"] * 2 + ["w4-o3-q4"] * 2
    )


def test_a_file_of_the_warm_start_s_environment_is_found_beside_the_study_and_named_in_its_report(turnlab):
    Path("lab").mkdir()
    Path("lab/goal.txt").write_text("Find the coin.")
    Path("lab/filed.py").write_text(
        "from dataclasses import dataclass\nfrom turnlab.envs.corridor import Corridor\n"
        "@dataclass\nclass Filed(Corridor):\n    data: str = ''\n"
    )
    Path("lab/s.yaml").write_text(
        "question: Q\nseeds: 1\nbase: {train: {updates: 0, validation_tasks: 0}, eval.tasks: 1, env.max_steps: 1, "
        "sft: {demos: 2, envs: [{env: {name: 'filed:Filed', data: goal.txt}}]}}"
    )
    status, output = turnlab("study=lab/s.yaml")
    assert status == 0, output
    report = Path("reports/s/cpu")
    assert json.loads((report / "results.json").read_text())["sources"]["files"] == ["filed.py", "goal.txt"]
    appendix = (report / "hyperparameters.tex").read_text()
    assert "goal.txt" in appendix and "lab/" not in appendix


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sft.envs=[{env.rooms: 3}]"], "it needs sft.demos"),
        (["sft.demos=2", "sft.envs=[corridor]"], "is a list of env settings"),
        (["sft.demos=2", "sft.envs=[{env: corridor, env.rooms: 2}]"], "in sft.envs: env.rooms has no effect"),
        (["sft.demos=2", "sft.envs=[{env.split: test}]"], "in sft.envs: unknown key"),
        (["sft.demos=2", "sft.envs=[{algo.lr: 1}]"], "in sft.envs: unknown key"),
    ],
)
def test_mistakes_in_the_warm_start_s_environments_are_named(turnlab, words, cause):
    status, output = turnlab(["train", *words])
    assert status == 2 and cause in output, output


TRAINS = {
    "sft": "train train.updates=0 train.validation_tasks=0 eval.tasks=1 sft.demos=5 sft.epochs=2 sft.batch_size=2"
    " policy.batch_tokens=1 sft.warmup_share=0.5",
    "judge": "judge judge=tiny judge.data=labels.jsonl judge.epochs=1 judge.batch_size=4 judge.lora_rank=2",
}


@pytest.mark.parametrize("kind", ["sft", "judge"])
@pytest.mark.slow
def test_supervised_training_that_is_stopped_resumes_and_gives_the_same_weights(turnlab, monkeypatch, kind):  # T11
    rows = ({"goal": f"Go {number}", "success": number % 2 == 0, "messages": CHAT} for number in range(30))
    Path("labels.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    line, save, saved = f"{TRAINS[kind]} train.checkpoint_seconds=0", Checkpoint.save, []

    def save_and_stop_at_the_fourth(checkpoint):
        save(checkpoint)
        saved.append(len(checkpoint.parts["sft"].losses))
        if saved == [1, 2, 3, 4]:
            raise RuntimeError("stopped")

    assert turnlab(f"{line} out=whole")[0] == 0
    monkeypatch.setattr(Checkpoint, "save", save_and_stop_at_the_fourth)
    assert [turnlab(f"{line} out=parts")[0] for _ in range(2)] == [1, 0]
    assert saved[:5] == [1, 2, 3, 4, 5]
    whole, parts = (json.loads(next(Path(out).rglob(f"{kind}-*/done.json")).read_text()) for out in ("whole", "parts"))
    assert (whole["weights_sha256"], whole["loss"]) == (parts["weights_sha256"], parts["loss"])
    assert not list(Path().rglob("checkpoint.pt"))


def test_a_demonstration_too_long_for_the_model_is_refused_not_cut():
    with pytest.raises(InputError, match="demonstration 2 has"):
        warm_start(tiny(), [CHAT, [{"role": "user", "content": "box " * 5000}, CHAT[1]]], SFTConfig(), 0)


def test_a_reply_of_no_weight_is_read_and_not_learnt():
    chat = [CHAT[0], {"role": "assistant", "content": "eat box", "weight": 0}, *CHAT]
    tokenizer = (policy := tiny()).format.tokenizer
    (sequence,) = policy.sequences(chat)
    assert "eat box<|end|>" in tokenizer.decode(sequence.ids)
    assert tokenizer.decode([label for label in sequence.labels() if label >= 0]) == "look<|end|>"


GO = [{"role": "user", "content": "A gate."}, {"role": "assistant", "content": "go"}]


def base_model(*chain, template=CHATML, **settings):
    """Its head has no row of its own for a token outside `chain`."""
    policy = policy_saying(
        tokenizer_of("byte_level", ["go"], [*CHATML_MARKERS, "</think>"], template), *chain, **settings
    )
    policy.ready_to_train(0)
    return policy


def test_under_lora_a_base_model_is_taught_the_stop_token_that_it_can_learn():
    policy = base_model("\n", "go", "</s>", lora_rank=2)
    with warnings_of_a_stage() as flags:
        assert warm_start(policy, [GO], SFTConfig(), 0) < 0.01
    assert [(action.text, action.end) for action in play(policy, turns=2)] == [("go", None)] * 2
    assert not flags
    with warnings_of_a_stage() as flags:
        warm_start(policy, [[GO[0], GO[1] | {"content": "Hm.</think>go"}]], SFTConfig(), 0)
    assert [each.code for each in flags] == ["untrained_markers"]


def test_a_stop_token_that_lora_cannot_learn_is_refused_and_one_not_learnt_is_pointed_out():
    with pytest.raises(InputError, match=r"cannot learn its stop token <\|im_end\|>"):
        warm_start(base_model("\n", "go", "x", lora_rank=2), [GO], SFTConfig(), 0)
    with warnings_of_a_stage() as flags:
        warm_start(base_model("\n", "go", "x"), [GO], SFTConfig(), 0)
    assert [each.code for each in flags] == ["does_not_stop"]


def test_a_reply_that_the_model_could_not_write_in_play_is_named():
    with pytest.raises(InputError, match="in a rollout it would be cut there"):
        warm_start(
            base_model("\n", "go", "\n", template=None), [[GO[0], GO[1] | {"content": "go\ngo"}]], SFTConfig(), 0
        )
    policy = base_model("\n", "go", template=trl_template("qwen3_5_nothink"))
    with pytest.raises(InputError, match=r"Set context\.thinking=true"):
        warm_start(policy, [[GO[0], GO[1] | {"content": "<think>Hm.</think>go"}]], SFTConfig(), 0)
