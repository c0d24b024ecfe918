description: >-
  Which coordinate the safeguard paper should correct, and with what delta.
  That safeguard is relation (9) of Magoulas, Plagianakos and Vrahatis (2002).
  The rows with safeguard descent correct no coordinate.
problem: [font, sincos, parity]
replicas: 1000
trainers:
  - name: [global-silva-almeida, global-secant, global-quickprop]
  - name: [global-silva-almeida, global-secant, global-quickprop]
    safeguard: paper
    coordinate: [cyclic, largest, random]
    delta: [1e-9, 1e-6, 1e-3, 0.1, 10]
