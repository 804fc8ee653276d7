seeds:
- 1000
space:
  algo.lr: 0.0001, 0.0003, 0.001
arms:
- when:
    method: filtered_bc
  settings:
    algo.lr: 0.0003
  trial: 0
  trials: 3
  score: 0.8393
- when:
    method: awr
  settings:
    algo.lr: 0.001
  trial: 2
  trials: 3
  score: 0.881
- when:
    method: digirl
  settings:
    algo.lr: 0.0003
  trial: 0
  trials: 3
  score: 0.7857
- when:
    method: webrl
  settings:
    algo.lr: 0.0003
  trial: 0
  trials: 3
  score: 0.4673
- when:
    method: ppo
  settings:
    algo.lr: 0.0003
  trial: 0
  trials: 3
  score: 0.869
- when:
    method: mm_grpo
  settings:
    algo.lr: 0.001
  trial: 2
  trials: 3
  score: 0.7857
