"""A network's memory layout, and the kernels that compute its loss, gradient and metric."""
