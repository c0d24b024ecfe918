"""The epochs benchmark on random network shapes. An optional argument is the seed."""

import sys
from statistics import geometric_mean

import numpy as np
from epochs import compare_shapes

SHAPE_COUNT = 20


def generate_random_shapes(seed):
    """Yield shapes with log-uniform sizes, 4 to 50,000 patterns and 1 to 50 outputs."""
    rng = np.random.default_rng(seed)

    def draw_size(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    for patterns in np.geomspace(4, 50_000, SHAPE_COUNT).round().astype(int).tolist():
        hidden = [draw_size(3, 60) for _ in range(rng.integers(1, 4))]
        outputs = int(rng.choice([1, 50, draw_size(1, 50)], p=[1 / 6, 1 / 6, 2 / 3]))
        activations = rng.choice(["logistic", "tanh"]), rng.choice(["logistic", "linear"])
        yield (draw_size(1, 100), *hidden, outputs), patterns, *map(str, activations)


if __name__ == "__main__":
    speedups = compare_shapes(
        generate_random_shapes(int(sys.argv[1]) if sys.argv[1:] else 2027), __doc__
    )
    print(f"\nGeometric mean {geometric_mean(speedups):.2f}x, minimum {min(speedups):.2f}x")
