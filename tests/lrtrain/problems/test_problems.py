import numpy as np
import pytest

from lrtrain import InputError, Problem, get_problem
from lrtrain.problems.texture import compute_cooccurrence_features


@pytest.mark.parametrize(
    ("name", "settings", "shape", "pattern_count", "weight_count"),
    [
        ("font", {}, (64, 6, 10), 10, 460),
        ("font", {"hidden": "8X4"}, (64, 8, 4, 10), 10, 606),
        ("sincos", {}, (1, 15, 1), 20, 46),
        ("parity", {}, (3, 6, 1), 8, 31),
        ("parity", {"bits": 7}, (7, 14, 1), 128, 127),
        ("node", {}, (2, 1), 4, 2),
        ("texture", {}, (16, 40, 2), 40, 762),
        ("xor", {}, (2, 2, 1), 4, 9),
        ("encoder", {}, (8, 3, 8), 8, 59),
        ("encoder", {"inputs": 10}, (10, 4, 10), 10, 94),
        ("spirals", {}, (2, 16, 16, 1), 194, 337),
    ],
)
def test_builtin_problem_sizes(name, settings, shape, pattern_count, weight_count):
    problem = get_problem(name, **settings)
    assert problem.shape == shape
    assert (problem.pattern_count, problem.weight_count) == (pattern_count, weight_count)


def test_parity_has_every_pattern_once():
    problem = get_problem("parity", bits=5)
    numbers = (problem.x @ 2 ** np.arange(5)).astype(int)
    assert sorted(numbers) == list(range(32))
    assert problem.y[:, 0].tolist() == [int(number).bit_count() % 2 for number in numbers]


def test_xor_is_one_where_the_bits_differ():
    problem = get_problem("xor")
    table = np.hstack([problem.x, problem.y]).tolist()
    assert table == [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]


def test_spirals_match_published_points_scaled_by_radius():
    problem = get_problem("spirals")
    points = np.hstack([6.5 * problem.x, problem.y])[[0, 1, 96, 98]]
    expected = [[0, 6.5, 1], [1.25589, 6.31381, 1], [0, 0.5, 1], [-1.25589, -6.31381, 0]]
    np.testing.assert_allclose(points, expected, atol=1e-5)


def test_texture_matches_reference_values():
    x = get_problem("texture").x
    assert x.sum() == pytest.approx(331.3756, abs=5e-5)
    assert x[0, :4] == pytest.approx([0.1258, 0.2866, 0.1531, 0.8086], abs=5e-5)


def test_cooccurrence_features_of_stripes():
    stripes = np.tile(np.array([0, 255], np.uint8), (8, 4))
    horizontal, _, vertical, _ = compute_cooccurrence_features(stripes).reshape(4, 4)
    assert horizontal == pytest.approx([0.5, -1, 1 / 226, np.log(2)])
    assert vertical == pytest.approx([0.5, 1, 1, np.log(2)])


def test_problem_copies_its_data():
    x = np.ones((2, 1))
    problem = Problem(x, x)
    x[0] = 5
    assert problem.x.max() == 1
    assert Problem(x, x).data_digest != problem.data_digest


@pytest.mark.parametrize("name", ["x", "y", "pattern_weights", "total_weight", "data_digest"])
def test_problem_data_attributes_are_read_only(name):
    with pytest.raises(AttributeError):
        setattr(Problem([[1]], [[1]]), name, None)


@pytest.mark.parametrize(
    ("x", "y", "settings", "message"),
    [
        ([[1], [2]], [1, 2], {}, r"y must be 2-D.*reshape"),
        ([[1], [2]], [[1]], {}, "x has 2 rows and y has 1"),
        ([[1], [np.nan]], [[1], [2]], {}, r"x\[1, 0\] is nan"),
        ([["a"]], [[1]], {}, "real numbers"),
        ([[1j]], [[1]], {}, "real numbers"),
        ([[1], [2, 3]], [[1]], {}, "real numbers"),
        ([[1]], [[1]], {"hidden": "4x0"}, "hidden must be"),
        ([[1]], [[1]], {"hidden": "4000x4000"}, "above the limit"),
        ([[1]], [[1]], {"activation": "sigmoid"}, "logistic, tanh, relu or linear"),
        ([[1]], [[1]], {"hiden": 3}, "did you mean 'hidden'"),
        ([[1]] * 3, [[1], [2], [3]], {"goal_metric": "misclassified"}, "needs classes"),
        ([[1]], [[1]], {"goal_metric": "misclassified", "goal": 3}, "from 0 to 1"),
    ],
)
def test_invalid_problem_raises_input_error(x, y, settings, message):
    with pytest.raises(InputError, match=message):
        Problem(x, y, **settings)


def test_changing_goal_metric_requires_new_goal():
    with pytest.raises(InputError, match="give a goal for misclassified"):
        get_problem("font", goal_metric="misclassified")
