"""Reading MLflow through its public client, and studies whose progress a test controls."""

import json
from contextlib import contextmanager
from pathlib import Path

from sweeps.api.tracking.location import LOCAL_DATABASE, format_sqlite_uri
from tests.sweeps.helpers import COMMAND, start_process

STUDY = {"name": "toy", "problem": "node", "trainers": ["rprop", "secant"], "growth": [1.5, 2]}
FUNCTION = """
import os, time

def fit(x=1.0, seed=0, report=None):
    if x < 0:
        raise ValueError("x is negative")
    while x == 100 and not os.path.exists("resume"):
        time.sleep(0.02)
    time.sleep(0.05 * (x == 2))
    for step in range(3):
        report(step=step, accuracy=step * x)
    return {"accuracy": 10 - (x - 3) ** 2, "size (MB)": x}
"""


def create_client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or format_sqlite_uri(LOCAL_DATABASE))


def fetch_runs(uri=None, name="toy"):
    """Return the active runs of the experiment `name` by name, in the order of the saved views."""
    if not (uri or LOCAL_DATABASE.exists()):
        return {}
    client = create_client(uri)
    if not (experiment := client.get_experiment_by_name(name)):
        return {}
    order = ["tags.`sweeps.order`"]
    runs = client.search_runs([experiment.experiment_id], max_results=2000, order_by=order)
    assert len({run.info.run_name for run in runs}) == len(runs)
    return {run.info.run_name: run for run in runs}


def fetch_statuses(uri=None, name="toy"):
    return {run_name: run.info.status for run_name, run in fetch_runs(uri, name).items()}


def write_function_study(x, name="toy", **keys):
    """Write a study of `FUNCTION` over `x`, and return its path. x=100 waits for a file, resume."""
    Path("objective.py").write_text(FUNCTION)
    study = {"function": "objective.py:fit", "parameters": {"x": x}, "replicas": 2}
    Path(f"{name}.yaml").write_text(json.dumps(study | {"maximize": "accuracy"} | keys))
    return f"{name}.yaml"


@contextmanager
def serve_ui():
    """Yield the address of the opening page of `sweeps ui`."""
    with start_process(*COMMAND, "ui", "--no-browser") as server:
        yield server.stdout.readline().split()[4]
