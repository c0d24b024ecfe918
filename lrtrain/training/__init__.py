"""Training many replicas, in batches, on threads."""
