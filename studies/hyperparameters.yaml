question: Changed one at a time, does PPO learn better with less KL, a higher temperature, higher learning rates, or no discount?

base:
  algo: {name: ppo, kl: 0.01, temperature: 0.7, gamma: 1}
arms:
  default: {}
  kl_low: {algo.kl: 0.001}
  kl_high: {algo.kl: 0.1}
  cool: {algo.temperature: 0.4}
  hot: {algo.temperature: 1}
  slow: {algo.lr: 5e-5, algo.critic_lr: 5e-4}
  fast: {algo.lr: 2e-4, algo.critic_lr: 2e-3}
  discounted: {algo.gamma: 0.99}
  myopic: {algo.gamma: 0.9}
baseline: default
primary:
  - {arm: kl_low, against: kl_high}
  - {arm: hot, against: cool}
  - {arm: fast, against: slow}
  - {arm: default, against: myopic}
margin: 0.05
threshold: 0.5

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 4}
      eval.tasks: 4

  cpu:  # chosen on validation games
    seeds: 10
    max_seeds: 40
    base:
      policy: novice
      env: {task: coin_collector, level: 6}
      reward.density: dense
      algo: {lr: 5e-4, critic_lr: 1e-3, minibatches: 2, group_size: 4, warmup_updates: 3, lr_schedule: linear}
      train: {updates: 16, batch_size: 32, tasks: 200, validation_tasks: 32, validate_every: 4}
      eval.tasks: 100
    arms:
      default: {}
      kl_low: {algo.kl: 0.001}
      kl_high: {algo.kl: 0.1}
      cool: {algo.temperature: 0.4}
      hot: {algo.temperature: 1}
      slow: {algo.lr: 2.5e-4, algo.critic_lr: 5e-4}
      fast: {algo.lr: 1e-3, algo.critic_lr: 2e-3}
      discounted: {algo.gamma: 0.99}
      myopic: {algo.gamma: 0.9}
    report: {published: null}

  paper:
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 4096
      env: {engine: zmachine, hints: false}
      algo: {group_size: 1, lr: 5e-7, critic_lr: 5e-6, adam_weight_decay: 0.01}
      train: {updates: 575, batch_size: 256, tasks: 5000, validation_tasks: 100, processes: 8, parallel: fsdp}  # 30 epochs
      eval.tasks: 100
    arms:
      default: {}
      kl_low: {algo.kl: 0.001}
      kl_high: {algo.kl: 0.1}
      cool: {algo.temperature: 0.4}
      hot: {algo.temperature: 1}
      slow: {algo.lr: 2.5e-7, algo.critic_lr: 2.5e-6}
      fast: {algo.lr: 1e-6, algo.critic_lr: 1e-5}
      discounted: {algo.gamma: 0.99}
      myopic: {algo.gamma: 0.9}
      warm: {algo.temperature: 0.8}
      kl_half: {algo.kl: 0.005}
      kl_low_hot: {algo.kl: 0.001, algo.temperature: 1}

report:
  labels:
    kl_low: KL 0.001
    kl_high: KL 0.1
    cool: temperature 0.4
    hot: temperature 1
    slow: half the rates
    fast: twice the rates
    discounted: γ 0.99
    myopic: γ 0.9
    warm: temperature 0.8
    kl_half: KL 0.005
    kl_low_hot: KL 0.001 at temperature 1
  panels:
    KL (default 0.01): [default, kl_low, kl_half, kl_high]
    Temperature (0.7): [default, cool, warm, hot, kl_low_hot]
    Learning rates: [default, slow, fast]
    Discount (1): [default, discounted, myopic]
  published:
    source: single runs of PPO in Table 13 of A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132)
    model: Qwen/Qwen2.5-1.5B-Instruct
    scores:
      - {arm: default, success: 0.78}
      - {arm: kl_low, success: 0.43}
      - {arm: hot, success: 0.71}
      - {arm: fast, success: 0.9}
      - {arm: discounted, success: 0.66}
      - {arm: warm, success: 0.86}
      - {arm: kl_half, success: 0.66}
      - {arm: kl_low_hot, success: 0.57}
