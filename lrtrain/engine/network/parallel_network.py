"""A network's error and gradient routines, with its blocks divided among a thread team.

The errors and gradients of the blocks are stored separately and then added in the order that one
thread uses, so the result is independent of the team size.
"""

from itertools import pairwise

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import Routine
from lrtrain.engine.compiler.memory import Doubles, allocate_doubles
from lrtrain.engine.compiler.thread_team import ThreadTeam, create_team, run_parallel
from lrtrain.engine.compiler.vector import LANES, load, store
from lrtrain.engine.network import network_kernels
from lrtrain.engine.network.matrix_products import dot
from lrtrain.engine.network.memory_layout import NetworkMemory, allocate_scratch, allocate_weights


class ParallelNetwork(NetworkMemory):
    team: ThreadTeam
    thread_networks: NetworkMemory
    error_routine: int
    gradient_routine: int
    reduce_routine: int


def divide_network(problem: Problem, network: NetworkMemory, size: int) -> ParallelNetwork:
    """Return `network`, the memory for `problem`, with its blocks divided among `size` threads."""
    blocks, stride = network.field_values["blocks"], len(allocate_weights(problem))
    ends = [index * blocks // size for index in range(size + 1)]
    # Thread 0 accumulates its blocks directly. The workers store one row for each of theirs.
    block_gradients = allocate_doubles((blocks - ends[1]) * stride)
    thread_networks = []
    for index, (first, end) in enumerate(pairwise(ends)):
        fields = allocate_scratch(problem, network.field_values["block_width"])
        fields |= {"thread_index": index, "first_block": first, "end_block": end}
        if index:
            fields["block_gradient"] = block_gradients[(first - ends[1]) * stride :]
            fields["gradient_stride"] = stride
        thread_networks.append(NetworkMemory(**network.field_values | fields))
    return ParallelNetwork(
        **network.field_values,
        team=create_team(thread_networks),
        thread_networks=thread_networks,
        error_routine=network_kernels.compute_error.address,
        gradient_routine=network_kernels.compute_gradient.address,
        reduce_routine=_add_block_gradients.address,
    )


@Routine
def compute_error(network: ParallelNetwork, weights: Doubles) -> float:
    """Return the summed squared error of `network` at `weights`."""
    run_parallel(network.team, network.error_routine, weights, weights)
    error = 0.0
    for block in range(network.blocks):
        error += network.block_errors[block]
    return error


@Routine
def compute_gradient(network: ParallelNetwork, weights: Doubles, gradient: Doubles) -> float:
    """Fill `gradient` and return its squared norm, after `compute_error(network, weights)`."""
    run_parallel(network.team, network.gradient_routine, weights, gradient)
    run_parallel(network.team, network.reduce_routine, network, gradient)
    return dot(gradient, gradient, network.padded_weights)


@Routine
def _add_block_gradients(
    local: NetworkMemory, network: ParallelNetwork, gradient: Doubles
) -> float:
    """Add the workers' block gradients to this thread's range of `gradient`."""
    vectors, size = network.padded_weights // LANES, network.team.size
    first = local.thread_index * vectors // size * LANES
    end = (local.thread_index + 1) * vectors // size * LANES
    second = network.thread_networks[1]
    for block in range(network.blocks - second.first_block):
        row = second.block_gradient + block * second.gradient_stride
        for j in range(first, end, LANES):
            store(gradient + j, load(gradient + j) + load(row + j))
    return 0.0
