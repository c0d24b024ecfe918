import random

import pytest

from sweeps.core.search_records import Range
from sweeps.search.evaluation import Evaluation, find_front
from sweeps.search.search_space import SearchSpace, get_configuration_key


def test_draws_exhaust_a_discrete_space_exactly():
    ranges = {
        "kind": Range(choices=["a", "b"]),
        "width": Range(1, 200, log=True, is_whole=True),
        "rate": Range(-0.3, 0.3, step=0.1),
    }
    space = SearchSpace(
        ranges,
        lambda name, values: name == "kind" or (name == "width") == (values["kind"] == "a"),
        lambda values: values.get("width", 1) % 2 == 0,
    )
    rng, drawn = random.Random(0), set()
    while (values := space.draw_configuration(rng, drawn, {})) is not None:
        assert values in space
        drawn.add(get_configuration_key(values))
    assert len(drawn) == 107
    assert {dict(key).get("rate") for key in drawn} == {None, *(i / 10 for i in range(-3, 4))}


@pytest.mark.parametrize("loss_count", [1, 2, 3])
def test_front_is_the_feasible_points_that_no_other_dominates(loss_count):
    rng = random.Random(loss_count)
    for _ in range(50):
        points = {tuple(rng.randrange(5) for _ in range(loss_count)) for _ in range(12)}
        expected = [
            p for p in points if not any(q != p and min(map(int.__le__, q, p)) for q in points)
        ]
        evaluations = [Evaluation(point, (0.0,)) for point in [*points, *points]]
        evaluations += [
            Evaluation((-1,) * loss_count, (0.1,)),
            Evaluation((-1,) * loss_count, (), 1),
        ]
        assert [e.losses for e in find_front(evaluations, lambda e: e)] == sorted(expected)
