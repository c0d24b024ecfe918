"""Bayesian optimisation of noisy objectives, on NumPy and SciPy."""
