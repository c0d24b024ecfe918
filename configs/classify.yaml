# For your own images: --set "problem={data: DIRECTORY}"
description: >-
  The accuracy of one small network, with its decay and output activation selected on each of ten
  splits.
problem: digits
pca: 30
split_seed: {from: 100, to: 109, step: 1}
trainers: [global-rprop]
hidden: 128
activation: relu
output: [tanh, linear]
decay: [0.3, 1, 3]
max_epochs: 300
replicas: 5
