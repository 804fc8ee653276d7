"""The peak memory of the real training code on fake tensors, which have sizes and no contents."""

import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import transformers
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from support import learner_of
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model import attention, layout
from turnlab.policies.model.network import computing
from turnlab.policies.model.weights import TINY
from turnlab.runtime.world import ALONE
from turnlab.stages.sft import sft_processes
from turnlab.tools.doctor.models import random_model
from turnlab.training.distributed import DistributedWorld
from turnlab.types import Action, Episode, rng_for


class LiveBytes(TorchDispatchMode):
    """Counts every storage that is alive. A number that is read from a fake tensor is 1."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakSet(), 0
        self.probing = False  # while DTensor tries an operation on whole tensors, to learn the shape of its result

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # so that its shard's operations come here instead
        if operation is torch.ops.aten._local_scalar_dense.default:
            return 1.0 if args[0].is_floating_point() else True if args[0].dtype is torch.bool else 1
        result = operation(*args, **kwargs or {})
        made = [each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        if not self.probing and any(storage not in self.storages for storage in made):
            self.storages.update(made)
            if max(storage.nbytes() for storage in made) > 2**25:  # a smaller one moves no peak by much
                self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result


class FakeWorld(DistributedWorld):
    """The first of several processes, whose collectives do nothing."""

    def __init__(self, size):
        self.size, self.shards = size, True
        self.accelerator = torch.zeros(0)  # for its device

    def gather(self, own):
        return own * self.size


@contextmanager
def faked(processes):
    """As on a GPU, with the attention that runs there."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor._sharding_prop import ShardingPropagator

    live, propagate = LiveBytes(), ShardingPropagator._propagate_tensor_meta_non_cached

    def uncounted(*arguments):
        with patch.object(live, "probing", True):
            return propagate(*arguments)

    with ExitStack() as stack:
        world = ALONE
        if processes > 1:
            torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=processes)
            stack.callback(torch.distributed.destroy_process_group)
            world, mesh = FakeWorld(processes), init_device_mesh("cpu", (processes,))
            stack.enter_context(patch("turnlab.training.distributed.init_device_mesh", lambda *_: mesh))
            stack.enter_context(patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", uncounted))
        stack.enter_context(patch.object(attention, "is_gpu", lambda tensor: True))
        stack.enter_context(patch("turnlab.policies.language.enable_fast_paths", layout.accept_layouts))
        stack.enter_context(patch("turnlab.policies.language.ends_with_head", lambda model: True))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield stack.enter_context(live), world


def fake_policy(shape, config):
    """In the precision that `load_model` gives a model that is to be trained."""
    dtype = getattr(torch, config.policy.dtype)
    with transformers.initialization.no_init_weights():
        model = random_model(shape, dtype if config.policy.lora_rank else torch.float32)
    model.tie_weights()
    model.computes_in = dtype
    policy = LanguagePolicy(model, transformers.AutoTokenizer.from_pretrained(TINY), config.policy, config.context)
    with patch.object(torch.nn.Module, "to", lambda module, *_, **__: module):  # which fake tensors cannot undergo
        policy.ready_to_train(0)
    return policy


def full_episodes(config):
    """A batch of episodes that fill the context, and share nothing."""
    length, reply = config.context.max_tokens, config.policy.max_new_tokens
    ends = [length * turn // config.env.max_steps for turn in range(1, config.env.max_steps + 1)]
    for number in range(config.train.batch_size):
        ids = [number] * length
        actions = [Action("", ids[: end - reply], ids[end - reply : end], [-1.0] * reply) for end in ends]
        yield Episode._of_actions(actions, [float(number)] * len(actions))


def peak_of_an_update(shape, config):
    with faked(config.train.processes) as (live, world):
        learner = learner_of(fake_policy(shape, config), config, world=world)
        loading, live.peak = live.peak, 0
        samples = learner.prepare([list(full_episodes(config))], rng_for(0))
        for sample in samples[0]:
            sample.value_targets = sample.old_logprobs
        learner.optimise(samples, [sample.old_logprobs for sample in samples[0]], 1e-6, rng_for(0))
    return loading, live.peak


def peak_of_a_warm_start(shape, config):
    """Two of TRL's steps, since Adam's moments are made in the first."""
    from trl.trainer.utils import add_fused_lm_head

    with faked(sft_processes(config, config.policy.lora_rank)) as (live, world):
        policy = fake_policy(shape, config)
        add_fused_lm_head(policy.model)
        world.shard(policy.model)
        live.peak = 0
        adam = torch.optim.AdamW(
            [weights for weights in policy.model.parameters() if weights.requires_grad], fused=True
        )
        ids = torch.zeros(config.sft.batch_size // world.size, config.context.max_tokens, dtype=torch.long)
        for _ in range(2):
            with computing(policy.model):
                output = policy.model(input_ids=ids, labels=ids, use_cache=False, fused_lm_head=True)
            output.log_probs.sum().backward()
            adam.step()
            adam.zero_grad()
    return live.peak
