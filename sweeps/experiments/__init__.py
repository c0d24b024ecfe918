"""The implementations of `Experiment`: a network's training and a Python function."""
