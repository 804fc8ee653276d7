"""Tokenizers of both families, and models whose replies are known beforehand."""

import re
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import torch
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from turnlab.policies.config import ContextConfig, PolicyConfig
from turnlab.policies.language import LanguagePolicy
from turnlab.types import Episode, Observation, Rollout, Step, Task, Turn, rng_for

FAMILIES = ("byte_level", "sentencepiece")
TRL_TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHATML_MARKERS = ("<|im_start|>", "<|im_end|>")
TAGGED = (  # its stop text is no token
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}[end]{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
WIDTH = 32


def trl_template(name):
    return (TRL_TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


def tokenizer_of(family, words=(), markers=(), template=None, prepend="first"):
    """Each of `words` is one token. A marker is special, unless it is given as an `AddedToken`."""
    if family == "byte_level":
        splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet, decoder = sorted(splitter.alphabet()), decoders.ByteLevel()
        words = [splitter.pre_tokenize_str(word)[0][0] for word in words]
    else:
        splitter = pre_tokenizers.Metaspace(prepend_scheme=prepend, split=False)
        alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *map(chr, range(33, 127))]
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
        decoder, words = decoders.Sequence(steps), [word.replace(" ", "▁") for word in words]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    vocabulary = {token: index for index, token in enumerate([*alphabet, *map("".join, merges)])}
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.pre_tokenizer, backend.decoder = splitter, decoder
    backend.add_tokens(
        [AddedToken(each, special=True) if isinstance(each, str) else each for each in ("<s>", "</s>", *markers)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def continuing(tokenizer, text):
    """The ids of a text that follows another, and so gets no space before it."""
    start = tokenizer.encode("\x01", add_special_tokens=False)
    return tokenizer.encode("\x01" + text, add_special_tokens=False)[len(start) :]


def model_saying(tokenizer, *chain):
    """Its layer is all zeros, so each token of `chain` is followed by the next, whatever came before."""
    size = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), **size, bos_token_id=None, eos_token_id=tokenizer.eos_token_id
    )
    model = transformers.LlamaForCausalLM(config)
    ids = [token for text in chain for (token,) in [continuing(tokenizer, text)]]
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.fill_(float("norm" in name))
        model.model.embed_tokens.weight[:, 0] = 1
        for state, (token, following) in enumerate(pairwise(ids), 1):
            model.model.embed_tokens.weight[token] = torch.eye(WIDTH)[state]
            model.lm_head.weight[following, state] = 6
    return model


def policy_saying(tokenizer, *chain, **settings):
    return LanguagePolicy(model_saying(tokenizer, *chain), tokenizer, PolicyConfig(**settings), ContextConfig())


def saved(folder, tokenizer, *chain):
    model_saying(tokenizer, *chain).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def play(policy, turns=1):
    """Its greedy actions."""
    rollout = Rollout(Episode(Task("", "Pass.")), None, rng_for(0), Observation("A gate."))
    for _ in range(turns):
        (action,) = policy.act([rollout], 0)
        rollout.episode.turns.append(Turn(rollout.observation, action, Step(rollout.observation)))
    return [turn.action for turn in rollout.episode.turns]


def quick_learner(folder, template, markers, texts):
    """A small random Llama with this chat template. Its tokens span whole passages of `texts`, so prompts are short."""
    backend = Tokenizer(models.BPE())
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    # As in published tokenizers, no token joins the end of a prompt to the start of a reply.
    apart = pre_tokenizers.Split(Regex(r"\d|\Aassistant|\A\n\n"), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([apart, splitter])
    backend.decoder = decoders.ByteLevel()
    between = (part for text in texts for part in re.split("|".join(map(re.escape, markers)), text))
    trainer = trainers.BpeTrainer(vocab_size=800, initial_alphabet=splitter.alphabet(), show_progress=False)
    backend.train_from_iterator(between, trainer)
    backend.add_tokens([AddedToken(each, special=each.startswith("<|")) for each in markers])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    ends = tokenizer.convert_tokens_to_ids(["</s>", *{"<|call|>"}.intersection(markers)])
    size = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **size, bos_token_id=None, eos_token_id=ends)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
