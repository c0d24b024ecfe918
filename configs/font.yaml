description: >-
  Digit recognition, after Tables I and II of Magoulas, Plagianakos and Vrahatis (2002).
  The font is our own drawing. Labels in parentheses mark the paper's own algorithms.
problem: font
goal: [0.1, 0.01]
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
