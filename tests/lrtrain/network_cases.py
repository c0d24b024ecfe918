"""Random networks, initial weights and guarded memory, for the tests of the engine and trainers."""

import ctypes
import mmap

import numpy as np
from hypothesis import strategies as st

import lrtrain
from lrtrain.core.problem import ACTIVATIONS


@st.composite
def problems_and_weights(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    patterns = draw(st.integers(1, 40) | st.sampled_from([96, 97, 200, 431]))
    inputs, outputs = draw(st.integers(1, 45)), draw(st.integers(1, 14))
    problem = lrtrain.Problem(
        rng.normal(size=(patterns, inputs)),
        rng.integers(0, 2, (patterns, outputs)),
        hidden=draw(st.lists(st.integers(1, 20), max_size=3)),
        activation=draw(st.sampled_from(ACTIVATIONS)),
        output=draw(st.sampled_from(ACTIVATIONS)),
        bias=draw(st.booleans()),
    )
    return problem, rng.uniform(-0.5, 0.5, problem.weight_count)


def draw_numpy_starts(problem, replicas=100):
    shape = replicas, problem.weight_count
    return np.random.default_rng(0).uniform(-problem.init_range, problem.init_range, shape)


def allocate_guarded(count, at_end):
    """Return `count` zeros next to a guard page, an access to which kills the process."""
    size = -(-count * 8 // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard_page in (pages, pages[-mmap.PAGESIZE :]):
        address = ctypes.c_void_p(guard_page.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    usable = pages[mmap.PAGESIZE : -mmap.PAGESIZE].view(np.float64)
    return usable[len(usable) - count :] if at_end else usable[:count]
