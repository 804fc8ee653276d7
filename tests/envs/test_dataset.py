"""A data set as an environment."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from support import Saying, column, configured, documented, played_by, shown_in
from toy_models import CHATML_MARKERS, tokenizer_of, trl_template
from turnlab import End, InputError, tool_call
from turnlab.envs.adapters.dataset import graders, maths
from turnlab.plugins import usercode
from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.config import ContextConfig
from turnlab.rollout.rewards import assign_rewards
from turnlab.store.overlap import fingerprint_of
from turnlab.types import Action

FILES, COMMANDS = documented("tools.md", "Data sets")
SUMS = [{"prompt": f"What is {a} times 4?", "answer": str(4 * a)} for a in range(1, 41)]
FOR_TRL = """
def length(completions, answer, **others):
    return [len(each[0]["content"]) / len(a) or None for each, a in zip(completions, answer)]
def lone(reply): return 1
given = []
def keep(completions, completion_ids, log_metric, **others):
    given.append((completions, completion_ids))
    log_metric("kept", 2)
    return [1]
def truth(reply, row): return row["reward_model"]["ground_truth"] in reply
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
        (
            "number",
            "#### -45",
            ["-$45.", "\\boxed{-\\$45}", "$-45", "-€45", "#### -45\n#### Why: 2 steps", "\\boxed{-45 dollars}"],
            ["\\boxed{\\$45}"],
        ),
        (
            "number",
            "9 * 2 = <<9*2=18>>18\n#### 18",
            ["#### 18 for 9 eggs", "#### 1. Add\nIt is 18.", "\\boxed{18} in 2 days", "\\boxed{\\frac{36}{2}}"],
            ["18\n#### 19", "\\boxed{17, 18}", "\\boxed{19}, not 18", "#### 18/5"],
        ),
        ("number", "0.5", ["It is 1/2.", "So $\\dfrac{1}{2}$ of it"], ["1/3", "3/1/2", "2\\frac{1}{2}"]),
        ("number", "1e-07", ["0.0000001"], ["0", "0.0000002"]),
        (
            "boxed",
            "So $x = \\boxed{\\dfrac{3}{7}}$.",
            ["\\boxed{\\frac37}", "\\fbox{3/7}", "\\boxed {x = \\tfrac{3}{7}}"],
            ["\\boxed{\\frac{7}{3}}", "\\boxed{}", "\\boxed{0.43}"],
        ),
        ("boxed", "\\left( 2, -5 \\right)", ["\\boxed{(2,-5)}"], ["\\boxed{(-5, 2)}"]),
        ("boxed", "10,\\!000", ["$\\boxed 10000$", "\\boxed{10{,}000 \\text{ cm}}"], ["\\boxed{10}"]),
        ("boxed", "90^\\circ", ["\\boxed{90}"], ["\\boxed{9}"]),
        ("boxed", "\\text{east}", ["\\boxed{East}"], ["\\boxed{seat}"]),
        ("boxed", "east", ["\\boxed{\\text{east}}"], ["\\boxed{seat}"]),
        ("boxed", "52_8", ["\\boxed{52_{8}}"], ["\\boxed{52_9}"]),
        ("boxed", "\\frac{1}{2}", ["\\boxed{1} no, \\boxed{\\frac{1} {2}}."], ["\\frac{1}{2}", "\\boxed{\\frac{1}{2}"]),
    ],
)
def test_built_in_graders(grader, answer, right, wrong):
    grades = [graders.BUILT_IN[grader](reply, answer) for reply in right + wrong]
    assert grades == [True] * len(right) + [False] * len(wrong)


@pytest.mark.slow
def test_maths_is_graded_in_any_thread_and_a_reply_that_would_hang_it_loses():
    replies = ["9^{9^{9^{9^9}}} - 1", "\\sqrt{8}", "\\sqrt{7}"]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(maths.equal, replies, ["2\\sqrt{2}"] * 3)) == [False, True, False]


def in_verls_layout(name, count):
    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "reward_model": {"style": "rule", "ground_truth": row["answer"]},
            "extra_info": {"index": number},
        }
        for number, row in enumerate(SUMS[:count])
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), name)
    return name


@pytest.mark.parametrize(
    "keys", [{"answer": "reward_model.ground_truth", "grader": "number"}, {"grader": "theirs:truth"}]
)
def test_verls_layout_is_graded_and_passes_through_the_stages(turnlab, keys):
    config = dataset(in_verls_layout("verl.parquet", 3), **keys)
    assert [episode.success for episode in played_by(Saying("#### 8"), config, 1, 2, 3)] == [False, True, False]
    status, output = turnlab(
        "eval env=dataset env.data=verl.parquet " + " ".join(f"env.{k}={v}" for k, v in keys.items())
    )
    assert status == 0, output


def test_a_missing_answer_is_told_with_the_nested_columns():
    with pytest.raises(InputError, match=r"env.answer names one of .*reward_model\.ground_truth"):
        dataset(in_verls_layout("verl.parquet", 3))


@pytest.mark.parametrize(
    ("columns", "said"),
    [({"figure": {"bytes": b"\x89PNG", "path": None}}, '"figure" holds images'), ({"image": "a.png"}, '"image" holds')],
)
def test_images_are_refused_by_name(columns, said):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([SUMS[0] | columns]), "seen.parquet")
    with pytest.raises(InputError, match=said):
        dataset("seen.parquet")


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_csv_gives_the_tasks_that_jsonl_gives(delimiter, encoding):
    rows = [*SUMS, {"prompt": ' Say "it", or;\n\nnot', "answer": "007"}, {"prompt": "Sodium?", "answer": "NA"}]
    with Path("saved.csv").open("w", newline="", encoding=encoding) as file:
        lines = [["answer", "prompt ", ""], *([row["answer"], row["prompt"], ""] for row in rows), ["", "", ""]]
        csv.writer(file, delimiter=delimiter).writerows(lines)
    saved, clean = (dataset(name, test_tasks=5).env for name in ("saved.csv", written("clean.jsonl", rows)))
    assert list(map(saved.make_task, range(1, 43))) == list(map(clean.make_task, range(1, 43)))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prompt,answer\nA,1\nB,1,200\n", "line 3: .* 3 cells, and the header has 2"),
        ('prompt,answer\n"A,1\nB,2\n', "line 2: .*unexpected end"),
        ("prompt,answer\nA,48.0\n", "Set env.grader=number"),
        ("prompt,answer,answer\nA,1,2\n", 'two columns are named "answer"'),
        ("prompt,answer\n\"[{'role': 'user', 'content': 'A'}]\",1\n", "messages that was saved as text"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(text, said):
    Path("bad.csv").write_text(text)
    with pytest.raises(InputError, match=said):
        dataset("bad.csv")


def test_a_folder_of_splits_is_read_as_its_files_are():
    Path("folder").mkdir()
    Path("folder/test.csv").write_text("prompt,answer\nBond?,007\n")
    Path("folder/train.csv").write_text("prompt,answer\nBond?,007\nTwo?,2\n")
    config = dataset("folder")
    assert config.env.make_task(1).data["_row"]["answer"] == "007"
    assert (questions(config, "test"), questions(config, "train")) == (["Bond?"], ["Two?"])


def test_the_split_is_the_same_whichever_column_is_asked():
    written("both.jsonl", [row | {"other": f"Four times {number}?"} for number, row in enumerate(SUMS, 1)])
    one, other = (dataset("both.jsonl", test_tasks=10, prompt=name).env for name in ("prompt", "other"))
    assert all(one.make_task(seed).data == other.make_task(seed).data for seed in range(1, 41))
    assert not one.trains_on(other, range(1, 11))


def test_a_test_of_questions_that_were_trained_on_in_other_words_is_refused():
    written("both.jsonl", [row | {"other": f"{words} {row['prompt']}"} for row in SUMS for words in ("Say:", "Tell:")])
    one, other = (dataset("both.jsonl", test_tasks=10, prompt=name).env for name in ("prompt", "other"))
    assert not one.trains_on(other, range(1, 11))
    with pytest.raises(InputError, match=r"trained on as env\.prompt=other, and tested as prompt"):
        other.trains_on(one, range(1, 11))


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


def test_copies_of_a_question_are_one_task_whatever_their_ids():
    rows = [row | {"id": number} for number, row in enumerate(SUMS * 3)]
    config = dataset(written("copies.jsonl", rows), test_tasks=4)
    assert [len(questions(config, split)) for split in ("test", "train", "validation")] == [4, 33, 3]
    assert len({fingerprint_of(vars(config.env.make_task(seed))) for seed in range(1, 41)}) == 40
    assert dataset("copies.jsonl").eval.tasks == 40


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


class Thinking(Saying):
    def act(self, rollouts, temperature):
        said = super().act(rollouts, temperature)
        return [Action(each.text, tokens=[7, 8], reasoning="<think>Hm.</think>") for each in said]


def test_a_reward_function_for_trl_gets_reasoning_calls_and_ids():
    rows = [{"prompt": [{"role": "user", "content": "3 times 4?"}]}]
    config = dataset(written("chats.jsonl", rows), grader="theirs:keep", tools="mine:multiply")
    (episode,) = played_by(Thinking(tool_call("multiply", a=3, b=4), "12"), config, 1)
    call = {"type": "function", "function": {"name": "multiply", "arguments": {"a": 3, "b": 4}}}
    completion = [
        {"role": "assistant", "content": "<think>Hm.</think>", "tool_calls": [call]},
        {"role": "tool", "name": "multiply", "content": "12"},
        {"role": "assistant", "content": "<think>Hm.</think>12"},
    ]
    assert usercode.load("theirs:given") == [([completion], [[7, 8, 7, 8]])]
    assert episode.metrics["kept"] == 2


def test_with_tools_the_first_reply_without_a_call_is_graded():
    (episode,) = played_by(Saying(tool_call("multiply", a=3, b=4), "12"), dataset(tools="mine:multiply"), 3)
    assert shown_in(episode) == ["12", ""] and episode.success


def test_the_documented_commands_work(turnlab):
    small = "train.updates=1 train.batch_size=8 algo.group_size=4"
    for command in COMMANDS:
        status, output = turnlab(f"{command.partition(' policy=')[0]} {small * command.startswith('train')}")
        assert status == 0, output
    assert Path("model/model.safetensors").exists()


@pytest.mark.slow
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
        (SUMS[1], "env.test_tasks=3", "has 2 distinct questions"),
        ({"prompt": "Why?", "answer": "(45)"}, "env.grader=number", "a plain number, not '(45)'"),
        (SUMS[0] | {"answer": "5"}, "", "line 2: line 1 has the same prompt and another answer"),
        ({"prompt": "Why?", "answer": "2 + 2 = 4\n#### 4"}, "", "Set env.grader=number"),
        ({"prompt": "Why?", "answer": "So $\\boxed{4}$."}, "", "Set env.grader=boxed"),
        ({"prompt": "Why?", "answer": float("nan")}, "env.grader=boxed", "the answer is nan"),
        (SUMS[1], "reward.function=theirs:length", "Give it as env.grader"),
        (SUMS[1], "context.native_tools=true", "has no effect"),
        (SUMS[1], "", "holds test tasks only"),
    ],
)
def test_bad_rows_and_settings_are_named(turnlab, row, line, said):
    status, output = turnlab(f"train env=dataset env.data={written('bad.jsonl', [SUMS[0], row])} {line}")
    assert status == 2 and said in output, output
