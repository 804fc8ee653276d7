question: Does training on a mixture of two kinds of world beat training on either, in worlds that have both difficulties?

base:
  algo: ppo
  env:
    name: mix
    parts:
      rooms: {name: textworld, task: w8-o3-q4}
      objects: {name: textworld, task: w2-o12-q4}
test_sets:
  both: {env: {name: textworld, task: w8-o12-q4}}
  rooms: {env: {name: textworld, task: w8-o3-q4}}
  objects: {env: {name: textworld, task: w2-o12-q4}}
  longer: {env: {name: textworld, task: w4-o6-q8}}
baseline: {world: mixed}
primary:
  - {arm: {world: mixed}, against: {world: rooms}, test_set: both}
  - {arm: {world: mixed}, against: {world: objects}, test_set: both}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 2}
      eval.tasks: 2
    factors:
      world:
        rooms: {env.parts.objects.weight: 0}
        objects: {env.parts.rooms.weight: 0}
        mixed: {train.tasks: 1}  # of each part, so that every arm has as many

  cpu:  # the set-up of env_complexity. The extra rooms are dead ends
    max_seeds: 40
    base:
      policy: novice
      env.parts:
        rooms: {task: coin_collector, level: 104}
        objects: {task: coin_collector, level: 4, distractors: 6}
      reward.density: dense
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 10}
      eval.tasks: 100
    factors:
      world:
        rooms: {env.parts.objects.weight: 0}
        objects: {env.parts.rooms.weight: 0}
        mixed: {train.tasks: 100}  # of each part, so that every arm has as many
    test_sets:
      both: {env: {name: textworld, task: coin_collector, level: 104, distractors: 6}}
      rooms: {env: {name: textworld, task: coin_collector, level: 104}}
      objects: {env: {name: textworld, task: coin_collector, level: 4, distractors: 6}}

  paper:
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {engine: zmachine, hints: false}
      algo: {group_size: 1, lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {updates: 2930, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}  # 150 epochs
      eval.tasks: 100
    factors:
      world:
        rooms: {env.parts.objects.weight: 0}
        objects: {env.parts.rooms.weight: 0}
        mixed: {train.tasks: 2500}  # of each part, so that every arm has as many
    report:
      published:
        source: single runs of PPO in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
        model: Qwen/Qwen2.5-1.5B-Instruct
        scores:
          - {world: rooms, test_set: rooms, start: 0.07, success: 0.68}
          - {world: rooms, test_set: objects, start: 0.08, success: 0.5}
          - {world: rooms, test_set: both, start: 0.03, success: 0.51}
          - {world: rooms, test_set: longer, start: 0.01, success: 0.21}
          - {world: objects, test_set: rooms, start: 0.07, success: 0.27}
          - {world: objects, test_set: objects, start: 0.08, success: 0.54}
          - {world: objects, test_set: both, start: 0.03, success: 0.27}
          - {world: objects, test_set: longer, start: 0.01, success: 0.13}
          - {world: mixed, test_set: rooms, start: 0.07, success: 0.52}
          - {world: mixed, test_set: objects, start: 0.08, success: 0.41}
          - {world: mixed, test_set: both, start: 0.03, success: 0.34}
          - {world: mixed, test_set: longer, start: 0.01, success: 0.17}

report:
  labels: {world: trained on}
