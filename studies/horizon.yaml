question: Does a higher limit on steps help an agent learn, beyond giving it longer to win when it is tested?

base:
  algo: ppo
factors:
  env.max_steps: [6, 8, 12, 16]  # a quest takes 4
test_sets:
  own_limit: {}
  same_limit: {env.max_steps: 12}
baseline: {env.max_steps: 12}
primary:
  - {arm: {env.max_steps: 16}, against: {env.max_steps: 6}, test_set: same_limit}
  - {arm: {env.max_steps: 16}, against: {env.max_steps: 6}, test_set: own_limit}
margin: 0.05
threshold: 0.5

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4

  cpu:  # chosen on validation games
    max_seeds: 30
    base:
      policy: novice
      env: {task: coin_collector, level: 4}
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 24, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 4}
    factors:
      env.max_steps: [4, 6, 8, 12, 16]
    report: {published: null}

  paper:
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 4096
      env: {engine: zmachine, hints: false}
      algo: {group_size: 1, lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {updates: 2930, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}  # 150 epochs
      eval.tasks: 100

report:
  labels: {env.max_steps: step limit, own_limit: its own limit, same_limit: a limit of 12}
  published:
    source: single runs of PPO in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
    model: Qwen/Qwen2.5-1.5B-Instruct
    scores:
      - {env.max_steps: 6, start: 0.05, success: 0.55}
      - {env.max_steps: 8, start: 0.09, success: 0.73}
      - {env.max_steps: 12, start: 0.15, success: 0.8}
      - {env.max_steps: 16, start: 0.17, success: 0.88}
