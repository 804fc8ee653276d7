question: Tuned alike, does any other algorithm learn better than PPO, over short quests and long ones?

factors:
  algo: [ppo, grpo, rloo, mm_grpo, reinforce_pp]
  quest:
    short: {env.task: w2-o3-q4}
    long: {env.task: w4-o6-q8}
baseline: {algo: ppo}  # on each quest
primary:
  - {arm: grpo, against: ppo}
  - {arm: rloo, against: ppo}
  - {arm: mm_grpo, against: ppo}
  - {arm: reinforce_pp, against: ppo}
margin: 0.05
threshold: 0.5

search:
  per: [algo, quest]
  seeds: [100, 101]
  score: mean
  space:
    algo.lr: {log: [3e-5, 1e-3]}
    algo.minibatches: [1, 2]
    algo.critic_lr: {log: [1e-4, 3e-3]}

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4
      env.max_steps: 4

  cpu:  # chosen on validation games
    tuned: tuned/algorithms_novice.yaml
    base:
      policy: novice
      env.task: coin_collector
      reward.density: dense
      algo: {lr: 1e-3, kl: 0.1, minibatches: 2, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 32, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 8}
      eval.tasks: 100
    factors:
      algo:
        ppo: {algo.group_size: 4}
        grpo: {algo.group_size: 4}
        rloo: {algo.group_size: 4}
        mm_grpo: {algo.group_size: 4}
        reinforce_pp: {}
      quest:
        short: {env.level: 4}
        long: {env.level: 7}
    search:
      per: [algo]
      at: {quest: long}
      seeds: [1000, 1001]
      score: mean
      space:
        algo.lr: [5e-4, 1e-3, 2e-3, 4e-3]

  paper:  # the Guide's rates, until you search and pass tuned=FILE
    base:
      policy: {max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {engine: zmachine, hints: false}
      algo: {lr: 1e-6, critic_lr: 1e-5, temperature: 0.7, adam_weight_decay: 0.01}
      train: {updates: 2930, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}
      eval.tasks: 100
    factors:
      algo:
        ppo: {algo.group_size: 1}
        grpo: {algo.group_size: 4}
        rloo: {algo.group_size: 4}  # not published
        mm_grpo: {algo.group_size: 4}  # not in the Guide
        reinforce_pp: {}
      model:
        1.5B: {policy: Qwen/Qwen2.5-1.5B-Instruct}
        7B: {policy: Qwen/Qwen2.5-7B-Instruct}
    search:
      per: [algo, quest, model]
      space:
        algo.lr: {log: [2e-7, 5e-6]}
        algo.critic_lr: {log: [2e-6, 5e-5]}
    report:
      published:
        source: single runs in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132). That its REINFORCE++ is the form used here is not confirmed there
        model: Qwen/Qwen2.5-1.5B-Instruct and Qwen/Qwen2.5-7B-Instruct
        scores:
          - {model: 1.5B, quest: short, algo: ppo, start: 0.15, success: 0.88}
          - {model: 1.5B, quest: short, algo: rloo, start: 0.15, success: 0.51}
          - {model: 1.5B, quest: short, algo: grpo, start: 0.15, success: 0.18}
          - {model: 1.5B, quest: short, algo: reinforce_pp, start: 0.15, success: 0.18}
          - {model: 1.5B, quest: long, algo: ppo, start: 0.01, success: 0.59}
          - {model: 1.5B, quest: long, algo: rloo, start: 0.01, success: 0}
          - {model: 1.5B, quest: long, algo: grpo, start: 0.01, success: 0.02}
          - {model: 1.5B, quest: long, algo: reinforce_pp, start: 0.01, success: 0}
          - {model: 7B, quest: short, algo: ppo, start: 0.65, success: 0.98}
          - {model: 7B, quest: short, algo: rloo, start: 0.65, success: 0.97}
          - {model: 7B, quest: short, algo: grpo, start: 0.65, success: 0.79}
          - {model: 7B, quest: short, algo: reinforce_pp, start: 0.65, success: 0.72}
          - {model: 7B, quest: long, algo: ppo, start: 0.28, success: 0.72}
          - {model: 7B, quest: long, algo: rloo, start: 0.28, success: 0.47}
          - {model: 7B, quest: long, algo: grpo, start: 0.28, success: 0.36}
          - {model: 7B, quest: long, algo: reinforce_pp, start: 0.28, success: 0.33}

report:
  labels: {algo: algorithm, ppo: PPO, grpo: GRPO, rloo: RLOO, mm_grpo: MM-GRPO, reinforce_pp: REINFORCE++, short: short quest, long: long quest}
