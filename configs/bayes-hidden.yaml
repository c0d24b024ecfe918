# For your own images: --set "problem={data: DIRECTORY}"
description: >-
  Accuracy against hidden layer size, after Suliman and Omarov (2018).
  Handwritten digits replace the paper's images.
problem: digits
pca: 30
hidden: [6, 8, 9, 10, 12, 14, 15, 16, 18, 20, 22, 24]
test: [0.3, 0.4]
max_epochs: 60
replicas: 5
trainers:
  - lm
  - {name: lm-bayes, update: [poland, mackay]}
