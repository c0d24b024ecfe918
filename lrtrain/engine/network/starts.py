"""Counter-based random initial weights, so that a replica's start is independent of the others.

Each replica seeds its own SplitMix64 sequence (Steele, Lea and Flood, 2014), one value per weight.
"""

import hashlib

import numpy as np

from lrtrain.core.initialisers import apply_initialiser
from lrtrain.core.problem import Floats, Problem
from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Doubles

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


def compute_starts_key(problem: Problem, seed: int, stream: int) -> int:
    """Return the generator's key for `seed`, `stream` and the network shape of `problem`."""
    name = " ".join(map(str, (seed, stream, int(problem.bias), *problem.shape)))
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little", signed=True)


def draw_starts(out: Floats, problem: Problem, seed: int, stream: int, first: int) -> None:
    """Fill `out` with the starts of `problem` for `seed` and `stream`, from replica `first` on."""
    _fill_uniform(out, *out.shape, compute_starts_key(problem, seed, stream), first)
    apply_initialiser(out, problem)


@Routine
def _fill_uniform(out: Doubles, replicas: int, weights: int, key: int, first: int) -> None:
    for replica in range(replicas):
        for j in range(weights):
            out[replica * weights + j] = draw_uniform(key, first + replica, j)


@kernel
def draw_uniform(key: int, replica: int, weight: int) -> float:
    """Return the value for `key`, `replica` and `weight`: an odd multiple of 2^-52 in (-1, 1).

    Odd multiples are symmetric about zero and exclude both bounds.
    """
    odd = np.int64(split_mix(split_mix(np.uint64(key), replica), weight)) >> 11 | 1
    return float(odd) * 2.0**-52


@kernel
def split_mix(seed: np.uint64, index: int) -> np.uint64:
    """Return element `index` of the SplitMix64 sequence of `seed`."""
    z = seed + np.uint64(index + 1) * _GOLDEN_GAMMA
    z = (z ^ z >> np.uint64(30)) * _FIRST_MULTIPLIER
    z = (z ^ z >> np.uint64(27)) * _SECOND_MULTIPLIER
    return z ^ z >> np.uint64(31)
