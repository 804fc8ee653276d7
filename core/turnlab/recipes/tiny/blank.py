"""Makes an untrained small Llama, or an Idefics3 around one, and trains its tokenizer."""

from collections.abc import Iterable
from typing import Any

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from turnlab.policies.chat.images import Vision
from turnlab.recipes.tiny.config import CONTEXT, small_llama

MARKERS = ["<|pad|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
IMAGE_MARKERS = ["<image>", "<fake_token_around_image>", "<global-img>"]
IMAGE_SIDE, PATCH = 96, 12  # pixels; four patches make one of an image's 16 tokens


def new_tokenizer(texts: Iterable[str], size: int) -> Any:
    """Train a byte-level BPE tokenizer. Words that `texts` lacks become single bytes, so it can write any text."""
    bpe = Tokenizer(models.BPE(byte_fallback=True))
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        pad_token=MARKERS[0],
        eos_token=MARKERS[1],
        extra_special_tokens=MARKERS[2:],
        chat_template=TEMPLATE,
        model_max_length=CONTEXT,
    )


def _llama(tokenizer: Any, heads: int, layers: int) -> Any:
    shape = small_llama(heads, layers, len(tokenizer))
    return LlamaConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        max_position_embeddings=shape.context,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )


def new_model(tokenizer: Any, heads: int, layers: int) -> Any:
    return LlamaForCausalLM(_llama(tokenizer, heads, layers))


def new_vision_model(tokenizer: Any, heads: int, layers: int) -> Any:
    """Make an Idefics3. The white of pages is scaled to nearly zero, since it takes exact zeros for padding."""
    tokenizer.add_tokens(IMAGE_MARKERS, special_tokens=True)
    text, edge = _llama(tokenizer, heads, layers), {"longest_edge": IMAGE_SIDE}
    sizes = {name: getattr(text, name) for name in ("hidden_size", "intermediate_size", "num_attention_heads")}
    config = transformers.Idefics3Config(
        text_config=text.to_dict(),
        vision_config={**sizes, "num_hidden_layers": 2, "image_size": IMAGE_SIDE, "patch_size": PATCH},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids(IMAGE_MARKERS[0]),
        pad_token_id=tokenizer.pad_token_id,
    )
    pixels = {"image_mean": [0.98] * 3, "image_std": [0.5] * 3, "do_image_splitting": False, "do_resize": False}
    images = transformers.Idefics3ImageProcessorPil(size=edge, max_image_size=edge, **pixels)
    parts = "{% for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    processor = transformers.Idefics3Processor(
        images,
        tokenizer,
        image_seq_len=(IMAGE_SIDE // PATCH // 2) ** 2,
        chat_template=TEMPLATE.replace("{{ m.content }}", parts),
    )
    model = transformers.Idefics3ForConditionalGeneration(config)
    model.vision = Vision(model, processor, None)
    return model
