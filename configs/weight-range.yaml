description: >-
  Success against the initial weight range, after Magoulas, Plagianakos and Vrahatis (2002).
  Grass and gravel textures replace the paper's private colonoscopy images.
  Labels in parentheses mark the paper's own algorithms.
problem: texture
init_range: {from: 0.2, to: 2.2, step: 0.4}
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
