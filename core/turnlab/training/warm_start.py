"""Supervised fine-tuning through TRL, on the same token layout that RL will sample with."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.out_of_memory import short_of_memory
from turnlab.policies.sequences import TokenSequence
from turnlab.runtime.world import ALONE, World
from turnlab.training.config import SFTConfig
from turnlab.training.sft_trainer import train
from turnlab.training.stop_token import choose_stop_token, warn_if_markers_untrained, warn_if_stop_unlikely
from turnlab.types import Chat, is_learnt


def warm_start(
    policy: LanguagePolicy,
    chats: Sequence[Chat],
    config: SFTConfig,
    seed: int,
    world: World = ALONE,
    keys: str = "sft",
    checkpointing: tuple[Path, float] | None = None,
) -> float:
    """Train `policy` in place on the assistant's messages, and return the mean loss.

    `keys` is the config section that errors name. `checkpointing` is the checkpoint's file and seconds between saves.
    """
    _check_replies(policy, chats)
    sequences = _tokenised(policy, chats)
    if choose_stop_token(policy, sequences):
        sequences = _tokenised(policy, chats)
    warn_if_markers_untrained(policy, sequences)

    used_cache = getattr(policy.model.config, "use_cache", True)
    adapter = "policy.lora_rank" if keys == "sft" else f"{keys}.lora_rank"
    remedy = f"Lower policy.batch_tokens, or set policy.gradient_checkpointing, {adapter} or train.parallel=fsdp"
    with tempfile.TemporaryDirectory() as scratch, short_of_memory("in supervised training", remedy):
        loss = train(policy, sequences, config, seed, world, scratch, checkpointing)
    policy.model.eval().config.use_cache = used_cache  # the trainer turns it off, and it would be saved so
    if not math.isfinite(loss) or not all(weights.isfinite().all() for weights in policy.model.parameters()):
        trained = "the warm start" if keys == "sft" else "the judge's training"
        raise RuntimeError(f"{trained} diverged: its loss or weights are not finite. Lower {keys}.lr.")
    if keys == "sft":  # a judge need not stop, since only the first word of its reply is read
        warn_if_stop_unlikely(policy, sequences)
    return loss


def _tokenised(policy: LanguagePolicy, chats: Sequence[Chat]) -> list[TokenSequence]:
    sequences = []
    for number, chat in enumerate(chats, 1):
        for sequence in policy.sequences(chat):
            if len(sequence.ids) > policy.limit:
                raise InputError(
                    f"demonstration {number} has {len(sequence.ids)} tokens, but the model's context holds "
                    f"{policy.limit}. Shorten it, or set context.k."
                )
            sequences.append(sequence)
    return sequences


def _check_replies(policy: LanguagePolicy, chats: Sequence[Chat]) -> None:
    """Refuse, or warn of, a demonstrated reply that the model could not write in a rollout."""
    layout = policy.format
    for chat in chats:
        for reply in (message["content"] for message in chat if is_learnt(message)):
            if layout.replies.closed and layout.replies.read(reply)[0]:
                if layout.config.thinking is None:
                    raise InputError(
                        "the demonstrations hold reasoning, and the model's chat template turns that off. Set "
                        "context.thinking=true."
                    )
                warn_in_report(
                    "reasoning_with_thinking_off",
                    "the demonstrations hold reasoning, and context.thinking=false closes the reasoning block in the "
                    "prompt, so the model learns to reason outside it. Unset that key, or take the reasoning out.",
                )
            if layout.stopping.marker is None and layout.stopping.text in reply:
                raise InputError(
                    f"a demonstrated reply holds {layout.stopping.text!r}, at which this model's replies end, so in "
                    "a rollout it would be cut there. Use a model whose chat template has a stop token."
                )
