"""One of the processes of test_processes.py. Saves the gradients of one batch."""

import copy
import os
import sys
from pathlib import Path

import torch

from support import backward_passes, collect, configured, learner_of, prepared, tiny, wait_for
from turnlab.launch.ranks import leave
from turnlab.runtime.world import ALONE
from turnlab.training.distributed import DistributedWorld

CASES = [  # and how many episodes are trained on
    ({"algo": "ppo"}, 9),
    ({"algo": "mm_grpo", "policy__gradient_checkpointing": True}, 9),
    ({"algo": "ppo", "algo__critic": "head", "policy__lora_rank": 4}, 9),
    ({"algo": "rloo"}, 1),  # one process has nothing to do
]


def gradients(world):
    found = []
    for settings, count in CASES:
        config = configured(algo__group_size=3, policy__batch_tokens=500, **settings)
        tasks = [config.env.make_task(seed) for seed in (30_001, 30_002, 30_003)]
        _, groups = collect(tiny(), config, tasks)
        episodes = [episode for group in groups for episode in group]
        for number, episode in enumerate(episodes):
            del episode.turns[1 + number :]  # the second process gets far more turns
            episode.turns[-1].reward = float(number % 4)
        learner = learner_of(tiny(config), config, world=world)
        samples = prepared(learner, groups)
        for optimiser, backward in backward_passes(learner):
            backward(samples[:count])
            whole = world.whole([weights.grad for weights in optimiser.trained.values()])
            found += [torch.cat([part.flatten() for part in whole])] if world.is_main else []
    return found


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    worlds = {"ddp": DistributedWorld(folder / "meeting", rank, 2, shards=False, cpu=True)}
    worlds["fsdp"] = copy.copy(worlds["ddp"])
    worlds["fsdp"].shards = True
    results = {name: gradients(world) for name, world in worlds.items()}
    if rank == 0:
        torch.save(results | {"alone": gradients(ALONE)}, folder / "gradients.pt")
    wait_for((folder / "gradients.pt").exists)
    leave(0)
