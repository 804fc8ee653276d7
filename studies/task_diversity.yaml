question: On an equal number of games, does training on more of ALFWorld's task types give a better agent on all six?

base:
  algo: {name: ppo, group_size: 1}
  env: {name: alfworld, train_split: valid_train, test_split: valid_seen}
factors:
  types:
    one: {env.task: place}
    four: {env.task: examine+clean+heat+cool}  # the Guide's "cook" is read as clean
    six: {env.task: all}
baseline: {types: one}
primary:
  - {arm: four, against: one}
  - {arm: six, against: one}
margin: 0.05
test_sets:
  test: {env.task: all}

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_alfworld
      env.max_steps: 3
      train: {updates: 1, batch_size: 2, tasks: 2, validation_tasks: 0}
      eval.tasks: 2

  cpu:  # chosen on validation games; see docs/measurements.md
    max_seeds: 5
    base:
      policy: tiny_errands
      env: {expert: searching, max_steps: 50}
      reward.density: dense
      sft: {demos: 42, epochs: 20, lr: 3e-4, batch_size: 4}  # valid_train has 42 games of place
      algo.lr: 5e-5
      train: {updates: 4, batch_size: 42, tasks: 42, validation_tasks: 0}

  paper:
    base:
      policy: {name: Qwen/Qwen2.5-7B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {train_split: train, test_split: valid_unseen}
      reward.density: dense  # as in the Guide's released recipe; its paper does not say
      sft: {demos: 300, lr: 1e-6, envs: [{env.task: all}]}  # one warm start for all the arms
      algo: {lr: 5e-7, critic_lr: 5e-6, kl: 0.001, adam_weight_decay: 0.01}
      train: {updates: 350, batch_size: 256, tasks: 700, processes: 8, parallel: fsdp}  # the Guide's 1,000 are more than one type has
    test_sets:
      test: {env.task: all}
      place: {env.task: place}
    report:
      published:
        source: single runs of PPO in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132), which does not say which of its Qwen models they are of
        model: Qwen/Qwen2.5-7B-Instruct
        scores:
          - {types: one, test_set: test, start: 0.47, success: 0.59}
          - {types: four, test_set: test, start: 0.47, success: 0.8}
          - {types: six, test_set: test, start: 0.47, success: 0.74}
          - {types: one, test_set: place, start: 0.44, success: 0.63}
          - {types: four, test_set: place, start: 0.44, success: 0.82}
          - {types: six, test_set: place, start: 0.44, success: 0.76}

report:
  labels: {types: task types, one: 1 type, four: 4 types, six: 6 types}
  by: type
