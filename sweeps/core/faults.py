"""The error for failures that the input did not cause. Bad input raises `InputError`."""


class Fault(RuntimeError):  # noqa: N818
    """Work is incomplete. The stored results are valid, and the message says how to resume."""
