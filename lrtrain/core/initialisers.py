"""Weight initialisers, which all transform the same uniform random numbers."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lrtrain.core.problem import Floats, Problem


def apply_initialiser(starts: Floats, problem: Problem) -> None:
    """Apply the initialiser of `problem` in place to `starts`, which are uniform in (-1, 1)."""
    if problem.init == "normal":
        from scipy.special import ndtri

        ndtri((starts + 1) / 2, out=starts)
    elif problem.init == "glorot":
        for matrices, biases in _split_layers(starts, problem):
            matrices *= math.sqrt(6 / sum(matrices.shape[1:]))
            biases[:] = 0
    elif problem.init == "nguyen-widrow":
        *hidden, output = _split_layers(starts, problem)
        for matrices, biases in hidden:
            _, units, inputs = matrices.shape
            norm = 0.7 * units ** (1 / inputs)
            matrices *= norm / np.sqrt(np.square(matrices).sum(axis=2, keepdims=True))
            biases *= norm
        for weights in output:
            weights *= 0.5
    if problem.init_range != 1:
        starts *= problem.init_range


def _split_layers(starts: Floats, problem: Problem) -> Iterator[tuple[Floats, Floats]]:
    """Yield views of each layer's weight matrices and biases."""
    end = 0
    for inputs, units in pairwise(problem.shape):
        begin, middle, end = end, end + units * inputs, end + units * (inputs + problem.bias)
        yield starts[:, begin:middle].reshape(-1, units, inputs, copy=False), starts[:, middle:end]
