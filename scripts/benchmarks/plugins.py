"""A plug-in rule's time over the same built-in rule's, and the cost of a counted evaluation."""

import inspect
from functools import partial

import numpy as np
from timing import measure_best_seconds, print_table

import lrtrain
from lrtrain import plugin
from lrtrain.core import rules

REPLICAS = {"node": 20_000, "parity": 1000, "font": 2000, "texture": 200}


def declare_as_plugin(name):
    """Return the source of the built-in rule `name`, declared as a notebook plug-in."""
    builtin, namespace = lrtrain.TRAINERS[name].rule, {"Weight": rules.Weight}
    exec(inspect.getsource(builtin.propose), namespace)
    function = namespace[builtin.propose.__name__]
    _, values = lrtrain.TRAINERS[name].resolve_parameters({}, lrtrain.get_problem("font"))
    function.__defaults__ = tuple(values.values())
    return plugin.rule(function, state=builtin.state, name=f"my-{name}")


def measure_time_ratio(name, rule, problem):
    train = partial(lrtrain.train, problem, replicas=REPLICAS[problem], max_epochs=100, rate=0.01)
    assert np.array_equal(train(rule).weights, train(name).weights), (
        "the plug-in gave different results"
    )
    seconds = measure_best_seconds(
        {"plug-in": partial(train, rule), "built-in": partial(train, name)}, 15
    )
    return f"{seconds['plug-in'] / seconds['built-in']:.2f}"


@plugin.trainer
def descent(network):
    weights = network.start
    while True:
        weights -= 0.01 * network.gradient(weights)


def measure_python_epoch(problem):
    train = partial(lrtrain.train, problem, descent, replicas=10, max_epochs=1000, goal=None)
    return f"{measure_best_seconds({'': train})[''] * 100:.1f}"


def main():
    rows = []
    for name in ("silva-almeida", "rprop"):
        rule = declare_as_plugin(name)
        for builtin_name, form in ((name, rule), (f"global-{name}", rule.global_form)):
            rows.append(
                [
                    builtin_name,
                    *(measure_time_ratio(builtin_name, form, problem) for problem in REPLICAS),
                ]
            )
    rows.append(["descent in Python, us an epoch", *map(measure_python_epoch, REPLICAS)])
    print_table(__doc__, ["", *REPLICAS], rows)


if __name__ == "__main__":
    main()
