"""Sees to it that a warm start leaves a model that can end its replies.

A base model such as Qwen's has a chat template whose stop token it was never trained to write. Its row in the head is
then like those of all unused tokens. LoRA leaves the head alone, so it can never tell them apart.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.forward import at_targets
from turnlab.policies.sequences import TokenSequence

SAMPLED = 8  # sequences, on which the model is asked how it would end a reply
UNLIKELY = 0.1
ALIKE = 0.1  # the distance between two rows of the head, as a share of a trained row's length
PREFERRED = 100  # times as likely
ROWS_AT_ONCE = 4096


def choose_stop_token(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> bool:
    """Under LoRA, have demonstrations end with a stop token that it can learn. Returns whether that is another one."""
    layout, own = policy.format, policy.format.stopping.marker
    if not policy.peft or own is None:
        return False
    chances = _chances_at_ends(policy, sequences)
    if chances[own] >= UNLIKELY:
        return False
    markers = {token: text for text, token in layout.encoder.markers.items() if token in layout.stops}
    stops = [token for token in markers if token < len(chances)]
    # Tuning for chat may have moved a row only a little, and yet enough for the model to tell it from its twin.
    twins = _twins(policy, stops)
    untrained = {token for token, twin in twins.items() if chances[token] <= PREFERRED * chances[twin]}
    others = [token for token in stops if token != own and token not in untrained]
    best = max(others, key=lambda token: float(chances[token]), default=None)
    if best is not None and (own in untrained or chances[best] > PREFERRED * chances[own]):
        layout.written_stop = markers[best]
        return True
    if own in untrained:
        raise InputError(
            f"under LoRA this model cannot learn its stop token {markers[own]}, whose row in the head is like an "
            "unused token's. Train without policy.lora_rank, or start from a model that was tuned for chat."
        )
    return False


def flag_markers_out_of_reach(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> None:
    """The same can befall any other marker in a reply, such as <think>, and nothing can stand in for that."""
    if not policy.peft:
        return
    written = {sequence.ids[target] for sequence in sequences for target in sequence.targets} - policy.format.stops
    markers = {token: text for text, token in policy.format.encoder.markers.items() if token in written}
    if markers and (twins := _twins(policy, list(markers))):
        warn_in_report(
            "untrained_markers",
            f"the demonstrations hold {', '.join(markers[token] for token in twins)}, which this model's head can "
            "hardly tell from unused tokens, and LoRA leaves the head alone. Train without policy.lora_rank.",
        )


def flag_if_it_does_not_stop(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> None:
    chances = _chances_at_ends(policy, sequences)
    ends = policy.format.stops | {sequence.ids[-1] for sequence in sequences}
    if (chance := float(chances[[token for token in ends if token < len(chances)]].sum())) < UNLIKELY:
        warn_in_report(
            "does_not_stop",
            f"after the warm start, the model gives its stop token {policy.format.written_stop!r} a probability of "
            f"{chance:.2g} at the end of a demonstrated reply, so its replies may be cut off. Raise sft.lr or "
            "sft.epochs" + (", or train without policy.lora_rank." if policy.peft else "."),
        )


@torch.no_grad()
def _chances_at_ends(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> Tensor:
    """The mean probability of each token in the place of a reply's last: [vocabulary]."""
    spread = sequences[:: max(1, len(sequences) // SAMPLED)][:SAMPLED]
    ends = [TokenSequence(each.ids, each.targets[-1:], each.images) for each in spread]
    return torch.cat([at_targets(policy.model, [each], packed=False).softmax(-1) for each in ends]).mean(0)


@torch.no_grad()
def _twins(policy: LanguagePolicy, tokens: list[int]) -> dict[int, int]:
    """For each of `tokens` whose row in the head is nearly that of a token outside them: that token."""
    head = policy.model.get_output_embeddings().weight
    rows = head[tokens].float()
    parts = head.split(ROWS_AT_ONCE)  # a copy of the whole head in fp32 would take gigabytes
    distances = torch.cat([torch.cdist(rows, part.float()) for part in parts], 1)
    distances[:, tokens] = torch.inf
    usual_length = torch.cat([part.float().norm(dim=1) for part in parts]).median()
    within = ALIKE * max(usual_length, rows.norm(dim=1).max())
    nearest = zip(tokens, *distances.min(1), strict=True)
    return {token: int(twin) for token, distance, twin in nearest if distance <= within}
