question: Does a warm start from another domain help RL as one from its own does, or harm it?

base:
  algo: ppo
baseline: {warm_start: none}
primary:
  - {arm: other, against: none}
  - {arm: own, against: other}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4
    factors:
      warm_start:
        none: {}
        own: {sft.demos: 2}
        other: {sft: {demos: 2, envs: [{env: corridor}]}}

  cpu:  # the mazes and the warm start of sft_rl_ratio
    max_seeds: 40
    base:
      policy: novice
      env: {task: coin_collector, level: 104}
      sft: {lr: 1e-3, epochs: 4, batch_size: 2}
      reward.density: dense
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 10}
      eval.tasks: 100
    factors:
      warm_start:
        none: {}
        own: {sft.demos: 12}
        other: {sft: {demos: 12, envs: [{env: {name: textworld, task: w2-o3-q4}}]}}  # quests with keys and chests

  paper:  # the Guide reports a collapse after ALFWorld's demonstrations, and gives no figure
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {engine: zmachine, hints: false}
      algo: {group_size: 1, lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {updates: 1950, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}  # 100 epochs
      eval.tasks: 100
      sft.lr: 1e-6
    factors:
      warm_start:
        none: {}
        own: {sft.demos: 60}
        other: {sft: {demos: 3000, envs: [{env: {name: alfworld, train_split: train, max_steps: 50}}]}}

report:
  labels: {warm_start: warm start, none: no warm start, own: the same domain, other: another domain}
