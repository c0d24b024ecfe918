function: jax_loop.py:train
parameters:
  optimizer: {choices: [adam, sgd]}
  lr: {low: 1e-4, high: 3, log: true}
  momentum: {low: 0.0, high: 0.99, when: {optimizer: sgd}}
maximize: val_acc
search: {max_runs: 60}
