"""Start a Ray head on loopback, and submit the manual's job to it: PROJECT_DIRECTORY OUT.

Jobs need the head's API server. That calls no other host if `ray.init` starts it, with usage
statistics off, and the home directory has a bootstrap file. The caller provides a private network,
as the head's ports are fixed.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

project_directory, output_directory = sys.argv[1:]
with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as home:
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=home,
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        RAY_TMPDIR=home,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    import ray
    from ray._private.utils import write_ray_address

    with ray.init("local", num_cpus=2, object_store_memory=2**28) as head:
        # As `ray start` does. Otherwise a job joins any Ray that runs on this machine.
        write_ray_address(head.address_info["gcs_address"], f"{home}/ray")
        submit = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265"]
        job = ["sweeps", "run", "study.yaml", "--ray", "auto", "--out", output_directory]
        command = [*submit, "--working-dir", ".", "--", *job, "--no-track"]
        subprocess.run(command, cwd=project_directory, check=True, timeout=300)
