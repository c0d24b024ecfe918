"""A Python trainer that wraps SciPy. Run `sweeps run examples/trainer.yaml`."""

from scipy.optimize import minimize

from lrtrain import plugin


@plugin.trainer(time_limit=60)
def scipy_minimize(network, method=plugin.parameter("CG", choices=("CG", "BFGS", "L-BFGS-B"))):
    """Run a SciPy minimiser from the same initial weights as every other trainer."""
    minimize(network.error, network.start, jac=network.gradient, method=method, tol=0)
