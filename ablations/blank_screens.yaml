question: Does MM-GRPO learn where to click from the screenshot, so that it does worse on a blank one?

base:
  algo: mm_grpo
  env: {name: miniwob, max_steps: 1}  # one click, so that no feedback can help
factors:
  env.observe: [screenshot, blank]
  env.task: [click-test, click-dialog]
baseline: {env.observe: blank}
primary:
  - {arm: screenshot, against: blank}
test_sets:
  test: {env.remember: false}  # every test episode is played in the browser

scales:
  smoke:
    seeds: 2
    base:
      policy: tiny_vision
      env.pages: 2
      train: {updates: 1, batch_size: 5, tasks: 1, validation_tasks: 0}
      eval.tasks: 2

  cpu:  # chosen on validation tasks; see docs/measurements.md
    max_seeds: 5
    base:
      policy: tiny_vision
      env: {pages: 8, remember: true}
      sft: {demos: 8, lr: 1e-4}
      train: {updates: 10, batch_size: 60, tasks: 120, validation_tasks: 32, validate_every: 2}
      eval.tasks: 100

  paper:  # the model of OpenWebRL, which has no such control
    base:
      policy: {name: Qwen/Qwen3-VL-4B-Thinking, max_new_tokens: 1024, dtype: bfloat16, gradient_checkpointing: true}
      sampler: vllm
      context.max_tokens: 32768
      algo: {lr: 1e-6, minibatch_turns: 256, adam_beta2: 0.98, adam_weight_decay: 0.1}
      sft: {demos: 16, lr: 1e-5}
      train: {updates: 90, batch_size: 240, tasks: 2200, processes: 8, parallel: fsdp}
      eval: {temperature: 0.6, top_p: 0.95, top_k: 20}

report:
  labels: {env.observe: image, env.task: task}
