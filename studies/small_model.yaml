question: How much do a warm start and RL each add to a published model, with LoRA or without, and with either sampler?

base:
  env: {task: w2-o3-q4, engine: zmachine}
  reward.density: dense
  algo: {name: grpo, group_size: 4}
factors:
  weights:
    full: {sft.lr: 4e-5, algo.lr: 1e-5}
    lora: {policy.lora_rank: 16, sft.lr: 8e-4, algo.lr: 1e-4}
  sampler: [transformers, vllm]
arms:
  untrained: {sft.demos: 0, train.updates: 0}  # another arm's start, less this, is the gain of its warm start
baseline: untrained

scales:
  smoke:
    seeds: 2
    base:
      env.engine: logic
      sft.demos: 4
      train: {updates: 2, batch_size: 8, tasks: 4, validation_tasks: 0}
      eval.tasks: 8
    factors:
      sampler: [transformers]  # vLLM cannot run tiny

  cpu:  # what two cores can do in under two hours; not tuned
    seeds: 1
    base:
      policy: {name: HuggingFaceTB/SmolLM2-135M-Instruct, max_new_tokens: 24, batch_tokens: 2048}
      context.max_tokens: 2048
      sft: {demos: 60, batch_size: 2}
      train: {updates: 6, batch_size: 12, tasks: 18, validation_tasks: 0}
      eval.tasks: 30

  paper:  # the model, data split and rates of A Practitioner's Guide to Multi-turn Agentic RL, which has no LoRA
    base:
      policy: {name: Qwen/Qwen2.5-1.5B-Instruct, max_new_tokens: 64, dtype: bfloat16, gradient_checkpointing: true}
      context.max_tokens: 4096
      reward.density: sparse
      algo: {name: ppo, group_size: 1, temperature: 0.7}
      sft.demos: 60
      train: {updates: 150, batch_size: 256, tasks: 400, validation_tasks: 100, processes: 8, parallel: fsdp}
      eval.tasks: 100
    factors:
      weights:
        full: {sft.lr: 1e-6, algo.lr: 1e-6, algo.critic_lr: 1e-5}
        lora: {policy.lora_rank: 32, policy.dtype: float32, sft.lr: 1e-5, algo.lr: 1e-5, algo.critic_lr: 1e-4}
      sampler: [vllm]
