problem: font
trainers:
  - {name: trainer.py:scipy_minimize, method: [CG, L-BFGS-B]}
  - global-quickprop
