"""Microseconds per replica and epoch of Silva-Almeida on one core, beside the peers."""

import os
from functools import partial

import fann
import numpy as np
import peers
from timing import measure_best_seconds, print_table

import lrtrain
from lrtrain.engine.network import specialization

# (inputs, hidden, outputs), patterns, hidden units, output units
SHAPES = [
    ((3, 4, 1), 8, "logistic", "logistic"),
    ((1, 15, 1), 20, "tanh", "linear"),
    ((64, 6, 10), 10, "logistic", "logistic"),
    ((16, 40, 2), 40, "logistic", "logistic"),
    ((64, 32, 10), 1792, "logistic", "logistic"),
]
EPOCHS, FANN_EPOCHS = 100, 10
MAX_CALL_PRODUCTS = 4e8
"""Weights x patterns x epochs x replicas in one call, if there is more than one replica."""
WARM_UP_EPOCHS = 1.1 * specialization.COMPILE_BREAK_EVEN
"""The epochs (a few seconds) after which lrtrain has specialized for a small network's shape."""


def make_random_problem(shape, patterns, activation, output):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 1, (patterns, shape[0])), rng.uniform(0, 1, (patterns, shape[-1]))
    return lrtrain.Problem(x, y, hidden=shape[1:-1], activation=activation, output=output)


def measure_epoch_times(shape, patterns, activation, output):
    """Return each implementation's microseconds per replica and epoch at its best batch size."""
    problem = make_random_problem(shape, patterns, activation, output)
    max_replicas = max(1, MAX_CALL_PRODUCTS / problem.weight_count / patterns / EPOCHS)
    batch_sizes = [4**power for power in range(7) if 4**power <= max_replicas][-5:]
    rate = min(peers.RATE, 0.01 / patterns)  # nothing may diverge
    train_lrtrain = partial(lrtrain.train, problem, "silva-almeida", rate=rate, max_epochs=EPOCHS)
    trainers = {name: make(problem, EPOCHS, rate) for name, make in peers.PEERS.items()}
    if problem.weight_count * patterns <= specialization.MAX_PRODUCTS:
        train_lrtrain(replicas=int(WARM_UP_EPOCHS / EPOCHS), keep_weights=False)
    best = {}
    for replicas in batch_sizes:
        starts = np.random.default_rng(0).uniform(-1, 1, (replicas, problem.weight_count))
        weights = peers.unflatten_weights(starts, shape)
        calls = {name: partial(train, weights) for name, train in trainers.items()}
        errors = train_lrtrain(start=starts).error
        for name, call in calls.items():
            assert np.median(abs(call() / errors - 1)) < 1e-6, f"{name} gave different results"
        calls = {"lrtrain": partial(train_lrtrain, start=starts)} | calls
        for name, seconds in measure_best_seconds(
            calls, repeats=5 if max_replicas > 1 else 2
        ).items():
            best[name] = min(best.get(name, np.inf), seconds / replicas / EPOCHS * 1e6)
    if fann.LIBRARY:  # it has no setup cost to amortize
        call = partial(fann.make_batch_trainer(problem, FANN_EPOCHS), replicas)
        best["FANN"] = (
            measure_best_seconds({"": call}, repeats=2)[""] / replicas / FANN_EPOCHS * 1e6
        )
    return best


def compare_shapes(shapes, title):
    """Print the times on `shapes` under `title`, and return lrtrain's speedups."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows, speedups = [], []
    for shape, patterns, *activations in shapes:
        times = measure_epoch_times(shape, patterns, *activations)
        lrtrain_time, *peer_times = times.values()
        speedups.append(min(peer_times) / lrtrain_time)
        name = f"{'-'.join(map(str, shape))} x {patterns}"
        formatted = (f"{float(f'{time:.3g}'):g}" for time in times.values())
        rows.append([name, *formatted, f"{speedups[-1]:.2f}x"])
    print_table(title, ["network x patterns", *times, "lead"], rows)
    return speedups


if __name__ == "__main__":
    compare_shapes(SHAPES, __doc__)
