description: >-
  Which local-rate trainer is best when all are tuned. Each gets the same number of trials to find
  one setting for all three problems.
problem: [font, sincos, parity]
replicas: 1000
tune: true
trainers:
  - silva-almeida
  - global-silva-almeida
  - quickprop
  - global-quickprop
  - global-secant
  - rprop
  - global-rprop
search: {trials: 100, across: problem}
