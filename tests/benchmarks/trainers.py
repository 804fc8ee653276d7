"""turnlab's loop and TRL's GRPOTrainer, on the same work. As a process, one does an iteration on each request."""

import gc
import json
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

import torch

from benchmarks import chatter, one_turn
from support import assembled
from turnlab.config.resolving import resolve
from turnlab.policies.chat.layout import ChatFormat
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model import llama
from turnlab.policies.sequences import merge
from turnlab.rollout.collector import ShuffledTasks
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.rewards import assign_rewards
from turnlab.training import loop
from turnlab.types import Action, End, rng_for


class Meter:
    """Counts the tokens that go through models, padding included, and reports each iteration."""

    def __init__(self, report):
        self.report, self.counts, self.started = report, Counter(), time.perf_counter()

    def watch(self, model):
        def count(_, inputs):
            self.counts["backward" if torch.is_grad_enabled() else "forward"] += inputs[0].numel()

        model.get_input_embeddings().register_forward_pre_hook(count)  # a later copy of the model keeps it

    def lap(self, groups):
        ended, episodes = now(), [episode for group in groups for episode in group]
        sequences = [each for episode in episodes for each in merge(turn.action for turn in episode.turns)]
        self.finish(
            seconds=ended - self.started,
            episodes=len(episodes),
            turns=sum(len(episode.turns) for episode in episodes),
            sampled=sum(len(each.targets) for each in sequences),
            trained=sum(len(each.ids) for each in sequences),
            attended=sum(len(each.ids) ** 2 // 2 for each in sequences),
            won=fmean(episode.success for episode in episodes),
            unequal=fmean(len({round(episode.reward, 9) for episode in group}) > 1 for group in groups),
        )

    def finish(self, **figures):
        self.report({"seconds": now() - self.started, "peak_mb": peak_mb(), **figures, **self.counts})
        self.counts.clear()
        self.started = time.perf_counter()


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_mb():
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def turnlab(folder, config, tasks, scratch, meter, fused=True):
    """The loop that studies run, with its logging, stored rollouts and checkpoint timer."""
    if not fused:
        llama.MAX_PARAMETERS = 0
    config.env.max_cut_off = 1  # a race may be of replies that all run to the limit
    policy = LanguagePolicy.load(folder, config.policy, config.context)
    policy.ready_to_train(0)
    meter.watch(policy.model)
    if config.env.name == chatter.NAME:
        chatter.play_cut_replies(policy)
    run, batches = assembled(policy, config, tasks, folder=scratch), []
    sample_batch = run.collector.sample_batch
    run.collector.sample_batch = lambda update: batches.append(sample_batch(update)) or batches[-1]
    loop.train(run, lambda _: meter.lap(batches.pop().rewarded))


class _Generating:
    """Each turn is one batched call of the method by which TRL's own tool loop generates."""

    def __init__(self, trainer, config):
        self.trainer, self.format = trainer, ChatFormat(trainer.processing_class, config.context)

    def act(self, rollouts, temperature):
        contexts = [self.format.context(s.chat(), [turn.action.tokens for turn in s.episode.turns]) for s in rollouts]
        replies = self.trainer._generate_single_turn(contexts, None, {}, 1)[0]
        return [
            Action(
                self.format.tokenizer.decode(tokens[:-1]).strip(),
                context,
                tokens,
                end=None if tokens[-1] in self.format.stops else End.OUT_OF_TOKENS,
            )
            for context, tokens in zip(contexts, replies, strict=True)
        ]

    def release(self):
        pass


def trl(folder, config, tasks, scratch, meter, **best):
    """Through `rollout_func` and `env_mask`, since `environment_factory` needs a model that calls tools."""
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    size, batch, episodes = config.algo.group_size, config.train.batch_size, []

    def rollout(prompts, trainer):
        games = [(tasks[int(prompt)], rng_for(prompt)) for prompt in prompts]
        episodes[:] = EnvRunner(generating, config.env, config.algo.temperature, len(games)).run_episodes(games)
        assign_rewards([episodes], config.reward, rng_for(0))
        rows = []
        for episode in episodes:
            (sequence,) = merge(turn.action for turn in episode.turns)
            first = sequence.targets[0]
            rows.append((sequence.ids[:first], sequence.ids[first:], [int(n >= 0) for n in sequence.labels()[first:]]))
        columns = zip(("prompt_ids", "completion_ids", "env_mask"), map(list, zip(*rows, strict=True)), strict=True)
        return dict(columns, logprobs=None)

    class Laps(TrainerCallback):
        def on_step_end(self, *_, **__):
            meter.lap([episodes[start : start + size] for start in range(0, batch, size)])

    half, rank = config.policy.dtype == "bfloat16", config.policy.lora_rank
    at_once = best.pop("per_device_train_batch_size", batch)
    arguments = GRPOConfig(
        output_dir=scratch,
        max_steps=config.train.updates,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=batch // at_once,
        num_generations=size,
        max_completion_length=config.policy.max_new_tokens,
        temperature=config.algo.temperature,
        beta=config.algo.kl,
        learning_rate=config.algo.lr,
        lr_scheduler_type="constant",
        shuffle_dataset=False,
        bf16=half,
        use_cpu=config.policy.device == "cpu",
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.bfloat16 if half and rank else torch.float32},  # as turnlab holds them
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **best,
    )
    order = ShuffledTasks(range(len(tasks)), 0).draw(len(tasks))  # as turnlab's loop draws them
    if config.env.max_steps == 1:
        return one_turn.stock_trl(folder, config, tasks, arguments, order, meter)
    trainer = GRPOTrainer(
        model=str(folder),
        reward_funcs=lambda **_: [episode.reward for episode in episodes],
        args=arguments,
        train_dataset=Dataset.from_list([{"prompt": str(index)} for index in order]),
        rollout_func=rollout,
        callbacks=[Laps()],
        peft_config=LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear") if rank else None,
    )
    generating = _Generating(trainer, config)
    if config.env.name == chatter.NAME:
        chatter.play_cut_replies(generating)
    for model in filter(None, [trainer.model, trainer.ref_model]):
        meter.watch(model)
    trainer.train()


def main():
    side, folder, settings, options = sys.argv[1], Path(sys.argv[2]), *map(json.loads, sys.argv[3:])
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def report(lap):
        print(json.dumps(lap), file=answers)
        if not sys.stdin.readline():  # idle while the other side works
            sys.exit()

    gc.set_threshold(50_000)  # as in a study's workers
    config = resolve(settings)
    count = config.train.updates * config.train.batch_size // config.algo.group_size  # so that no game comes twice
    tasks = [config.env.make_task(seed) for seed in config.env.seeds("train", count)]
    tasks = one_turn.as_prompts(config, tasks) if config.env.max_steps == 1 else tasks
    with tempfile.TemporaryDirectory() as scratch:
        {"turnlab": turnlab, "trl": trl}[side](folder, config, tasks, Path(scratch), Meter(report), **options)


if __name__ == "__main__":
    main()
