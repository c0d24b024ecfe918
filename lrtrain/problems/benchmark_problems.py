"""The built-in problems: those of Magoulas, Plagianakos and Vrahatis (2002), and three classics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np

from lrtrain.core.errors import look_up_name
from lrtrain.core.parameters import Count, Parameter, Value, validate_names
from lrtrain.core.problem import SETTINGS, Problem
from lrtrain.problems.texture import compute_cooccurrence_features


@dataclass(frozen=True, eq=False)
class BuiltinProblem:
    name: str
    help: str
    build: Callable[..., Problem]
    data_parameters: dict[str, Parameter] = field(default_factory=dict)
    """The parameters of `build`, which determine the data."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.data_parameters | SETTINGS

    def resolve(self, overrides: dict[str, Any]) -> tuple[Problem, dict[str, Value]]:
        """Return the problem with `overrides`, and all its settings, or raise `InputError`."""
        validate_names(overrides, self.parameters, self.name)
        data_settings = {
            name: parameter.validate_value(overrides.get(name, parameter.default))
            for name, parameter in self.data_parameters.items()
        }
        settings = {name: value for name, value in overrides.items() if name in SETTINGS}
        problem = _build_cached(self.build, **data_settings).replace(**settings)
        return problem, data_settings | problem.settings


@lru_cache(maxsize=32)
def _build_cached(build: Callable[..., Problem], **settings: Value) -> Problem:
    return build(**settings)


def _build_font() -> Problem:
    glyphs = files("lrtrain.problems").joinpath("font8x8.txt").read_text()
    pixels = np.array([pixel == "#" for pixel in "".join(glyphs.split())])
    return Problem(pixels.reshape(10, 64), np.eye(10), hidden=6, goal=0.1, max_evals=5000)


def _build_sincos() -> Problem:
    x = np.linspace(0, 2 * np.pi, 20).reshape(-1, 1)
    y = np.sin(x) * np.cos(2 * x)
    return Problem(x, y, hidden=15, activation="tanh", output="linear", goal=2, max_evals=10_000)


def _build_parity(bits: int) -> Problem:
    x = (np.arange(2**bits)[:, None] >> np.arange(bits)[::-1]) & 1
    y = x.sum(axis=1, keepdims=True) % 2
    return Problem(x, y, hidden=2 * bits, goal=1e-10, max_evals=5000)


def _build_node() -> Problem:
    x = [[0, -5], [-2, -2], [0, -1], [-5, -1]]
    y = [[0.1], [0.9], [0.9], [0.9]]
    return Problem(x, y, hidden=0, bias=False, init_range=3, goal=0.25, max_evals=500)


def _build_texture() -> Problem:
    from skimage.data import grass, gravel

    corners = [(100 * row, 100 * column) for row in range(4) for column in range(5)]
    images = grass(), gravel()
    patches = [image[i : i + 32, j : j + 32] for image in images for i, j in corners]
    x = np.array([compute_cooccurrence_features(patch) for patch in patches])
    x = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    y = np.eye(2).repeat(len(corners), axis=0)
    return Problem(x, y, hidden=40, goal=0.03, goal_metric="misclassified", max_evals=1000)


def _build_xor() -> Problem:
    return _build_parity(2).replace(hidden=2, goal=0.04)


def _build_encoder(inputs: int) -> Problem:
    patterns = np.eye(inputs)
    return Problem(patterns, patterns, hidden=(inputs - 1).bit_length(), goal=0.1, max_evals=5000)


def _build_spirals() -> Problem:
    """Lang and Witbrock's (1988) points: three revolutions each, scaled to the unit circle."""
    index = np.arange(97)
    angle, radius = index * np.pi / 16, (104 - index) / 104
    spiral = radius[:, None] * np.column_stack([np.sin(angle), np.cos(angle)])
    x, y = np.vstack([spiral, -spiral]), np.repeat([[1], [0]], len(spiral), axis=0)
    problem = Problem(x, y, hidden="16x16", activation="tanh")
    return problem.replace(goal=0, goal_metric="misclassified", max_evals=10_000)


_BITS = Parameter("bits", 3, Count(1, 20), "The input count; hidden defaults to twice this")
_INPUTS = Parameter("inputs", 8, Count(2, 1024), "The input count; hidden defaults to its log2")
PROBLEMS = {
    problem.name: problem
    for problem in (
        BuiltinProblem("font", "Classify the ten digits of an 8x8 font", _build_font),
        BuiltinProblem("sincos", "Fit sin(x)cos(2x) at 20 points from 0 to 2 pi", _build_sincos),
        BuiltinProblem(
            "parity", "Compute the parity of the inputs", _build_parity, {"bits": _BITS}
        ),
        BuiltinProblem("node", "One unit with a global and a local minimum", _build_node),
        BuiltinProblem("texture", "Classify grass and gravel by texture", _build_texture),
        BuiltinProblem("xor", "Compute the XOR of two bits with two hidden units", _build_xor),
        BuiltinProblem(
            "encoder", "Autoencode one-hot vectors", _build_encoder, {"inputs": _INPUTS}
        ),
        BuiltinProblem("spirals", "Classify two interlocked spirals", _build_spirals),
    )
}


def get_problem(name: str, **settings: Any) -> Problem:
    """Return a built-in or registered problem.

    Args:
        name: A key of `PROBLEMS`, in any letter case.
        **settings: Overrides of its settings and data parameters, such as `hidden` or `bits`.

    Raises:
        InputError: `name` or a setting is unknown, or a value is invalid.
    """
    return look_up_name("problem", name, PROBLEMS).resolve(settings)[0]
