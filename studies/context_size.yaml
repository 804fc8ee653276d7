question: How many screenshots does an agent need in its context, and can its own earlier reasoning stand in for them?

base:
  algo: mm_grpo
  env: {name: miniwob, observe: screenshot}
factors:
  context.k: [1, 2, 4]
  history:
    whole: {}
    no_reasoning: {context.reasoning: false}
    none: {context: {reasoning: false, actions: false, feedback: false}}  # the control: a cue out of reach wins 25%
baseline: {context.k: 1}
primary:
  - {arm: {context.k: 2, history: none}, against: {context.k: 1, history: none}, test_set: cue_1_back}
  - {arm: {context.k: 4, history: none}, against: {context.k: 2, history: none}, test_set: cue_3_back}
  - {arm: {context.k: 1, history: whole}, against: {context.k: 1, history: no_reasoning}, test_set: cue_3_back}
margin: 0.05
test_sets:
  cue_1_back: {env.task: recall-cue-1}  # within reach of K = 2
  cue_3_back: {env.task: recall-cue-3}  # within reach of K = 4
  dialog: {env.task: click-dialog}  # needs no memory

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_vision
      env: {task: recall-cue-1, max_steps: 4, pages: 2, remember: true}
      algo.group_size: 2
      train: {updates: 1, batch_size: 2, tasks: 1, validation_tasks: 0}
      eval.tasks: 2

  cpu:  # chosen on validation tasks; see docs/measurements.md
    max_seeds: 5
    base:
      policy: tiny_vision
      env: {task: click-dialog+recall-cue-1+recall-cue-3, max_steps: 4, pages: 8, remember: true}
      sft: {demos: 24, epochs: 2, lr: 2e-4}
      train: {updates: 6, batch_size: 30, tasks: 36, validation_tasks: 24, validate_every: 2}
      eval.tasks: 60

  paper:  # OpenWebRL's recipe, on MiniWoB in place of the live web
    base:
      policy: {name: Qwen/Qwen3-VL-4B-Thinking, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      algo: {lr: 1e-6, minibatch_turns: 256, adam_beta2: 0.98, adam_weight_decay: 0.1}
      env: {task: email-inbox+social-media+click-tab-2+click-dialog+recall-cue-1+recall-cue-3, max_steps: 15, pages: 32}
      reward.format_penalty: 1
      sft: {demos: 412, epochs: 3, lr: 1e-5, batch_size: 128, warmup_share: 0.1, lr_schedule: cosine}
      train: {updates: 90, batch_size: 240, tasks: 2200, dynamic_sampling: true, processes: 8, parallel: fsdp}
      eval: {temperature: 0.6, top_p: 0.95, top_k: 20}
    test_sets:
      cue_1_back: {env.task: recall-cue-1}
      cue_3_back: {env.task: recall-cue-3}
      long: {env.task: email-inbox+social-media+click-tab-2, env.max_steps: 30}
    report:
      patterns: {}
      published:
        source: single runs in OpenWebRL (arXiv 2606.02031), which are on the live sites of Online-Mind2Web and not on MiniWoB
        model: Qwen/Qwen3-VL-4B-Thinking
        scores:
          - {context.k: 1, history: whole, test_set: long, start: 0.47, success: 0.65}
          - {context.k: 2, history: whole, test_set: long, success: 0.653}
          - {context.k: 1, history: no_reasoning, test_set: long, success: 0.413}

report:
  labels:
    {context.k: K, whole: all history, no_reasoning: no reasoning, none: screenshots only, cue_1_back: cue 1 screen back, cue_3_back: cue 3 screens back}
  pairs: [[{context.k: 2}, {context.k: 1}], [{context.k: 4}, {context.k: 1}], [whole, no_reasoning]]
  patterns: {names a colour: '\b(red|green|blue|black)\b'}
