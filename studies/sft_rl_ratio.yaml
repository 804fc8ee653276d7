question: How should a fixed budget of data be split between demonstrations and RL tasks?

base:
  algo: {name: ppo, group_size: 1}
  budget.demo_price: 10  # in RL tasks
factors:
  budget.sft_share: [0, 0.2, 0.4, 0.6, 0.8, 1]
test_sets:
  in_domain: {}
  transfer: {env.task: w4-o6-q8}
baseline: {budget.sft_share: 0.6}  # the Guide's best
primary:
  - {arm: {budget.sft_share: 0.6}, against: {budget.sft_share: 0}, test_set: in_domain}
  - {arm: {budget.sft_share: 0.6}, against: {budget.sft_share: 1}, test_set: in_domain}
  - {arm: {budget.sft_share: 0.6}, against: {budget.sft_share: 0}, test_set: transfer}
  - {arm: {budget.sft_share: 0.6}, against: {budget.sft_share: 1}, test_set: transfer}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      budget.total: 50
      train: {batch_size: 25, validation_tasks: 4}
      env.max_steps: 4
      eval.tasks: 4

  cpu:  # chosen on validation games
    seeds: 10  # five decide nothing
    base:
      policy: novice
      env: {task: coin_collector, level: 104}  # the expert knows the map, so its demonstrations never leave a dead end
      budget: {total: 200, epochs: 10}
      sft: {lr: 1e-3, epochs: 4, batch_size: 2}
      algo: {lr: 1.5e-3, kl: 0.03, lam: 0.94, minibatches: 2, temperature: 1.2, warmup_updates: 6, lr_schedule: linear}
      train: {batch_size: 32, validation_tasks: 32, validate_every: 10}
    test_sets:
      in_domain: {}
      transfer: {env.level: 107, eval.tasks: 100}  # seven rooms for four
    report: {published: null}

  paper:
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 8192
      env: {engine: zmachine, hints: false}
      budget: {total: 1000, epochs: 100}
      sft.lr: 1e-6
      algo: {lr: 1e-6, critic_lr: 1e-5, adam_weight_decay: 0.01}
      train: {batch_size: 256, validation_tasks: 100, processes: 8, parallel: fsdp}
      eval.tasks: 100

report:
  labels: {budget.sft_share: SFT share, in_domain: in domain}
  published:
    source: single runs of PPO in A Practitioner's Guide to Multi-turn Agentic RL (arXiv 2510.01132), at a budget of 1,000. That it counts distinct tasks is our reading, and not confirmed there
    model: Qwen/Qwen2.5-1.5B-Instruct
    scores:
      - {budget.sft_share: 0, test_set: in_domain, start: 0.17, success: 0.54}
      - {budget.sft_share: 0.2, test_set: in_domain, start: 0.59, success: 0.62}
      - {budget.sft_share: 0.4, test_set: in_domain, start: 0.75, success: 0.72}
      - {budget.sft_share: 0.6, test_set: in_domain, start: 0.71, success: 0.85}
      - {budget.sft_share: 0.8, test_set: in_domain, start: 0.94, success: 0.95}
      - {budget.sft_share: 1, test_set: in_domain, start: 0.95, success: 0.95}
      - {budget.sft_share: 0, test_set: transfer, start: 0.01, success: 0.11}
      - {budget.sft_share: 0.2, test_set: transfer, start: 0.15, success: 0.15}
      - {budget.sft_share: 0.4, test_set: transfer, start: 0.51, success: 0.44}
      - {budget.sft_share: 0.6, test_set: transfer, start: 0.53, success: 0.59}
      - {budget.sft_share: 0.8, test_set: transfer, start: 0.29, success: 0.35}
      - {budget.sft_share: 1, test_set: transfer, start: 0.55, success: 0.55}
