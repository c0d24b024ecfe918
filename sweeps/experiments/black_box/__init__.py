"""Experiments on unmodified user code: any function, and any program."""
