import numpy as np
import pytest

from sweeps.analysis.precision import Precision
from sweeps.analysis.statistics import compute_wilson_interval
from tests.sweeps.helpers import read_result_tables, read_stored_pairs, run_test_study

STUDY = {
    "problem": "node",
    "trainers": "global-rprop",
    "goal": [0.25, 5],
    "replicas": {"precision": 0.02, "max": 100_000},
}


def test_each_cell_gets_the_fewest_doublings_that_suffice():
    summary = run_test_study(STUDY).summary().to_pydict()
    assert summary["replicas"] == [3200, 100]  # rates near 0.62 and of 1
    assert max(np.subtract(summary["success_high"], summary["success_low"])) <= 0.04
    assert len(read_stored_pairs("out")) == 3300
    capped = run_test_study(STUDY | {"replicas": {"precision": 0.001, "max": 250}})
    assert capped.summary()["replicas"].to_pylist() == [250, 250]


def test_stored_replicas_do_not_change_the_replica_counts():
    run_test_study(STUDY | {"replicas": 9000})
    assert read_result_tables(run_test_study(STUDY)) == read_result_tables(
        run_test_study(STUDY, out="fresh", workers=1)
    )


@pytest.mark.parametrize("rate", [0.5, 0.8, 0.95, 0.99, 0.997])
def test_stopping_when_precise_keeps_the_coverage(rate):
    rng, precision, covered = np.random.default_rng(0), Precision(0.005, 100_000), []
    for _ in range(1000):
        success = rng.random(51_200) < rate
        count = precision.get_required_replicas(success)
        low, high = compute_wilson_interval(success[:count].sum(), count)
        covered.append(low <= rate <= high)
    assert np.mean(covered) >= 0.93
