"""Tiny random models of published architectures, saved as their makers save them."""

import torch
import transformers

from toy_models import tokenizer_of, trl_template

TEXT = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "max_position_embeddings": 4096}
WINDOWED = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1, "linear_num_value_heads": 2}
HYBRID |= {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]}}
MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
TOWER = {"hidden_size": 64, "intermediate_size": 64}
QWEN_TOWER = TOWER | {"depth": 1, "num_heads": 1, "out_hidden_size": 128}
GEMMA_TOWER = TOWER | {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32, "patch_size": 2}
ARCHITECTURES = {  # the settings of the language model, and of any vision tower
    "qwen3": ({}, None),
    "qwen3_5": (HYBRID, QWEN_TOWER),
    "gemma3_text": (WINDOWED, None),
    "gemma3": (WINDOWED | {"initializer_range": 0.03}, GEMMA_TOWER),
    "gpt_oss": (WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2, "max_position_embeddings": 131072}, None),
    "qwen3_moe": (MIXTURE, None),
    "qwen3_5_moe": (HYBRID | MIXTURE | {"shared_expert_intermediate_size": 64}, QWEN_TOWER),
    "mixtral": ({"num_local_experts": 4}, None),
}
MIXTURES = ("gpt_oss", "qwen3_moe", "qwen3_5_moe", "mixtral")


def random_model(architecture, folder):
    tokenizer = tokenizer_of("byte_level", markers=["<|im_start|>", "<|im_end|>"], template=trl_template("qwen2_5"))
    own, tower = ARCHITECTURES[architecture]
    text = TEXT | own | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    config = transformers.AutoConfig.for_model(
        architecture, **({"text_config": text, "vision_config": tower} if tower else text)
    )
    torch.manual_seed(0)
    kind = transformers.AutoModelForImageTextToText if tower else transformers.AutoModelForCausalLM
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def disturb(policy):
    """Move every trained weight, as a large update would."""
    torch.manual_seed(1)
    for weights in policy.model.parameters():
        if weights.requires_grad:
            weights += (0.2 if policy.peft else 0.05) * torch.randn_like(weights)
    policy.version += 1
