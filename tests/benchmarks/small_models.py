"""Small models of today's architectures, with `tiny`'s width and tokenizer. As a process, it trains and saves one."""

import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from support import rollouts
from turnlab.config.resolving import resolve
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.loading import read_tokenizer
from turnlab.policies.model.weights import TINY
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.recipes.tiny.config import RANDOM_ACTION_SHARE
from turnlab.recipes.tiny.pretrain import imitate

SIZES = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 4, "head_dim": 24, "vocab_size": 1522}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096}
SIZES |= {"tie_word_embeddings": True, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
OWN = {
    "gemma3_text": {  # the window is gpt-oss's, and a little over half of an episode
        "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
        "sliding_window": 128,
        "query_pre_attn_scalar": 24,
    },
    "qwen3_5_text": {
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 24,
        "linear_value_head_dim": 24,
        "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.25, "mrope_section": [1, 1, 1]},
    },
}


def trained(architecture):
    """It imitates a careless expert on other games than those of the race, as the first stage of `tiny` does."""
    config = resolve({})
    tasks = [config.env.make_task(seed) for seed in config.env.seeds("pretrain", 600)]
    episodes = rollouts(ScriptedPolicy(RANDOM_ACTION_SHARE["careless"]), config, tasks, members=4)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **SIZES, **OWN[architecture]))
    policy = LanguagePolicy(model, read_tokenizer(TINY), config.policy, config.context)
    mixture, steps = [([episode.chat() for episode in episodes], 1)], {"updates": 400, "lr": 3e-3, "batch_size": 8}
    imitate(policy, mixture, **steps, seed=0, novice=False, on_update=lambda *_: None)
    return policy


if __name__ == "__main__":
    trained(sys.argv[1]).save(Path(sys.argv[2]))
