"""Vision-language policies, on small random models of two architectures."""

import io
import json
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from support import Custom, actions_of, configured, offline_page, rollouts, slow
from turnlab.policies.chat.window import windowed
from turnlab.policies.config import ContextConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.weights import TINY
from turnlab.store.files import read_lines
from turnlab.types import Observation, Step, Task

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{% for part in m.content %}{{ part.text or '' if part.type == 'text' else "
    "'<image>' }}{% endfor %}{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}<|assistant|>"
)


def save_model(kind, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    tokenizer.add_tokens(["<image>", "<fake_token_around_image>", "<global-img>"], special_tokens=True)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape = {
        "text_config": {"model_type": "llama", "vocab_size": len(tokenizer) + 8, "pad_token_id": 0, **sizes},
        "vision_config": {"image_size": 32, "patch_size": 8, **sizes},
        "image_token_id": tokenizer.convert_tokens_to_ids("<image>"),
    }
    if kind == "idefics3":
        edge = {"longest_edge": 32}
        images = transformers.Idefics3ImageProcessorPil(size=edge, max_image_size=edge, do_image_splitting=False)
        processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
        config = transformers.Idefics3Config(**shape, scale_factor=2, pad_token_id=0)
    else:
        images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
        processor = transformers.LlavaProcessor(
            images, tokenizer, 8, "default", TEMPLATE, num_additional_image_tokens=1
        )
        config = transformers.LlavaConfig(**shape)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = list(range(1, len(tokenizer) - 8, 3))  # so random replies stop soon
    for part in (model, processor):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=["idefics3", "llava"])
def folder(request, tmp_path_factory):
    return save_model(request.param, tmp_path_factory.mktemp(request.param))


class Slides:
    def reset(self, task):
        self.shade = int(task.id)
        return self.step("").observation

    def step(self, action):
        self.shade += 70
        Image.new("RGB", (40, 50), (self.shade % 256, 9, 200)).save(png := io.BytesIO(), "PNG")
        return Step(Observation("an <image> here", (png.getvalue(),), feedback="ok " * (self.shade % 3)))


def played(folder, **settings):
    config = configured(policy__vision=True, **settings)
    config.env, policy = Custom(make=Slides, max_steps=3), LanguagePolicy.load(folder, config.policy, config.context)
    return policy, rollouts(policy, config, [Task("1", "Look."), Task("2", "Look again, and longer.")], members=2)


@pytest.mark.parametrize("k", [slow(1), 2, slow(None)])
@torch.no_grad()
def test_placeholders_match_the_images_that_a_context_keeps(folder, k):  # T13, T4
    policy, episodes = played(folder, context__k=k)
    actions, (placeholder, processor) = actions_of(episodes), (policy.vision.placeholder, policy.vision.processor)
    assert [len(action.images) for action in actions[:3]] == [min(turn, k or 3) for turn in (1, 2, 3)]
    each = actions[0].context.count(placeholder)
    assert [action.context.count(placeholder) for action in actions] == [each * len(a.images) for a in actions]

    sampled = torch.tensor([score for action in actions for score in action.logprobs])
    torch.testing.assert_close(policy.logprobs(actions, 0.7)[0], sampled, atol=1e-4, rtol=0)
    last = episodes[0].turns[-1].action  # alone, on the processor's own tensors for the last k pictures
    pictures = [Image.open(io.BytesIO(turn.observation.images[0])) for turn in episodes[0].turns[-(k or 3) :]]
    pixels = processor.image_processor([pictures], return_tensors="pt")["pixel_values"]
    for scale, matches in ((1, True), (-1, False)):
        logits = policy.model(input_ids=torch.tensor([last.context]), pixel_values=scale * pixels).logits[0, -1]
        assert (abs((logits / 0.7).log_softmax(-1)[last.tokens[0]] - last.logprobs[0]) < 1e-5) == matches


@torch.no_grad()
def test_a_placeholder_is_never_sampled(folder):  # T13
    policy, episodes = played(folder)
    for model in (policy.model, policy.reference().model):
        model.get_output_embeddings().weight[policy.vision.placeholder] = 100
        logits = model(input_ids=torch.tensor([episodes[0].turns[0].action.context[:2]])).logits
        assert not logits.softmax(-1)[..., policy.vision.placeholder].any()


def test_the_window_keeps_feedback_and_each_part_can_be_dropped():
    chat = [
        {"role": "system", "content": "goal"},
        {"role": "user", "content": "one", "images": ["A"], "feedback": "first"},
        {"role": "assistant", "content": "hm</think>click", "points": [(1, 2)]},
        {"role": "user", "content": "two", "images": ["B"], "feedback": "second"},
    ]

    def shown(**settings):
        return [(each["content"], *each.get("images", [])) for each in windowed(chat, ContextConfig(**settings))[1:]]

    assert shown() == [("first\none", "A"), ("hm</think>click",), ("second\ntwo", "B")]
    assert shown(k=1, actions=False) == [("first",), ("hm</think>...",), ("second\ntwo", "B")]
    assert shown(k=1, actions=False, reasoning=False, feedback=False) == [("...",), ("...",), ("two", "B")]


@pytest.mark.slow
def test_a_study_in_the_browser_from_pretraining_to_report(turnlab):
    line = (
        "pretrain env=miniwob env.task=click-test env.observe=screenshot env.syntax=short env.grid=20 env.max_steps=1"
    )
    line += " env.pages=2 pretrain.tasks=4 pretrain.updates=3 pretrain.habit_updates=0 pretrain.batch_size=2"
    assert turnlab(f"{line} out=base")[0] == 0
    Path("base/model").rename("eyes")
    Path("s.yaml").write_text("""
        question: Can it see?
        base:
          env: {name: miniwob, task: click-test+focus-text, observe: screenshot, syntax: short, max_steps: 2, pages: 4}
          env.max_cut_off: 1  # the model is hardly trained
          policy: eyes
          context.k: 1
          sft: {demos: 8, lr: 1e-3}
          algo: {name: mm_grpo, group_size: 2}
          train: {updates: 1, batch_size: 4, tasks: 2, validation_tasks: 0}
          eval.tasks: 2
        seeds: 1
    """)
    assert "reads only text" in turnlab("study=s.yaml policy=tiny")[1]
    status, output = turnlab("study=s.yaml")
    assert status == 0, output
    (sft,), (rl,) = (Path("results/runs").glob(f"{kind}-*") for kind in ("sft", "rl"))
    assert json.loads((sft / "done.json").read_text())["demonstrations"] == 8
    assert read_lines(rl / "metrics.jsonl")[1]["mismatch"] < 1e-4
    before, after = (transformers.AutoModelForImageTextToText.from_pretrained(f) for f in ("eyes", sft / "model"))
    assert not torch.equal(*(next(each.model.vision_model.parameters()) for each in (before, after)))
    with sync_playwright() as playwright, offline_page(playwright, Path("reports/s/cpu/index.html"), 1280) as page:
        for split in ("training", "test set: test"):
            page.select_option("#viewer-split", split)
            expect(page.locator("article img").first).not_to_have_js_property("naturalWidth", 0)


def test_with_vllm_an_adapter_leaves_the_vision_tower_alone(folder, tmp_path):
    config, covered = configured(policy__vision=True, policy__lora_rank=2), {}
    for sampler in ("transformers", "vllm"):
        policy = LanguagePolicy.load(folder, config.policy, config.context)
        if sampler == "vllm":
            policy.use_vllm(config.sampler)  # which starts nothing yet
        policy.ready_to_train(0)
        covered[sampler] = {name for name, weights in policy.model.named_parameters() if weights.requires_grad}
    of_text = {name for name in covered["transformers"] if "text_model" in name or "language_model" in name}
    assert covered["vllm"] == of_text < covered["transformers"]
