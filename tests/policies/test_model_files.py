import json
from importlib.util import find_spec

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from toy_models import CHATML, CHATML_MARKERS, play, saved, tokenizer_of
from turnlab.errors import InputError
from turnlab.policies.chat.images import load_processor
from turnlab.policies.config import ContextConfig, PolicyConfig, SamplerConfig
from turnlab.policies.language import LanguagePolicy


@pytest.fixture
def folder(tmp_path):
    tokenizer = tokenizer_of("byte_level", ["go"], CHATML_MARKERS, CHATML)
    return saved(tmp_path / "model", tokenizer, "\n", "go", "<|im_end|>")


def load(folder):
    return LanguagePolicy.load(folder, PolicyConfig(), ContextConfig())


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace("layers.0.", "layers.0._checkpoint_wrapped_module."),
    ],
)
def test_weights_saved_inside_a_wrapper_are_loaded_and_saved_without_it(folder, tmp_path, wrapped):
    plain = load_file(folder / "model.safetensors")
    rewrite(folder, lambda weights: {wrapped(name): value for name, value in weights.items()})
    policy = load(folder)
    assert play(policy)[0].text == "go"
    policy.save(tmp_path / "again")
    torch.testing.assert_close(load_file(tmp_path / "again" / "model.safetensors"), plain)
    with pytest.raises(InputError, match="vLLM cannot read"):
        policy.use_vllm(SamplerConfig())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda all: {name: all[name] for name in all if "lm_head" not in name}, r"at random: lm_head\.weight\.$"),
        (lambda all: {f"actor.{name}": all[name] for name in all}, r"fit nowhere: actor\.lm_head\.weight"),
        (lambda all: all | {"model.norm.weight": torch.ones(3)}, r"model\.norm\.weight is \[3\] and not \[32\]"),
    ],
)
def test_no_model_runs_on_weights_that_its_files_did_not_give(folder, change, cause):
    rewrite(folder, change)
    with pytest.raises(InputError, match=cause):
        load(folder)


def test_weights_that_the_model_has_no_place_for_are_refused(folder):
    rewrite(folder, lambda weights: weights | {"model.layers.1.mlp.up_proj.weight": torch.ones(3)})
    with pytest.raises(InputError, match=r"no place for.*model\.layers\.1\.mlp\.up_proj\.weight"):
        load(folder)


def test_a_marker_with_no_embedding_is_refused(folder):
    tokenizer_of("byte_level", ["go"], [*CHATML_MARKERS, "<|new|>"], CHATML + "<|new|>").save_pretrained(folder)
    with pytest.raises(InputError, match=r"writes '<\|new\|>'"):
        load(folder)


@pytest.mark.parametrize(
    "settings", [{"temperature": 0.7, "top_p": 0.8}, {"length_penalty": 2.0}, {"num_return_sequences": 2}]
)
def test_no_generation_setting_keeps_a_model_from_being_saved(folder, tmp_path, settings):
    (folder / "generation_config.json").write_text(json.dumps(settings | {"eos_token_id": 7}))
    policy = load(folder)
    policy.model.generation_config.pad_token_id = 0  # as a trainer does, after which transformers is strict
    policy.save(tmp_path / "again")
    again = transformers.GenerationConfig.from_pretrained(tmp_path / "again")
    assert again.eos_token_id == [7, *policy.format.tokenizer.convert_tokens_to_ids(["</s>", "<|im_end|>"])]
    assert again.temperature == settings.get("temperature")


def test_a_config_that_asks_for_attentions_is_saved(folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"output_attentions": True}))
    load(folder).save(tmp_path / "again")
    assert play(load(tmp_path / "again"))[0].text == "go"


def test_a_missing_tokenizer_is_named(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="tokenizer"):
        load(folder)


def test_a_processor_that_needs_torchvision_names_the_extra(folder):
    transformers.Qwen3VLConfig().save_pretrained(folder)
    classes = {"processor_class": "Qwen3VLProcessor", "image_processor_type": "Qwen2VLImageProcessorFast"}
    (folder / "preprocessor_config.json").write_text(json.dumps(classes))
    if find_spec("torchvision"):
        assert type(load_processor(folder)).__name__ == "Qwen3VLProcessor"
    else:
        with pytest.raises(InputError, match=r"uses torchvision.*turnlab\[vision\]"):
            load_processor(folder)
