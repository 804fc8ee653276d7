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
margin: 0.05
test_sets:
  test: {env.task: all}

scales:
  smoke:
    seeds: 2
    base:
      env.max_steps: 3
      train: {updates: 1, batch_size: 2, tasks: 2, validation_tasks: 0}
      eval.tasks: 2

  cpu:
    base:
      sft: {demos: 42, epochs: 20, lr: 1e-3, batch_size: 4}
      train: {updates: 4, batch_size: 42, tasks: 42, validation_tasks: 0}
      eval.tasks: 140

  paper:
    base:
      policy: {name: Qwen/Qwen2.5-7B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {train_split: train, test_split: valid_unseen}
      sft: {demos: 300, lr: 1e-6}
      algo: {lr: 5e-7, critic_lr: 5e-6}
      train: {updates: 350, batch_size: 256, tasks: 700, processes: 8, parallel: fsdp}  # the Guide has 1,000, which repeats games

report:
  labels: {types: task types, one: "1", four: "4", six: "6"}
  by: type
