question: What does RL add in ALFWorld, after a warm start on a few games?

base:
  env: {name: alfworld, task: clean+heat+cool, train_split: valid_train, test_split: valid_seen}
  reward.density: dense
  algo: {name: gigpo, kl: 0}
factors:
  training:
    warm_start: {train.updates: 0}
    rl: {}
baseline: {training: warm_start}
primary:
  - {arm: rl, against: warm_start}
margin: 0.05
max_seeds: 5

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_errands
      env.max_steps: 3
      algo.group_size: 2
      train: {updates: 1, batch_size: 2, tasks: 1, validation_tasks: 0}
      eval.tasks: 2

  cpu:  # chosen on games held out of valid_train; see docs/measurements.md
    base:
      policy: tiny_errands
      env: {expert: searching, max_steps: 50}
      sft: {demos: 9, epochs: 10, lr: 3e-4, batch_size: 4}
      algo: {lr: 3e-4, group_size: 8, minibatches: 2, temperature: 0.8, warmup_updates: 2, lr_schedule: linear}
      train: {updates: 80, batch_size: 64, early_steps: 30, early_updates: 80, validation_tasks: 0}
      eval.attempts: 2

report:
  labels: {warm_start: warm start alone, rl: warm start and RL}
  by: type
  curves: [success]
