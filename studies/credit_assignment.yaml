question: With equal episodes and equal tuning, which way of assigning credit learns best, from sparse or dense reward?

factors:
  algo: [grpo, ppo, rloo, dapo, dr_grpo, gspo, cispo, gigpo, rebn, turn_ppo]
  reward.density: [sparse, dense]
baseline: {algo: grpo}  # within each density
primary:
  - {arm: ppo, against: grpo}
  - {arm: rloo, against: grpo}
  - {arm: dapo, against: grpo}
  - {arm: dr_grpo, against: grpo}
  - {arm: gspo, against: grpo}
  - {arm: cispo, against: grpo}
  - {arm: gigpo, against: grpo}
  - {arm: rebn, against: grpo}
  - {arm: turn_ppo, against: grpo}
threshold: 0.5
seeds: 5

search:  # the same two keys for all, so that a trial buys each as much
  per: [algo]
  at: {reward.density: dense}
  seeds: [1000, 1001]
  score: mean
  space:
    algo.lr: {log: [5e-4, 2e-3]}
    algo.kl: {log: [0.01, 0.3]}

scales:
  cpu:
    tuned: tuned/credit_assignment.yaml
    base:  # the set-up of reward_sparsity
      policy: novice
      env: {task: coin_collector, level: 5}
      algo: {lr: 1e-3, kl: 0.1, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      # DAPO plays more than a batch for an update, so the budget is in episodes.
      train: {updates: 40, max_episodes: 1280, batch_size: 32, tasks: 200, validate_every: 10}

  smoke:
    seeds: 2
    base:
      algo: {group_size: 2, minibatches: 2}
      train: {updates: 2, batch_size: 4, tasks: 8, validation_tasks: 4}
      eval.tasks: 4

report:
  labels: {algo: algorithm, reward.density: density, sparse: sparse, dense: dense, grpo: GRPO, ppo: PPO, rloo: RLOO, dapo: DAPO,
           dr_grpo: Dr. GRPO, gspo: GSPO, cispo: CISPO, gigpo: GiGPO, rebn: ReBN, turn_ppo: Turn-PPO}
  colour_by: reward.density
  curves: [validation_success]
