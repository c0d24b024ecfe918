"""FANN in double precision, through its C library (Debian's libfann2).

It has no Silva-Almeida, so it runs its cheapest epoch: plain batch gradient descent.
"""

import ctypes
import tempfile
from ctypes.util import find_library

import numpy as np

LIBRARY = find_library("doublefann")
ACTIVATIONS = {"linear": (0, 1.0), "logistic": (3, 0.5), "tanh": (5, 1.0)}  # code, steepness
TRAIN_BATCH, LINEAR_ERROR = 1, 0


def make_batch_trainer(problem, epochs):
    """Return a function that trains a number of replicas of `problem` for `epochs`."""
    fann, address = ctypes.CDLL(LIBRARY), ctypes.c_void_p
    fann.fann_create_standard_array.restype = fann.fann_read_train_from_file.restype = address
    sizes = (ctypes.c_uint * len(problem.shape))(*problem.shape)
    network = address(fann.fann_create_standard_array(len(sizes), sizes))
    for layer, activation in (("hidden", problem.activation), ("output", problem.output)):
        code, steepness = ACTIVATIONS[activation]
        fann[f"fann_set_activation_function_{layer}"](network, code)
        fann[f"fann_set_activation_steepness_{layer}"](network, ctypes.c_double(steepness))
    fann.fann_set_training_algorithm(network, TRAIN_BATCH)
    fann.fann_set_train_error_function(network, LINEAR_ERROR)
    fann.fann_set_learning_rate(network, ctypes.c_float(0.001))

    with tempfile.NamedTemporaryFile() as file:
        header = f"{problem.pattern_count} {sizes[0]} {sizes[-1]}"
        np.savetxt(file.name, np.hstack([problem.x, problem.y]), header=header, comments="")
        data = address(fann.fann_read_train_from_file(file.name.encode()))

    def train_replicas(replicas):
        for _ in range(replicas):
            fann.fann_randomize_weights(network, ctypes.c_double(-1), ctypes.c_double(1))
            fann.fann_train_on_data(network, data, epochs, 0, ctypes.c_float(-1))

    return train_replicas
