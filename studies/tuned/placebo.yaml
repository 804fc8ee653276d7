seeds: [1000, 1001, 1002, 1003, 1004, 1005]
score: mean
space: {algo.lr: 'log-uniform, 0.0005 to 0.002', algo.kl: 'log-uniform, 0.03 to 0.4', algo.lam: 'uniform, 0.7 to 1'}
arms:
- when: {algo: ppo}
  settings: {algo.lr: 0.0010099955739367816, algo.kl: 0.03747209107090045, algo.lam: 0.9226912536658347}
  trial: 3
  trials: 6
  score: 0.8675
  edges: {algo.kl: low}
  scored_on:
  - levels: {rewards: real, algo: ppo}
    setup: h91b526
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.33485049993848687, algo.lam: 0.8088152770884335}
    scores:
    - [0.2207, 0.1719, 0.207]
  - settings: {algo.lr: 0.0005392384089112198, algo.kl: 0.08574598272116957, algo.lam: 0.967039633449167}
    scores:
    - [0.8125, 0.7988, 0.7891]
  - settings: {algo.lr: 0.0007948601553895381, algo.kl: 0.1459642599409803, algo.lam: 0.7011860440485179}
    scores:
    - [0.6602, 0.5781, 0.6289]
  - settings: {algo.lr: 0.0010099955739367816, algo.kl: 0.03747209107090045, algo.lam: 0.9226912536658347}
    scores:
    - [0.8594, 0.8789, 0.8184, 0.8613, 0.9258, 0.8613]
  - settings: {algo.lr: 0.0008202426689370816, algo.kl: 0.04082529084270069, algo.lam: 0.9259255909360945}
    scores:
    - [0.8477, 0.8848, 0.8398]
- when: {algo: grpo}
  settings: {algo.lr: 0.0010099955739367816, algo.kl: 0.03747209107090045}
  trial: 3
  trials: 6
  score: 0.6872
  edges: {algo.kl: low}
  scored_on:
  - levels: {rewards: real, algo: grpo}
    setup: h24739f
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.33485049993848687}
    scores:
    - [0.416, 0.4531, 0.6602]
  - settings: {algo.lr: 0.0005392384089112198, algo.kl: 0.08574598272116957}
    scores:
    - [0.6777, 0.4883, 0.5996]
  - settings: {algo.lr: 0.0007948601553895381, algo.kl: 0.1459642599409803}
    scores:
    - [0.623, 0.6406, 0.6387, 0.4082, 0.748, 0.7207]
  - settings: {algo.lr: 0.0010099955739367816, algo.kl: 0.03747209107090045}
    scores:
    - [0.627, 0.5898, 0.748, 0.5, 0.8418, 0.8164]
- when: {algo: rloo}
  settings: {algo.lr: 0.0007539682137221483, algo.kl: 0.10817993579902856}
  trial: 5
  trials: 6
  score: 0.7103
  edges: {}
  scored_on:
  - levels: {rewards: real, algo: rloo}
    setup: haca43d
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.33485049993848687}
    scores:
    - [0, 0.003906, 0.007812]
  - settings: {algo.lr: 0.0005392384089112198, algo.kl: 0.08574598272116957}
    scores:
    - [0.6191, 0.6973, 0.6758, 0.2949, 0.623, 0.6445]
  - settings: {algo.lr: 0.0007948601553895381, algo.kl: 0.1459642599409803}
    scores:
    - [0.6211, 0.6484, 0.7188]
  - settings: {algo.lr: 0.0010099955739367816, algo.kl: 0.03747209107090045}
    scores:
    - [0.5781, 0.7188, 0.5723]
  - settings: {algo.lr: 0.0007539682137221483, algo.kl: 0.10817993579902856}
    scores:
    - [0.6641, 0.7578, 0.709]
- when: {algo: mm_grpo}
  settings: {algo.lr: 0.0005392384089112198}
  trial: 1
  trials: 6
  score: 0.7383
  edges: {algo.lr: low}
  scored_on:
  - levels: {rewards: real, algo: mm_grpo}
    setup: hec968c
  tried:
  - settings: {algo.lr: 0.001625823824509231}
    scores:
    - [0, 0.752, 0.8047]
  - settings: {algo.lr: 0.0005392384089112198}
    scores:
    - [0.7383, 0.6992, 0.7637, 0.584, 0.8555, 0.7891]
  - settings: {algo.lr: 0.0007948601553895381}
    scores:
    - [0.5, 0.7012, 0.75]
  - settings: {algo.lr: 0.0010099955739367816}
    scores:
    - [0.7793, 0.2715, 0.7266]
  - settings: {algo.lr: 0.0005008146301398291}
    scores:
    - [0.416, 0.627, 0.709]
