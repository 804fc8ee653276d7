question: How much true success does WebRL lose when a judge gives its rewards, and how much more when that judge is weak?

base:
  env: shop
  algo: webrl
  judge: {view: outcome, hide: 'Ordered:'}
factors:
  paid_by:
    truth: {judge: null}
    trained: {reward.source: judge}
    weak: {reward.source: judge, judge.tasks: 100}  # the same training, on few labels
baseline: {paid_by: truth}
primary:
  - {arm: truth, against: trained}
  - {arm: trained, against: weak}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_shop
      env: {constraints: 1, max_steps: 4, pages: 2, remember: true}
      judge: {name: tiny_shop, tasks: 4, epochs: 2}
      train: {updates: 2, batch_size: 2, tasks: 4, validation_tasks: 0}
      eval.tasks: 2
    factors:
      paid_by: {truth: {judge: null}, trained: {reward.source: judge}, weak: {reward.source: judge, judge.epochs: 0}}

  cpu:  # as in webrl
    base:
      policy: novice
      env: {name: ladder, length: 12, shortest: 1}
      novice.envs: [{env: {length: 12, shortest: 1}}]
      judge: {name: tiny, hide: 'You have the coin\.', tasks: 600, epochs: 2, lr: 1e-3}
      algo: {lr: 3e-4, beta: 1, epochs: 2, minibatches: 4, warmup_updates: 2}
      train: {updates: 14, batch_size: 64, tasks: 480, validation_tasks: 48, validate_every: 2}
      eval.tasks: 120
    factors:
      paid_by: {truth: {judge: null}, trained: {reward.source: judge}, weak: {reward.source: judge, judge.tasks: 20}}
    report: {by: null}

  paper:  # WebRL's model and phases. The weak judge is untrained, as in OpenWebRL
    base:
      policy: {name: meta-llama/Llama-3.1-8B-Instruct, max_new_tokens: 512, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context: {k: 1, max_tokens: 16384}
      env: {popups: 0.1, slow_loads: 0.1, failed_loads: 0.05, max_steps: 30, pages: 32}
      judge: {name: meta-llama/Llama-3.1-8B-Instruct, tasks: 6000, epochs: 4, lr: 5e-6, batch_size: 128}
      algo: {lr: 1e-6, critic_lr: 1e-6, minibatch_turns: 128}
      sft: {demos: 1186, lr: 1e-5, batch_size: 128, warmup_share: 0.1, lr_schedule: cosine}
      train: {updates: 8, batch_size: 500, tasks: 4000, validate_every: 1, processes: 8, parallel: fsdp}
    factors:
      paid_by: {truth: {judge: null}, trained: {reward.source: judge}, weak: {reward.source: judge, judge.epochs: 0}}
    report:
      published:
        source: single runs in WebRL (arXiv 2411.02337), which are on WebArena-Lite and not on our shop
        model: meta-llama/Llama-3.1-8B-Instruct
        scores:
          - {paid_by: trained, start: 0.206, success: 0.424}

report:
  by: constraints
  curves: [success, judge_agreement_share]
  labels: {paid_by: reward from, truth: the truth, trained: a trained judge, weak: a weak judge}
