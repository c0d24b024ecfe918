"""Running user code in supervised worker processes, on this machine or on a Ray node.

A `Supervisor` starts a reaper process, which forks the worker and later kills all that it started.
"""
