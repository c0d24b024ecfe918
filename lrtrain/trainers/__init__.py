"""Each trainer's parameters, and its binding to a solver of the engine."""
