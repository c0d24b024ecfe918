"""Milliseconds per epoch of Levenberg-Marquardt on one core, beside the peers."""

import contextlib
import io
import os
import resource
import time

import numpy as np
import pyrenn
from scipy.optimize import least_squares
from timing import measure_best_seconds, print_table

import lrtrain

# Patterns, inputs, hidden units, outputs
SHAPES = [
    (500, 5, 5, 1),
    (2000, 20, 20, 1),
    (1257, 30, 16, 10),
    (280, 30, 24, 40),
    (140, 100, 10, 1),
]


def make_problem(patterns, inputs, hidden, outputs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(patterns, inputs))
    y = np.sin(x @ rng.normal(size=(inputs, outputs)) * 2 / inputs**0.5)
    y += rng.normal(0, 0.1, y.shape)
    return lrtrain.Problem(x, y, hidden=hidden, activation="tanh", output="linear", init_range=0.5)


def train_lrtrain(problem, start, epochs, trainer="lm", **options):
    return lrtrain.train(problem, trainer, start=start, max_epochs=epochs, **options).epochs[0]


def train_pyrenn(problem, start, epochs):
    network = pyrenn.CreateNN(list(problem.shape))
    network["w"] = start.copy()
    with contextlib.redirect_stdout(io.StringIO()):
        network = pyrenn.train_LM(problem.x.T, problem.y.T, network, k_max=epochs, E_stop=0)
    return np.count_nonzero(network["ErrorHistory"])


def train_scipy(problem, start, epochs):
    """Train with MINPACK and an exact Jacobian, and return the epoch count."""
    (inputs, hidden, outputs), x = problem.shape, problem.x
    ends = np.cumsum([hidden * inputs, hidden, outputs * hidden])

    def compute_layers(weights):
        lower, biases, upper, offsets = np.split(weights, ends)
        units = np.tanh(x @ lower.reshape(hidden, inputs).T + biases)
        return units, upper.reshape(outputs, hidden), offsets

    def compute_residuals(weights):
        units, upper, offsets = compute_layers(weights)
        return (units @ upper.T + offsets - problem.y).ravel()

    def compute_jacobian(weights):
        units, upper, _ = compute_layers(weights)
        derivatives, identity = (1 - units**2)[:, None] * upper, np.eye(outputs)
        blocks = [
            derivatives[..., None] * x[:, None, None],
            derivatives,
            identity[:, :, None] * units[:, None, None],
            np.tile(identity, (len(x), 1)),
        ]
        return np.hstack([block.reshape(problem.y.size, -1) for block in blocks])

    return least_squares(
        compute_residuals, start, compute_jacobian, method="lm", max_nfev=epochs + 1
    ).njev


def measure_epoch_ms(train, *arguments, repeats, **options):
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        epochs = train(*arguments, **options)
        times.append((time.perf_counter() - start_time) / epochs)
    return 1e3 * min(times)


def print_epoch_table():
    rows = []
    for shape in SHAPES:
        problem = make_problem(*shape)
        start = np.random.default_rng(1).uniform(-0.5, 0.5, problem.weight_count)
        is_tiny = problem.weight_count < 100
        epochs, repeats = (50, 5) if is_tiny else (10, 3)
        lm = measure_epoch_ms(train_lrtrain, problem, start, epochs, repeats=repeats)
        bayes = measure_epoch_ms(
            train_lrtrain, problem, start, epochs, "lm-bayes", warmup=1, repeats=repeats
        )
        peers = [measure_epoch_ms(train_pyrenn, problem, start, 10 if is_tiny else 3, repeats=2)]
        if problem.y.size >= problem.weight_count:  # MINPACK rejects fewer residuals
            epochs, repeats = (50, 5) if is_tiny else (1, 1)
            peers.append(measure_epoch_ms(train_scipy, problem, start, epochs, repeats=repeats))
        times = [f"{t:.3g}" if t < 1000 else f"{t:.0f}" for t in (lm, bayes, *peers)] + ["-"]
        rows.append([", ".join(map(str, shape)), *times[:4], f"{min(peers) / lm:.1f}x"])
    header = [
        "patterns, inputs, hidden, outputs",
        "lm",
        "lm-bayes",
        "pyrenn",
        "SciPy",
        "lead of lm",
    ]
    print_table(__doc__, header, rows)


def print_scaling_table():
    rows = []
    for patterns in (10_000, 100_000):
        problem = make_problem(patterns, 10, 20, 1)
        regressor = lrtrain.MLPRegressor(20, starts=1, max_epochs=30)
        calls = {"fit": lambda r=regressor, p=problem: r.fit(p.x, p.y)}
        seconds = measure_best_seconds(calls, repeats=2)["fit"]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append([f"{patterns:,}", f"{seconds:.2f}", f"{peak:.0f}"])
    title = "MLPRegressor on a 10-20-1 network: one start, 30 epochs, error bars included."
    print_table(title, ["rows", "seconds", "the process's peak MB"], rows)


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print_scaling_table()  # first, before the peers raise the peak
    print_epoch_table()
