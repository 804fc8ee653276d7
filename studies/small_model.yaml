question: What does RL add to a published model, after a warm start?

base:
  reward.density: dense
  algo: {name: grpo, group_size: 4}

primary:
  - {arm: full, against: untrained}
  - {arm: lora, against: untrained}

scales:
  smoke:
    seeds: 2
    base:
      env: {task: w2-o3-q4, engine: logic}
      sft.demos: 4
      train: {updates: 2, batch_size: 8, tasks: 4, validation_tasks: 0}
      eval.tasks: 8
    factors:
      weights: &weights
        full: {sft.lr: 4e-5, algo.lr: 1e-5}
        lora: {policy.lora_rank: 16, sft.lr: 8e-4, algo.lr: 1e-4}
      sampler: [transformers]  # vLLM cannot run tiny
    arms: &arms
      # Another arm's start, less this, is the gain of its warm start. That it rambles is part of what is measured.
      untrained: {sft.demos: 0, train.updates: 0, env.max_cut_off: 1}
    baseline: untrained

  cpu:  # chosen on validation games; see docs/measurements.md
    seeds: 3
    max_seeds: 3
    base:
      policy: {name: HuggingFaceTB/SmolLM2-135M-Instruct, max_new_tokens: 8, batch_tokens: 2048}
      env: {task: coin_collector, level: 2}
      # Random valid commands, won or not. Level 1 starts beside the coin, so that `take coin` is seen often enough.
      sft: {play: aimless, demos: 96, lr: 1e-4, batch_size: 4}
      novice.envs: [{env.level: 1, env.max_steps: 3}, {env.level: 2, env.max_steps: 4}]
      algo: {lr: 2e-5, warmup_updates: 2, group_size: 8, temperature: 1.0, kl: 0}
      train: {updates: 18, batch_size: 16, tasks: 100, validation_tasks: 0}
      eval: {tasks: 60, temperature: 1.0}  # a lower one would make the warm start repeat its likeliest command
    factors:
      rewards:
        real: {reward.shuffle: false}
        shuffled: {reward.shuffle: true}
    baseline: {rewards: shuffled}
    primary:
      - {arm: real, against: shuffled}
    report:
      labels: {real: real rewards, shuffled: shuffled rewards}
      curves: [success]

  paper:  # the model, data split and rates of A Practitioner's Guide to Multi-turn Agentic RL, which has no LoRA
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      env: {task: w2-o3-q4, engine: zmachine, hints: false}
      context.max_tokens: 4096
      reward.density: sparse
      algo: {name: ppo, group_size: 1, temperature: 0.7, adam_weight_decay: 0.01}
      sft.demos: 60
      train: {updates: 150, batch_size: 256, tasks: 400, validation_tasks: 100, processes: 8, parallel: fsdp}
      eval.tasks: 100
    factors:
      weights:
        full: {sft.lr: 1e-6, algo.lr: 1e-6, algo.critic_lr: 1e-5}
        lora: {policy.lora_rank: 32, policy.dtype: float32, sft.lr: 1e-5, algo.lr: 1e-5, algo.critic_lr: 1e-4}
      sampler: [vllm]
    arms: *arms
    baseline: untrained
