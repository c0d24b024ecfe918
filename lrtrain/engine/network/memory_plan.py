"""Plan the offsets of a network's values, and the steps that evaluate it.

Patterns are split into equal blocks that fit the L1 cache. A block's buffer has one column per
pattern, and these rows: ones, the inputs, each layer's outputs, the targets, the pattern weights
and the class labels. Columns past the last pattern repeat it, with a pattern weight of zero. With
at least `WIDE_INPUTS` inputs, a transposed copy of them follows, in one padded row per pattern.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from lrtrain.core.problem import ACTIVATIONS, Problem
from lrtrain.core.runs import Integers
from lrtrain.engine.compiler.memory import Indices, Struct
from lrtrain.engine.compiler.steps import StepColumns, build_step_tables
from lrtrain.engine.compiler.vector import LANES, pad_to_lanes
from lrtrain.engine.network import dot_products
from lrtrain.engine.network.matrix_products import ProductTile, plan_product_tiles

# The order of sums follows from these two, so changing either changes the numerics version.
MAX_BLOCK_PATTERNS = 96
WIDE_INPUTS = 4
"""From this input count on, the first layer's gradient is faster as a matrix product."""

_CACHED_DOUBLES = 1_500_000
"""About one core's part of the last-level cache. Larger data is prefetched a block ahead."""
_UNIT_WORK, _DERIVATIVE_WORK = 18, 4
"""The work per vector, in multiply-adds."""
_UNIT_ROWS = 4
"""The number of units that one step activates, if buffers are prefetched."""


class LayerShape(NamedTuple):
    """A layer's activation and size, and the offset of its weights."""

    activation: int
    inputs: int
    units: int
    matrix: int
    """The offset of the weight matrix in the flat weights. The biases follow it."""

    @property
    def biases(self) -> int:
        return self.matrix + self.units * self.inputs


@dataclass(frozen=True)
class Architecture:
    """The properties of a problem that determine its plan."""

    shape: tuple[int, ...]
    patterns: int
    has_bias: bool
    activation: str
    output: str

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Return the architecture of `problem`."""
        settings = problem.bias, problem.activation, problem.output
        return cls(problem.shape, problem.pattern_count, *settings)

    @cached_property
    def layers(self) -> list[LayerShape]:
        activations = [*[self.activation] * (len(self.shape) - 2), self.output]
        sizes = (units * (inputs + self.has_bias) for inputs, units in pairwise(self.shape))
        layers = zip(activations, pairwise(self.shape), accumulate(sizes, initial=0), strict=False)
        return [LayerShape(ACTIVATIONS.index(name), *size, offset) for name, size, offset in layers]

    @property
    def weights(self) -> int:
        return self.layers[-1].biases + self.has_bias * self.shape[-1]


class Layer(Struct):
    activation: int
    input_count: int
    units: int
    values: int
    """`units` times the block width."""
    matrix: int
    biases: int
    inputs: int
    """An offset in a block's buffer, as is `outputs`."""
    outputs: int
    deltas: int


class LayerTile(ProductTile):
    """A product tile, possibly empty, followed by the activation or derivative of `values`."""

    activation: int
    values: int
    outputs: int
    deltas: int


class EvaluationPlan(Struct):
    layers: Layer
    layer_count: int
    last: Layer
    has_bias: int
    padded_weights: int
    patterns: int
    blocks: int
    buffer_size: int
    block_width: int
    targets: int
    """An offset in a block's buffer, as are the next three fields."""
    pattern_weights: int
    labels: int
    pattern_rows: int
    # Step tables.
    forward_tiles: Indices
    backward_tiles: Indices
    input_tiles: Indices
    """The gradient of the first layer's matrix. It is empty if dot products compute that too."""
    dot_tiles: Indices
    dot_groups: Indices


def get_block_shape(patterns: int) -> tuple[int, int]:
    """Return the block count and the padded block width for `patterns` patterns."""
    blocks = -(-patterns // MAX_BLOCK_PATTERNS)
    return blocks, pad_to_lanes(-(-patterns // blocks))


@lru_cache(maxsize=16)
def get_plan(network: Architecture) -> EvaluationPlan:
    """Return the evaluation plan for the architecture `network`."""
    blocks, width = get_block_shape(network.patterns)
    layers, (inputs, units, *_) = _plan_layers(network), network.shape
    targets = layers[-1]["outputs"] + layers[-1]["values"]
    pattern_weights = targets + layers[-1]["values"]
    row_length = pad_to_lanes(inputs) if inputs >= WIDE_INPUTS else 0
    pattern_rows = pattern_weights + 2 * width
    buffer_size = pattern_rows + width * row_length
    is_cached = blocks == 1 or blocks * buffer_size <= _CACHED_DOUBLES
    unit_values = _UNIT_ROWS * width * (not is_cached)

    forward_tiles = _plan_forward_pass(layers, width, network.has_bias, unit_values)
    forward = {"forward_tiles": (LayerTile, forward_tiles)}
    size, rows = (units, width, row_length), (pattern_rows, row_length)
    input_tiles = plan_product_tiles(size, (0, inputs), 0, (0, width, 1), rows)
    dot_tiles, dot_groups = _plan_dot_products(network)
    backward = {
        "backward_tiles": (LayerTile, _plan_backward_pass(layers, width, unit_values)),
        "input_tiles": (ProductTile, [input_tiles]),
        "dot_tiles": (dot_products.DotTile, dot_tiles),
        "dot_groups": (dot_products.DotGroup, [dot_groups]),
    }
    first_read = layers[0]["outputs"] if row_length else 0
    return EvaluationPlan(
        layers=[Layer(**layer) for layer in layers],
        layer_count=len(layers),
        last=Layer(**layers[-1]),
        has_bias=network.has_bias,
        padded_weights=pad_to_lanes(network.weights),
        patterns=network.patterns,
        blocks=blocks,
        buffer_size=buffer_size,
        block_width=width,
        targets=targets,
        pattern_weights=pattern_weights,
        labels=pattern_weights + width,
        pattern_rows=pattern_rows,
        **build_step_tables(forward, range(0) if is_cached else range(width, pattern_rows)),
        **build_step_tables(backward, range(0) if is_cached else range(first_read, buffer_size)),
    )


def _plan_layers(network: Architecture) -> list[dict[str, int]]:
    width = get_block_shape(network.patterns)[1]
    rows = [width * row for row in accumulate(network.shape, initial=1)]
    return [
        {
            "activation": layer.activation,
            "input_count": layer.inputs,
            "units": layer.units,
            "values": layer.units * width,
            "matrix": layer.matrix,
            "biases": layer.biases,
            "inputs": inputs,
            "outputs": outputs,
            "deltas": outputs - rows[1],
        }
        for layer, (inputs, outputs) in zip(network.layers, pairwise(rows), strict=False)
    ]


def _plan_forward_pass(
    layers: list[dict[str, int]], width: int, has_bias: bool, max_values: int
) -> Iterator[StepColumns]:
    for layer in layers:
        product = plan_product_tiles(
            (layer["units"], layer["input_count"], width),
            out=(layer["outputs"], width),
            addends=layer["biases"] if has_bias else 0,
            left=(layer["matrix"], layer["input_count"], 1),
            right=(layer["inputs"], width),
        )
        yield from _append_unit_steps(product, layer, max_values, _UNIT_WORK)


def _plan_backward_pass(
    layers: list[dict[str, int]], width: int, max_values: int
) -> Iterator[StepColumns]:
    for above, layer in pairwise(reversed(layers)):
        product = plan_product_tiles(
            (layer["units"], above["units"], width),
            out=(layer["deltas"], width),
            addends=0,
            left=(above["matrix"], 1, layer["units"]),
            right=(above["deltas"], width),
        )
        yield from _append_unit_steps(product, layer, max_values, _DERIVATIVE_WORK)


def _append_unit_steps(
    product: StepColumns, layer: dict[str, int], max_values: int, work: int
) -> Iterator[StepColumns]:
    """Yield `product` with the unit operations in its last tile, or in steps of `max_values`."""
    if not max_values:
        values = np.zeros_like(product["rows"])
        values[-1] = layer["values"]
        yield {**layer, **product, "values": values}
        return
    yield {**layer, **product, "values": 0}
    starts = np.arange(0, layer["values"], max_values)
    values = np.minimum(layer["values"] - starts, max_values)
    offsets = {name: layer[name] + starts for name in ("outputs", "deltas")}
    fields = {"activation": layer["activation"], "values": values, "work": values // LANES * work}
    yield dict.fromkeys(product, 0) | offsets | fields


def _plan_dot_products(network: Architecture) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return tiles for the layers that are large enough, and groups for the remaining weights."""
    offsets, width = compute_weight_offsets(network), get_block_shape(network.patterns)[1]
    tiles, is_untiled = [], np.ones(len(offsets), bool)
    for _, inputs, units, matrix in network.layers:
        if matrix == 0 and inputs >= WIDE_INPUTS:
            is_untiled[: units * inputs // LANES * LANES] = False
            continue
        indices = matrix + np.arange(units * inputs).reshape(units, inputs)
        direct = dot_products.estimate_tile_cost(units, inputs)
        transposed = dot_products.estimate_tile_cost(inputs, units)
        transposed *= 1 + 4 * LANES / width  # its results are stored one by one
        if min(direct, transposed) < 2 * indices.size:
            is_untiled[indices] = False
            tiles.append(dot_products.plan_dot_tiles(indices, offsets, transposed < direct, width))
    return tiles, dot_products.plan_dot_groups(is_untiled, offsets, width)


def compute_weight_offsets(network: Architecture) -> Integers:
    """Return the offsets of the delta row and the input row of each padded weight of `network`."""
    width, layers = get_block_shape(network.patterns)[1], _plan_layers(network)
    offsets = np.zeros((pad_to_lanes(network.weights), 2), np.int64)
    for layer in layers:
        units, inputs = layer["units"], layer["input_count"]
        delta_rows = layer["deltas"] + width * np.arange(units)
        matrix = offsets[layer["matrix"] : layer["biases"]].reshape(units, inputs, 2)
        matrix[..., 0] = delta_rows[:, None]
        matrix[..., 1] = layer["inputs"] + width * np.arange(inputs)
        if network.has_bias:
            offsets[layer["biases"] :][:units, 0] = delta_rows  # against row 0, the ones
    # The padding's gradient is computed from a row of zeros after the deltas.
    offsets[network.weights :, 0] = layers[-1]["deltas"] + layers[-1]["values"]
    return offsets
