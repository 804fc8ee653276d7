"""An environment for racing a random model, in which both trainers read and write the same number of tokens."""

import random
import sys
from dataclasses import replace

import torch

from benchmarks.one_turn import score
from turnlab.policies.model.loading import read_tokenizer
from turnlab.policies.model.shapes import PUBLISHED
from turnlab.policies.model.weights import TINY
from turnlab.tools.doctor.models import random_model
from turnlab.types import End, Observation, Step, Task

NAME = "benchmarks.chatter:Chatter"
WORDS = ["the", "a", "you", "is", "room", "door", "key", "open", "north", "south", "east", "west"]  # a token each


class Chatter:
    """Observations are random words, and a group shares only its first. The reward is a hash of the replies."""

    max_steps = 8

    def make_task(self, seed):
        return Task(str(seed), f"Say {seed}.")

    def reset(self, task):
        self.said = []
        return observed(random.Random(task.id))

    def step(self, action):
        self.said.append(action)
        if len(self.said) < self.max_steps:
            return Step(observed(random.Random()))
        return Step(Observation(""), end=End.LOST, native_reward=score("".join(self.said)))


def observed(rng):
    return Observation(" ".join(rng.choices(WORDS, k=90)))


def play_cut_replies(policy):
    """A random model never stops, so each reply is played as it stands at the limit."""
    act = policy.act
    policy.act = lambda *arguments: [replace(action, end=None) for action in act(*arguments)]


if __name__ == "__main__":  # saves the model in the folder that is named
    with torch.device("cuda"):
        random_model(PUBLISHED["Qwen/Qwen2.5-1.5B-Instruct"], torch.bfloat16).save_pretrained(sys.argv[1])
    read_tokenizer(TINY).save_pretrained(sys.argv[1])
