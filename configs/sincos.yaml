description: >-
  Function approximation, after Table III of Magoulas, Plagianakos and Vrahatis (2002).
  The paper's results do not replicate at its goal of 0.1. They resemble ours at goal 2,
  which is a mean of 0.1 over the 20 points and only a loose fit.
  Labels in parentheses mark the paper's own algorithms.
problem: sincos
goal: [2, 0.1, 0.01]
replicas: 100
trainers:
  - {name: silva-almeida, label: silva-almeida (SA)}
  - {name: global-silva-almeida, label: global-silva-almeida (G-SA), safeguard: paper}
  - global-silva-almeida
  - {name: secant, label: secant (Qprop)}
  - {name: global-secant, label: global-secant (G-Qprop), safeguard: paper}
  - global-secant
  - quickprop
  - {name: global-quickprop, safeguard: [paper, descent]}
  - rprop
  - global-rprop
