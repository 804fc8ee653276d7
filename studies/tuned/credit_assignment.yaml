seeds: [1000, 1001]
score: mean
space: {algo.lr: 'log-uniform, 0.0005 to 0.002', algo.kl: 'log-uniform, 0.01 to 0.3'}
arms:
- when: {algo: grpo}
  settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
  trial: 1
  trials: 4
  score: 0.7656
  edges: {algo.kl: low}
  scored_on:
  - levels: {algo: grpo, reward.density: dense}
    setup: h755b66
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.6172, 0.707]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.7539, 0.7773]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.7656, 0.07812]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.6836, 0.7695]
- when: {algo: ppo}
  settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
  trial: 1
  trials: 4
  score: 0.9375
  edges: {algo.kl: low}
  scored_on:
  - levels: {algo: ppo, reward.density: dense}
    setup: h7d757f
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.5078, 0.4805]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.9141, 0.9609]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.8672, 0.8789]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.9141, 0.9062]
- when: {algo: rloo}
  settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
  trial: 2
  trials: 4
  score: 0.7363
  edges: {algo.lr: low}
  scored_on:
  - levels: {algo: rloo, reward.density: dense}
    setup: h998be5
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.007812, 0.2617]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.6484, 0.8164]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.6758, 0.7969]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.6953, 0.6094]
- when: {algo: dapo}
  settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
  trial: 0
  trials: 4
  score: 0.8297
  edges: {algo.lr: high, algo.kl: high}
  scored_on:
  - levels: {algo: dapo, reward.density: dense}
    setup: hbe8715
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.8531, 0.8063]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.8469, 0.7625]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0, 0.7438]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.7875, 0.7562]
- when: {algo: dr_grpo}
  settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
  trial: 3
  trials: 4
  score: 0.8926
  edges: {}
  scored_on:
  - levels: {algo: dr_grpo, reward.density: dense}
    setup: haf3831
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.457, 0.5859]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.6484, 0.8711]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.6797, 0.8828]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.8711, 0.9141]
- when: {algo: gspo}
  settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
  trial: 3
  trials: 4
  score: 0.7773
  edges: {}
  scored_on:
  - levels: {algo: gspo, reward.density: dense}
    setup: hd3e513
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.4844, 0.7969]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.7227, 0.75]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.3789, 0.7227]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.8086, 0.7461]
- when: {algo: cispo}
  settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
  trial: 2
  trials: 4
  score: 0.7461
  edges: {algo.lr: low}
  scored_on:
  - levels: {algo: cispo, reward.density: dense}
    setup: hb589a2
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.4453, 0.8086]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.6406, 0.5625]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.7695, 0.7227]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.6602, 0]
- when: {algo: gigpo}
  settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
  trial: 0
  trials: 4
  score: 0.957
  edges: {algo.lr: high, algo.kl: high}
  scored_on:
  - levels: {algo: gigpo, reward.density: dense}
    setup: h29ac6c
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.9453, 0.9688]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0, 0.7773]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.625, 0.75]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.4492, 0.75]
- when: {algo: rebn}
  settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
  trial: 2
  trials: 4
  score: 0.9824
  edges: {algo.lr: low}
  scored_on:
  - levels: {algo: rebn, reward.density: dense}
    setup: h561452
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.9336, 0.9453]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.9336, 0.9688]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.9648, 1]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.9258, 1]
- when: {algo: turn_ppo}
  settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
  trial: 3
  trials: 4
  score: 0.9844
  edges: {}
  scored_on:
  - levels: {algo: turn_ppo, reward.density: dense}
    setup: h6e9b54
  tried:
  - settings: {algo.lr: 0.001625823824509231, algo.kl: 0.23754206189387317}
    scores:
    - [0.7578, 0.6758]
  - settings: {algo.lr: 0.0009350593937009242, algo.kl: 0.017643556251536897}
    scores:
    - [0.8906, 0.9844]
  - settings: {algo.lr: 0.0007058687958353879, algo.kl: 0.07480520418228177}
    scores:
    - [0.9023, 0.9062]
  - settings: {algo.lr: 0.0011237388590286358, algo.kl: 0.030382030594002872}
    scores:
    - [0.9766, 0.9922]
