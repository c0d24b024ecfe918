trainers: annealing.py:queens
temperature: [0.1, 0.3, 1]
