"""Searches with and without pruning, on NumPy networks that report a metric after each epoch.

Usage: pruning.py [TASK [SEED_COUNT [TRIALS]]]. The pruner's defaults were chosen on `friedman`, so
report `digits`. Epochs count every run of a search, with its baseline and finalists; those of the
confirmation are listed apart. The true loss of a winner is its mean on seeds that no study used.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

EPOCHS, BATCH_SIZE, TRUE_LOSS_SEEDS = 40, 50, range(10)
PARAMETERS = {
    "rate": {"low": 1e-4, "high": 1.0, "log": True},
    "momentum": {"low": 0.0, "high": 0.95},
    "decay": {"low": 1e-6, "high": 0.1, "log": True},
    "width": {"low": 4, "high": 48, "log": True},
}


def create_data(task):
    """Return the inputs and targets of `task`, shuffled, and its number of training rows."""
    from sklearn.datasets import load_digits, make_friedman1

    if task == "digits":
        x, labels = load_digits(return_X_y=True)
        x, y, row_count = x / 16, np.eye(10)[labels], 600
    else:
        x, y = make_friedman1(1200, noise=1.0, random_state=0)
        x, y, row_count = (x - 0.5) * 12**0.5, ((y - y.mean()) / y.std())[:, None], 400
    order = np.random.default_rng(0).permutation(len(x))[:1200]
    return {"x": x[order].astype(np.float32), "y": y[order].astype(np.float32), "n": row_count}


@cache
def load_data(path):
    with np.load(path) as file:
        x, y, n = file["x"], file["y"], int(file["n"])
    x.flags.writeable = y.flags.writeable = False
    return x[:n], y[:n], x[n:], y[n:]


@np.errstate(all="ignore")
def train_network(seed, report, path, rate=0.01, momentum=0.0, decay=1e-4, width=16):
    """Train one ReLU layer by SGD, and report the validation error rate or squared error."""
    x, y, validation_x, validation_y = load_data(path)
    rng, is_classifier = np.random.default_rng(seed), y.shape[1] > 1
    shapes = (x.shape[1], width), (width, y.shape[1])
    w1, w2 = (rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes)
    b1, b2 = (np.zeros(shape[1], np.float32) for shape in shapes)
    velocities = [np.zeros_like(weights) for weights in (w1, w2, b1, b2)]
    for epoch in range(1, EPOCHS + 1):
        for rows in rng.permutation(len(x)).reshape(-1, BATCH_SIZE):
            hidden = np.maximum((inputs := x[rows]) @ w1 + b1, 0)
            outputs = hidden @ w2 + b2
            if is_classifier:
                outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
                outputs /= outputs.sum(axis=1, keepdims=True)
            d2 = (outputs - y[rows]) / BATCH_SIZE
            d1 = d2 @ w2.T * (hidden > 0)
            gradients = inputs.T @ d1 + decay * w1, hidden.T @ d2 + decay * w2, d1.sum(0), d2.sum(0)
            for weights, velocity, gradient in zip(
                (w1, w2, b1, b2), velocities, gradients, strict=True
            ):
                velocity[:] = momentum * velocity - rate * gradient
                weights += velocity
        outputs = np.maximum(validation_x @ w1 + b1, 0) @ w2 + b2
        errors = (outputs - validation_y) ** 2
        errors = outputs.argmax(1) != validation_y.argmax(1) if is_classifier else errors
        report(epoch, loss=(loss := float(np.fmin(errors.mean(), 1))))
    return {"loss": loss}


def run_search(path, seed, trial_count, prune):
    """Return the winner's true loss, the epochs of the search, and those of the confirmation."""
    import pyarrow.parquet as pq

    import sweeps

    with tempfile.TemporaryDirectory() as directory:
        study = {"function": f"{__file__}:train_network", "minimize": "loss", "seed": seed}
        study["parameters"] = PARAMETERS | {"path": path}
        study["search"] = {"trials": trial_count, "prune": prune}
        values = sweeps.run(study, out=directory, workers=1, track=False, quiet=True).best_params
        cells = pq.read_table(f"{directory}/cells").to_pydict()
        streams, epochs = dict(zip(cells["cell"], cells["stream"], strict=True)), [0, 0]
        for curve in pq.read_table(f"{directory}/curves").to_pylist():
            epochs[streams[curve["cell"]] == 0] += curve["cost"][-1]
    runs = (train_network(s, lambda *_, **__: None, **values) for s in TRUE_LOSS_SEEDS)
    return np.mean([run["loss"] for run in runs]), *epochs


def run_searches(path, trial_count, seed):
    return [run_search(path, seed, trial_count, prune) for prune in (False, True)]


def compare_searches(task="digits", seed_count=20, trial_count=100):
    from scipy import stats
    from timing import print_table

    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := str(Path(directory, "data.npz")), **create_data(task))
        results = []
        with ProcessPoolExecutor() as pool:
            run_pair = partial(run_searches, path, int(trial_count))
            for seed, pair in enumerate(pool.map(run_pair, range(int(seed_count)))):
                print(seed, *np.ravel(pair).round(4), file=sys.stderr)
                results.append(pair)
    full, pruned = np.swapaxes(results, 0, 1)
    rows = [
        [name, f"{loss:.4f}", f"{search:,.0f}", f"{search / full[:, 1].mean():.1%}", f"{rest:,.0f}"]
        for name, (loss, search, rest) in (("off", full.mean(0)), ("on", pruned.mean(0)))
    ]
    header = ["prune", "true loss", "epochs", "fraction", "epochs of confirmation"]
    print_table(f"{task}: means of {seed_count} searches of {trial_count} trials", header, rows)
    low, high = stats.ttest_rel(pruned[:, 0], full[:, 0]).confidence_interval()
    print(f"Pruning changes the true loss by {low:+.4f} to {high:+.4f} (95% interval).")


if __name__ == "__main__":
    compare_searches(*sys.argv[1:])
