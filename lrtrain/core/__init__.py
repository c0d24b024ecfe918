"""Errors, parameters, problems, results and rules: the types that every other layer uses."""
