question: Do 10 demonstrations that guide exploration beat 1,000 that are cloned, on equal environment steps?

base:
  policy: domnet
  env.name: miniwob
  algo: a2c
factors:
  method:  # cloning gets equal work in each
    rl: {algo.lr: 1e-3}  # as in WGE; after cloning, this rate wrecks the policy
    bc_10: {sft: {demos: 10, epochs: 100}}
    bc_100: {sft: {demos: 100, epochs: 10}}
    bc_1000: {sft: {demos: 1000, epochs: 1}}
    wge_10: {algo: wge, sft.demos: 10}
  env.task:
    click-checkboxes-large: {env.max_steps: 13}
    social-media: {env.max_steps: 4}
    email-inbox: {env.max_steps: 6}
baseline: {method: bc_1000}
primary:
  - {arm: wge_10, against: bc_1000}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      env.pages: 2
      algo: {workflow_episodes: 2, replay_steps: 1}
      train: {max_turns: 1, batch_size: 2, tasks: 4, validation_tasks: 0}
      eval.tasks: 2
    factors:
      method:
        rl: {}
        bc_1000: {sft: {demos: 2, epochs: 1}}
        wge_10: {algo: wge, sft.demos: 2}
      env.task: {social-media: {env.max_steps: 4}}

  cpu:  # chosen on validation tasks
    max_seeds: 10
    base:
      env: {pages: 8, remember: true}
      algo: {workflow_episodes: 16, specific_logit: 5}
      train: {max_turns: 1000, batch_size: 8, tasks: 200, validation_tasks: 0}
      eval.tasks: 40

  paper:
    base:
      env.pages: 16
      train: {max_turns: 200000, batch_size: 16, tasks: 10000, validate_every: 100}

report:
  labels: {env.task: task, rl: RL alone, bc_10: BC 10 + RL, bc_100: BC 100 + RL, bc_1000: BC 1000 + RL, wge_10: WGE 10}
