# Needs sft.recordings=PATH; see docs/networks.md.
question: What does WGE reach from ten recordings of people?

base:
  policy: domnet
  algo: {name: wge, workflow_episodes: 16}
  env: {name: miniwob, pages: 8}
  sft.demos: 10
  train: {updates: 12, batch_size: 8, validation_tasks: 0}
  eval.tasks: 50
factors:
  env.task:
    login-user: {env.max_steps: 4}
    click-checkboxes: {env.max_steps: 7}
    multi-orderings: {env.max_steps: 5}
    social-media: {env.max_steps: 4}
    email-inbox: {env.max_steps: 6}
