question: Which parts of OpenWebRL's recipe does MM-GRPO need?

base:
  algo: mm_grpo
  env: {name: miniwob, observe: screenshot}
  context.k: 1
  reward.format_penalty: 1
  train.dynamic_sampling: true
factors:
  recipe: &recipes
    full: {}
    no_warm_start: {sft.demos: 0}
    no_dynamic_sampling: {train.dynamic_sampling: false}
    no_feedback: {context.feedback: false}
    fixed_steps: {train.early_steps: null, train.early_updates: 0}
    one_epoch: {algo.epochs: 1}
    three_epochs: {algo.epochs: 3}
    mean_over_turns: {algo.turns: mean}
baseline: {recipe: full}
primary:
  - {arm: full, against: no_warm_start}
  - {arm: full, against: no_dynamic_sampling}
  - {arm: full, against: no_feedback}
  - {arm: full, against: fixed_steps}
  - {arm: full, against: one_epoch}
  - {arm: full, against: mean_over_turns}
margin: 0.05

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_vision
      env: {task: click-dialog, max_steps: 2, pages: 2, remember: true}
      sft.demos: 2
      algo.group_size: 2
      train: {updates: 2, batch_size: 2, tasks: 2, validation_tasks: 0, max_draws: 2, early_steps: 1, early_updates: 1}
      eval.tasks: 2

  cpu:  # chosen on validation tasks; see docs/measurements.md
    max_seeds: 30
    base:
      policy: tiny_vision
      env: {task: click-dialog+recall-cue-1, max_steps: 3, pages: 8, remember: true}
      sft: {demos: 16, epochs: 2, lr: 2e-4}
      train:
        updates: 100
        max_episodes: 240  # for every arm, dropped groups included
        batch_size: 30
        tasks: 100
        early_steps: 2
        early_updates: 2
        validation_tasks: 24
        validate_every: 2
      eval.tasks: 100

  paper:  # OpenWebRL's recipe, on MiniWoB in place of the live web
    base:
      policy: {name: Qwen/Qwen3-VL-4B-Thinking, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      algo: {lr: 1e-6, minibatch_turns: 256, adam_beta2: 0.98, adam_weight_decay: 0.1}
      env: {task: email-inbox+social-media+click-tab-2+click-checkboxes-large+login-user, max_steps: 30, pages: 32}
      sft: {demos: 412, epochs: 3, lr: 1e-5, batch_size: 128, warmup_share: 0.1, lr_schedule: cosine}
      train: {updates: 140, batch_size: 240, tasks: 2200, early_steps: 15, early_updates: 90, processes: 8, parallel: fsdp}
      train.validation_temperature: 0
      eval: {temperature: 0.6, top_p: 0.95, top_k: 20, attempts: 4}
    factors:
      recipe:
        <<: *recipes
        untrained: {sft.demos: 0, train.updates: 0}
        light_warm_start: {sft.epochs: 1}
        large_warm_start: {sft.demos: 1900}
        steps_15: {train.updates: 90}  # it ends before the limit rises to 30
        steps_15_no_feedback: {train.updates: 90, context.feedback: false}
        steps_10: {train.updates: 90, train.early_steps: 10}
        filtered_bc:
          algo: {name: filtered_bc, percentile: 0, group_size: 5, temperature: 0.8, epochs: 2}
          train.dynamic_sampling: false
    report:
      patterns: {}
      published:
        source: single runs in OpenWebRL (arXiv 2606.02031), which are on the live sites of Online-Mind2Web and not on MiniWoB
        model: Qwen/Qwen3-VL-4B-Thinking
        scores:
          - {recipe: untrained, success: 0.32}
          - {recipe: full, start: 0.47, success: 0.67}
          - {recipe: fixed_steps, start: 0.47, success: 0.654}
          - {recipe: steps_15, start: 0.47, success: 0.65}
          - {recipe: steps_15_no_feedback, success: 0.57}
          - {recipe: steps_10, start: 0.47, success: 0.607}

report:
  by: task
  labels:
    full: the full recipe
    no_warm_start: no warm start
    no_dynamic_sampling: no dynamic sampling
    no_feedback: no feedback
    fixed_steps: a fixed step budget
    one_epoch: 1 epoch
    three_epochs: 3 epochs
    mean_over_turns: mean over turns
    light_warm_start: a warm start of 1 epoch
    large_warm_start: a warm start on 1,900
    steps_15: 15 steps only
    steps_15_no_feedback: 15 steps with no feedback
    steps_10: 10 steps only
    filtered_bc: online filtered BC
  patterns: {names a colour: '\b(red|green|blue|black)\b'}
