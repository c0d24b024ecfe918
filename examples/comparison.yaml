description: The rule steady against built-in trainers, with defaults and with equal tuning budgets.
problem: [font, parity, texture, encoder]
replicas: 1000
trainers: [rule.py:steady, irprop-plus, auto]
tune: true
search: {trials: 30, across: problem, repeats: 5}
