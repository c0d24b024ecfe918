"""A team of threads that divide one replica's work.

Thread 0 trains. The workers spin in compiled code, since its requests arrive microseconds apart.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lrtrain.engine.compiler.compilation import Routine, call_routine, kernel, make_codegen
from lrtrain.engine.compiler.memory import Indices, Struct, allocate_doubles, convert_to_c

_COUNTER_STRIDE = 16
"""The distance between counters, in words: no two are in the same pair of cache lines."""
_SHUTDOWN = 2**62
_MAX_SPINS = 2000
"""After this many spins a thread yields its core, which the thread that it waits for may need."""

_sched_yield = types.ExternalFunction("sched_yield", types.int32())


class ThreadTeam(Struct):
    size: int
    networks: Indices
    """The address of each thread's `NetworkMemory`."""
    counters: Indices
    """The number of requests issued, and then the number that each worker has completed."""
    routine: int
    first_argument: int
    second_argument: int


def create_team(networks: Sequence[Struct]) -> ThreadTeam:
    """Return a team, not started, with a thread for each of `networks`. It does not own them."""
    counters = allocate_doubles(len(networks) * _COUNTER_STRIDE).view(np.int64)
    addresses = np.array(list(map(convert_to_c, networks)), np.int64)
    return ThreadTeam(size=len(networks), networks=addresses, counters=counters)


@contextmanager
def start_workers(team: ThreadTeam) -> Iterator[None]:
    """Run the worker threads of `team` for the duration of the block."""
    counters, threads = team.field_values["counters"], []
    counters[:] = 0
    try:
        for thread_index in range(1, team.field_values["size"]):
            thread = threading.Thread(target=_run_worker.bind_arguments(team, thread_index))
            thread.start()
            threads.append(thread)
        yield
    finally:
        counters[0] = _SHUTDOWN
        for thread in threads:
            thread.join()


@kernel
def run_parallel(team: ThreadTeam, routine: int, first: Any, second: Any) -> None:
    """Call `routine(network, first, second)` on each thread of `team`, and wait for all of them."""
    team.routine = routine
    team.first_argument, team.second_argument = _get_address(first), _get_address(second)
    request = team.counters[0] + 1
    store_release(team.counters, request)
    call_routine(routine, team.networks[0], team.first_argument, team.second_argument)
    for thread_index in range(1, team.size):
        wait_for_counter(team.counters + thread_index * _COUNTER_STRIDE, request)


@Routine
def _run_worker(team: ThreadTeam, thread_index: int) -> None:
    network, request = team.networks[thread_index], 1
    while wait_for_counter(team.counters, request) != _SHUTDOWN:
        call_routine(team.routine, network, team.first_argument, team.second_argument)
        store_release(team.counters + thread_index * _COUNTER_STRIDE, request)
        request += 1


@kernel
def wait_for_counter(counter: Indices, min_value: int) -> int:
    """Return the value of `counter` once it is at least `min_value`, with acquire ordering."""
    spins, value = 0, _load_acquire(counter)
    while value < min_value:
        spins += 1
        if spins > _MAX_SPINS:
            _sched_yield()
        value = _load_acquire(counter)
    return value


@intrinsic
def store_release(_: Any, counter: Any, value: Any) -> Any:
    """Store `value` at `counter` atomically, with release ordering."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], args[0], "release", 8)

    return types.void(counter, types.int64), emit_code


@intrinsic
def _load_acquire(_: Any, counter: Any) -> Any:
    codegen = make_codegen(lambda builder, address: builder.load_atomic(address, "acquire", 8))
    return types.int64(counter), codegen


@intrinsic
def _get_address(_: Any, pointer: Any) -> Any:
    codegen = make_codegen(lambda builder, address: builder.ptrtoint(address, ir.IntType(64)))
    return types.int64(pointer), codegen
