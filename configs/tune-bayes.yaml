description: >-
  The best hidden layer size and initial alpha and beta for a Bayesian fit. Trials are
  cross-validated on the training rows; only the winner and the defaults are scored on test rows.
problem: friedman
max_epochs: 200
replicas: 20
trainers:
  - name: lm-bayes
    hidden: {low: 2, high: 16}
    alpha: {low: 5e-5, high: 0.05, log: true}
    beta: {low: 0.05, high: 5, log: true}
search: {trials: 40}
