"""A real Ray cluster on loopback, for tests."""

import os
import tempfile
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def start_cluster(*node_cpus):
    """Yield a head without CPUs and a node for each of `node_cpus`. Children inherit its token."""
    from ray.cluster_utils import Cluster

    from sweeps.execution.ray_connection import restrict_to_loopback

    with (
        tempfile.TemporaryDirectory(
            prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
        ) as directory,
        patch.dict(os.environ, RAY_TMPDIR=directory),
        restrict_to_loopback(),
    ):
        nodes = Cluster()
        try:
            for cpus in (0, *node_cpus):
                nodes.add_node(num_cpus=cpus, num_gpus=0, include_dashboard=False)
            yield nodes
        finally:
            nodes.shutdown()
