"""A new small Llama and its tokenizer, for `pretrain`."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

MARKERS = ["<|pad|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
CONTEXT = 4096  # 24 turns of the Z-machine's text fit
HEAD_SIZE = 24


def new_tokenizer(texts: Iterable[str], size: int) -> Any:
    """Byte-level BPE: words that `texts` lacks fall back to single bytes, so any text can be written."""
    bpe = Tokenizer(models.BPE(byte_fallback=True))
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=MARKERS, initial_alphabet=alphabet)
    bpe.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        pad_token=MARKERS[0],
        eos_token=MARKERS[1],
        extra_special_tokens=MARKERS[2:],
        chat_template=TEMPLATE,
        model_max_length=CONTEXT,
    )


def new_model(tokenizer: Any, heads: int, layers: int) -> Any:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=heads * HEAD_SIZE,
        intermediate_size=heads * HEAD_SIZE * 8 // 3,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        max_position_embeddings=CONTEXT,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return LlamaForCausalLM(config)
