"""The novice's pre-training loss: predict all the text of random episodes, and recall the last turn when acting.

Random actions depend on almost nothing, so imitating them alone gives a model that ignores what it is shown. RL must
then first teach it to look, and sits on a plateau for thousands of episodes. So the model also predicts observations;
and wherever it writes an action, a spare linear head must recall the tokens of the observation and of the action
before. That head is thrown away. Neither loss sees a reward, or says which action is good.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, linear

from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.forward import at_targets
from turnlab.policies.sequences import TokenSequence

RECALL_WEIGHT = 0.1


class NoviceLoss(nn.Module):
    def __init__(self, policy: LanguagePolicy) -> None:
        super().__init__()
        self.policy = policy
        self.vocabulary, width = policy.model.get_output_embeddings().weight.shape
        self.recall = nn.Linear(width, 2 * self.vocabulary)
        nn.init.zeros_(self.recall.weight)
        nn.init.constant_(self.recall.bias, -4.0)  # few tokens are in any one message

    def forward(self, batch: Sequence[TokenSequence]) -> Tensor:
        model, head = self.policy.model, self.policy.model.get_output_embeddings()
        every_token = [TokenSequence(each.ids, list(range(1, len(each.ids))), each.images) for each in batch]
        with head.register_forward_hook(lambda _, inputs, __: inputs[0]):
            hidden = at_targets(
                model, every_token, self.policy.fast
            )  # [tokens, width], before each token but the first
        tokens = torch.tensor([token for each in batch for token in each.ids[1:]])
        text_loss = cross_entropy(linear(hidden, head.weight), tokens)

        chosen = torch.tensor([label >= 0 for each in batch for label in each.labels()[1:]])
        present = torch.cat([last_exchange(each, self.vocabulary) for each in batch])
        missed = binary_cross_entropy_with_logits(self.recall(hidden[chosen]), present.flatten(1), reduction="sum")
        return text_loss + RECALL_WEIGHT * missed / len(present)


def last_exchange(sequence: TokenSequence, vocabulary: int) -> Tensor:
    """Return multi-hot targets, [action tokens, 2, vocabulary], for the previous observation and previous action."""
    present, row = torch.zeros(len(sequence.targets), 2, vocabulary), 0
    observation, action = list[int](), list[int]()
    for is_action, run in groupby(zip(sequence.ids, sequence.labels(), strict=True), lambda pair: pair[1] >= 0):
        ids = [token for token, _ in run]
        if is_action:
            present[row : row + len(ids), 0, observation] = 1
            present[row : row + len(ids), 1, action] = 1
            action, row = ids, row + len(ids)
        else:
            observation = ids
    return present
