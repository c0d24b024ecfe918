"""The regret of our tuner after 50 and 100 noisy runs, against the peers' after 100 and 200.

Ours is a study's search under defaults, with `max_runs`. Every run before the confirmation counts,
and regret is the true value of the recommended settings. Results are cached in $TUNERS_CACHE; ours
by a digest of the search's source. A peer whose package is missing is skipped:
CMA-ES needs cmaes, GPSampler needs torch, and SMAC needs smac.
"""

import argparse
import hashlib
import json
import logging
import tempfile
import time
import warnings
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import optuna
from noisy_tasks import CACHE_DIRECTORY, DEVELOPMENT_TASKS, REPORTED_TASKS, TabulatedTask
from optuna.distributions import CategoricalDistribution, IntDistribution
from timing import print_table

OUR_BUDGETS, PEER_BUDGETS = (50, 100), (50, 100, 200)
SOURCE_DIRECTORY = Path(__file__).parents[2] / "sweeps/search"


def draw_run_seeds(seed):
    """Return an endless sequence of the replica seeds of the search with `seed`."""
    rng = np.random.default_rng(seed)
    return iter(lambda: int(rng.integers(2**31)), None)


def ask_values(study, task):
    """Return a new trial of `study`, and its values for the active parameters of `task`."""
    trial, values = study.ask(), {}
    for name, distribution in task.space.items():
        if task.is_active(name, values):
            values[name] = trial._suggest(name, distribution)
    return trial, values


def compute_score(task, runs):
    """Return the number that a peer observes for `runs`."""
    values, successes = np.array(runs).T
    if not task.is_cost_per_success:
        return float(np.where(successes, values, task.failure_value).mean())
    return float(np.log(values.sum() / successes.sum()) if successes.any() else task.failure_value)


def describe_parameter(task, name):
    """Return the range of the parameter `name` of `task`, as a study states it."""
    d = task.space[name]
    if isinstance(d, CategoricalDistribution):
        entry = {"choices": list(d.choices)}
    else:
        entry = {"low": d.low, "high": d.high, "log": d.log}
        entry |= {"step": d.step} if d.step not in (None, 1) else {}
    return entry | ({"when": dict([task.conditions[name]])} if name in task.conditions else {})


def tune_with_ours(task, seed, budgets=OUR_BUDGETS, **options):
    """Yield the winner of a search with each of `budgets` as its `max_runs`, under defaults."""
    from simulated_search import accept_parameters, simulate_search

    from sweeps.core.objective import FAILED_COLUMN, get_metric_column
    from sweeps.store.reader import COST_COLUMN

    def run_replica(values, run_seed):
        value, success = task.run_replica(values, run_seed)
        if task.is_cost_per_success:
            return {COST_COLUMN: value, "success": success, "error": 1.0, FAILED_COLUMN: False}
        return {get_metric_column("value"): value, FAILED_COLUMN: not success}

    parameters = {name: describe_parameter(task, name) for name in task.space}
    study = {"function": accept_parameters, "parameters": parameters, "minimize": "value"}
    if task.is_cost_per_success:
        problem, trainer = task.run_replicas.args
        study = {"problem": problem, "trainers": [{"name": trainer} | parameters]}
    for budget in budgets:
        keys = {"seed": seed, "search": {"max_runs": budget} | options}
        record, run_count = simulate_search(study | keys, run_replica)
        assert run_count <= budget
        yield record.trials[record.winner].values


def tune_with_optuna(create_sampler, repeat_count, task, seed):
    """Yield the best observed trial at each budget, which is what Optuna recommends."""
    study, run_seeds = optuna.create_study(sampler=create_sampler(seed=seed)), draw_run_seeds(seed)
    for run_count in range(repeat_count, PEER_BUDGETS[-1] + 1, repeat_count):
        trial, values = ask_values(study, task)
        runs = [task.run_replica(values, next(run_seeds)) for _ in range(repeat_count)]
        study.tell(trial, compute_score(task, runs))
        if run_count in PEER_BUDGETS:
            yield study.best_params


def decode_point(task, point):
    """Return the active values at `point` in the unit cube, where a choice is an interval."""
    values = {}
    for (name, d), position in zip(task.space.items(), np.clip(point, 0, 1), strict=True):
        if not task.is_active(name, values):
            continue
        if isinstance(d, CategoricalDistribution):
            values[name] = d.choices[min(int(position * len(d.choices)), len(d.choices) - 1)]
            continue
        value = (
            d.low * (d.high / d.low) ** position if d.log else d.low + position * (d.high - d.low)
        )
        values[name] = d.low + d.step * round((value - d.low) / d.step) if d.step else float(value)
    return values


def tune_with_cmaes(task, seed):
    """Yield the distribution's mean at each budget, which beats the best observed under noise."""
    from cmaes import CMA

    dimension, run_seeds, generation = len(task.space), draw_run_seeds(seed), []
    optimizer = CMA(np.full(dimension, 0.5), 1 / 6, np.tile([0.0, 1], (dimension, 1)), seed=seed)
    for run_count in range(1, PEER_BUDGETS[-1] + 1):
        if not generation:  # a generation shares a seed, as our batches do
            run_seed = next(run_seeds)
        point = optimizer.ask()
        run = task.run_replica(decode_point(task, point), run_seed)
        generation.append((point, compute_score(task, [run])))
        if len(generation) == optimizer.population_size:
            optimizer.tell(generation)
            generation = []
        if run_count in PEER_BUDGETS:
            yield decode_point(task, optimizer.mean)


def tune_with_smac(task, seed):
    """Yield the incumbent of SMAC's facade for hyperparameters, on a stochastic target."""
    import ConfigSpace
    from smac import HyperparameterOptimizationFacade, Scenario
    from smac.runhistory import TrialValue

    space = ConfigSpace.ConfigurationSpace(seed=seed)
    for name, d in task.space.items():
        if isinstance(d, CategoricalDistribution):
            space.add(ConfigSpace.Categorical(name, d.choices))
        elif d.step not in (None, 1):
            levels = range(d.low, d.high + 1, d.step)
            space.add(ConfigSpace.Categorical(name, list(levels), ordered=True))
        else:
            create = ConfigSpace.Integer if isinstance(d, IntDistribution) else ConfigSpace.Float
            space.add(create(name, (d.low, d.high), log=d.log))
    for name, (parent, required) in task.conditions.items():
        space.add(ConfigSpace.EqualsCondition(space[name], space[parent], required))
    with tempfile.TemporaryDirectory() as directory:
        scenario = Scenario(
            space, n_trials=PEER_BUDGETS[-1], seed=seed, output_directory=Path(directory)
        )
        smac = HyperparameterOptimizationFacade(
            scenario, lambda config, seed: 0.0, logging_level=logging.ERROR
        )
        for run_count in range(1, PEER_BUDGETS[-1] + 1):
            trial = smac.ask()
            run = task.run_replica(dict(trial.config), trial.seed)
            smac.tell(trial, TrialValue(compute_score(task, [run])), save=False)
            if run_count in PEER_BUDGETS:
                yield dict(smac.intensifier.get_incumbent())


TUNERS = {
    "ours": (tune_with_ours, "sweeps"),
    "tpe": (partial(tune_with_optuna, optuna.samplers.TPESampler, 1), "optuna"),
    "tpe-5-repeats": (partial(tune_with_optuna, optuna.samplers.TPESampler, 5), "optuna"),
    "cmaes": (tune_with_cmaes, "cmaes"),
    "optuna-gp": (partial(tune_with_optuna, optuna.samplers.GPSampler, 1), "torch"),
    "smac": (tune_with_smac, "smac"),
}
"""By name: a generator of the recommendations at each budget, and the package that it needs."""


@cache
def compute_source_digest():
    paths = [*SOURCE_DIRECTORY.rglob("*.py"), *SOURCE_DIRECTORY.parent.glob("study/search_*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:8]


def get_result_path(tuner, task, seed):
    if tuner == "ours":
        tuner += f"-{compute_source_digest()}"
    return CACHE_DIRECTORY / tuner / f"{task.name}-{seed}.json"


def run_searches(tuners, tasks, seed_count, max_cpu_seconds):
    """Cache the missing results, in the order of their seeds, so that a partial run is usable."""
    for seed in range(seed_count):
        for tuner in tuners:
            for task in tasks:
                if (path := get_result_path(tuner, task, seed)).exists():
                    continue
                if (start_seconds := time.process_time()) > max_cpu_seconds:
                    return
                regrets = [task.compute_regret(values) for values in TUNERS[tuner][0](task, seed)]
                result = {"regrets": regrets, "seconds": time.process_time() - start_seconds}
                path.parent.mkdir(parents=True, exist_ok=True)
                path.with_suffix(".tmp").write_text(json.dumps(result))
                path.with_suffix(".tmp").replace(path)


def load_regrets(tuner, task, seed_count):
    """Return the cached regrets, with a row per seed and a column per budget."""
    paths = (get_result_path(tuner, task, seed) for seed in range(seed_count))
    return np.array([json.loads(path.read_text())["regrets"] for path in paths if path.exists()])


def bootstrap_score(regrets_by_task, column, rng):
    """Return the geometric mean over tasks of the mean regret, followed by its resamples."""
    means = [
        np.r_[r[:, column].mean(), rng.choice(r[:, column], (2000, len(r))).mean(axis=1)]
        for r in regrets_by_task
    ]
    return np.exp(np.log(np.maximum(means, 1e-3)).mean(axis=0))


def print_summary(title, tasks, regrets):
    """Print each tuner's score on those `tasks` that it has run, and ours relative to it."""
    rng, rows = np.random.default_rng(0), []
    for tuner in TUNERS:
        names = [task.name for task in tasks if len(regrets[tuner][task.name])]
        if not names:
            continue
        own, ours = ([regrets[key][name] for name in names] for key in (tuner, "ours"))
        row = [tuner, str(len(names)), str(min(map(len, own)))]
        row += [f"{bootstrap_score(own, column, rng)[0]:.3f}" for column in range(own[0].shape[1])]
        for column in range(2 if tuner != "ours" and all(map(len, ours)) else 0):
            ratios = bootstrap_score(ours, column, rng) / bootstrap_score(own, column + 1, rng)
            low, high = np.quantile(ratios[1:], [0.025, 0.975])
            row.append(f"{ratios[0]:.2f}" + (f" ({low:.2f}-{high:.2f})" * (len(own[-1]) >= 5)))
        rows.append(row + [""] * (8 - len(row)))
    header = ["tuner", "tasks", "seeds", "50 runs", "100", "200", "ours 50 / 100", "ours 100 / 200"]
    print_table(title, header, rows)


def print_results(tasks, seed_count):
    regrets = {
        tuner: {task.name: load_regrets(tuner, task, seed_count) for task in tasks}
        for tuner in TUNERS
    }
    print_summary("All tasks: geometric mean of the mean regret", tasks, regrets)
    print_summary(
        "Real tasks", [task for task in tasks if isinstance(task, TabulatedTask)], regrets
    )
    rows = [
        [task.name]
        + [
            " / ".join(f"{mean:.3f}" for mean in values.mean(axis=0)[-2:]) if len(values) else ""
            for values in (regrets[tuner][task.name] for tuner in TUNERS)
        ]
        for task in tasks
    ]
    print_table("Mean regret: ours after 50 / 100 runs, peers 100 / 200", ["task", *TUNERS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="use the development tasks")
    parser.add_argument("--tuners", nargs="*", choices=TUNERS, default=TUNERS, help="those to run")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--max-cpu-seconds", type=float, default=np.inf)
    parser.add_argument("--quiet", action="store_true", help="print no table")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    selected_tasks = DEVELOPMENT_TASKS if options.development else REPORTED_TASKS
    installed_tuners = [name for name in options.tuners if find_spec(TUNERS[name][1])]
    run_searches(installed_tuners, selected_tasks, options.seeds, options.max_cpu_seconds)
    if not options.quiet:
        print_results(selected_tasks, options.seeds)
