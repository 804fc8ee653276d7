question: Does training on hard bugs beat training on easy ones, when the agent is tested on hard ones?

# There is no cpu scale: no model that trains on a CPU can fix real bugs.
base:
  algo: {name: grpo, group_size: 4}
  reward.density: native
  env: {name: swe, max_steps: 40}
margin: 0.05

scales:
  smoke:  # the example has only easy bugs
    seeds: 2
    base:
      env: {data: swe_example/instances.jsonl, test_tasks: 1, max_steps: 3}
      algo.group_size: 2
      train: {updates: 1, batch_size: 2, tasks: 1, validation_tasks: 0}
    factors:
      level: &easy
        patch_easy: {env: {solution: easy, verification: null}}
        tests_easy: {env: {solution: null, verification: easy}}
    test_sets: *easy
    primary:
      - {arm: {level: tests_easy}, against: {level: patch_easy}}

  paper:  # needs env.images; see docs/tools.md
    base:
      policy: {name: Qwen/Qwen3-8B, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      algo: {lr: 1e-6, adam_weight_decay: 0.01}
      env: {data: SWE-Gym/SWE-Gym, task: moto, test_tasks: 75}
      train: {updates: 85, batch_size: 64, processes: 8, parallel: fsdp}
    factors:
      level: &levels  # by the size of the patch, or of the test suite
        patch_easy: {env: {solution: easy, verification: null}}
        patch_medium: {env: {solution: medium, verification: null}}
        patch_hard: {env: {solution: hard, verification: null}}
        tests_easy: {env: {solution: null, verification: easy}}
        tests_medium: {env: {solution: null, verification: medium}}
        tests_hard: {env: {solution: null, verification: hard}}
    test_sets: *levels
    primary:
      - {arm: {level: patch_hard}, against: {level: patch_easy}, test_set: patch_hard}
      - {arm: {level: tests_hard}, against: {level: tests_easy}, test_set: tests_hard}
    report:
      published:
        source: single runs in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
        model: Qwen/Qwen3-8B
        scores:
          - {level: patch_easy, test_set: patch_easy, start: 0.048, env/share: 0.072}
          - {level: patch_easy, test_set: patch_medium, start: 0.048, env/share: 0.048}
          - {level: patch_easy, test_set: patch_hard, start: 0.018, env/share: 0.028}
          - {level: patch_medium, test_set: patch_easy, start: 0.048, env/share: 0.161}
          - {level: patch_medium, test_set: patch_medium, start: 0.048, env/share: 0.109}
          - {level: patch_medium, test_set: patch_hard, start: 0.018, env/share: 0.055}
          - {level: patch_hard, test_set: patch_easy, start: 0.048, env/share: 0.082}
          - {level: patch_hard, test_set: patch_medium, start: 0.048, env/share: 0.091}
          - {level: patch_hard, test_set: patch_hard, start: 0.018, env/share: 0.096}
          - {level: tests_easy, test_set: tests_easy, start: 0.04, env/share: 0.133}
          - {level: tests_easy, test_set: tests_medium, start: 0.028, env/share: 0.076}
          - {level: tests_easy, test_set: tests_hard, start: 0.017, env/share: 0.053}
          - {level: tests_medium, test_set: tests_easy, start: 0.04, env/share: 0.082}
          - {level: tests_medium, test_set: tests_medium, start: 0.028, env/share: 0.075}
          - {level: tests_medium, test_set: tests_hard, start: 0.017, env/share: 0.042}
          - {level: tests_hard, test_set: tests_easy, start: 0.04, env/share: 0.1}
          - {level: tests_hard, test_set: tests_medium, start: 0.028, env/share: 0.062}
          - {level: tests_hard, test_set: tests_hard, start: 0.017, env/share: 0.105}

report:
  metric: env/share
  better: higher
  labels: {level: trained on}
