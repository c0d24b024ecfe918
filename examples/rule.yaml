problem: [font, parity]
replicas: 1000
trainers:
  - rule.py:steady
  - rule.py:global-steady
  - rprop
  - global-rprop
