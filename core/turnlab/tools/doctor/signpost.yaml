question: Does a model that has only seen guesses learn to follow signs?
base:
  env: signpost:Signpost
  policy.max_new_tokens: 4
  sft: {play: aimless, demos: 100, epochs: 8, lr: 1.5e-3, batch_size: 16}
  reward.density: dense
  algo: {name: grpo, lr: 5e-4, temperature: 1, group_size: 4, minibatches: 2, warmup_updates: 3}
  train: {updates: 25, batch_size: 192, tasks: 48, validation_tasks: 0}
  eval: {tasks: 64, temperature: 1}
seeds: 1
