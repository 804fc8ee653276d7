question: In TextArena's FrozenLake, does the game's partial credit teach more than sparse reward?

base:
  env: {name: textarena, task: FrozenLake-v0, actions: ["[up]", "[down]", "[left]", "[right]"]}
  algo: grpo
factors:
  reward.density: [sparse, native]
baseline: {reward.density: sparse}
primary:
  - {arm: native, against: sparse}
margin: 0.05
seeds: 5

scales:
  smoke:
    seeds: 2
    base:
      env.max_steps: 2
      algo.group_size: 2
      train: {updates: 2, batch_size: 4, tasks: 4, validation_tasks: 4}
      eval.tasks: 4

  cpu:  # chosen on validation games
    base:
      policy: novice
      env.max_steps: 12  # the way across takes 6
      algo: {lr: 1e-3, kl: 0.02, minibatches: 2, group_size: 8, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 100, batch_size: 32, tasks: 200, validate_every: 20}
      eval.tasks: 400
    test_sets:
      test: {}
      four_holes: {env.options: [num_holes=4]}  # there are few lakes with three, so test games repeat training's

report:
  labels: {reward.density: reward, sparse: sparse reward, native: partial credit, four_holes: four holes}
