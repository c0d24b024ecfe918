"""The algorithms of docs/algorithms.md in plain NumPy, sharing no code with the engine."""

from itertools import count
from types import SimpleNamespace

import numpy as np

from tests.lrtrain import reference

DEFAULTS = {
    "scg": {"sigma": 5e-5, "mu": 5e-7, "ftol": 1e-9},
    "lbfgs": {"memory": 30, "max_step": 5, "goldstein": True, "boost": 1, "ftol": 1e-9},
    "auto": {"warmup": 9, "rate": 0.11, "u": 1.45, "d": 0.33, "max_size": 0.5, "memory": 30}
    | {"max_step": 5, "boost": 2.9, "damping": 0.11, "ftol": 1e-3, "restarts": True},
}


class Termination(Exception):  # noqa: N818
    """Ends a run. The message is the outcome."""


class ReferenceRun:
    """The current weights and the evaluation counts."""

    def __init__(self, problem, start):
        self.problem, self.weights, self.max_evals = problem, start, problem.max_evals
        self.grad_evals = self.error_evals = self.restarts = 0

    def compute_objective(self, w):
        return reference.compute_error(self.problem, w) + self.problem.decay * w @ w

    def evaluate_trial(self, w):
        if self.error_evals >= self.max_evals:
            raise Termination("budget")
        self.error_evals += 1
        return self.compute_objective(w)

    def evaluate_gradient(self, w):
        self.grad_evals += 1
        return reference.compute_gradient(self.problem, w) + 2 * self.problem.decay * w

    def meets_goal(self, w):
        metric = (
            reference.compute_error
            if self.problem.goal_metric == "sse"
            else reference.compute_misclassified
        )
        return self.problem.goal is not None and metric(self.problem, w) <= self.problem.goal

    def check_termination(self):
        if self.meets_goal(self.weights):
            raise Termination("success")
        if self.error_evals >= self.max_evals:
            raise Termination("budget")

    def iterate_epochs(self, ftol):
        last_objective, last_epoch = self.compute_objective(self.weights), 0
        for k in count():
            self.check_termination()
            if self.compute_objective(self.weights) < (1 - ftol) * last_objective:
                last_objective, last_epoch = self.compute_objective(self.weights), k
            if k - last_epoch == 10:
                raise Termination("stalled")
            yield k

    def search_line(self, d, g, goldstein=False):
        """Move along `d`, and return the step."""
        w, alpha, low, high = self.weights, 1.0, 0, np.inf
        for trial in range(1, 61):
            gain_ratio = (self.evaluate_trial(w + alpha * d) - self.compute_objective(w)) / (
                alpha * g @ d
            )
            can_lengthen = goldstein and trial < 20 and self.error_evals < self.max_evals
            if not gain_ratio >= 1e-4:
                high = alpha
            elif gain_ratio > 0.9 and can_lengthen and not self.meets_goal(w + alpha * d):
                low = alpha
            else:
                self.weights = w + alpha * d
                return alpha * d
            alpha = 2 * alpha if high == np.inf else (low + high) / 2
        raise Termination("stalled")


def run_scg(run, options):
    """Follow Moller's steps, in his notation."""
    lam, p, r, mu = options.mu, None, None, None
    for k in run.iterate_epochs(options.ftol):
        w = run.weights
        old_r, r = r, -run.evaluate_gradient(w)
        p = r + (r @ r - r @ old_r) / mu * p if k % len(w) else r
        sigma, lam_bar = options.sigma / np.linalg.norm(p), 0
        run.evaluate_trial(w + sigma * p)
        delta = p @ (run.evaluate_gradient(w + sigma * p) + r) / sigma
        while run.weights is w:
            delta += (lam - lam_bar) * (p @ p)
            if delta <= 0:
                lam, delta = 2 * (lam - delta / (p @ p)), -delta + lam * (p @ p)
            mu = p @ r
            comparison = (
                2
                * delta
                * (run.compute_objective(w) - run.evaluate_trial(w + mu / delta * p))
                / mu**2
            )
            if comparison >= 0:
                run.weights = w + mu / delta * p
            lam_bar = lam
            if comparison >= 0.75:
                lam /= 4
            if comparison < 0.25:
                lam += delta * (1 - comparison) / (p @ p)


def apply_inverse_hessian(v, pairs, diagonal):
    """Apply BFGS's update recursively: (I - s y'/s'y) H (I - y s'/s'y) + ss'/s'y."""
    if not pairs:
        return diagonal * v
    *older, (s, y) = pairs
    inner = apply_inverse_hessian(v - y * (s @ v) / (s @ y), older, diagonal)
    return inner + s * (s @ v - y @ inner) / (s @ y)


def run_lbfgs(run, options, local_rates=False, damping=0):
    pairs, squares, rates, g, s = [], 0, 1, None, None
    for k in run.iterate_epochs(options.ftol):
        old_g, g = g, run.evaluate_gradient(run.weights)
        if local_rates:
            squares = 0.75 * squares + g**2 / (g @ g)
            rates = (squares + 0.03 * squares.mean()) ** -0.5
        if k and s @ (y := g - old_g + damping * np.linalg.norm(g) * s) > 0:
            pairs.append((s, y))
            scale = options.boost * (s @ y) / (y @ (rates * y))
        if not pairs:
            scale = 1 / np.linalg.norm(rates * g)
        d = -apply_inverse_hessian(g, pairs[-options.memory :], scale * rates)
        s = run.search_line(
            d * min(1, options.max_step / abs(d).max()), g, not local_rates and options.goldstein
        )


def run_attempt(run, options):
    rprop_options = SimpleNamespace(**vars(options), min_size=1e-6, safeguard="descent")
    memory = SimpleNamespace(p=0, size=options.rate)
    try:
        for k in range(options.warmup):
            run.check_termination()
            g = run.evaluate_gradient(run.weights)
            run.search_line(
                reference.safeguard_direction(
                    reference.rprop(g, 0, memory, rprop_options), g, k, rprop_options
                ),
                g,
            )
        run_lbfgs(run, options, local_rates=True, damping=options.damping * min(2**run.restarts, 8))
    except Termination as termination:
        return str(termination)


def run_auto(run, options):
    first = start = run.weights
    outcome, final_weights = run_attempt(run, options), [run.weights]
    run.max_evals -= 1
    while options.restarts and outcome == "stalled" and run.error_evals < run.max_evals:
        draws = range(run.restarts * len(start), (run.restarts + 1) * len(start))
        run.weights = start = start * [(-1) ** (reference.split_mix(first, i) % 2) for i in draws]
        run.evaluate_trial(start)
        run.restarts += 1
        outcome = run_attempt(run, options)
        final_weights.append(run.weights)
    if run.restarts and outcome != "success":
        run.weights, outcome = min(final_weights, key=run.compute_objective), "budget"
        run.error_evals += 1
    raise Termination(outcome)


@np.errstate(all="ignore")
def train(problem, trainer, start, **options):
    run, algorithm = (
        ReferenceRun(problem, start),
        {"scg": run_scg, "lbfgs": run_lbfgs, "auto": run_auto}[trainer],
    )
    try:
        algorithm(run, SimpleNamespace(**DEFAULTS[trainer] | options))
    except Termination as termination:
        is_converged = str(termination) == "stalled" and problem.goal is None
        run.outcome = "converged" if is_converged else str(termination)
    return run
