"""The messages for unknown keys, which translate those of W&B, Optuna and Ray Tune."""

from collections.abc import Iterable

from lrtrain.core.errors import format_unknown_name

_FOREIGN_KEYS = {
    ("min", "lower"): "write low, as in {low: 0.0, high: 1.0}",
    ("max", "upper"): "write high, as in {low: 0.0, high: 1.0}",
    ("values", "categories", "options"): (
        "write {choices: [a, b]} to search them, or the list [a, b] to run them all"
    ),
    ("grid_search",): "write the list [a, b] to run every value",
    ("distribution", "type", "scale", "mu", "sigma"): (
        "write {low, high} for a uniform range, and add log: true for a log-uniform one"
    ),
    ("q",): "write step, as in {low: 32, high: 512, step: 32}",
    ("condition", "conditions", "if"): "write when, as in when: {optimizer: sgd}",
    ("metric", "direction", "directions", "mode", "scoring"): (
        "write maximize: METRIC or minimize: METRIC"
    ),
    ("program", "script"): "write command, as in 'command: python train.py {flags}'",
    ("func", "trainable"): "write function, as in 'function: train.py:fit'",
    ("params", "param_space", "param_grid", "param_distributions", "search_space", "config"): (
        "write parameters"
    ),
    ("method", "search_alg"): "write search: {sampler: NAME}; lists of values are already a grid",
    ("n_trials", "num_samples", "n_iter", "run_cap", "count"): "write search: {trials: N}",
    ("time_budget_s",): "write search: {timeout: 2h}",
    ("pruner", "scheduler", "early_terminate"): "write search: {prune: true}",
    ("points_to_evaluate", "enqueue_trial"): "write search: {initial_trials: [{NAME: VALUE}]}",
    ("max_concurrent_trials",): "write search: {concurrency: N}",
    ("n_jobs",): "pass --workers N, or workers=N in Python",
    ("resources_per_trial", "resources"): "write cpus and gpus",
    ("storage", "storage_path"): "pass --out DIRECTORY, or out=DIRECTORY in Python",
    ("study_name", "project"): "write name",
    ("random_state",): "write seed",
    ("n_seeds", "num_seeds", "seeds"): "write replicas",
}
_HINTS = {key: hint for keys, hint in _FOREIGN_KEYS.items() for key in keys}


def is_foreign_key(key: str) -> bool:
    """Return whether `key` is another tool's name for one of our keys."""
    return key in _HINTS


def describe_unknown_key(kind: str, key: str, known_keys: Iterable[str]) -> str:
    """Return the error message for `key`, a `kind` that is not among `known_keys`."""
    if hint := _HINTS.get(key):
        return f"unknown {kind} {key!r}; {hint}"
    return format_unknown_name(kind, key, known_keys)
