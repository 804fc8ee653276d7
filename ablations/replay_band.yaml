question: Is it best for WebRL to replay only the turns of medium perplexity?

base:
  algo: webrl
factors:
  perplexity:
    medium: {}
    any: {algo: {perplexity_low: null, perplexity_high: null}}
    low: {algo: {perplexity_low: null, perplexity_high: 1.0526}}  # 1 / 0.95
    high: {algo: {perplexity_low: 2, perplexity_high: null}}
baseline: {perplexity: medium}
primary:
  - {arm: medium, against: any}
  - {arm: medium, against: low}
  - {arm: medium, against: high}
margin: 0.05

scales:  # on a CPU, the study webrl compares the first two
  smoke:
    seeds: 2
    base:
      policy: novice
      env: {name: ladder, length: 3}
      novice: {tasks: 8, updates: 10}
      algo.warmup_updates: 0
      train: {updates: 2, batch_size: 4, tasks: 4, validation_tasks: 0}
      eval.tasks: 2

  paper:  # WebRL's model. It measures one phase; here a phase before that one fills the buffer
    base:
      policy: {name: meta-llama/Llama-3.1-8B-Instruct, max_new_tokens: 512, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context: {k: 1, max_tokens: 16384}
      env: {name: shop, popups: 0.1, slow_loads: 0.1, failed_loads: 0.05, max_steps: 30, pages: 32}
      algo: {lr: 1e-6, critic_lr: 1e-6, minibatch_turns: 128}
      sft: {demos: 1186, lr: 1e-5, batch_size: 128, warmup_share: 0.1, lr_schedule: cosine}
      train: {updates: 2, batch_size: 500, tasks: 1000, validate_every: 1, processes: 8, parallel: fsdp}
    report:
      published:
        source: single runs in WebRL (arXiv 2411.02337), which are on WebArena-Lite and not on our shop
        model: meta-llama/Llama-3.1-8B-Instruct
        scores:
          - {perplexity: medium, success: 0.315}
          - {perplexity: any, success: 0.291}
          - {perplexity: low, success: 0.279}
          - {perplexity: high, success: 0.23}
