question: Does the method learn what theory says it must, on four tasks whose answer is known?

base:
  env: known_answer
  policy: novice
  policy.max_new_tokens: 4
  novice:  # one for all arms, from play in which nothing is right or wrong
    updates: 400
    envs:
      - {env: {task: lock, length: 6, practice: true}}
      - {env: {task: cue, length: 2, practice: true}}
      - {env: {task: delay, length: 2, practice: true}}
      - {env: {task: distraction, length: 6, practice: true}}
  # One step to a pass over the batch, since at this rate GSPO's clip would stop any further one.
  algo: {name: ppo, lr: 6e-4, temperature: 1, gamma: 1, discount: turn, minibatches: 1}
  train: {updates: 80, max_episodes: 2560, batch_size: 32, tasks: 200, validation_tasks: 0}
  eval: {tasks: 100, temperature: 1}

factors:
  task:
    short_lock: {env: {task: lock, length: 2}}
    long_lock: {env: {task: lock, length: 6}}
    long_lock_dense: {env: {task: lock, length: 6}, reward.density: dense}
    cue_in_view: {env: {task: cue, length: 2}, context.k: 3}
    cue_out_of_view: {env: {task: cue, length: 2}, context.k: 2}
    # 1.1 γ is above 1 and 1.1 γ² below it, so a discount that is a turn off, or by token, changes a choice.
    delay_1: {env: {task: delay, length: 1}, reward.density: native, algo.gamma: 0.935}
    delay_2: {env: {task: delay, length: 2}, reward.density: native, algo.gamma: 0.935}
    # At the usual rate, Adam follows the noise so far that some runs forget how to end a reply.
    distraction_1: {env: {task: distraction, length: 1}, reward.density: native, algo.lr: 2e-4, train.updates: 50}
    distraction_6: {env: {task: distraction, length: 6}, reward.density: native, algo.lr: 2e-4, train.updates: 50}
    distraction_6_discounted:
      {env: {task: distraction, length: 6}, reward.density: native, algo.lr: 2e-4, train.updates: 50, algo.gamma: 0.5}
primary:
  - {arm: long_lock_dense, against: long_lock}
  - {arm: cue_in_view, against: cue_out_of_view}
  - {arm: delay_1, against: delay_2}
seeds: 5

report:
  pairs:
    - [long_lock_dense, long_lock]
    - [cue_in_view, cue_out_of_view]
    - [delay_1, delay_2]
  curves: [success]
  panels:
    Lock: [short_lock, long_lock, long_lock_dense]
    Cue: [cue_in_view, cue_out_of_view]
    Delay: [delay_1, delay_2]
    Distraction: [distraction_1, distraction_6, distraction_6_discounted]
  predictions:
    - {says: "Chance opens a lock of 2 pins 1 time in 16, so sparse reward is enough.", arm: short_lock, at_least: 0.8}
    - {says: "Chance opens one of 6 pins 1 time in 4,096, so sparse reward seldom pays.", arm: long_lock, at_most: 0.2, of: training}
    - {says: "Dense reward opens it, a pin at a time.", arm: long_lock_dense, at_least: 0.5}
    - {says: "A cue that the context reaches is recalled.", arm: cue_in_view, at_least: 0.7}
    - {says: "One that it does not reach leaves a guess.", arm: cue_out_of_view, at_most: 0.6}
    - {says: "1.1 after one turn is worth more than 1 now.", arm: delay_1, at_least: 0.7}
    - says: With a discount, 1.1 after two turns is worth less than 1 now.
      arm: delay_2
      at_most: 0.3
      where: {algo.gamma: 0.935}
      unless: {algo.advantage: gigpo}  # its advantage of the episode has no discount, and cancels that of the turn
    - {says: "With no discount, it is worth more.", arm: delay_2, at_least: 0.7, unless: {algo.gamma: 0.935}}
    - {says: "The first turn gets the credit for the win.", arm: distraction_1, at_least: 0.75}
    - {says: "More turns of noise slow that learning.", arm: distraction_1, above: distraction_6, of: training}
    - says: A discount slows it further.
      arm: distraction_6
      above: distraction_6_discounted
      of: training
      where: {algo.gamma: 1}
      unless: {algo.advantage: gigpo}

scales:
  cpu:
  smoke:
    seeds: 2
    base:
      novice: {tasks: 8, updates: 2}
      algo.warmup_updates: 0
      train: {updates: 2, batch_size: 16, tasks: 8}
      eval.tasks: 8
    report: {predictions: []}
