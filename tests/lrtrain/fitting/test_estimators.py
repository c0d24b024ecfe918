import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import lrtrain
from lrtrain import InputError, MLPClassifier, MLPRegressor, plugin
from lrtrain.core.problem import ACTIVATIONS
from lrtrain.fitting import model, validation
from lrtrain.fitting.defaults import choose_scaling, choose_trainer
from lrtrain.fitting.duplicate_rows import merge_duplicates
from lrtrain.fitting.posterior import Posterior
from lrtrain.fitting.scaling import Scaler, remove_rounding_noise
from lrtrain.fitting.stratification import compute_stratified_order, select_fold, select_fraction
from lrtrain.plugin.decorators import suspend_registration
from tests.lrtrain.trainers.test_levenberg_marquardt import compute_jacobian


@parametrize_with_checks([MLPRegressor(max_epochs=60, starts=2), MLPClassifier(starts=2)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def make_friedman(row_count, seed=0, noise=1.0):
    return datasets.make_friedman1(row_count, 5, noise=noise, random_state=seed)


@pytest.mark.parametrize("trainer", [None, "lm", "global-rprop", "global-quickprop"])
def test_fit_handles_extreme_scales_and_offsets(trainer):
    x, y = make_friedman(1500)
    x, y = x * [1e-9, 1, 1e3, 1e12, 1] + [0, 1e6, 0, 0, 0], 1e7 + 1e-3 * y
    assert MLPRegressor(trainer=trainer).fit(x[:500], y[:500]).score(x[500:], y[500:]) > 0.92


@pytest.mark.parametrize("rows", [60, 300])
def test_error_bars_cover_held_out_rows(rows):
    coverages = []
    for seed in range(5):
        (x, y), (new_x, new_y) = make_friedman(rows, seed), make_friedman(1000, 100 + seed)
        mean, std = MLPRegressor().fit(x, y).predict(new_x, return_std=True)
        coverages.append(np.mean(abs(new_y - mean) < 1.96 * std))
    assert 0.9 < np.mean(coverages) < 0.99


def test_error_bars_are_estimated_per_target():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (600, 1))
    y = np.c_[np.sin(x), 1000 * x**2] + rng.normal(size=(600, 2)) * [0.2, 30]
    std = MLPRegressor(4).fit(x, y).predict(x, return_std=True)[1]
    assert np.median(std, axis=0) == pytest.approx([0.2, 30], rel=0.1)


@pytest.mark.parametrize(
    ("rows", "outputs", "hidden", "uses_schur_form"),
    [
        (4, 2, 3, False),
        (120, 1, 3, False),
        (60, 2, "3x2", False),
        (4, 9, 3, True),
        (150, 2, 3, True),
    ],
)
def test_posterior_matches_dense_inverse(rows, outputs, hidden, uses_schur_form):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, 3)), rng.normal(size=(rows, outputs))
    problem = lrtrain.Problem(x, y, hidden=hidden, output="linear")
    weights = rng.normal(size=problem.weight_count)
    j = compute_jacobian(problem, weights)
    leverage = np.diag(j @ np.linalg.inv(j.T @ j + 0.01 * np.eye(len(weights))) @ j.T)
    posterior = Posterior.fit(problem, weights, 0.01)
    assert bool(posterior.output_layer) == uses_schur_form
    actual = posterior.predict_variances(problem, weights) / posterior.noise - 1
    np.testing.assert_allclose(actual.ravel(), leverage, rtol=1e-8)
    errors = ((validation.compute_outputs(problem, weights[None])[0] - y) ** 2).sum(axis=0)
    residual_dof = max(rows - leverage.sum() / outputs, 1)
    np.testing.assert_allclose(posterior.noise, errors / residual_dof, rtol=1e-8)


def test_posterior_for_many_outputs_is_compact_and_has_nominal_coverage():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 4))
    y = np.tanh(x @ rng.normal(size=(4, 5))) @ rng.normal(size=(5, 2000))
    y += rng.normal(0, 0.1, y.shape)
    fitted = MLPRegressor(starts=2, max_epochs=60).fit(x[:100], y[:100])
    assert fitted.model_.posteriors[0].basis.size <= 50**2
    mean, std = fitted.predict(x[100:], return_std=True)
    assert 0.9 < np.mean(abs(y[100:] - mean) < 1.96 * std) < 0.99


@pytest.mark.parametrize(
    ("inputs", "outputs", "trainer"),
    [(300, 1, "lm-bayes"), (4, 5000, "lm-bayes"), (300, 20, "global-rprop")],
)
def test_default_trainer_avoids_large_linear_system_for_small_table(inputs, outputs, trainer):
    assert choose_trainer(np.ones((100, inputs)), np.ones((100, outputs)), 0, {}) == trainer


def test_model_above_posterior_size_limit_still_predicts(monkeypatch):
    monkeypatch.setattr(model, "_MAX_POSTERIOR_BYTES", 1000)
    x, y = make_friedman(200)
    fitted = MLPRegressor(4).fit(x, y)
    assert fitted.score(x, y) > 0.9
    with pytest.raises(InputError, match="GiB"):
        fitted.predict(x, return_std=True)


def test_error_bars_require_bayesian_fit():
    x, y = make_friedman(30)
    with pytest.raises(ValueError, match="lm-bayes"):
        MLPRegressor(trainer="lm", max_epochs=1).fit(x, y).predict(x, return_std=True)


def test_best_start_is_selected_for_any_thread_count():
    x, y = make_friedman(80)
    serial, parallel = (
        MLPRegressor(3, starts=8, committee=False, n_jobs=jobs).fit(x, y) for jobs in (1, 2)
    )
    assert serial.log_evidence_ == serial.runs_.metrics["final_log_evidence"].max()
    assert 0 < serial.gamma_ < 22
    assert len(serial.model_.members) == 1
    np.testing.assert_array_equal(serial.predict(x), parallel.predict(x))


def test_continuous_data_weights_are_relative_and_zero_removes_row():
    x, y = make_friedman(100)
    corrupted = np.where(np.arange(100) < 64, y, 1e6)
    weighted = MLPRegressor(3).fit(x, corrupted, sample_weight=(np.arange(100) < 64) * 128)
    np.testing.assert_array_equal(
        weighted.predict(x), MLPRegressor(3).fit(x[:64], y[:64]).predict(x)
    )


def make_binary_data(inputs, probability):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (5000, inputs))
    return x, (rng.random(5000) < probability(x)).astype(int)


@pytest.mark.parametrize("inputs", [2, 4, 6])
@pytest.mark.parametrize("weight", [1, 1 / 5000])
def test_duplicate_discrete_rows_count_as_observations(inputs, weight):
    x, y = make_binary_data(inputs, lambda x: np.where(x[:, 0] != x[:, 1], 0.7, 0.3))
    is_odd, weights = x[:, 0] != x[:, 1], np.full(5000, weight)
    for probabilities in (
        MLPClassifier().fit(x, y, weights).predict_proba(x)[:, 1],
        MLPRegressor().fit(x, y, weights).predict(x),
    ):
        assert np.mean(abs(probabilities - np.where(is_odd, 0.7, 0.3))) < 0.03


def test_many_noise_free_observations_give_high_confidence():
    x, y = make_binary_data(5, lambda x: x.sum(axis=1) % 2)
    assert MLPClassifier().fit(x, y).predict_proba(x)[np.arange(5000), y].min() > 0.99


def test_frequency_weights_equal_repeated_rows():
    dose, response = np.tile(np.linspace(-3, 3, 30), 2)[:, None], np.repeat([0, 1], 30)
    probability = 1 / (1 + np.exp(-dose[:30, 0]))
    counts = np.rint(200 * np.append(1 - probability, probability)).astype(int)
    table = MLPClassifier().fit(dose, response, counts).predict_proba(dose[:30])
    rows = MLPClassifier().fit(dose.repeat(counts, axis=0), response.repeat(counts))
    np.testing.assert_array_equal(table, rows.predict_proba(dose[:30]))
    assert table[:, 1] == pytest.approx(probability, abs=0.03)


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_digits])
def test_duplicate_continuous_rows_count_once(load):
    x, y = load(return_X_y=True)
    counts = merge_duplicates(np.tile(x, (3, 1)), np.tile(y, 3)[:, None], np.ones(3 * len(x)))[2]
    assert counts.tolist() == [1] * len(x)


def test_predictions_are_bitwise_independent_of_row_order_and_batch_size():
    (x, y), rng = make_friedman(40), np.random.default_rng(0)
    x, y, weights = np.tile(x, (3, 1)), np.tile(y, 3), rng.uniform(0.5, 2, 120)
    ordered, shuffled = (
        MLPRegressor(2, starts=12).fit(x[rows], y[rows], weights[rows])
        for rows in (np.arange(120), rng.permutation(120))
    )
    assert len(ordered.model_.members) > 8
    assert ordered.predict(x).tolist() == [shuffled.predict([row])[0] for row in x]


@pytest.mark.parametrize("classes", [2, 3])
def test_rare_class_probabilities_are_calibrated(classes):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(22000, 4))
    logits = np.c_[x[:, 0] - 4.5, np.zeros(len(x)), x[:, 1] - 2][:, :classes]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    true_probabilities = (np.exp(logits[:, 0]) / np.exp(logits).sum(axis=1))[2000:]
    fitted, reference = (m.fit(x[:2000], y[:2000]) for m in (MLPClassifier(), LogisticRegression()))
    probabilities = fitted.predict_proba(x[2000:])
    top = true_probabilities > np.quantile(true_probabilities, 0.9)
    bottom = true_probabilities < np.quantile(true_probabilities, 0.1)
    expected = reference.predict_proba(x[2000:])
    assert probabilities[top, 0].mean() == pytest.approx(expected[top, 0].mean(), rel=0.3)
    assert probabilities[top, 0].mean() > 5 * probabilities[bottom, 0].mean()
    assert log_loss(y[2000:], probabilities) < 1.02 * log_loss(y[2000:], expected)
    assert (fitted.predict(x[2000:]) == probabilities.argmax(axis=1)).all()


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_singleton_classes_are_learned():
    x = np.random.default_rng(0).normal(size=(30, 20))
    assert MLPClassifier().fit(x, np.arange(30)).predict(x).tolist() == list(range(30))


def test_fit_ignores_rounding_noise():
    x, y = make_friedman(100)
    fitted = MLPRegressor(4).fit(np.c_[x, np.resize([0.3, 0.1 + 0.2], 100)], y)
    assert fitted.score(np.c_[x, np.full(100, np.float32(0.3))], y) > 0.9


def test_only_rounding_noise_is_removed():
    steps = np.arange(20.0)
    signal = np.c_[1.7e9 + steps / 1e3, 1.7e18 + 256 * steps, 1e15 + steps % 2, 1e-300 * steps]
    np.testing.assert_array_equal(remove_rounding_noise(signal), signal)
    noisy = np.array([np.nan, 7, *[0.3, 0.3, 0.1 + 0.2] * 6])[:, None]
    np.testing.assert_array_equal(remove_rounding_noise(noisy)[:, 0], [np.nan, 7, *[0.3] * 18])


@pytest.mark.parametrize("parameters", [{"n_jobs": 0}, {"n_jobs": "2"}, {"committee": "false"}])
def test_error_names_invalid_parameter(parameters):
    with pytest.raises(InputError, match=f"{next(iter(parameters))} must be"):
        MLPRegressor(**parameters).fit(*make_friedman(30))


def test_refit_removes_metrics_of_previous_trainer():
    fitted = MLPRegressor(2).fit(*make_friedman(30))
    assert fitted.alpha_ > 0
    fitted.set_params(trainer="lm").fit(*make_friedman(30))
    assert not {"alpha_", "beta_", "gamma_", "log_evidence_"} & vars(fitted).keys()


def test_trainer_accepts_plugin_object():
    with suspend_registration():

        @plugin.trainer
        def gradient_descent(network):
            weights = network.start
            for _ in range(100):
                weights = weights - 0.002 * network.gradient(weights)
            return {"weights": weights}

    x, y = make_friedman(60)
    assert clone(MLPRegressor(3, trainer=gradient_descent, starts=1)).fit(x, y).score(x, y) > 0.7


@pytest.mark.parametrize("update", ["poland", "mackay"])
def test_default_bayesian_fit_does_not_collapse_to_constant(update):
    rng = np.random.default_rng(0)
    line, plane = rng.uniform(-1, 1, (60, 1)), rng.uniform(-1, 1, (100, 2))
    cases = [
        *((line, np.sin(k * line[:, 0]) + rng.normal(0, 0.1, 60)) for k in (1, 3, 6, 9)),
        make_friedman(50),
        make_friedman(300),
        (plane, plane.prod(axis=1) + rng.normal(0, 0.05, 100)),
        (plane, np.sign(plane.prod(axis=1))),
        *((p.x, p.y[:, 0]) for p in (lrtrain.get_problem("parity", bits=n) for n in (2, 4))),
    ]
    for x, y in cases:
        options = {"starts": 20, "max_epochs": 200, "trainer_params": {"update": update}}
        runs = MLPRegressor(10, **options).fit(x, y).runs_
        assert np.sqrt(runs.error.max() / len(x)) < 0.95


@pytest.mark.parametrize(
    ("data", "accuracy"),
    [
        (datasets.load_wine(return_X_y=True), 0.96),
        (datasets.load_iris(return_X_y=True), 0.93),
        (datasets.make_moons(400, noise=0.15, random_state=0), 0.96),
        (datasets.make_circles(400, noise=0.05, random_state=0), 0.94),
    ],
)
def test_default_classifier_fits_linear_and_nonlinear_boundaries(data, accuracy):
    x, new_x, y, new_y = train_test_split(*data, stratify=data[1], random_state=0)
    classifier = MLPClassifier().fit(x, y)
    assert classifier.score(new_x, new_y) >= accuracy
    assert log_loss(new_y, classifier.predict_proba(new_x)) < 0.2


def test_mean_confidence_matches_accuracy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3150, 20))
    y = x[:, 0] + x[:, 1] + rng.logistic(size=3150) > 0
    classifier = MLPClassifier().fit(x[:150], y[:150])
    confidence = classifier.predict_proba(x[150:]).max(axis=1).mean()
    assert confidence == pytest.approx(classifier.score(x[150:], y[150:]), abs=0.07)


@pytest.mark.parametrize("trainer", [None, "lm", "lm-bayes"])
def test_xor_is_learned_with_text_labels(trainer):
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    assert MLPClassifier(trainer=trainer).fit(x, y).predict(x).tolist() == y


def test_pipelines_and_grid_searches_work():
    grid = {"mlpregressor__hidden": [0, 5], "mlpregressor__trainer_params": [{"update": "mackay"}]}
    search = GridSearchCV(make_pipeline(PCA(), MLPRegressor(starts=1)), grid, cv=3)
    assert search.fit(*make_friedman(200)).best_params_["mlpregressor__hidden"] == 5


@pytest.mark.parametrize("output", ACTIVATIONS)
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_target_scaling_round_trips(output, classes):
    y = (np.arange(12.0) % (classes or 5))[:, None]
    scaler = Scaler.fit(y, y, classes=classes, output=output)
    targets = scaler.build_problem(y, y).y
    np.testing.assert_allclose(scaler.decode_outputs(targets), y, atol=1e-14)
    assert output == "linear" or -(output == "tanh") <= targets.min() < targets.max() <= 1


def test_only_principal_components_keep_relative_scales():
    x = datasets.load_digits().data
    assert choose_scaling(PCA(20).fit_transform(x)[:900]) == "between"
    assert choose_scaling(x) == choose_scaling(datasets.load_wine().data) == "standard"


def test_pca_matches_scikit_learn():
    x = datasets.load_digits().data
    scores = Scaler.fit(x, x, classes=0, output="linear", scaling="shared", pca=5).scale_inputs(x)
    expected = PCA(5).fit_transform(x)
    np.testing.assert_allclose(abs(scores), abs(expected) / expected.std(), atol=1e-6)


@given(st.integers(0, 99), st.integers(2, 7), st.floats(0.1, 0.5))
def test_splits_are_stratified_and_preserve_groups(seed, folds, fraction):
    rng = np.random.default_rng(seed)
    strata, groups = rng.integers(0, 4, 90), rng.integers(5, 30, 90)
    order = compute_stratified_order(strata, None, [seed])
    assert abs(np.bincount(strata, select_fraction(order, fraction) - fraction)).max() <= 1
    order = compute_stratified_order(strata, groups, [seed])
    held_out = [select_fold(order, folds, index) for index in range(folds)]
    assert (np.sum(held_out, axis=0) == 1).all()
    for rows in [*held_out, select_fraction(order, fraction)]:
        assert rows.any()
        assert not set(groups[rows]) & set(groups[~rows])


def test_heavy_tailed_positive_target_selects_log_scale():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (300, 2))
    y = 1e6 * x[:, 0] ** -6 * np.exp(rng.normal(-x[:, 1], 0.2))
    model = MLPRegressor(4).fit(x[:100], y[:100])
    assert model.target_scale_ == "log"
    assert abs(np.log(model.predict(x[100:]) / y[100:])).max() < 1


def test_additive_noise_selects_linear_scale():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (100, 2))
    y = np.exp(1.5 * x[:, 0]) + rng.normal(4 + x[:, 1])
    assert MLPRegressor(4).fit(x, y).target_scale_ == "linear"


def test_predictions_do_not_depend_on_the_storage_unit_of_times():
    seconds = np.arange(30) ** 2
    frame = pd.DataFrame({"hold": pd.to_timedelta(seconds, "s").as_unit("s")})
    frame["made"] = pd.Timestamp("2024-01-01", tz="UTC").as_unit("s") + frame.hold[::-1].array
    model = MLPRegressor(2, target_scale="linear").fit(frame, frame.hold.dt.as_unit("ms"))
    in_nanoseconds = frame.apply(lambda column: column.dt.as_unit("ns"))
    assert model.predict(in_nanoseconds) == pytest.approx(seconds, abs=1)


def test_transposed_data_raises_input_error():
    x = np.random.default_rng(0).normal(size=(3, 60))
    with pytest.raises(InputError, match="transpose"):
        MLPRegressor().fit(x, x)
