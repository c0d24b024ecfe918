"""Compute a trained network's outputs and their derivatives from Python."""

from collections.abc import Iterator

import numpy as np

from lrtrain.core.problem import Floats, Problem
from lrtrain.engine.network.memory_layout import NetworkMemory, create_network
from lrtrain.engine.network.memory_plan import Architecture, compute_weight_offsets
from lrtrain.engine.network.network_kernels import compute_error, compute_sensitivities


def compute_outputs(problem: Problem, weight_rows: Floats) -> Floats:
    """Return the outputs on `problem`, networks x patterns x outputs, for `weight_rows`."""
    network, count = create_network(problem), problem.shape[-1]
    output_rows = _get_buffer_rows(network)[:, -2 - 2 * count : -2 - count]
    results = np.empty((len(weight_rows), problem.pattern_count, count))
    for result, weights in zip(results, weight_rows, strict=True):
        compute_error(network, np.ascontiguousarray(weights))
        result[:] = output_rows.swapaxes(1, 2).reshape(-1, count)[: problem.pattern_count]
    return results


def iterate_jacobian_blocks(
    problem: Problem, weights: Floats
) -> Iterator[tuple[slice, int, Floats]]:
    """Yield a slice of patterns, an output index and its Jacobian (patterns x weights).

    The blocks cover `problem` at `weights`. Each row is scaled by the root of its pattern weight.
    """
    network, weights = create_network(problem), np.ascontiguousarray(weights)
    compute_error(network, weights)
    width = network.field_values["block_width"]
    offsets = compute_weight_offsets(Architecture.from_problem(problem))[: problem.weight_count]
    delta_rows, input_rows = offsets.T // width
    deltas = network.field_values["deltas"].reshape(-1, width)
    for block, buffer in enumerate(_get_buffer_rows(network)):
        patterns = slice(block * width, min((block + 1) * width, problem.pattern_count))
        inputs = buffer[input_rows]
        for output in range(problem.shape[-1]):
            compute_sensitivities(network, weights, block, output)
            jacobian = (deltas[delta_rows] * inputs).T
            yield patterns, output, jacobian[: patterns.stop - patterns.start]


def _get_buffer_rows(network: NetworkMemory) -> Floats:
    fields = network.field_values
    rows = fields["buffers"].reshape(fields["blocks"], -1, fields["block_width"])
    return rows[:, : fields["pattern_rows"] // fields["block_width"]]
