"""Statistics, paired comparisons and rankings of stored replicas."""
