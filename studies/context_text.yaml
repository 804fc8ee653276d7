question: How many observations does a text agent need in its context, and can its own earlier actions stand in for them?

base:
  algo: ppo
factors:
  context.k: [1, 2, 4]
  history:
    actions: {}  # with its last move in view, it can tell which exit it came in by
    none: {context.actions: false}
baseline: {context.k: 1}  # within each kind of history
primary:
  - {arm: {context.k: 2, history: none}, against: {context.k: 1, history: none}}
  - {arm: {context.k: 4, history: none}, against: {context.k: 2, history: none}}
  - {arm: {context.k: 1, history: actions}, against: {context.k: 1, history: none}}
margin: 0.05
seeds: 5

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4

  cpu:  # chosen on validation games
    base:
      policy: novice
      env: {task: coin_collector, level: 5}
      reward.density: dense
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 10}

report:
  labels: {context.k: K, actions: earlier actions shown, none: observations only}
  pairs: [[{context.k: 2}, {context.k: 1}], [{context.k: 4}, {context.k: 1}], [actions, none]]
