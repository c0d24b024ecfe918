description: >-
  Whether Bayesian regularisation is robust to outliers, as Suliman and Omarov (2018) claim.
  A tenth of the training targets are shifted by three standard deviations, or given a wrong class.
  The test rows are not corrupted.
problem:
  - {name: friedman, hidden: 10}
  - {name: breast-cancer, hidden: 6}
outliers: [0, 0.1]
max_epochs: 200
replicas: 20
trainers:
  - lm
  - {name: lm-bayes, update: [poland, mackay]}
