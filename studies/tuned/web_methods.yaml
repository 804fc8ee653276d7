seeds: [1000]
score: mean
space: {algo.lr: '0.0001, 0.0003, 0.001, 0.003'}
arms:
- when: {method: filtered_bc}
  settings: {algo.lr: 0.0003}
  trial: 2
  trials: 4
  score: 0.875
  edges: {}
  scored_on:
  - levels: {method: filtered_bc}
    setup: ha78e29
  tried:
  - settings: {algo.lr: 0.003}
    scores:
    - [0.8571]
  - settings: {algo.lr: 0.0001}
    scores:
    - [0.7738]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.875]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.7887]
- when: {method: awr}
  settings: {algo.lr: 0.001}
  trial: 3
  trials: 4
  score: 0.9107
  edges: {}
  scored_on:
  - levels: {method: awr}
    setup: h603b49
  tried:
  - settings: {algo.lr: 0.003}
    scores:
    - [0.8065]
  - settings: {algo.lr: 0.0001}
    scores:
    - [0.6994]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.875]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.9107]
- when: {method: digirl}
  settings: {algo.lr: 0.0003}
  trial: 2
  trials: 4
  score: 0.869
  edges: {}
  scored_on:
  - levels: {method: digirl}
    setup: h1e74f7
  tried:
  - settings: {algo.lr: 0.003}
    scores:
    - [0.8155]
  - settings: {algo.lr: 0.0001}
    scores:
    - [0.7649]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.869]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.7738]
- when: {method: webrl}
  settings: {algo.lr: 0.0003}
  trial: 2
  trials: 4
  score: 0.5327
  edges: {}
  scored_on:
  - levels: {method: webrl}
    setup: h3d3579
  tried:
  - settings: {algo.lr: 0.003}
    scores:
    - [0.0506]
  - settings: {algo.lr: 0.0001}
    scores:
    - [0.4613]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.5327]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.3482]
- when: {method: ppo}
  settings: {algo.lr: 0.0003}
  trial: 2
  trials: 4
  score: 0.8571
  edges: {}
  scored_on:
  - levels: {method: ppo}
    setup: hc79dd5
  tried:
  - settings: {algo.lr: 0.003}
    scores:
    - [0.1071]
  - settings: {algo.lr: 0.0001}
    scores:
    - [0.7738]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.8571]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.8333]
- when: {method: mm_grpo}
  settings: {algo.lr: 0.0003}
  trial: 2
  trials: 4
  score: 0.7024
  edges: {}
  scored_on:
  - levels: {method: mm_grpo}
    setup: h581633
  tried:
  - settings: {algo.lr: 0.003}
    scores:
    - [0.02083]
  - settings: {algo.lr: 0.0001}
    scores:
    - [0.628]
  - settings: {algo.lr: 0.0003}
    scores:
    - [0.7024]
  - settings: {algo.lr: 0.001}
    scores:
    - [0.4137]
