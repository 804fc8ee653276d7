seeds:
- 1000
- 1001
space:
  algo.lr: log-uniform, 0.0003 to 0.003
arms:
- when:
    algo: ppo
  settings:
    algo.lr: 0.0010615360772719654
  trial: 0
  trials: 4
  score: 0.0508
- when:
    algo: grpo
  settings:
    algo.lr: 0.0010615360772719654
  trial: 0
  trials: 4
  score: 0.0625
- when:
    algo: rloo
  settings:
    algo.lr: 0.001066397595817034
  trial: 3
  trials: 4
  score: 0.0742
- when:
    algo: mm_grpo
  settings:
    algo.lr: 0.0010615360772719654
  trial: 0
  trials: 4
  score: 0.0
- when:
    algo: reinforce_pp
  settings:
    algo.lr: 0.0007836881129881295
  trial: 1
  trials: 4
  score: 0.0391
