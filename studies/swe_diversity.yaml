question: On an equal number of bugs, does training on five repositories give a better agent than training on one?

# There is no cpu scale: no model that trains on a CPU can fix real bugs.
base:
  algo: {name: grpo, group_size: 4}
  reward.density: native
  env: {name: mix, max_steps: 40}
baseline: {repositories: one}
primary:
  - {arm: several, against: one}
margin: 0.05

scales:
  smoke:  # the example has one repository, which stands for both
    seeds: 2
    base:
      env: {data: swe_example/instances.jsonl, test_tasks: 1, max_steps: 3, parts: {first: swe, second: swe}}
      algo.group_size: 2
      train: {updates: 1, batch_size: 2, tasks: 1, validation_tasks: 0}
    factors:
      repositories:
        one: {env.parts.second.weight: 0}
        several: {}

  paper:  # needs env.images; see docs/tools.md
    base:
      policy: {name: Qwen/Qwen3-8B, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      algo: {lr: 1e-6, adam_weight_decay: 0.01}
      env:
        data: SWE-Gym/SWE-Gym
        test_tasks: 5
        parts:
          moto: {name: swe, task: moto, test_tasks: 25}
          pydantic: {name: swe, task: pydantic}
          mypy: {name: swe, task: mypy}
          pandas: {name: swe, task: pandas}
          dvc: {name: swe, task: dvc}
      train: {updates: 85, batch_size: 64, processes: 8, parallel: fsdp}
    factors:
      repositories:  # train.tasks counts those of each part
        one: {env.parts: {pydantic.weight: 0, mypy.weight: 0, pandas.weight: 0, dvc.weight: 0}, train.tasks: 90}
        several: {train.tasks: 18}
    test_sets:
      all: {eval.tasks: 5}
      moto: {env: {name: swe, task: moto, test_tasks: 25}}
    report:
      published:
        source: single runs in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
        model: Qwen/Qwen3-8B
        scores:
          - {repositories: one, test_set: all, start: 0.04, env/share: 0.11}
          - {repositories: several, test_set: all, start: 0.04, env/share: 0.22}
          - {repositories: one, test_set: moto, start: 0.09, env/share: 0.28}
          - {repositories: several, test_set: moto, start: 0.09, env/share: 0.37}

report:
  metric: env/share
  better: higher
