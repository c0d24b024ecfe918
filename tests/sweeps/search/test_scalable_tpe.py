import optuna
import pytest
from optuna.samplers import TPESampler

from sweeps.search.scalable_tpe import ScalableTPESampler


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_late_batches_share_one_fit_and_still_converge(monkeypatch):
    fit_sizes, build_estimator = [], TPESampler._build_parzen_estimator

    def record_fit(sampler, study, space, trials, handle_below):
        fit_sizes.append(len(trials))
        return build_estimator(sampler, study, space, trials, handle_below)

    monkeypatch.setattr(TPESampler, "_build_parzen_estimator", record_fit)
    study = optuna.create_study(sampler=ScalableTPESampler(0))
    for _ in range(25):
        fit_sizes.clear()
        trials = [study.ask() for _ in range(8)]
        values = [trial.suggest_float("x", -5, 5) for trial in trials]
        for trial, value in zip(trials, values, strict=True):
            study.tell(trial, abs(value - 1))
    assert len(fit_sizes) == 2
    assert max(fit_sizes) <= 128
    assert len(set(values)) == 8
    assert study.best_value < 0.02
