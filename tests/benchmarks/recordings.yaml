# Needs sft.recordings=PATH; see docs/web.md.
question: What does WGE reach from ten recordings of people?

base:  # chosen on validation tasks, with updates enough to level off
  policy: domnet
  algo: {name: wge, workflow_episodes: 24, specific_logit: 5}
  env: {name: miniwob, pages: 8}
  sft.demos: 10
  train: {batch_size: 8, validation_tasks: 24, validate_every: 8}
  eval.tasks: 100
arms:
  social-media: {env: {task: social-media, max_steps: 4}, train.updates: 40}
  email-inbox: {env: {task: email-inbox, max_steps: 6}, train.updates: 16}
  checkboxes: {env: {task: click-checkboxes-large, max_steps: 13}, train.updates: 8}
  checkboxes_paper_logit: {env: {task: click-checkboxes-large, max_steps: 13}, train.updates: 8, algo.specific_logit: 1}
report:
  pairs: [[checkboxes, checkboxes_paper_logit]]
