description: >-
  Success rate against the range of the initial weights, for four initialisers, to half a percent.
  The budgets are smaller than the problems' defaults, so that failing replicas end sooner.
problem:
  - {name: font, max_evals: 500}
  - {name: parity, max_evals: 1000}
  - {name: texture, max_evals: 300}
trainers: [quickprop, global-quickprop, global-rprop]
init: [uniform, normal, glorot, nguyen-widrow]
init_range: {from: 0.2, to: 5, step: 0.2}
replicas: {precision: 0.005, max: 100000}
