question: Do stored runs still open?
base:
  policy: {name: base, max_new_tokens: 24}
  env: {task: w1-o2-q1, max_steps: 2}
  sft.demos: 2
  algo: {name: grpo, group_size: 2}
  train: {updates: 1, batch_size: 4, tasks: 2, validation_tasks: 2}
  eval.tasks: 3
seeds: 1
