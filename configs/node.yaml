description: >-
  One unit with two minima of different depth, after Magoulas, Plagianakos and Vrahatis (2002).
  The patterns are our own. Labels in parentheses mark the paper's own algorithms.
problem: node
replicas: 1000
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
