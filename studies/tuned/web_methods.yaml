seeds:
- 1000
space:
  algo.lr: log-uniform, 0.0001 to 0.0015
arms:
- when:
    method: filtered_bc
  settings:
    algo.lr: 0.00044203307326338515
  trial: 0
  trials: 4
  score: 0.8482
- when:
    method: awr
  settings:
    algo.lr: 0.00032566403041824434
  trial: 2
  trials: 4
  score: 0.8482
- when:
    method: digirl
  settings:
    algo.lr: 0.00030935414151579476
  trial: 1
  trials: 4
  score: 0.8065
- when:
    method: webrl
  settings:
    algo.lr: 0.00044203307326338515
  trial: 0
  trials: 4
  score: 0.5357
- when:
    method: ppo
  settings:
    algo.lr: 0.00044203307326338515
  trial: 0
  trials: 4
  score: 0.8304
- when:
    method: mm_grpo
  settings:
    algo.lr: 0.00044441488723000454
  trial: 3
  trials: 4
  score: 0.6369
