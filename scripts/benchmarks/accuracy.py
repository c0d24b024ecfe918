"""Mean test accuracy in percent over ten stratified 70/30 splits.

Set ORL_FACES to the directory of the ORL faces, and NNBENCHMARK to that of NNbenchmark's CSV files,
to include them.
"""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from skimage.data import lfw_subset
from sklearn import datasets, neural_network
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from timing import print_table

import lrtrain
import sweeps
from sweeps.experiments.network.data.reading import read_dataset

# Hidden units, and the best median training RMSE among the R trainers that NNbenchmark compared.
NNBENCHMARK = {
    "mDette": (5, 0.3147),
    "mFriedman": (5, 0.0052),
    "mRef153": (3, 3.1819),
    "uDmod1": (6, 0.0433),
    "uDreyfus2": (3, 0.0906),
    "uGauss1": (5, 2.2329),
}


def generate_datasets():
    """Yield the name, inputs, classes, principal component count and the peer's hidden units."""
    yield "digits", *datasets.load_digits(return_X_y=True), None, 24
    yield "digits, 30 components", *datasets.load_digits(return_X_y=True), 30, 24
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True), None, 6
    yield "wine", *datasets.load_wine(return_X_y=True), None, 6
    if directory := os.environ.get("ORL_FACES"):
        faces = read_dataset(Path(directory))
        yield "ORL faces, 30 components", faces.x, faces.y[:, 0], 30, 24
    yield "iris", *datasets.load_iris(return_X_y=True), None, 6
    yield "LFW subset, 20 components", lfw_subset().reshape(200, -1), np.arange(200) < 100, 20, 6


def compute_scores(x, y, component_count, hidden, seed):
    x, test_x, y, test_y = train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)
    if component_count:
        pca = PCA(component_count, random_state=0).fit(x)
        scale = pca.transform(x).std()
        x, test_x = scaled = [pca.transform(rows) / scale for rows in (x, test_x)]
    else:
        scaled = list(map(StandardScaler().fit(x).transform, (x, test_x)))
    peers = (
        neural_network.MLPClassifier(hidden, "tanh", solver="lbfgs", alpha=1, random_state=0),
        neural_network.MLPClassifier(alpha=1, random_state=0),
    )
    peer_scores = [peer.fit(scaled[0], y).score(scaled[1], test_y) for peer in peers]
    return [lrtrain.MLPClassifier().fit(x, y).score(test_x, test_y), *peer_scores]


def benchmark_classifiers(seeds):
    rows = []
    for name, *data in generate_datasets():
        means = np.mean([compute_scores(*data, seed) for seed in seeds], axis=0)
        rows.append([name, *(f"{100 * mean:.2f}" for mean in means)])
    header = ["data", "`MLPClassifier()`", "scikit-learn, L-BFGS", "scikit-learn, Adam"]
    print_table(f"{__doc__.splitlines()[0]} Seeds {seeds[0]} to {seeds[-1]}.", header, rows)


def run_nnbenchmark(directory):
    problems = [
        {"data": Path(directory, f"{name}.csv"), "target": "y", "hidden": hidden}
        for name, (hidden, _) in NNBENCHMARK.items()
    ]
    study = {"problem": problems, "trainers": "lm", "test": 0, "folds": 0, "replicas": 10}
    with tempfile.TemporaryDirectory() as output_directory:
        errors = sweeps.run(study, out=output_directory, track=False, quiet=True).replicas()[
            "train_score"
        ]
    rows = [
        [name, *(f"{rmse:.4f}" for rmse in (published, np.median(rmses), rmses.min()))]
        for (name, (_, published)), rmses in zip(
            NNBENCHMARK.items(), errors.to_numpy().reshape(-1, 10), strict=True
        )
    ]
    header = ["set", "best published median", "our median", "our best"]
    print_table("Training RMSE of lm over ten starts.", header, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers' ConvergenceWarning
    if directory := os.environ.get("NNBENCHMARK"):
        run_nnbenchmark(directory)
    for first_seed in (100, 200):
        benchmark_classifiers(range(first_seed, first_seed + 10))
