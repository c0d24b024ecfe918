description: >-
  Three-bit parity to an error of 1e-10, after Magoulas, Plagianakos and Vrahatis (2002).
  Labels in parentheses mark the paper's own algorithms.
problem: parity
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
