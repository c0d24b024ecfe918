"""Cells, metrics, chunks and the `Experiment` protocol: the types that every other layer uses."""
