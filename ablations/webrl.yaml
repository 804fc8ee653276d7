question: Which parts of WebRL does it need?

base:
  env: shop
  algo: webrl
factors:
  recipe:
    full: {}
    no_curriculum: {algo.curriculum: false}
    digirl_curriculum: {algo: {name: digirl, curriculum: true}}
    no_kl: {algo: {name: reinforce, replay: successes, curriculum: true}}
    no_replay: {algo.replay: none}
    neither: {algo: {name: reinforce, curriculum: true}}
    no_filter: {algo: {perplexity_low: null, perplexity_high: null}}
    failures_kept: {algo.replay: all}
baseline: {recipe: full}
primary:
  - {arm: full, against: no_curriculum}
  - {arm: full, against: no_kl}
  - {arm: full, against: no_replay}
  - {arm: full, against: no_filter}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_shop
      env: {max_steps: 3, pages: 2, remember: true}
      train: {updates: 2, batch_size: 2, tasks: 4, validation_tasks: 0}
      eval.tasks: 4

  cpu:  # chosen on validation tasks, with a β at which the KL term acts
    seeds: 6
    base:
      policy: novice
      env: {name: ladder, length: 12, shortest: 1}
      novice.envs: [{env: {length: 12, shortest: 1}}]
      algo: {lr: 3e-4, beta: 1, epochs: 2, minibatches: 4, warmup_updates: 2}
      train: {updates: 14, batch_size: 64, tasks: 480, validation_tasks: 48, validate_every: 2}
      eval.tasks: 120
    test_sets:
      top: {env.shortest: 12}
      ladder: {env.shortest: 1}
    arms:
      top_only: {env.shortest: 12, algo.curriculum: false}  # shows that the top cannot be learnt by itself
    report:
      by: null
      curves: [validation_success, in_band_share, replayed_share, kl_term_share]

  paper:  # WebRL's model and phases. docs/methods.md has the keys that put WebArena-Lite in place of the shop
    base:
      policy: {name: meta-llama/Llama-3.1-8B-Instruct, max_new_tokens: 512, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context: {k: 1, max_tokens: 16384}
      env: {popups: 0.1, slow_loads: 0.1, failed_loads: 0.05, max_steps: 30, pages: 32}
      algo: {lr: 1e-6, critic_lr: 1e-6, minibatch_turns: 128}
      sft: {demos: 1186, lr: 1e-5, batch_size: 128, warmup_share: 0.1, lr_schedule: cosine}
      train: {updates: 8, batch_size: 500, tasks: 4000, validate_every: 1, processes: 8, parallel: fsdp}
    report:
      published:
        source: single runs in WebRL (arXiv 2411.02337), which are on WebArena-Lite and not on our shop
        model: meta-llama/Llama-3.1-8B-Instruct
        scores:
          - {recipe: full, start: 0.206, success: 0.424}

report:
  by: constraints
  curves: [success, replayed_share, new_task_share]
  labels:
    full: WebRL
    top_only: the top alone
    no_curriculum: no curriculum
    digirl_curriculum: DigiRL with the curriculum
    no_kl: no KL (REINFORCE)
    no_replay: no replay
    neither: no KL and no replay
    no_filter: no perplexity filter
    failures_kept: failures in the buffer
