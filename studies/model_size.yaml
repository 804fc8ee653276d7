question: Does a larger model end better than a smaller one, after the same RL?

base:
  algo: ppo
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      policy: novice
      env: {name: corridor, length: 2}
      novice: {tasks: 8, updates: 10}
      algo.warmup_updates: 0
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4
    factors:
      novice.heads: [1, 4]
    primary: &widest_against_narrowest
      - {arm: {novice.heads: 4}, against: {novice.heads: 1}}

  cpu:  # the set-up of env_complexity, in longer mazes
    tuned: tuned/model_size.yaml
    base:
      policy: novice
      env: {task: coin_collector, level: 7}
      reward.density: dense
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 10}
      eval.tasks: 100
    factors:
      novice.heads: [1, 2, 4]  # widths of 24, 48 and 96
    primary: *widest_against_narrowest
    search:
      seeds: [1000, 1001]
      score: mean
      space:
        algo.lr: [3e-4, 7e-4, 1.5e-3, 3e-3, 6e-3, 1.2e-2]
    report:
      labels: {novice.heads: attention heads}

  paper:
    base:
      policy: {max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {engine: zmachine, hints: false}
      algo: {group_size: 1, lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {updates: 2930, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}  # 150 epochs
      eval.tasks: 100
    factors:
      model:
        1.5B: {policy: Qwen/Qwen2.5-1.5B-Instruct}
        7B: {policy: Qwen/Qwen2.5-7B-Instruct}
      env.task: [w2-o3-q4, w4-o6-q8]
    baseline: {model: 1.5B}
    primary:
      - {arm: 7B, against: 1.5B}
    report:
      published:
        source: single runs of PPO in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
        model: Qwen/Qwen2.5-1.5B-Instruct and Qwen/Qwen2.5-7B-Instruct
        scores:
          - {model: 1.5B, env.task: w2-o3-q4, start: 0.15, success: 0.8}
          - {model: 1.5B, env.task: w4-o6-q8, start: 0.01, success: 0.59}
          - {model: 7B, env.task: w2-o3-q4, start: 0.65, success: 0.98}
          - {model: 7B, env.task: w4-o6-q8, start: 0.28, success: 0.72}
