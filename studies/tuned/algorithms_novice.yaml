seeds:
- 1000
- 1001
space:
  algo.lr: 0.0005, 0.001, 0.002
arms:
- when:
    algo: ppo
  settings:
    algo.lr: 0.001
  trial: 0
  trials: 3
  score: 0.4375
- when:
    algo: grpo
  settings:
    algo.lr: 0.002
  trial: 2
  trials: 3
  score: 0.543
- when:
    algo: rloo
  settings:
    algo.lr: 0.001
  trial: 0
  trials: 3
  score: 0.3984
- when:
    algo: mm_grpo
  settings:
    algo.lr: 0.001
  trial: 0
  trials: 3
  score: 0.6836
- when:
    algo: reinforce_pp
  settings:
    algo.lr: 0.002
  trial: 2
  trials: 3
  score: 0.7344
