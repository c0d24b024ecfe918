"""Compilation, its disk cache, and the memory, vector and thread primitives of kernels."""
