question: What do cloning and the replay of demonstrations add to A2C from pixels?

base:
  policy: cnn
  algo: a2c
  env: {name: miniwob, task: click-test, max_steps: 1}
factors:
  recipe:
    a2c: {}
    cloning: {sft: {demos: 300, epochs: 4}}
    replay: {sft: {demos: 300, epochs: 0}, algo.demo_share: 0.25}
    both: {sft: {demos: 300, epochs: 4}, algo.demo_share: 0.25}
baseline: {recipe: a2c}
primary:
  - {arm: cloning, against: a2c}
  - {arm: replay, against: a2c}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      env.pages: 2
      train: {updates: 1, batch_size: 3, tasks: 3, validation_tasks: 0}
      eval.tasks: 2
    factors:
      recipe:
        a2c: {}
        cloning: {sft: {demos: 2, epochs: 1}}
        replay: {sft: {demos: 2, epochs: 0}, algo.demo_share: 0.25}
        both: {sft: {demos: 2, epochs: 1}, algo.demo_share: 0.25}

  cpu:  # chosen on validation tasks
    max_seeds: 20
    base:
      env: {pages: 8, remember: true}
      algo: {lr: 1e-3, entropy_weight: 0.08, warmup_updates: 5}  # with less entropy, it settles on one click for all screens
      train: {updates: 125, batch_size: 32, tasks: 240, validation_tasks: 32, validate_every: 25}
      eval.tasks: 100
    factors:
      recipe:  # few demonstrations, so that cloning leaves something to learn
        a2c: {}
        cloning: {sft: {demos: 10, epochs: 40}}
        replay: {sft: {demos: 10, epochs: 0}, algo.demo_share: 0.25}
        both: {sft: {demos: 10, epochs: 40}, algo.demo_share: 0.25}

  paper:  # the baseline's settings, on tasks that need typing too
    base:
      env: {task: click-test+click-button+click-dialog+focus-text+enter-text, max_steps: 15, pages: 16}
      train: {updates: 20000, batch_size: 32, tasks: 10000, validate_every: 500}

report:
  labels: {a2c: A2C alone, cloning: with cloning, replay: with replay, both: with both}
  pairs: [[cloning, a2c], [replay, a2c], [both, cloning]]
