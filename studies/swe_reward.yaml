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

  paper:  # needs env.images; see docs/tools.md
    base:
      policy: {name: Qwen/Qwen3-8B, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      env: {data: SWE-Gym/SWE-Gym, task: moto+pydantic+mypy+pandas+dvc, test_tasks: 25}
      algo: {lr: 1e-6, adam_weight_decay: 0.01}
      train: {updates: 85, batch_size: 64, tasks: 90, validation_tasks: 25, processes: 8, parallel: fsdp}
    report:
      published:
        source: single runs in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132), whose judge is CodeRM-8B writing unit tests. With GPT-4.1 as the judge it has 0.093
        model: Qwen/Qwen3-8B
        scores:
          - {paid_by: binary, start: 0.04, env/share: 0.042}
          - {paid_by: test_share, start: 0.04, env/share: 0.22}
          - {paid_by: judge, start: 0.04, env/share: 0.072}
          - {arm: calls_10, start: 0.03, env/share: 0.03}
          - {arm: calls_25, start: 0.04, env/share: 0.18}

report:
  metric: env/share
  better: higher
  labels: {paid_by: reward, test_share: share of tests, calls_10: 10 calls, calls_25: 25 calls}
