"""Small fits beside scikit-learn's L-BFGS MLP: milliseconds and test error, over ten splits.

The same work is one start of 10 tanh units, 200 iterations of L-BFGS and a penalty of 1. The
peer's default network is 100 ReLU units, with the better of its default alpha and alpha=1.
"""

import time
import warnings
from functools import partial
from operator import itemgetter

import numpy as np
from sklearn import datasets, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table

import lrtrain

SAME_WORK = {"hidden": 10, "activation": "tanh", "starts": 1, "decay": 1, "max_epochs": 200}


def generate_datasets():
    yield "diabetes", False, *datasets.load_diabetes(return_X_y=True)
    yield "Friedman 1", False, *datasets.make_friedman1(300, 5, noise=0.5, random_state=0)
    yield "Friedman 3", False, *datasets.make_friedman3(200, noise=0.1, random_state=0)
    yield "wine", True, *datasets.load_wine(return_X_y=True)
    yield "breast cancer", True, *datasets.load_breast_cancer(return_X_y=True)


def make_peer(is_classifier, **options):
    model_class = neural_network.MLPClassifier if is_classifier else neural_network.MLPRegressor
    pipeline = make_pipeline(
        StandardScaler(), model_class(solver="lbfgs", random_state=0, **options)
    )
    return (
        pipeline
        if is_classifier
        else TransformedTargetRegressor(pipeline, transformer=StandardScaler())
    )


def measure_fit(is_classifier, x, y, model):
    """Return the median fit time in ms, and the mean test error (percentage or RMSE)."""
    results = []
    for seed in range(10):
        train_x, test_x, train_y, test_y = train_test_split(x, y, test_size=0.3, random_state=seed)
        start_time = time.perf_counter()
        model.fit(train_x, train_y)
        seconds, predicted = time.perf_counter() - start_time, model.predict(test_x)
        error = (
            100 * np.mean(predicted != test_y)
            if is_classifier
            else np.std(predicted - test_y, mean=0)
        )
        results.append((1e3 * seconds, error))
    return np.median(results, axis=0)[0], np.mean(results, axis=0)[1]


def main():
    warnings.simplefilter("ignore")  # the peer's ConvergenceWarning
    rows = []
    for name, is_classifier, x, y in generate_datasets():
        measure_model = partial(measure_fit, is_classifier, x, y)
        model_class = lrtrain.MLPClassifier if is_classifier else lrtrain.MLPRegressor
        results = (
            measure_model(model_class(trainer="lbfgs", **SAME_WORK)),
            measure_model(
                make_peer(is_classifier, hidden_layer_sizes=10, activation="tanh", alpha=1)
            ),
            measure_model(model_class()),
            min(
                (measure_model(make_peer(is_classifier, alpha=alpha)) for alpha in (1e-4, 1)),
                key=itemgetter(1),
            ),
        )
        rows.append([name, *(f"{time:.1f} ms, {error:.4g}" for time, error in results)])
    header = [
        "data",
        "ours, same work",
        "peer, same work",
        "our defaults",
        "peer's default network",
    ]
    print_table(__doc__, header, rows)


if __name__ == "__main__":
    main()
