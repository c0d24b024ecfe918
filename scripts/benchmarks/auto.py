"""Success in percent and expected cost of auto and other trainers, on 1000 starts of seed 0."""

from statistics import geometric_mean

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.preprocessing import scale
from timing import print_table

import lrtrain
from lrtrain.core.concurrency import count_available_cpus

BASELINE = "global-quickprop"
TRAINERS = {
    "auto": ("auto", {}),
    "auto, no restarts": ("auto", {"restarts": False}),
    "global-rprop": ("global-rprop", {}),
    BASELINE: (BASELINE, {}),
}


def get_builtin_problems(*tasks):
    return {f"{name}, goal {goal:g}": lrtrain.get_problem(name, goal=goal) for name, goal in tasks}


def make_held_out_problems():
    """Return problems that were fixed before auto ran on them, and never used for tuning."""
    wine, cancer = load_wine(), load_breast_cancer()
    points = np.random.default_rng(0).uniform(0, 1, (100, 2))
    a, b = 9 * points.T
    franke = (
        0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        + 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        + 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )
    activations = {"activation": "tanh", "output": "linear"}
    return {
        "wine": lrtrain.Problem(scale(wine.data), np.eye(3)[wine.target], hidden=4, goal=0.1),
        "breast cancer": lrtrain.Problem(
            scale(cancer.data),
            cancer.target[:, None],
            hidden=5,
            goal=0.005,
            goal_metric="misclassified",
        ),
        "Franke's function": lrtrain.Problem(
            2 * points - 1, franke[:, None], hidden=10, goal=0.1, **activations
        ),
    }


def measure_trainer(problem, trainer, options):
    runs = lrtrain.train(problem, trainer, replicas=1000, threads=count_available_cpus(), **options)
    successes = int(runs.success.sum())
    return successes / 10, runs.cost.sum() / successes if successes else float("inf")


def main():
    groups = {
        "the paper's": get_builtin_problems(
            ("font", 0.1), ("font", 0.01), ("parity", 1e-10), ("texture", 0.03), ("sincos", 2)
        ),
        "not tuned on": make_held_out_problems(),
        None: get_builtin_problems(
            ("sincos", 0.1), ("xor", 0.04), ("encoder", 0.1), ("spirals", 0)
        ),
    }
    rows = []
    for group, problems in groups.items():
        gains = []
        for name, problem in problems.items():
            results = {label: measure_trainer(problem, *entry) for label, entry in TRAINERS.items()}
            gains.append(results[BASELINE][1] / results["auto"][1])
            entries = (f"{percent:g}, {cost:,.0f}" for percent, cost in results.values())
            rows.append([name, *entries, f"{gains[-1]:.2f}"])
        if group:
            mean = f"{geometric_mean(gains):.2f}"
            rows.append([f"geometric mean, {group}", *[""] * len(TRAINERS), mean])
    print_table(__doc__, ["problem", *TRAINERS, "gain"], rows)


if __name__ == "__main__":
    main()
