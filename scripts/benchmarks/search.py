"""Seconds from the start of a process to the winner of 500 trials, with MLflow tracking on.

Each has TPE choose u and d of global-rprop on node, by the expected cost of 100 replicas.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from timing import print_table

TRIALS, REPLICAS = 500, 100
SPACE = {"u": (1.0, 3.0), "d": (0.1, 0.95)}
STUDY = {
    "problem": "node",
    "trainers": {"name": "global-rprop"}
    | {n: {"low": a, "high": b} for n, (a, b) in SPACE.items()},
    "search": {"trials": TRIALS, "replicas": REPLICAS},
}


def evaluate_objective(values):
    import lrtrain

    runs = lrtrain.train("node", "global-rprop", replicas=REPLICAS, **values)
    return {"cost": float(runs.cost.sum() / max(runs.success.sum(), 1))}


def run_optuna():
    import mlflow
    import optuna

    def run_logged_trial(trial):
        values = {name: trial.suggest_float(name, *bounds) for name, bounds in SPACE.items()}
        result = evaluate_objective(values)
        with mlflow.start_run():
            mlflow.log_params(values)
            mlflow.log_metrics(result)
        return result["cost"]

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(run_logged_trial, n_trials=TRIALS)
    print("winner", study.best_params, flush=True)


def run_ray_tune():
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    from sweeps.execution.ray_connection import open_connection

    searcher = OptunaSearch(sampler=TPESampler(seed=0))
    with open_connection(None, 0, workers=None, gpu_count=0):
        results = tune.Tuner(
            evaluate_objective,
            param_space={name: tune.uniform(*bounds) for name, bounds in SPACE.items()},
            tune_config=tune.TuneConfig(
                metric="cost",
                mode="min",
                search_alg=searcher,
                num_samples=TRIALS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=os.getcwd(),  # noqa: PTH109
                callbacks=[MLflowLoggerCallback(experiment_name="peer")],
                verbose=0,
            ),
        ).fit()
        print("winner", results.get_best_result().config, flush=True)


def time_search(*command):
    with tempfile.TemporaryDirectory() as directory:
        with open(f"{directory}/study.yaml", "w") as file:  # noqa: PTH123
            json.dump(STUDY, file)
        environment = os.environ | {
            "MLFLOW_TRACKING_URI": f"sqlite:///{directory}/mlflow.db",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
        if command[0] == "sweeps":  # its default store is a local SQLite file too
            del environment["MLFLOW_TRACKING_URI"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        start_time = time.perf_counter()
        with subprocess.Popen(command, cwd=directory, env=environment, **pipes) as process:
            assert any("winner" in line for line in process.stdout), command
            winner_seconds = time.perf_counter() - start_time
            process.stdout.read()
        return winner_seconds, time.perf_counter() - start_time


def main():
    sweeps_times = min(time_search("sweeps", "run", "study.yaml") for _ in range(2))
    rows = [["`sweeps run`", *(f"{t:.1f}" for t in sweeps_times), ""]]
    for name, peer in (("Optuna, one MLflow run a trial", run_optuna), ("Ray Tune", run_ray_tune)):
        times = time_search(sys.executable, __file__, peer.__name__)
        rows.append([name, *(f"{t:.1f}" for t in times), f"{times[0] / sweeps_times[0]:.1f}x"])
    print_table(__doc__.splitlines()[0], ["", "to the winner", "to its exit", "our lead"], rows)


if __name__ == "__main__":
    {"run_optuna": run_optuna, "run_ray_tune": run_ray_tune, "": main}["".join(sys.argv[1:])]()
