command: python knapsack.py --seed {seed} {flags}
metrics: {profit: 'best profit: (\S+)'}
parameters:
  population: {low: 2, high: 100, log: true}
  mutation: {low: 0.001, high: 0.5, log: true}
maximize: profit
search: {max_runs: 60, initial_trials: [{population: 10, mutation: 0.2}]}
