"""Print a digest of many results, on data that is bit-identical on every platform."""

import hashlib

import numpy as np

import lrtrain


def list_both_forms(*rules):
    return [prefix + rule for rule in rules for prefix in ("", "global-")]


GROUPS = {
    "paper": list_both_forms("silva-almeida", "quickprop", "secant", "rprop"),
    "rules": list_both_forms(
        "irprop-minus", "irprop-plus", "momentum", "traingdx", "delta-bar-delta", "adam"
    ),
    "curvature": ["scg", "lbfgs", "auto"],
}
"""New trainers form a new group. `lm` has none: BLAS rounds differently on each CPU."""


def compute_fingerprint(group):
    grid = (np.arange(203 * 9).reshape(203, 9) * 37 % 101) / 101
    deep = lrtrain.Problem(
        grid[:, :7], grid[:, 7:], hidden="13x5", activation="tanh", output="linear"
    )
    problems = ["font", "parity", "node", deep, deep.replace(activation="relu")]
    digest = hashlib.sha256()
    for name in GROUPS[group]:
        paper = [{"safeguard": "paper", "goldstein": True}] if name.startswith("global-") else []
        for problem in problems:
            for options in [{}, *paper]:
                runs = lrtrain.train(problem, name, replicas=3, max_evals=60, curves=3, **options)
                for values in (runs.outcome_code, runs.cost, runs.error, runs.curves["error"]):
                    digest.update(values.tobytes())
                digest.update(runs.weights[np.isfinite(runs.error)].tobytes())
    return digest.hexdigest()[:16]


if __name__ == "__main__":
    print(*map(compute_fingerprint, GROUPS))
