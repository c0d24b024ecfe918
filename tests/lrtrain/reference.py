"""The algorithms of docs/algorithms.md in plain NumPy, sharing no code with the engine."""

from itertools import count, pairwise
from types import SimpleNamespace

import numpy as np

FUNCTIONS = {
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), lambda a: a * (1 - a)),
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "relu": (lambda x: np.maximum(x, 0), lambda a: a > 0),
    "linear": (lambda x: x, np.ones_like),
}


def iterate_layers(problem, weights):
    first = 0
    for index, (inputs, units) in enumerate(pairwise(problem.shape), start=2):
        matrix = weights[first : (first := first + units * inputs)].reshape(units, inputs)
        biases = weights[first : (first := first + units)] if problem.bias else 0
        activation = problem.output if index == len(problem.shape) else problem.activation
        yield matrix, biases, *FUNCTIONS[activation]


def compute_activations(problem, weights):
    values = [problem.x]
    for matrix, biases, function, _ in iterate_layers(problem, weights):
        values.append(function(values[-1] @ matrix.T + biases))
    return values


def compute_error(problem, weights):
    return problem.pattern_weights @ (
        (compute_activations(problem, weights)[-1] - problem.y) ** 2
    ).sum(1)


def compute_misclassified(problem, weights):
    output, y = compute_activations(problem, weights)[-1], problem.y
    if y.shape[1] == 1:
        middle = (y.min() + y.max()) / 2
        return ((output > middle) != (y > middle)).mean()
    return (output.argmax(axis=1) != y.argmax(axis=1)).mean()


def compute_gradient(problem, weights):
    residuals = compute_activations(problem, weights)[-1] - problem.y
    return backpropagate(problem, weights, 2 * residuals * problem.pattern_weights[:, None])


def backpropagate(problem, weights, slope):
    values, pieces = compute_activations(problem, weights), []
    for matrix, _, _, derivative in reversed(list(iterate_layers(problem, weights))):
        delta = slope * derivative(values.pop())
        pieces[:0] = [(delta.T @ values[-1]).ravel(), delta.sum(axis=0) if problem.bias else []]
        slope = delta @ matrix
    return np.concatenate(pieces)


def silva_almeida(g, s, memory, options):
    memory.size = memory.size * np.where(
        g * memory.p > 0, options.u, np.where(g * memory.p < 0, options.d, 1)
    )
    memory.p = g
    return -memory.size * g


def secant(g, s, memory, options, fahlman=False):
    r = g / (memory.p - g)
    d = np.clip(r, -options.growth, options.growth) * s
    if fahlman:
        factor = np.where((r >= 0) & (r <= options.growth), r, options.growth)
        d = np.where(g * s < 0, factor * s - options.rate * g, d)
    d = np.where((s == 0) | (memory.p == g), -options.rate * g, d)
    memory.p = g
    return d


def rprop(g, s, memory, options):
    memory.size = np.where(
        g * memory.p > 0, np.minimum(options.u * memory.size, options.max_size), memory.size
    )
    memory.size = np.where(
        g * memory.p < 0, np.maximum(options.d * memory.size, options.min_size), memory.size
    )
    memory.p = np.where(g * memory.p < 0, 0, g)
    return -memory.size * np.sign(memory.p)


def irprop_plus(g, s, memory, options):
    undone = (g * memory.p < 0) & memory.rose
    return np.where(undone, -s, rprop(g, s, memory, options))


def momentum(g, s, memory, options):
    return options.momentum * s - options.rate * g


def traingdx(g, s, memory, options):
    if memory.k == 0 or memory.rejected:
        memory.size = memory.size * (options.d if memory.rejected else 1)
        return -memory.size * g
    memory.size = memory.size * (1 if memory.rose else options.u)
    return options.momentum * s - (1 - options.momentum) * memory.size * g


def delta_bar_delta(g, s, memory, options):
    memory.size = memory.size + np.select(
        [g * memory.p > 0, g * memory.p < 0], [options.kappa, -options.phi * memory.size]
    )
    memory.p = (1 - options.theta) * g + options.theta * memory.p
    return -memory.size * g


def adam(g, s, memory, options):
    memory.p = options.beta1 * memory.p + (1 - options.beta1) * g
    memory.v = options.beta2 * memory.v + (1 - options.beta2) * g**2
    first, second = (
        memory.p / (1 - options.beta1 ** (memory.k + 1)),
        memory.v / (1 - options.beta2 ** (memory.k + 1)),
    )
    return -options.rate * first / (np.sqrt(second) + options.epsilon)


PUBLISHED_RPROP = {"rate": 0.1, "u": 1.2, "d": 0.5, "min_size": 1e-6, "max_size": 50}
RULES = {
    "silva-almeida": (silva_almeida, {"u": 1.02, "d": 0.5}),
    "secant": (secant, {"growth": 1.75}),
    "quickprop": (lambda *args: secant(*args, fahlman=True), {"growth": 1.75}),
    "rprop": (rprop, {"rate": 0.1, "u": 1.3, "d": 0.6, "min_size": 1e-6, "max_size": 0.5}),
    "irprop-minus": (rprop, PUBLISHED_RPROP),
    "irprop-plus": (irprop_plus, PUBLISHED_RPROP),
    "momentum": (momentum, {"momentum": 0.9}),
    "traingdx": (traingdx, {"momentum": 0.9, "u": 1.05, "d": 0.7, "max_rise": 1.04}),
    "delta-bar-delta": (delta_bar_delta, {"phi": 0.5, "theta": 0.7}),
    "adam": (adam, {"rate": 0.01, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}),
}
DEFAULTS = {
    "safeguard": "descent",
    "delta": 1e-6,
    "max_step": 5,
    "q": 2,
    "armijo": 1e-4,
    "too_short": 0.9,
    "goldstein": False,
    "reject_uphill": False,
    "max_rise": None,
    "coordinate": "cyclic",
}


def split_mix(start, index):
    """Return random bits that depend only on `index` and the first weight of `start`."""
    z = (int(start[:1].view(np.uint64)[0]) + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def safeguard_direction(d, g, k, options):
    d = np.clip(np.where(d * g > 0, -d, d), -options.max_step, options.max_step)
    if options.safeguard == "paper":
        first = {"cyclic": k, "largest": abs(g).argmax(), "random": split_mix(options.start, k + 1)}
        i = next(j % len(g) for j in count(first[options.coordinate]) if g[j % len(g)] != 0)
        c = d.copy()
        c[i] = options.delta - np.delete(d, i).sum()
        d = c if g @ c < 0 else d
    norm_g, norm_d = np.linalg.norm(g), np.linalg.norm(d)
    if g @ d < 0 and -g @ d >= 1e-6 * norm_g * norm_d and norm_d >= 1e-6 * norm_g:
        return d
    return np.clip(-options.rate * g, -options.max_step, options.max_step)


@np.errstate(all="ignore")
def train(problem, trainer, w, **overrides):
    """Train one replica. `history` lists the cost and error of the start and each accepted step."""
    rule, defaults = RULES[trainer.removeprefix("global-")]
    rate = min(0.01, (0.1 if rule in (momentum, delta_bar_delta) else 0.4) / problem.pattern_count)
    settings = SimpleNamespace(
        **DEFAULTS | {"rate": rate, "kappa": rate} | defaults | overrides, start=w
    )
    metric = compute_error if problem.goal_metric == "sse" else compute_misclassified
    max_evals, max_epochs = problem.max_evals or np.inf, problem.max_epochs or np.inf
    memory = SimpleNamespace(p=np.zeros_like(w), size=np.full_like(w, settings.rate), v=0)
    memory.rose = memory.rejected = False
    run = SimpleNamespace(weights=w, error=compute_error(problem, w), grad_evals=0, error_evals=0)
    run.history, s = [(0, run.error)], np.zeros_like(w)

    def meets_goal(point):
        return problem.goal is not None and metric(problem, point) <= problem.goal

    def finish_run(outcome):
        run.outcome = outcome
        return run

    while True:
        k = memory.k = run.grad_evals
        if not np.isfinite(run.error):
            return finish_run("diverged")
        if meets_goal(w):
            return finish_run("success")
        if run.error_evals >= max_evals or k >= max_epochs:
            return finish_run("budget")
        g = compute_gradient(problem, w)
        run.grad_evals += 1
        if g @ g == 0:
            return finish_run("stalled")
        d, alpha, low, high = rule(g, s, memory, settings), 1.0, 0, np.inf
        if trainer.startswith("global-"):
            d = safeguard_direction(d, g, k, settings)
        for trial in count(1):
            trial_error = compute_error(problem, w + alpha * d)
            run.error_evals += 1
            has_budget = run.error_evals < max_evals
            if not trainer.startswith("global-"):
                break
            if trial_error <= run.error + settings.armijo * alpha * (g @ d):
                is_too_short = (
                    settings.goldstein
                    and trial_error - run.error < settings.too_short * alpha * (g @ d)
                )
                if not (
                    is_too_short and not meets_goal(w + alpha * d) and trial < 20 and has_budget
                ):
                    break
                low = alpha
            elif not has_budget or trial == 60:
                return finish_run("stalled" if has_budget else "budget")
            else:
                high = alpha
            alpha = (
                alpha / settings.q if not low else 2 * alpha if high == np.inf else (low + high) / 2
            )
        if settings.reject_uphill and not trial_error <= run.error:
            memory.size, memory.p = memory.size / 2, np.zeros_like(w)
            continue
        memory.rose = not trial_error <= run.error
        memory.rejected = settings.max_rise and not trial_error / run.error <= settings.max_rise
        if memory.rejected:
            continue
        s = alpha * d
        run.weights = w = w + s
        run.error = trial_error
        run.history.append((3 * run.grad_evals + run.error_evals, trial_error))
