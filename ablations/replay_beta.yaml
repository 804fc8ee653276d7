question: Does WebRL do worse with a weak KL term, and does replay help it under a strong one?

base:
  algo: webrl
factors:
  algo.beta: [0.01, 0.1, 1, 10]
  algo.replay: [successes, none]
baseline: {algo.replay: none}
primary:
  - {arm: {algo.beta: 1}, against: {algo.beta: 0.01}}
  - {arm: {algo.beta: 10, algo.replay: successes}, against: {algo.beta: 10, algo.replay: none}}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      policy: novice
      env: {name: ladder, length: 3}
      novice: {tasks: 8, updates: 10}
      algo.warmup_updates: 0
      train: {updates: 2, batch_size: 4, tasks: 4, validation_tasks: 0}
      eval.tasks: 2

  cpu:  # the set-up of webrl
    base:
      policy: novice
      env: {name: ladder, length: 12, shortest: 1}
      algo: {lr: 3e-4, epochs: 2, minibatches: 4, warmup_updates: 2}
      train: {updates: 14, batch_size: 64, tasks: 480, validation_tasks: 48, validate_every: 2}
      eval.tasks: 120
    test_sets:
      top: {env.shortest: 12}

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
  labels: {algo.beta: β, algo.replay: replay}
