"""The Levenberg-Marquardt loop, with or without Bayesian regularisation.

The evaluator's `decay` is the ratio alpha / beta, so its objective is the Bayesian one over beta.
"""

import math
from functools import cache
from typing import Any

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import Routine, call_routine, kernel
from lrtrain.engine.compiler.memory import Struct
from lrtrain.engine.network import evaluator
from lrtrain.engine.network.evaluator import (
    BUDGET,
    DIVERGED,
    RUNNING,
    STALLED,
    Batch,
    Evaluator,
    Solver,
)
from lrtrain.engine.network.memory_layout import NetworkMemory, allocate_weights
from lrtrain.engine.solvers.lm import dual, primal, schur
from lrtrain.engine.solvers.lm.linear_system import DampedSystem
from lrtrain.engine.solvers.stall_detection import resolve_stall

# The order of `LevenbergMarquardt.tracked`.
_ALPHA, _BETA, _GAMMA, _LOG_EVIDENCE = range(4)

_FORMS = {"primal": primal, "dual": dual, "schur": schur}
_MIN_MU = 1e-20
_EXACT_FIT = 1e-12
"""A limit on the squared error per residual. `_MIN_GRADIENT` is per residual too."""
_MIN_GRADIENT = 1e-10
_MAX_STALL_EPOCHS = 5
_STALL_DECAY_CHANGE = 0.01


class LmState(Struct):
    system: DampedSystem
    residuals: float
    is_bayesian: int
    is_mackay: int
    initial_decay: float
    beta: float
    warmup: int
    lam_min: float
    lam_max: float
    mu: float
    mu_dec: float
    mu_inc: float
    mu_max: float
    ftol: float


def make_lm_solver(problem: Problem, form_name: str, values: dict[str, Any]) -> Solver:
    """Return a solver for `problem` with the parameter `values`, on the system `form_name`."""
    get_state = cache(lambda network: _create_state(problem, form_name, values, network))
    return lambda run, batch: _train_batch(run, get_state(run.field_values["network"]), batch)


def _create_state(
    problem: Problem, form_name: str, values: dict[str, Any], network: NetworkMemory
) -> LmState:
    form = _FORMS[form_name].create_routines(problem, network)
    is_bayesian = "update" in values
    fields = {name: value for name, value in values.items() if name in LmState.fields}
    fields["initial_decay"] = problem.decay
    if is_bayesian:
        fields["lam_min"] = floor = max(values["lam_min"], problem.decay)
        fields["lam_max"] = ceiling = max(values["lam_max"], floor)
        fields["initial_decay"] = min(max(values["alpha"] / values["beta"], floor), ceiling)
    return LmState(
        system=DampedSystem(
            build_routine=form.build.address,
            solve_routine=form.solve.address,
            gamma_routine=form.compute_gamma.address if is_bayesian else 0,
            form=form.memory,
            step=allocate_weights(problem),
        ),
        residuals=problem.residual_count,
        is_bayesian=is_bayesian,
        is_mackay=values.get("update") == "mackay",
        **fields,
    )


@Routine
def _train_batch(run: Evaluator, state: LmState, batch: Batch) -> None:
    for replica in range(batch.replicas):
        run.decay, state.system.mu = state.initial_decay, state.mu
        evaluator.begin_replica(run, batch, replica)
        if state.is_bayesian:
            run.tracked[_ALPHA], run.tracked[_BETA] = run.decay * state.beta, state.beta
        outcome = resolve_stall(run, _train_replica(run, state))
        if state.is_bayesian and outcome != DIVERGED:
            _record_evidence(run, state)
        evaluator.finish_replica(run, batch, replica, outcome)


@kernel
def _train_replica(run: Evaluator, state: LmState) -> int:
    system, warmup, stall_epochs = state.system, state.warmup, 0
    has_goal = run.goal > -math.inf  # with a goal, a small error or gradient does not end training
    while evaluator.check_termination(run) == RUNNING:
        is_exact = not has_goal and run.error <= _EXACT_FIT * state.residuals
        if is_exact or stall_epochs == _MAX_STALL_EPOCHS:
            return STALLED
        in_warmup, old_decay = run.epochs < warmup, run.decay
        call_routine(system.build_routine, run, system, system.form)
        if state.is_bayesian and not in_warmup:
            _update_hyperparameters(run, state)
        evaluator.begin_epoch(run)
        min_gradient = 2 * _MIN_GRADIENT * state.residuals
        if not (in_warmup or has_goal) and _compute_gradient_max(run) < min_gradient:
            return STALLED
        old_objective = evaluator.get_objective(run)
        outcome = _find_step(run, state)
        if outcome == STALLED and in_warmup:  # the fit has converged: end the warm-up early
            warmup, system.mu = 0, state.mu
            evaluator.restore_outputs(run)
            continue
        if outcome != RUNNING:
            return outcome
        evaluator.accept_trial(run)
        is_stalled = (
            not in_warmup
            and old_objective - evaluator.get_objective(run) < state.ftol * old_objective
            and abs(run.decay - old_decay) <= _STALL_DECAY_CHANGE * old_decay
        )
        stall_epochs = stall_epochs + 1 if is_stalled else 0
    return evaluator.check_termination(run)


@kernel
def _find_step(run: Evaluator, state: LmState) -> int:
    """Raise the damping until a trial point is better. Return RUNNING, or the replica's outcome."""
    system = state.system
    while not evaluator.is_budget_spent(run):
        if call_routine(system.solve_routine, run, system, system.form):
            evaluator.try_step(run, system.step, 1.0)
            if evaluator.get_trial_objective(run) < evaluator.get_objective(run):
                system.mu = max(system.mu * state.mu_dec, _MIN_MU)
                return RUNNING
        system.mu *= state.mu_inc
        if system.mu > state.mu_max:
            return STALLED
    return BUDGET


@kernel
def _update_hyperparameters(run: Evaluator, state: LmState) -> None:
    """Re-estimate alpha and beta from their previous values."""
    gamma = _compute_gamma(run, state)
    if math.isnan(gamma):
        return
    n, weights = state.residuals, run.weight_count
    data_error, weight_error = max(run.error, _EXACT_FIT * n), max(run.weight_square, 1e-300)
    if state.is_mackay:
        alpha, beta = gamma / (2 * weight_error), max(n - gamma, 1.0) / (2 * data_error)
    else:
        inverse_hessian_trace = (weights - gamma) / (2 * run.tracked[_ALPHA])
        alpha = (weights + gamma) / 2 / (2 * weight_error + inverse_hessian_trace)
        beta = n / (2 * data_error)
    run.decay = min(max(alpha / beta, state.lam_min), state.lam_max)
    run.tracked[_ALPHA], run.tracked[_BETA], run.tracked[_GAMMA] = run.decay * beta, beta, gamma


@kernel
def _compute_gamma(run: Evaluator, state: LmState) -> float:
    gamma = call_routine(state.system.gamma_routine, run, state.system, state.system.form)
    return gamma if math.isnan(gamma) else min(max(gamma, 0.0), run.weight_count, state.residuals)


@kernel
def _record_evidence(run: Evaluator, state: LmState) -> None:
    evaluator.restore_outputs(run)
    call_routine(state.system.build_routine, run, state.system, state.system.form)
    gamma = _compute_gamma(run, state)
    if not math.isnan(gamma):
        beta = run.tracked[_BETA]
        occam = run.weight_count * math.log(run.decay) - state.system.log_determinant
        fit = state.residuals * math.log(beta / math.pi) - 2 * beta * evaluator.get_objective(run)
        run.tracked[_GAMMA], run.tracked[_LOG_EVIDENCE] = gamma, (fit + occam) / 2


@kernel
def _compute_gradient_max(run: Evaluator) -> float:
    largest = 0.0
    for j in range(run.weight_count):
        largest = max(largest, abs(run.gradient[j]))
    return largest
