question: Which reward teaches an agent to fix bugs, and how many tool calls does it need?

# There is no cpu scale: no model that trains on a CPU can fix real bugs.
base:
  algo: {name: grpo, group_size: 4}
  env: {name: swe, max_steps: 40}
factors:
  paid_by:
    binary: {reward.density: sparse}
    test_share: {reward.density: native}
    judge: {reward.source: judge, judge: Qwen/Qwen3-8B}
arms:
  calls_10: {reward.density: native, env.max_steps: 10}
  calls_25: {reward.density: native, env.max_steps: 25}
baseline: {paid_by: test_share}
primary:
  - {arm: test_share, against: binary}
  - {arm: test_share, against: judge}
  - {arm: test_share, against: calls_10}
  - {arm: test_share, against: calls_25}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      env: {data: swe_example/instances.jsonl, test_tasks: 1}
      algo.group_size: 2
      train: {updates: 1, batch_size: 2, tasks: 1, validation_tasks: 0}
    factors:
      paid_by:
        binary: {reward.density: sparse}
        test_share: {reward.density: native}
        judge: {reward.source: judge, judge: tiny}

  paper:  # needs env.images; see docs/swe.md
    base:
      policy: {name: Qwen/Qwen3-8B, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      env: {data: SWE-Gym/SWE-Gym, task: moto+pydantic+mypy+pandas+dvc, test_tasks: 25}
      algo.lr: 1e-6
      train: {updates: 85, batch_size: 64, tasks: 90, validation_tasks: 25, processes: 8, parallel: fsdp}

report:
  metric: env/share
  better: higher
  labels: {paid_by: reward, test_share: share of tests, calls_10: 10 calls, calls_25: 25 calls}
