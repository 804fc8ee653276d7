"""Checks that a warm start leaves a model that can end its replies.

A base model such as Qwen's has a chat template whose stop token it was never trained to write. That token's row in the
output head is then like those of all unused tokens. LoRA does not train the head, so it can never tell them apart.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.forward import at_targets
from turnlab.policies.sequences import TokenSequence

PROBED_SEQUENCES = 8  # on which the model's probability of stopping is measured
MIN_STOP_PROBABILITY = 0.1
MAX_TWIN_DISTANCE = 0.1  # between two rows of the head that count as alike, as a share of a trained row's norm
PREFERENCE_RATIO = 100  # how much likelier one token must be than another for the model to prefer it
ROWS_AT_ONCE = 4096


def choose_stop_token(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> bool:
    """Make demonstrations end with a stop token that LoRA can learn, and say whether that changed the token."""
    layout, usual = policy.format, policy.format.stopping.marker
    if not policy.peft or usual is None:
        return False
    chances = _final_token_probabilities(policy, sequences)
    if chances[usual] >= MIN_STOP_PROBABILITY:
        return False
    markers = {token: text for text, token in layout.encoder.markers.items() if token in layout.stops}
    stops = [token for token in markers if token < len(chances)]
    # Tuning for chat may have moved a row only a little, and yet enough for the model to tell it from its twin.
    twins = _twins(policy, stops)
    untrained = {token for token, twin in twins.items() if chances[token] <= PREFERENCE_RATIO * chances[twin]}
    others = [token for token in stops if token != usual and token not in untrained]
    best = max(others, key=lambda token: float(chances[token]), default=None)
    if best is not None and (usual in untrained or chances[best] > PREFERENCE_RATIO * chances[usual]):
        layout.written_stop = markers[best]
        return True
    if usual in untrained:
        raise InputError(
            f"under LoRA this model cannot learn its stop token {markers[usual]}, whose row in the head is like an "
            "unused token's. Train without policy.lora_rank, or start from a model that was tuned for chat."
        )
    return False


def warn_if_markers_untrained(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> None:
    """Warn if replies hold a special token other than the stop token, such as <think>, that LoRA cannot learn."""
    if not policy.peft:
        return
    written = {sequence.ids[target] for sequence in sequences for target in sequence.targets} - policy.format.stops
    markers = {token: text for text, token in policy.format.encoder.markers.items() if token in written}
    if markers and (twins := _twins(policy, list(markers))):
        warn_in_report(
            "untrained_markers",
            f"the demonstrations hold {', '.join(markers[token] for token in twins)}, which this model's head can "
            "hardly tell from unused tokens, and LoRA does not train the head. Train without policy.lora_rank.",
        )


def warn_if_stop_unlikely(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> None:
    chances = _final_token_probabilities(policy, sequences)
    ends = policy.format.stops | {sequence.ids[-1] for sequence in sequences}
    if (chance := float(chances[[token for token in ends if token < len(chances)]].sum())) < MIN_STOP_PROBABILITY:
        warn_in_report(
            "does_not_stop",
            f"after the warm start, the model gives its stop token {policy.format.written_stop!r} a probability of "
            f"{chance:.2g} at the end of a demonstrated reply, so its replies may be cut off. Raise sft.lr or "
            "sft.epochs" + (", or train without policy.lora_rank." if policy.peft else "."),
        )


@torch.no_grad()
def _final_token_probabilities(policy: LanguagePolicy, sequences: Sequence[TokenSequence]) -> Tensor:
    """Return the mean distribution that the model predicts for the last token of a reply: [vocabulary]."""
    spread = sequences[:: max(1, len(sequences) // PROBED_SEQUENCES)][:PROBED_SEQUENCES]
    ends = [TokenSequence(each.ids, each.targets[-1:], each.images) for each in spread]
    return torch.cat([at_targets(policy.model, [each], packed=False).softmax(-1) for each in ends]).mean(0)


@torch.no_grad()
def _twins(policy: LanguagePolicy, tokens: list[int]) -> dict[int, int]:
    """Map each of `tokens` to its twin, if it has one: a token outside them with nearly the same row in the head."""
    head = policy.model.get_output_embeddings().weight
    rows = head[tokens].float()
    parts = head.split(ROWS_AT_ONCE)  # a copy of the whole head in fp32 would take gigabytes
    distances = torch.cat([torch.cdist(rows, part.float()) for part in parts], 1)
    distances[:, tokens] = torch.inf
    typical_norm = torch.cat([part.float().norm(dim=1) for part in parts]).median()
    within = MAX_TWIN_DISTANCE * max(typical_norm, rows.norm(dim=1).max())
    nearest = zip(tokens, *distances.min(1), strict=True)
    return {token: int(twin) for token, distance, twin in nearest if distance <= within}
