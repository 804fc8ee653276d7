"""Loads and saves a transformers model, and refuses a folder whose weights do not match its config."""

import copy
import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import AutoTokenizer, GenerationConfig

from turnlab.errors import InputError, listed
from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.chat.stopping import Stopping

# What torch.compile, DDP, FSDP and activation checkpointing leave in the names of a model that was saved inside them.
WRAPPERS = re.compile(r"^(?:module\.|_orig_mod\.)+|(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# The weights that a policy may leave out: vision and audio towers, extra heads, and buffers that are computed anew.
OPTIONAL_WEIGHTS = re.compile(
    r"vision|visual|audio|multi_modal|mtp|v_head|value_head|^score\.|inv_freq|masked_bias|\.attn\.bias"
)
GENERATION_CONFIG = "generation_config.json"


def read_model(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """Load a model, and fail if any weight is missing or misshapen, which transformers would fill in at random."""
    renaming = _without_wrappers(_weight_names(folder))
    try:
        model, report = kind.from_pretrained(
            folder,
            dtype=dtype,
            key_mapping=renaming or None,
            generation_config=_fallback_generation_config(folder),
            ignore_mismatched_sizes=True,  # they are refused below, by name
            output_loading_info=True,
        )
    except OSError as error:  # such as a shard that is not there
        raise InputError(f"the model in {folder} does not load: {error}") from error
    if missing := report["missing_keys"]:
        unused = listed(sorted(report["unexpected_keys"]), 3)
        raise InputError(
            f"{folder} lacks weights that its config.json calls for, which would be initialised at random: "
            f"{listed(sorted(missing), 3)}." + (f" It holds others that fit nowhere: {unused}." if unused else "")
        )
    if mismatched := report["mismatched_keys"]:
        shapes = [f"{name} is {list(found)} and not {list(wanted)}" for name, found, wanted in mismatched]
        raise InputError(f"the weights in {folder} do not fit its config.json: {listed(sorted(shapes), 3)}.")
    if surplus := [name for name in report["unexpected_keys"] if not OPTIONAL_WEIGHTS.search(name)]:
        raise InputError(
            f"{folder} holds weights that its config.json has no place for, so the model would not be the one that "
            f"was saved: {listed(sorted(surplus), 3)}. Correct config.json, or save the model without them."
        )
    if model.config.output_attentions:  # nothing reads them, and transformers would refuse to save that with SDPA
        model.config.output_attentions = False
    if renaming:  # or saving would put the wrappers' names back
        conversions = model._weight_conversions
        model._weight_conversions = [each for each in conversions if each.source_patterns[0] not in renaming]
    return model


def read_tokenizer(folder: Path) -> Any:
    try:
        return AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"the tokenizer in {folder} does not load: {' '.join(str(error).split())}") from error


def _weight_names(folder: Path) -> list[str]:
    names: list[str] = []
    for path in sorted(folder.glob("model*.safetensors")):
        try:
            with safe_open(path, "pt") as file:
                names += file.keys()
        except SafetensorError as error:
            raise InputError(f"{path} is damaged or cut short: {error}") from error
    return names


def _without_wrappers(names: list[str]) -> dict[str, str]:
    """Return a `key_mapping` for transformers that strips `WRAPPERS` from these weight names, longest first."""
    beginnings = {name[: found[-1].end()] for name in names if (found := list(WRAPPERS.finditer(name)))}
    longest_first = sorted(beginnings, key=len, reverse=True)
    return {f"^{re.escape(beginning)}": WRAPPERS.sub("", beginning) for beginning in longest_first}


def _fallback_generation_config(folder: Path) -> Any:
    """Return a config with only the file's special tokens, if transformers would refuse its other settings."""
    if not (path := folder / GENERATION_CONFIG).exists():
        return None
    try:
        settings = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path}, which names the model's stop tokens, is not JSON: {error}") from error
    try:
        GenerationConfig.from_dict(dict(settings))
    except ValueError:
        return GenerationConfig(**{name: settings.get(name) for name in ("bos_token_id", "eos_token_id")})
    return None


def require_plain_names(folder: Path) -> None:
    """Fail if a folder's weight names hold any of `WRAPPERS`, since vLLM reads the files itself."""
    if wrapped := [name for name in _weight_names(folder) if WRAPPERS.search(name)]:
        raise InputError(
            f"vLLM cannot read {folder}, whose weights were saved inside a wrapper such as torch.compile, DDP or FSDP, "
            f"and have names such as {wrapped[0]}. Save the model without its wrapper, or use sampler=transformers."
        )


def require_template_embeddings(model: Any, chat_format: ChatFormat) -> None:
    """Fail if the chat template writes a token that was added to the tokenizer and not to the model."""
    chat = [{"role": role, "content": "a"} for role in ("system", "user", "assistant", "user", "assistant")]
    *_, action = chat_format.actions(chat)
    rows = model.get_input_embeddings().weight.shape[0]
    if (highest := max(*action.context, *action.tokens)) >= rows:
        raise InputError(
            f"the model's chat template writes {chat_format.encoder.decode([highest])!r}, token {highest}, "
            f"and the model has embeddings for only {rows} tokens. Resize them to fit the tokenizer."
        )


def end_tokens(model: Any) -> list[int]:
    endings = model.generation_config.eos_token_id
    return [token for token in (endings if isinstance(endings, list) else [endings]) if token is not None]


def save_model(model: Any, folder: Path, weights: dict[str, torch.Tensor] | None, stopping: Stopping) -> None:
    """Save a model with its stop tokens and text in the generation config, so `generate` stops where turnlab does."""
    published = model.generation_config
    saved = copy.deepcopy(published)
    if stopping.tokens != set(known := end_tokens(model)):
        saved.eos_token_id = sorted(stopping.tokens, key=lambda token: (token not in known, token))
    if stopping.split_text:
        saved.stop_strings = [stopping.split_text.text]
    # A config may load and yet be refused by save_pretrained, as is one with a temperature and no do_sample.
    model.generation_config = GenerationConfig()
    model.should_save_on_this_rank = bool  # the caller has chosen who writes; transformers would let only rank 0
    try:
        model.save_pretrained(folder, state_dict=weights)
    finally:
        model.generation_config = published
        del model.should_save_on_this_rank
    saved.to_json_file(folder / GENERATION_CONFIG, use_diff=True, keys_to_pop=["compile_config"])
