question: On equal episodes and from one warm start, which method of training a web agent gains most, and on which tasks?

base:
  env: shop
  algo: webrl
factors:
  method: &methods
    sft: {train.updates: 0}
    filtered_bc: {algo: filtered_bc}
    awr: {algo: awr}
    digirl: {algo: digirl}
    webrl: {algo: webrl}
    ppo: {algo: {name: ppo, group_size: 1}}
    mm_grpo: {algo: mm_grpo}
baseline: {method: sft}
primary:
  - {arm: filtered_bc, against: sft}
  - {arm: awr, against: sft}
  - {arm: digirl, against: sft}
  - {arm: webrl, against: sft}
  - {arm: ppo, against: sft}
  - {arm: mm_grpo, against: sft}

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_shop
      env: {max_steps: 3, pages: 2, remember: true}
      algo.group_size: 2
      train: {updates: 2, batch_size: 2, tasks: 4, validation_tasks: 0}
      eval.tasks: 4

  cpu:  # chosen on validation tasks. All take equal optimiser steps
    max_seeds: 30
    tuned: tuned/web_methods.yaml
    base:
      policy: novice
      env: {name: ladder, length: 12, shortest: 1}
      novice.envs: [{env: {length: 12, shortest: 1}}]
      algo: {lr: 3e-4, epochs: 2, minibatches: 4, warmup_updates: 2}
      train: {updates: 14, batch_size: 64, tasks: 480, validation_tasks: 48, validate_every: 2}
      eval.tasks: 120
    test_sets:
      top: {env.shortest: 12}
      ladder: {env.shortest: 1}
    factors:
      method:
        filtered_bc: {algo: filtered_bc}
        awr: {algo: awr}
        digirl: {algo: digirl}
        webrl: {algo: {name: webrl, beta: 1}}
        ppo: {algo: {name: ppo, group_size: 1}}
        mm_grpo: {algo: {name: mm_grpo, group_size: 4}}
    baseline: {method: webrl}
    primary:
      - {arm: webrl, against: filtered_bc}
      - {arm: webrl, against: awr}
      - {arm: webrl, against: digirl}
      - {arm: webrl, against: ppo}
      - {arm: webrl, against: mm_grpo}
    margin: 0.05
    search:
      per: [method]
      seeds: [1000]
      score: mean
      space:
        algo.lr: [1e-4, 3e-4, 1e-3, 3e-3]
    report: {by: null, curves: [validation_success]}

  paper:  # WebRL's model and phases. docs/methods.md has the keys that put WebArena-Lite in place of the shop
    base:
      policy: {name: meta-llama/Llama-3.1-8B-Instruct, max_new_tokens: 512, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context: {k: 1, max_tokens: 16384}
      env: {popups: 0.1, slow_loads: 0.1, failed_loads: 0.05, max_steps: 30, pages: 32}
      algo: {lr: 1e-6, critic_lr: 1e-6, minibatch_turns: 128}
      sft: {demos: 1186, lr: 1e-5, batch_size: 128, warmup_share: 0.1, lr_schedule: cosine}
      train: {updates: 8, batch_size: 500, tasks: 4000, validate_every: 1, processes: 8, parallel: fsdp}
    factors:
      method:
        <<: *methods
        prompted: {sft.demos: 0, train.updates: 0}
    report:
      published:
        source: single runs in WebRL (arXiv 2411.02337), which are on WebArena-Lite and not on our shop
        model: meta-llama/Llama-3.1-8B-Instruct
        scores:
          - {method: prompted, success: 0.048}
          - {method: sft, success: 0.206}
          - {method: filtered_bc, start: 0.206, success: 0.23}
          - {method: awr, start: 0.206, success: 0.285}
          - {method: digirl, start: 0.206, success: 0.303}
          - {method: webrl, start: 0.206, success: 0.424}

report:
  by: constraints
  curves: [success]
  labels: {sft: SFT, filtered_bc: filtered BC, awr: AWR, digirl: DigiRL, webrl: WebRL, ppo: PPO, mm_grpo: MM-GRPO}
