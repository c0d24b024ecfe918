"""Training a network on a benchmark problem or a data set."""
