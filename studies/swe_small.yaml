question: Does RL teach a small model to fix planted bugs, after a warm start that teaches only the tools?

# tests/benchmarks/small_bugs.py writes the instances and the demonstrations, which repeat env.max_steps in their prompt.
base:
  env: {name: swe, data: swe_small/instances.jsonl, test_tasks: 60, max_steps: 3}
  algo: {name: grpo, kl: 0}
factors:
  training:
    warm_start: {train.updates: 0}
    rl: {}
baseline: {training: warm_start}
primary:
  - {arm: rl, against: warm_start}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      algo.group_size: 2
      train: {updates: 1, batch_size: 2, tasks: 1, validation_tasks: 0}
      eval.tasks: 1

  cpu:  # chosen on 40 bugs that are not test tasks; see docs/measurements.md
    seeds: 3
    max_seeds: 5
    base:
      policy: {name: HuggingFaceTB/SmolLM2-135M-Instruct, max_new_tokens: 80, batch_tokens: 2048}
      sft: {data: swe_small/demonstrations.jsonl, lr: 1e-4, batch_size: 4}
      algo: {lr: 1.5e-5, group_size: 8, minibatches: 2, temperature: 1.0, warmup_updates: 1}
      train: {updates: 16, batch_size: 48, validation_tasks: 0}

report:
  labels: {warm_start: warm start alone, rl: warm start and RL}
  curves: [success]
