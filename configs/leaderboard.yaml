description: >-
  Every trainer, with its defaults and tuned. Each gets the same number of trials to find one
  setting for all problems. The cost excludes the matrix operations of lm and lm-bayes.
problem: [font, parity, texture, sincos, encoder]
replicas: 1000
tune: true
trainers:
  - silva-almeida
  - global-silva-almeida
  - quickprop
  - global-quickprop
  - secant
  - global-secant
  - rprop
  - global-rprop
  - irprop-minus
  - global-irprop-minus
  - irprop-plus
  - global-irprop-plus
  - momentum
  - global-momentum
  - traingdx
  - global-traingdx
  - delta-bar-delta
  - global-delta-bar-delta
  - adam
  - global-adam
  - scg
  - lbfgs
  - auto
  - lm
  - lm-bayes
search: {trials: 100, across: problem, repeats: 1}
