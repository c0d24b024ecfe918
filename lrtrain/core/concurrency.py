"""Cancelling work from another thread, and counting the CPUs."""

from concurrent.futures import CancelledError

import numpy as np


class Cancellation:
    """A flag that stops training, within one evaluation, from another thread."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int64)

    def cancel(self) -> None:
        """Set the flag. Training that uses it raises `concurrent.futures.CancelledError`."""
        self.flag[0] = 1

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if the flag is set."""
        if self.flag[0]:
            raise CancelledError


def count_available_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup's CPU quota allow."""
    import loky

    return int(loky.cpu_count())
