"""A data set as an environment."""

import json
from pathlib import Path

import pytest

from support import Saying, column, configured, documented, played_by, shown_in
from toy_models import CHATML_MARKERS, tokenizer_of, trl_template
from turnlab import End, tool_call
from turnlab.config.registry import forget_user_code
from turnlab.envs.dataset import graders
from turnlab.policies import ContextConfig
from turnlab.policies.chat import ChatFormat
from turnlab.rollout.rewards import assign_rewards
from turnlab.store.overlap import fingerprint_of

FILES, COMMANDS = documented("datasets.md")
SUMS = [{"prompt": f"What is {a} times 4?", "answer": str(4 * a)} for a in range(1, 41)]
FOR_TRL = """
def length(completions, answer, **others):
    return [len(each[0]["content"]) / len(a) or None for each, a in zip(completions, answer)]
def lone(reply): return 1
"""


def written(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (FILES | {"theirs.py": FOR_TRL}).items():
        Path(name).write_text(text)
    written("sums.jsonl", SUMS)
    yield
    forget_user_code()


def dataset(data="sums.jsonl", **settings):
    return configured(env="dataset", env__data=data, **{f"env__{key}": value for key, value in settings.items()})


def questions(config, split):
    return [config.env.make_task(seed).goal for seed in config.env.splits()[split]]


@pytest.mark.parametrize(
    ("grader", "answer", "right", "wrong"),
    [
        ("exact", "New York", [" new  york\n"], ["New York.", ""]),
        (
            "number",
            "3 + 4 = 7\n#### 1,200",
            ["It is $1200.", "1,200.0", "\\boxed{1{,}200}", "**1200**", "1\\,200", "1.2e3"],
            ["1200, or 7", "-1200", ""],
        ),
        ("number", "-0.5", ["x = -.5", "\u22120.50"], ["0.5", "5"]),
        (
            "number",
            "2",
            ["1 + 1 = 2", "2 cm", "__2__", "\\textcolor{red}{2}"],
            [
                "\\sqrt[3]{2}",
                "\\frac{1} {2}",
                "3 ** 2",
                "1/2",
                "\\frac{1}{2}",
                "3,2",
                "\u20132",
                "x^2",
                "\\sqrt{2}",
                "2\\pi",
            ],
        ),
        ("boxed", "\\frac{1}{2}", ["\\boxed{1} no, \\boxed{\\frac{1} {2}}."], ["\\frac{1}{2}", "\\boxed{\\frac{1}{2}"]),
    ],
)
def test_built_in_graders(grader, answer, right, wrong):
    grades = [graders.BUILT_IN[grader](reply, answer) for reply in right + wrong]
    assert grades == [True] * len(right) + [False] * len(wrong)


def test_splits_are_apart_and_do_not_depend_on_the_order_of_rows():
    config, shuffled = dataset(test_tasks=10), dataset(written("other.jsonl", SUMS[::-1]), test_tasks=10)
    splits = [questions(config, split) for split in ("test", "train", "validation")]
    assert list(map(len, splits)) == [10, 27, 3] and len({each for split in splits for each in split}) == 40
    assert splits == [questions(shuffled, split) for split in ("test", "train", "validation")]


def test_a_data_set_with_splits_of_its_own_uses_them():
    import datasets

    parts = {"train": datasets.Dataset.from_list(SUMS[:30]), "test": datasets.Dataset.from_list(SUMS[30:])}
    datasets.DatasetDict(parts).save_to_disk("saved")
    parts["test"].to_parquet("test.parquet")
    datasets.DatasetDict(train=parts["train"], validation=parts["test"]).save_to_disk("secret_test")
    for config in (dataset("saved"), dataset("secret_test"), dataset("test.parquet", train_data="saved")):
        assert questions(config, "test") == [row["prompt"] for row in SUMS[30:]]
        assert (config.train.tasks, config.train.validation_tasks, config.eval.tasks) == (27, 3, 10)


def test_equal_prompts_stay_on_one_side_and_are_known_as_one_whatever_their_ids():
    rows = [row | {"id": number} for number, row in enumerate(SUMS * 3)]
    config = dataset(written("copies.jsonl", rows), test_tasks=4)
    assert set(questions(config, "test")).isdisjoint(questions(config, "train"))
    assert len({fingerprint_of(vars(config.env.make_task(seed))) for seed in range(1, 121)}) == 40


def test_ids_go_by_the_rows_however_the_file_was_saved():
    Path("windows.jsonl").write_bytes(Path("sums.jsonl").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    Path("list.json").write_text(json.dumps(SUMS, indent=2))
    edited = written("edited.jsonl", [SUMS[0] | {"answer": "5"}, *SUMS[1:]])
    digests = [dataset(name).env.data.digest() for name in ("sums.jsonl", "windows.jsonl", "list.json", edited)]
    assert digests[0] == digests[1] == digests[2] != digests[3]


def test_the_prompt_is_a_user_s_message_under_the_template_s_own_system_message():
    tokenizer = tokenizer_of("byte_level", markers=CHATML_MARKERS, template=trl_template("qwen2_5"))
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    for messages in (asked, asked[1:]):
        config = dataset(written(f"{len(messages)}.jsonl", [{"prompt": messages, "answer": ["So.", 7]}]))
        (episode,) = played_by(Saying("7"), config, 1)
        context = ChatFormat(tokenizer, ContextConfig()).context(episode.chat()[:2], [])
        assert context == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert episode.success


def test_a_grader_s_score_is_the_reward_and_only_a_full_one_wins():
    config = dataset(grader="mine:closeness")
    episodes = played_by(Saying("5"), config, 1, 2) + played_by(Saying("4"), config, 1)
    assign_rewards([episodes], config.reward, None)
    assert [(each.reward, each.success) for each in episodes] == [(0.5, False), (0.25, False), (1, True)]


def test_a_reward_function_for_trl_works_as_it_is():
    rows = [{"prompt": [{"role": "user", "content": "Say it."}], "answer": "four"}]
    config = dataset(written("chats.jsonl", rows), grader="theirs:length")
    half, ungraded = (played_by(Saying(reply), config, 1)[0] for reply in ("ab", ""))
    assert (half.turns[0].step.native_reward, ungraded.end) == (0.5, End.ENV_FAULT)


def test_with_tools_the_first_reply_without_a_call_is_graded():
    (episode,) = played_by(Saying(tool_call("multiply", a=3, b=4), "12"), dataset(tools="mine:multiply"), 3)
    assert shown_in(episode) == ["12", ""] and episode.success


def test_the_documented_commands_work(turnlab):
    small = "train.updates=1 train.batch_size=8 algo.group_size=4"
    for command in COMMANDS:
        status, output = turnlab(f"{command.partition(' policy=')[0]} {small * command.startswith('train')}")
        assert status == 0, output
    assert Path("model/model.safetensors").exists()


def test_a_study_elsewhere_finds_its_data_grader_and_tools_in_worker_processes(turnlab, monkeypatch):
    Path("study.yaml").write_text(
        "question: q\nseeds: 1\nfactors: {context.native_tools: [false]}\nbase:\n"
        "  env: {name: dataset, data: sums.jsonl, test_tasks: 4, grader: 'mine:closeness', tools: 'mine:multiply'}\n"
        "  train: {updates: 1, batch_size: 4}\n  algo.group_size: 2\n"
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    status, output = turnlab("study=../study.yaml launcher=local launcher.workers=1")
    assert status == 0, output
    assert column(".", "status") == ["done"]


@pytest.mark.parametrize(
    ("row", "line", "said"),
    [
        ({"question": "Why?"}, "", 'line 2: there is no "prompt". env.prompt names one of question'),
        ({"prompt": "Why?"}, "", 'line 2: there is no "answer"'),
        ({"prompt": " ", "answer": "a"}, "", "not empty"),
        ({"prompt": "Why?", "answer": ""}, "", "the answer is ''"),
        ({"prompt": "Why?", "answer": "1/2"}, "env.grader=number", "a plain number, not '1/2'"),
        ({"prompt": [{"role": "assistant", "content": "a"}]}, "", "a user's message"),
        ({"prompt": "Why?", "answer": 48.0}, "", "Set env.grader=number"),
        (SUMS[1], "env.winning_reward=2", "has no effect"),
        (SUMS[1], "env.grader=numbers", "Did you mean 'number'?"),
        (SUMS[1], "env.grader=theirs:lone", "must take (reply, row)"),
        (SUMS[1], "env.tools=multiply", "as module:name"),
        (SUMS[1], "env.max_steps=3", "env.max_steps is 1"),
        (SUMS[1], "env.subset=main", "env.subset has no effect"),
        (SUMS[1], "env.test_tasks=3", "of 2 rows"),
        (SUMS[1], "context.native_tools=true", "has no effect"),
        (SUMS[1], "", "holds test tasks only"),
    ],
)
def test_bad_rows_and_settings_are_named(turnlab, row, line, said):
    status, output = turnlab(f"train env=dataset env.data={written('bad.jsonl', [SUMS[0], row])} {line}")
    assert status == 2 and said in output, output
