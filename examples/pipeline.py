"""Tune a scikit-learn pipeline. Run it with `python examples/pipeline.py`."""

import sweeps
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

x, y = load_breast_cancer(return_X_y=True)


def evaluate(seed, scaler=MinMaxScaler, kernel="rbf", penalty=1.0, degree=3):
    x_train, x_valid, y_train, y_valid = train_test_split(x, y, stratify=y, random_state=seed)
    model = make_pipeline(scaler(), SVC(kernel=kernel, C=penalty, degree=degree))
    model.fit(x_train, y_train)
    return {"accuracy": model.score(x_valid, y_valid), "vectors": model[-1].n_support_.sum()}


parameters = {
    "scaler": {"choices": [MinMaxScaler, StandardScaler]},
    "kernel": {"choices": ["rbf", "poly", "linear"]},
    "penalty": {"low": 0.01, "high": 100, "log": True},
    "degree": {"low": 2, "high": 5, "when": {"kernel": "poly"}},
}

if __name__ == "__main__":
    results = sweeps.tune(evaluate, parameters, maximize="accuracy", max_runs=200, replicas=50)
    print(results)
    print(results.best_params)
