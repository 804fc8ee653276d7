seeds: [1000, 1001]
score: mean
space: {algo.lr: '0.0005, 0.001, 0.002, 0.004'}
arms:
- when: {algo: ppo}
  settings: {algo.lr: 0.001}
  trial: 2
  trials: 4
  score: 0.5742
  edges: {}
  scored_on:
  - levels: {algo: ppo, quest: long}
    setup: h93851d
  tried:
  - settings: {algo.lr: 0.004}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005}
    scores:
    - [0.25, 0.375]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.5625, 0.5859]
  - settings: {algo.lr: 0.002}
    scores:
    - [0.5625, 0]
- when: {algo: grpo}
  settings: {algo.lr: 0.002}
  trial: 3
  trials: 4
  score: 0.6953
  edges: {}
  scored_on:
  - levels: {algo: grpo, quest: long}
    setup: h3549fd
  tried:
  - settings: {algo.lr: 0.004}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005}
    scores:
    - [0.1484, 0.05469]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.3125, 0.03125]
  - settings: {algo.lr: 0.002}
    scores:
    - [0.7031, 0.6875]
- when: {algo: rloo}
  settings: {algo.lr: 0.001}
  trial: 2
  trials: 4
  score: 0.1992
  edges: {}
  scored_on:
  - levels: {algo: rloo, quest: long}
    setup: h3c46de
  tried:
  - settings: {algo.lr: 0.004}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005}
    scores:
    - [0.1797, 0.07812]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.04688, 0.3516]
  - settings: {algo.lr: 0.002}
    scores:
    - [0, 0]
- when: {algo: mm_grpo}
  settings: {algo.lr: 0.001}
  trial: 2
  trials: 4
  score: 0.6875
  edges: {}
  scored_on:
  - levels: {algo: mm_grpo, quest: long}
    setup: h2dfc96
  tried:
  - settings: {algo.lr: 0.004}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005}
    scores:
    - [0, 0.2266]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.6953, 0.6797]
  - settings: {algo.lr: 0.002}
    scores:
    - [0, 0]
- when: {algo: reinforce_pp}
  settings: {algo.lr: 0.002}
  trial: 3
  trials: 4
  score: 0.7617
  edges: {}
  scored_on:
  - levels: {algo: reinforce_pp, quest: long}
    setup: hb1484d
  tried:
  - settings: {algo.lr: 0.004}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005}
    scores:
    - [0.3438, 0.4297]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.6719, 0.6406]
  - settings: {algo.lr: 0.002}
    scores:
    - [0.7422, 0.7812]
