question: Do the gains come from the rewards, so that the same training on shuffled rewards does worse?

base:
  reward.density: dense
factors:
  rewards:
    real: {reward.shuffle: false}
    shuffled: {reward.shuffle: true}
  algo: [ppo, grpo, rloo, mm_grpo]
baseline: {rewards: shuffled}  # within each algorithm
primary:
  - {arm: real, against: shuffled}
seeds: 5
test_sets:
  test: {}
  greedy: {eval.temperature: 0}  # shows a gain that is more than a sharper distribution

scales:
  smoke:
    seeds: 2
    base:
      train: {updates: 2, batch_size: 16, tasks: 8, validation_tasks: 8}
      eval.tasks: 16

  cpu:  # the set-up of reward_sparsity
    tuned: ../studies/tuned/placebo.yaml
    base:
      policy: novice
      env: {task: coin_collector, level: 5}
      algo: {lr: 1e-3, kl: 0.1, minibatches: 2, group_size: 4, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {updates: 40, batch_size: 32, tasks: 200, validate_every: 5}
    test_sets:
      test: {}
      greedy: {eval.temperature: 0}
      longer: {env.level: 8, env.max_steps: 12, eval.tasks: 100}
    search:
      at: {rewards: real}  # a placebo is the same training, so it takes the same settings
      seeds: [1000, 1001, 1002]
      score: mean
      space:
        algo.lr: {log: [5e-4, 2e-3]}
        algo.kl: {log: [0.03, 0.4]}
        algo.lam: {uniform: [0.7, 1.0]}

  gpu:  # one card; see docs/models.md
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, dtype: bfloat16, lora_rank: 32, gradient_checkpointing: true}
      policy.max_new_tokens: 32
      sampler: vllm
      context.max_tokens: 4096
      env: {task: w2-o3-q4, engine: zmachine}
      algo: {lr: 1e-5, critic_lr: 1e-4}
      train: {updates: 150, batch_size: 120, tasks: 1000, validation_tasks: 100}

  paper:  # the set-up of reward_sparsity; the paper itself has no placebo
    base:
      policy: {name: Qwen/Qwen2.5-7B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      train.processes: 8
      train.parallel: fsdp
      env: {task: tw-simple, engine: zmachine, hints: false}
      algo: {lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {updates: 1750, batch_size: 256, tasks: 3000, validation_tasks: 100}  # 150 epochs with PPO
      eval.tasks: 100
    factors:
      algo:
        ppo: {algo.group_size: 1}
        grpo: {algo.group_size: 4}
        rloo: {algo.group_size: 4}
        mm_grpo: {}

report:
  labels: {real: real, shuffled: shuffled, algo: algorithm, ppo: PPO, grpo: GRPO, rloo: RLOO, mm_grpo: MM-GRPO, test: temperature 0.4}
