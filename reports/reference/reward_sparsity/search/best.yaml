seeds:
- 100
- 101
arms:
- when:
    algo: ppo
  settings:
    algo.lr: 0.00025271196274763316
    algo.minibatches: 1
    algo.critic_lr: 0.002084447329014336
  trial: 3
  score: 0.9031
- when:
    algo: grpo
  settings:
    algo.lr: 0.0005629985660332567
    algo.minibatches: 2
  trial: 9
  score: 0.9328
- when:
    algo: rloo
  settings:
    algo.lr: 0.0002504130762999892
    algo.minibatches: 1
  trial: 0
  score: 0.8906
- when:
    algo: mm_grpo
  settings:
    algo.lr: 0.0001489428980816614
    algo.minibatches: 2
  trial: 2
  score: 0.9422
