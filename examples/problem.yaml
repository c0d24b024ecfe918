problem: {name: problem.py:rings, noise: [0.1, 0.3]}
trainers: [global-rprop, global-quickprop]
