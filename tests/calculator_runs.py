"""The calculator of docs/tools.md, and small models that have learnt to call it in a published template's form."""

import re
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from support import documented
from toy_models import quick_learner, tokenizer_of, trl_template
from turnlab.tool_calls import read_calls

SOURCE = documented("tools.md")[0]["calculator.py"]
SETTINGS = {"env": "calculator:Calculator", "env.largest": 4, "policy.max_new_tokens": 48}
NAMES = {}
exec(SOURCE.partition("@dataclass")[0], NAMES)


def conversation(question, *exchanges):
    """In OpenAI's form, from replies and what answered each."""
    messages = [{"role": "system", "content": re.search('instructions = "(.*)"', SOURCE)[1]}]
    messages.append({"role": "user", "content": question})
    for reply, result in exchanges:
        ((name, arguments),) = read_calls(reply)[1]
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": result}]
    return messages


def by_the_template(tokenizer, messages, **options):
    with patch("transformers.utils.chat_template_utils.datetime", SimpleNamespace(now=lambda: datetime(2024, 7, 26))):
        return tokenizer.apply_chat_template(messages, tools=[NAMES["multiply"]], add_generation_prompt=True, **options)


def trained_with(name, turnlab):
    """The folder of its weights, after a warm start and RL by the command line."""
    Path("calculator.py").write_text(SOURCE)
    template = trl_template(name)
    markers = sorted(set(re.findall(r"<\|\w+\|>|</?tool_call>", template)))
    messages = conversation("What is 2 times 3?", (NAMES["tool_call"]("multiply", a=2, b=3), "6"))
    example = by_the_template(tokenizer_of("byte_level", template=template), messages, tokenize=False)
    base = quick_learner(Path("base"), template, markers, [example] * 2)
    words = " ".join(f"{key}={value}" for key, value in SETTINGS.items())
    words += " sft.demos=64 sft.epochs=14 sft.lr=5e-3 sft.batch_size=8 algo=grpo algo.temperature=1 algo.group_size=4"
    words += " train.updates=2 train.batch_size=16 train.tasks=8 train.validation_tasks=0 eval.tasks=16"
    status, output = turnlab(f"train {words} policy={base} context.native_tools=true")
    assert status == 0, output
    return Path("model")
