question: Does training with more rooms, dead ends or objects beat training in plain worlds, there and in other worlds?

base:
  algo: ppo
primary:
  - {arm: w8-o3-q4, against: w2-o3-q4, test_set: w8-o3-q4}
  - {arm: w2-o12-q4, against: w2-o3-q4, test_set: w2-o12-q4}
  - {arm: w8-o12-q4, against: w2-o3-q4, test_set: w4-o6-q8}
margin: 0.05

scales:
  smoke:
    seeds: 2
    factors: &quests
      env.task: [w2-o3-q4, w8-o3-q4, w2-o12-q4, w8-o12-q4, w4-o6-q8]  # rooms, objects, quest length
    test_sets: &each_quest
      w2-o3-q4: {env.task: w2-o3-q4}
      w8-o3-q4: {env.task: w8-o3-q4}
      w2-o12-q4: {env.task: w2-o12-q4}
      w8-o12-q4: {env.task: w8-o12-q4}
      w4-o6-q8: {env.task: w4-o6-q8}
    baseline: w2-o3-q4
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4

  cpu:  # chosen on validation games
    base:
      policy: novice
      novice.envs:  # one novice for all the arms, which has met every kind of world
        - {env: {level: 2, distractors: 0, max_steps: 8}}
        - {env: {level: 3, distractors: 0, max_steps: 8}}
        - {env: {level: 6, distractors: 0, max_steps: 8}}
        - {env: {level: 102, distractors: 0, max_steps: 8}}
        - {env: {level: 203, distractors: 0, max_steps: 8}}
        - {env: {level: 2, distractors: 3, max_steps: 8}}
        - {env: {level: 4, distractors: 6, max_steps: 8}}
      env.task: coin_collector
      reward.density: dense
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 10}
      eval.tasks: 100
    factors:
      world: &worlds
        plain: {env: {level: 4, distractors: 0}}
        large: {env: {level: 10, distractors: 0}}
        dead_ends: {env: {level: 104, distractors: 0}}
        objects: {env: {level: 4, distractors: 6}}
        everything: {env: {level: 106, distractors: 6}}
    test_sets: *worlds
    baseline: {world: plain}
    primary:
      - {arm: large, against: plain, test_set: large}
      - {arm: dead_ends, against: plain, test_set: dead_ends}
      - {arm: objects, against: plain, test_set: objects}
      - {arm: everything, against: plain, test_set: plain}
    report:
      labels: {world: trained on, dead_ends: dead ends}
      published: null

  paper:
    factors: *quests
    test_sets: *each_quest
    baseline: w2-o3-q4
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {engine: zmachine, hints: false}
      algo: {group_size: 1, lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {updates: 2930, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}  # 150 epochs
      eval.tasks: 100

report:
  labels: {env.task: trained on}
  published:
    source: single runs of PPO in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
    model: Qwen/Qwen2.5-1.5B-Instruct
    scores:
      - {env.task: w2-o3-q4, test_set: w2-o3-q4, start: 0.17, success: 0.88}
      - {env.task: w8-o3-q4, test_set: w8-o3-q4, start: 0.07, success: 0.68}
      - {env.task: w2-o12-q4, test_set: w2-o12-q4, start: 0.08, success: 0.54}
      - {env.task: w8-o12-q4, test_set: w8-o12-q4, start: 0.03, success: 0.51}
      - {env.task: w4-o6-q8, test_set: w4-o6-q8, start: 0.01, success: 0.59}
      - {env.task: w2-o3-q4, test_set: w2-o12-q4, start: 0.08, success: 0.4}
      - {env.task: w2-o3-q4, test_set: w8-o3-q4, start: 0.07, success: 0.51}
      - {env.task: w2-o3-q4, test_set: w8-o12-q4, start: 0.03, success: 0.27}
      - {env.task: w2-o3-q4, test_set: w4-o6-q8, start: 0.01, success: 0.12}
      - {env.task: w8-o3-q4, test_set: w2-o12-q4, start: 0.08, success: 0.5}
      - {env.task: w8-o3-q4, test_set: w8-o12-q4, start: 0.03, success: 0.51}
      - {env.task: w8-o3-q4, test_set: w4-o6-q8, start: 0.01, success: 0.21}
      - {env.task: w2-o12-q4, test_set: w8-o3-q4, start: 0.07, success: 0.27}
      - {env.task: w2-o12-q4, test_set: w8-o12-q4, start: 0.03, success: 0.27}
      - {env.task: w2-o12-q4, test_set: w4-o6-q8, start: 0.01, success: 0.13}
