seeds: [1000, 1001]
score: mean
space: {algo.lr: '0.0003, 0.0007, 0.0015, 0.003, 0.006, 0.012'}
arms:
- when: {novice.heads: '1'}
  settings: {algo.lr: 0.003}
  trial: 4
  trials: 6
  score: 0.3984
  edges: {}
  scored_on:
  - levels: {novice.heads: '1'}
    setup: h563fc0
  tried:
  - settings: {algo.lr: 0.012}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.03125, 0.125]
  - settings: {algo.lr: 0.0015}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.006}
    scores:
    - [0.5, 0]
  - settings: {algo.lr: 0.003}
    scores:
    - [0.5391, 0.2578]
  - settings: {algo.lr: 0.0007}
    scores:
    - [0.2891, 0.2344]
- when: {novice.heads: '2'}
  settings: {algo.lr: 0.0015}
  trial: 2
  trials: 6
  score: 0.8828
  edges: {}
  scored_on:
  - levels: {novice.heads: '2'}
    setup: h26503a
  tried:
  - settings: {algo.lr: 0.012}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.6094, 0.6406]
  - settings: {algo.lr: 0.0015}
    scores:
    - [0.875, 0.8906]
  - settings: {algo.lr: 0.006}
    scores:
    - [0.5703, 0]
  - settings: {algo.lr: 0.003}
    scores:
    - [0.6875, 0]
  - settings: {algo.lr: 0.0007}
    scores:
    - [0.7422, 0.8906]
- when: {novice.heads: '4'}
  settings: {algo.lr: 0.0007}
  trial: 5
  trials: 6
  score: 0.957
  edges: {}
  scored_on:
  - levels: {novice.heads: '4'}
    setup: hcfd940
  tried:
  - settings: {algo.lr: 0.012}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.7422, 0.8516]
  - settings: {algo.lr: 0.0015}
    scores:
    - [0.9375, 0.9062]
  - settings: {algo.lr: 0.006}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.003}
    scores:
    - [0.6641, 0]
  - settings: {algo.lr: 0.0007}
    scores:
    - [0.9219, 0.9922]
