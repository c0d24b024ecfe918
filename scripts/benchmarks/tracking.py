"""What tracking in MLflow costs, and how soon a result is visible there.

Set EARLIER_SWEEPS to the `sweeps` command of another release to time `run font` beside it.
Arguments select among: trials startup throughput latency cells grid.
"""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from timing import print_table

TRIALS = int(os.environ.get("TRIALS", "1000"))
SPACE = {"x": (-5.0, 5.0), "y": (-5.0, 5.0)}
RANGES = {name: {"low": low, "high": high} for name, (low, high) in SPACE.items()}
FUNCTIONS = """
import time

def evaluate(x, y):
    return {"loss": (x - 1) ** 2 + (y + 2) ** 2}

def wait(x):
    time.sleep(1)
    return {"end_time": time.time()}
"""
TRIVIAL_STUDY = {"function": "functions.py:evaluate", "minimize": "loss", "replicas": 1}


def evaluate_objective(values):
    return {"loss": (values["x"] - 1) ** 2 + (values["y"] + 2) ** 2}


def run_optuna():
    import mlflow
    import optuna

    def run_logged_trial(trial):
        values = {name: trial.suggest_float(name, *bounds) for name, bounds in SPACE.items()}
        result = evaluate_objective(values)
        with mlflow.start_run():
            mlflow.log_params(values)
            mlflow.log_metrics(result)
        return result["loss"]

    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/results/mlflow.db")
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(run_logged_trial, n_trials=TRIALS)
    print("winner", study.best_params, flush=True)


def run_ray_tune():
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    from sweeps.execution.ray_connection import open_connection

    logger = MLflowLoggerCallback(f"sqlite:///{Path.cwd()}/results/mlflow.db", experiment_name="a")
    with open_connection(None, 0, workers=None, gpu_count=0):
        results = tune.Tuner(
            evaluate_objective,
            param_space={name: tune.uniform(*bounds) for name, bounds in SPACE.items()},
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                search_alg=OptunaSearch(sampler=TPESampler(seed=0)),
                num_samples=TRIALS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(Path.cwd()), callbacks=[logger], verbose=0),
        ).fit()
        print("winner", results.get_best_result().config, flush=True)


@contextmanager
def start_command(command, study=None):
    """Yield the process of `command` and its directory, where study.yaml holds `study`."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "results").mkdir()
        (directory / "functions.py").write_text(FUNCTIONS)
        (directory / "study.yaml").write_text(json.dumps(study))
        offline = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=directory, env=os.environ | offline, **pipes) as process:
            yield process, directory
        assert process.returncode == 0, command
        wait_for_processes(directory)


def wait_for_processes(directory):
    """Wait for the process that attaches the report, which would slow the next command."""
    for process in psutil.process_iter(["cwd"]):
        if process.info["cwd"] == str(directory.resolve()):
            with suppress(psutil.NoSuchProcess):
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.05)


def query_mlflow(directory, query):
    uri = f"{(directory / 'results/mlflow.db').as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute(query).fetchall()
    return []


def time_command(command, study=None):
    """Return the seconds to the output and the exit of `command`, and MLflow's runs by then."""
    with start_command(command, study) as (process, directory):
        start_time = time.perf_counter()
        process.stdout.readline()
        output_seconds = time.perf_counter() - start_time
        process.communicate()
        exit_seconds = time.perf_counter() - start_time
        runs = query_mlflow(directory, "SELECT run_uuid FROM runs WHERE status = 'FINISHED'")
    return output_seconds, exit_seconds, len(runs)


def print_timings(title, timings):
    rows = [[name, f"{t[0]:.2f}", f"{t[1]:.2f}", f"{t[2]:,}"] for name, t in timings.items()]
    print_table(title, ["", "to its output", "to its exit", "runs in MLflow"], rows)


def measure_trials():
    search = {"trials": TRIALS, "replicas": 1}
    study = TRIVIAL_STUDY | {"parameters": RANGES, "search": search}
    timings = {
        "`sweeps run`": min(time_command(["sweeps", "run", "study.yaml"], study) for _ in range(2))
    }
    for name, peer in (("Optuna, one MLflow run a trial", run_optuna), ("Ray Tune", run_ray_tune)):
        timings[name] = time_command([sys.executable, __file__, peer.__name__])
    print_timings(f"Seconds for {TRIALS:,} trials of a trivial function, tracked.", timings)


def measure_startup():
    study = TRIVIAL_STUDY | {"parameters": {"x": 0, "y": 0}}
    commands = {
        "A function, one replica": ["sweeps", "run", "study.yaml"],
        "`sweeps run font`": ["sweeps", "run", "font"],
        "`sweeps run font --no-track`": ["sweeps", "run", "font", "--no-track"],
    }
    if earlier := os.environ.get("EARLIER_SWEEPS"):
        commands["`sweeps run font`, the earlier release"] = [earlier, "run", "font"]
    timings = {name: min(time_command(c, study) for _ in range(3)) for name, c in commands.items()}
    print_timings("Seconds for short studies, each with a new MLflow store.", timings)


def measure_throughput():
    def build_command(replica_count):
        return ["sweeps", "run", "weight-range", "--set", f"replicas={replica_count}"]

    short, long = (time_command([*build_command(n), "--no-track"])[0] for n in (100, 600))
    command = build_command(round(60 * 500 / max(long - short, 1)))
    timings = {
        "`--no-track`": time_command([*command, "--no-track"]),
        "tracked": time_command(command),
    }
    ratio = timings["`--no-track`"][0] / timings["tracked"][0]
    print_timings(f"Seconds for `{' '.join(command)}`: {ratio:.0%} of the throughput.", timings)


def measure_latency():
    rows = []
    for name, keys in {
        "cell": {"parameters": {"x": list(range(60))}},
        "trial": {"parameters": {"x": RANGES["x"]}, "search": {"trials": 60, "replicas": 1}},
    }.items():
        study = {"function": "functions.py:wait", "minimize": "end_time", "replicas": 1} | keys
        query = "SELECT value FROM latest_metrics WHERE key IN ('end_time_mean', 'trial/end_time')"
        delays = {}
        with start_command(["sweeps", "run", "study.yaml"], study) as (process, directory):
            while process.poll() is None:
                time.sleep(0.1)
                for (end_time,) in query_mlflow(directory, query):
                    delays.setdefault(end_time, time.time() - end_time)
        seconds = statistics.median(delays.values()), max(delays.values())
        rows.append([name, *(f"{value:.1f}" for value in seconds)])
    print_table("Seconds from the end of a run to MLflow's store.", ["", "median", "worst"], rows)


def measure_cells():
    growth = [1 + index / 100 for index in range(1, 1001)]
    study = {"problem": "node", "trainers": "secant", "growth": growth, "replicas": 20}
    command = ["sweeps", "run", "study.yaml"]
    timings = {"`--no-track`": time_command([*command, "--no-track"], study)}
    print_timings("Seconds for 1,000 cells.", timings | {"tracked": time_command(command, study)})


def measure_grid():
    rows = []
    for side, replica_count in (10, 1000), (100, 10):
        parameters = {key: list(range(side)) for key in SPACE}
        study = TRIVIAL_STUDY | {"parameters": parameters, "replicas": replica_count}
        seconds = time_command(["sweeps", "run", "study.yaml", "--workers", "1"], study)[1]
        rows.append([f"{side**2:,} x {replica_count:,}", f"{seconds / 100:.2f}"])
    title = "Milliseconds a replica in a grid of 100,000: the whole command, with one worker."
    print_table(title, ["cells x replicas", "tracked"], rows)


def main(names):
    for name in names or ("trials", "startup", "throughput", "latency", "cells", "grid"):
        globals()[name if name.startswith("run_") else f"measure_{name}"]()


if __name__ == "__main__":
    main(sys.argv[1:])
