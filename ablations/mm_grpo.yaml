question: Which parts of OpenWebRL's recipe does MM-GRPO need?

base:
  algo: mm_grpo
  env: {name: miniwob, observe: screenshot}
  context.k: 1
  reward.format_penalty: 1
  train.dynamic_sampling: true
factors:
  recipe:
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
      policy: {name: Qwen/Qwen3-VL-4B-Instruct, max_new_tokens: 512, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 16384
      algo.lr: 1e-6
      env: {task: email-inbox+social-media+click-tab-2+click-checkboxes-large+login-user, max_steps: 30, pages: 32}
      sft: {demos: 412, epochs: 3, lr: 1e-5}
      train: {updates: 140, batch_size: 240, tasks: 2200, early_steps: 15, early_updates: 90, processes: 8, parallel: fsdp}
    report: {patterns: {}}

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
  patterns: {names a colour: '\b(red|green|blue|black)\b'}
