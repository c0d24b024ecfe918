description: >-
  A search for the constants of auto: one setting for all these problems, with a seed that no
  reported result uses.
problem:
  - {name: font, goal: [0.1, 0.01]}
  - parity
  - {name: parity, bits: 5, goal: 0.01, label: parity of 5 bits}
  - texture
  - {name: sincos, goal: [2, 0.1]}
  - encoder
  - {name: spirals, max_evals: 2000}
seed: 100
replicas: 300
trainers:
  - {name: auto, tune: true}
search: {trials: 400, across: problem}
