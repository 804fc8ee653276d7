seeds: [1000, 1001, 1002, 1003, 1004, 1005]
score: mean
space: {algo.lr: 'log-uniform, 0.0005 to 0.005', algo.kl: 'log-uniform, 0.003 to 0.3', algo.lam: 'uniform, 0.7 to 1'}
arms:
- when: {reward.density: sparse, algo: ppo}
  settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944, algo.lam: 0.9226912536658347}
  trial: 3
  trials: 12
  score: 0.4775
  edges: {algo.kl: low}
  scored_on:
  - levels: {reward.density: sparse, algo: ppo}
    setup: h278c04
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864, algo.lam: 0.8088152770884335}
    scores:
    - [0, 0.003906]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853, algo.lam: 0.967039633449167}
    scores:
    - [0.3711, 0.1621, 0.2285, 0.2715]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577, algo.lam: 0.7011860440485179}
    scores:
    - [0.1055, 0.2227]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944, algo.lam: 0.9226912536658347}
    scores:
    - [0.4844, 0.7422, 0.4434, 0.2402]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606, algo.lam: 0.9377513672225177}
    scores:
    - [0.001953, 0.2109]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931, algo.lam: 0.8381584011949599}
    scores:
    - [0.6016, 0.7402, 0.02148, 0.08008, 0.7051, 0.2441]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386, algo.lam: 0.8772163947112859}
    scores:
    - [0.09961, 0.05078]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947, algo.lam: 0.7471553615294396}
    scores:
    - [0, 0.06836]
- when: {reward.density: sparse, algo: grpo}
  settings: {algo.lr: 0.0009739923865041629, algo.kl: 0.07258798613592013}
  trial: 11
  trials: 12
  score: 0.6826
  edges: {}
  scored_on:
  - levels: {reward.density: sparse, algo: grpo}
    setup: hbe29da
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864}
    scores:
    - [0, 0.2266]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853}
    scores:
    - [0.3145, 0.4492, 0.2695, 0.377]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577}
    scores:
    - [0.4062, 0.6094, 0.6211, 0.2832]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944}
    scores:
    - [0.2324, 0.2383]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606}
    scores:
    - [0.4473, 0.5059]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931}
    scores:
    - [0.3008, 0.7812]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386}
    scores:
    - [0.4785, 0.666, 0.5781, 0.4668]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947}
    scores:
    - [0.007812, 0.1895]
  - settings: {algo.lr: 0.0009739923865041629, algo.kl: 0.07258798613592013}
    scores:
    - [0.5898, 0.7754]
- when: {reward.density: sparse, algo: rloo}
  settings: {algo.lr: 0.0007752464400372177, algo.kl: 0.01370393961341923}
  trial: 11
  trials: 12
  score: 0.46
  edges: {}
  scored_on:
  - levels: {reward.density: sparse, algo: rloo}
    setup: hd89e4a
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853}
    scores:
    - [0.293, 0.2051, 0.1406, 0.25]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577}
    scores:
    - [0.1348, 0.1328, 0.168, 0.2812]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944}
    scores:
    - [0, 0.1621]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931}
    scores:
    - [0.2539, 0.252, 0.1191, 0.2363]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386}
    scores:
    - [0.1406, 0.168]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947}
    scores:
    - [0.01367, 0]
  - settings: {algo.lr: 0.0007752464400372177, algo.kl: 0.01370393961341923}
    scores:
    - [0.2949, 0.625]
- when: {reward.density: milestones, algo: ppo}
  settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944, algo.lam: 0.9226912536658347}
  trial: 3
  trials: 12
  score: 0.8433
  edges: {algo.kl: low}
  scored_on:
  - levels: {reward.density: milestones, algo: ppo}
    setup: haf000f
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864, algo.lam: 0.8088152770884335}
    scores:
    - [0, 0.207]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853, algo.lam: 0.967039633449167}
    scores:
    - [0.7871, 0.8184]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577, algo.lam: 0.7011860440485179}
    scores:
    - [0.8457, 0.8203, 0.8496, 0.8066]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944, algo.lam: 0.9226912536658347}
    scores:
    - [0.8301, 0.8281, 0.8379, 0.877]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606, algo.lam: 0.9377513672225177}
    scores:
    - [0.7832, 0.8086]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931, algo.lam: 0.8381584011949599}
    scores:
    - [0.8535, 0.834, 0.7598, 0.8516]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386, algo.lam: 0.8772163947112859}
    scores:
    - [0.834, 0.8242]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947, algo.lam: 0.7471553615294396}
    scores:
    - [0.6699, 0.7969]
  - settings: {algo.lr: 0.0022397501531327907, algo.kl: 0.04282637611860567, algo.lam: 0.9877567686140537}
    scores:
    - [0.8145, 0.7246]
- when: {reward.density: milestones, algo: grpo}
  settings: {algo.lr: 0.0010410196701555355, algo.kl: 0.11623549869862368}
  trial: 11
  trials: 12
  score: 0.5586
  edges: {}
  scored_on:
  - levels: {reward.density: milestones, algo: grpo}
    setup: h298d86
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864}
    scores:
    - [0.5371, 0.5273]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853}
    scores:
    - [0.4414, 0.3945, 0, 0.457]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577}
    scores:
    - [0.5234, 0.6289, 0.7324, 0.4961]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944}
    scores:
    - [0, 0.8418]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606}
    scores:
    - [0, 0.502]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931}
    scores:
    - [0.7246, 0.01367]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386}
    scores:
    - [0.5957, 0.7207, 0.6504, 0.09375]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947}
    scores:
    - [0, 0.3672]
  - settings: {algo.lr: 0.0010410196701555355, algo.kl: 0.11623549869862368}
    scores:
    - [0.6797, 0.4375]
- when: {reward.density: milestones, algo: rloo}
  settings: {algo.lr: 0.0006242231816994515, algo.kl: 0.05306276116581733}
  trial: 11
  trials: 12
  score: 0.7051
  edges: {algo.lr: low}
  scored_on:
  - levels: {reward.density: milestones, algo: rloo}
    setup: h0294be
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853}
    scores:
    - [0.5762, 0.6953, 0.666, 0.5586]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577}
    scores:
    - [0.1914, 0.7207]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944}
    scores:
    - [0.4199, 0.7344]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606}
    scores:
    - [0.02539, 0.2539]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931}
    scores:
    - [0.4492, 0.6016, 0.3457, 0.6367]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386}
    scores:
    - [0.6172, 0.5879, 0.7734, 0.5352]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947}
    scores:
    - [0, 0.009766]
  - settings: {algo.lr: 0.0006242231816994515, algo.kl: 0.05306276116581733}
    scores:
    - [0.668, 0.7422]
- when: {reward.density: dense, algo: ppo}
  settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931, algo.lam: 0.8381584011949599}
  trial: 5
  trials: 12
  score: 0.8765
  edges: {}
  scored_on:
  - levels: {reward.density: dense, algo: ppo}
    setup: hda3f38
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864, algo.lam: 0.8088152770884335}
    scores:
    - [0, 0.001953]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853, algo.lam: 0.967039633449167}
    scores:
    - [0.8438, 0.8066, 0.75, 0.707]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577, algo.lam: 0.7011860440485179}
    scores:
    - [0.8086, 0.7832]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944, algo.lam: 0.9226912536658347}
    scores:
    - [0.7949, 0.9023, 0.8984, 0.877]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606, algo.lam: 0.9377513672225177}
    scores:
    - [0.752, 0.7617]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931, algo.lam: 0.8381584011949599}
    scores:
    - [0.8242, 0.916, 0.8809, 0.8848]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386, algo.lam: 0.8772163947112859}
    scores:
    - [0.7832, 0.7637]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947, algo.lam: 0.7471553615294396}
    scores:
    - [0.5391, 0.6562]
  - settings: {algo.lr: 0.0022397501531327907, algo.kl: 0.04282637611860567, algo.lam: 0.9877567686140537}
    scores:
    - [0.834, 0.9082]
- when: {reward.density: dense, algo: grpo}
  settings: {algo.lr: 0.0009739923865041629, algo.kl: 0.07258798613592013}
  trial: 11
  trials: 12
  score: 0.4746
  edges: {}
  scored_on:
  - levels: {reward.density: dense, algo: grpo}
    setup: h4730d6
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864}
    scores:
    - [0.6992, 0.7188]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853}
    scores:
    - [0.5371, 0.668, 0.584, 0]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577}
    scores:
    - [0.7129, 0.6992, 0.7617, 0.7422]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944}
    scores:
    - [0.543, 0.01562]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606}
    scores:
    - [0.4805, 0.003906]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931}
    scores:
    - [0.3887, 0.5723]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386}
    scores:
    - [0.7656, 0.6855, 0.6211, 0.5391]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947}
    scores:
    - [0, 0.5938]
  - settings: {algo.lr: 0.0009739923865041629, algo.kl: 0.07258798613592013}
    scores:
    - [0.6758, 0.2734]
- when: {reward.density: dense, algo: rloo}
  settings: {algo.lr: 0.0007784880357946346, algo.kl: 0.04935770828727792}
  trial: 11
  trials: 12
  score: 0.6924
  edges: {}
  scored_on:
  - levels: {reward.density: dense, algo: rloo}
    setup: h224379
  tried:
  - settings: {algo.lr: 0.0035445040059181804, algo.kl: 0.21870225685724864}
    scores:
    - [0, 0]
  - settings: {algo.lr: 0.0005668492641188865, algo.kl: 0.01940870556845853}
    scores:
    - [0.6797, 0.6211, 0.6719, 0.3281]
  - settings: {algo.lr: 0.0010798327306509245, algo.kl: 0.04997396682984577}
    scores:
    - [0.6777, 0.7461, 0.3965, 0.7559]
  - settings: {algo.lr: 0.0016074759710354466, algo.kl: 0.004454923481005944}
    scores:
    - [0.2129, 0.6875]
  - settings: {algo.lr: 0.0026415181071035715, algo.kl: 0.09240259825036606}
    scores:
    - [0, 0.166]
  - settings: {algo.lr: 0.0013358790531158892, algo.kl: 0.008094905425042931}
    scores:
    - [0.5449, 0.332]
  - settings: {algo.lr: 0.0008066060055679873, algo.kl: 0.11926696799449386}
    scores:
    - [0.6055, 0.666, 0.7129, 0.4473]
  - settings: {algo.lr: 0.003797089924148992, algo.kl: 0.010401468117480947}
    scores:
    - [0.01562, 0]
  - settings: {algo.lr: 0.0007784880357946346, algo.kl: 0.04935770828727792}
    scores:
    - [0.6758, 0.709]
