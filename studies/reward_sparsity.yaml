question: Does a multi-turn agent learn better from dense reward than from sparse reward?

factors:
  reward.density: [sparse, milestones, dense]
  algo: [ppo, grpo, rloo]
baseline: {reward.density: sparse}  # within each algorithm
primary:
  - {arm: {reward.density: dense}, against: {reward.density: sparse}}
  - {arm: {reward.density: dense}, against: {reward.density: sparse}, metric: auc}
seeds: 5

search:
  seeds: [100, 101]
  score: mean  # over the curve, since the final scores of good settings all sit at the ceiling
  space:
    algo.lr: {log: [2e-5, 2e-3]}
    algo.minibatches: [1, 2, 4]
    algo.critic_lr: {log: [1e-4, 3e-3]}

scales:
  smoke:
    seeds: 2
    base:
      sft.demos: 4
      train: {updates: 2, batch_size: 16, tasks: 8, validation_tasks: 8}
      eval.tasks: 16

  cpu:  # chosen on validation games; see docs/measurements.md
    tuned: tuned/reward_sparsity.yaml
    base:
      policy: novice
      env: {task: coin_collector, level: 5}
      algo: {lr: 1e-3, kl: 0.1, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validate_every: 5}
    test_sets:
      test: {}
      longer: {env.level: 8, env.max_steps: 12, eval.tasks: 100}
    search:
      score: mean
      space:
        algo.lr: {log: [5e-4, 5e-3]}
        algo.kl: {log: [0.003, 0.3]}
        algo.lam: {uniform: [0.7, 1.0]}

  gpu:  # one card; see docs/models.md
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, dtype: bfloat16, lora_rank: 32, gradient_checkpointing: true}
      policy.max_new_tokens: 32
      sampler: vllm
      context.max_tokens: 4096
      env: {task: w2-o3-q4, engine: zmachine}
      algo: {lr: 1e-5, critic_lr: 1e-4}
      train: {updates: 150, batch_size: 120, tasks: 1000, validation_tasks: 100}

  paper:  # A Practitioner's Guide to Multi-turn Agentic RL, section 7
    base:
      policy: {name: Qwen/Qwen2.5-7B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      train.processes: 8
      train.parallel: fsdp
      env: {task: tw-simple, engine: zmachine, hints: false}
      algo: {lr: 1e-6, critic_lr: 1e-5, temperature: 0.7, adam_weight_decay: 0.01}
      train: {updates: 1750, batch_size: 256, tasks: 3000, validation_tasks: 100}  # 150 epochs with PPO
      eval.tasks: 100
    factors:
      algo:
        ppo: {algo.group_size: 1}
        grpo: {algo.group_size: 4}
        rloo: {algo.group_size: 4}  # not published

report:
  labels: {reward.density: density, sparse: sparse, milestones: milestones, dense: dense, algo: algorithm, ppo: PPO, grpo: GRPO, rloo: RLOO}
  published:
    source: single runs on tw-simple, with its own three densities and from a start of 29%, in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
    model: Qwen/Qwen2.5-7B-Instruct
    scores:
      - {algo: ppo, reward.density: sparse, success: 0.41}
      - {algo: ppo, reward.density: milestones, success: 0.29}
      - {algo: ppo, reward.density: dense, success: 0.58}
      - {algo: rloo, reward.density: sparse, success: 0.35}
      - {algo: rloo, reward.density: milestones, success: 0.55}
      - {algo: rloo, reward.density: dense, success: 0.55}
