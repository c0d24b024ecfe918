import json

import pytest

import lrtrain
from lrtrain import plugin
from lrtrain.core import rules
from lrtrain.core.fingerprint import Fingerprint
from tests.plugins import run_notebook_cell

NOTEBOOK_SOURCE = """
    import dataclasses, enum, functools, numpy as np
    NAMES, TABLE = {"a", "b", "c"}, np.arange(3)
    class Kind(enum.Enum):
        ONE = 1
    @dataclasses.dataclass
    class Model:
        width: int = 4
        @property
        def size(self):
            return 5 * self.width
    @functools.cache
    def depth(n):
        return 6 if n < 1 else depth(n - 1)
    def adder(extra):
        return lambda x: x + extra
    add = adder(7)
    def f(seed, rate=8):
        return [add(depth(2)) for _ in NAMES], Model().size, TABLE, Kind.ONE, 9
"""


@pytest.mark.parametrize("literal", ['"c"', "3", "ONE = 1", "4", "5", "6", "7", "8", "9"])
def test_fingerprint_covers_referenced_values_but_not_source_location(literal):
    def compute_digest(code, name="<cell>"):
        return Fingerprint(run_notebook_cell(code, name=name)["f"]).digest

    assert compute_digest(NOTEBOOK_SOURCE) == compute_digest(
        f"\n\n    UNUSED = 1{NOTEBOOK_SOURCE}", name="<another>"
    )
    assert compute_digest(NOTEBOOK_SOURCE) != compute_digest(
        NOTEBOOK_SOURCE.replace(literal, f"{literal} * 2")
    )


def test_fingerprint_ignores_comments_and_line_breaks():
    compact = """
        def f(seed, a=1, b=2):
            class Local: pass
            try: total = max(a, b) + seed
            except ValueError: pass
            for _ in range(a): total = [total, b]
            return total
    """
    spread = """
        # A comment.
        def f(seed, a=1, b=2):

            class Local:
                pass
            try:
                total = max(
                    a,  # first
                    b,
                ) + seed
            except ValueError:
                pass
            for _ in range(a):
                total = [
                    total,
                    b,
                ]
            return total
    """
    swapped = compact.replace("a, b)", "b, a)")
    first, second, third = (
        Fingerprint(run_notebook_cell(c)["f"]).digest for c in (compact, spread, swapped)
    )
    assert first == second != third


@pytest.mark.parametrize(
    ("value", "attribute", "new_location", "is_digest_stable"),
    [
        (lrtrain.Problem, "__module__", "lrtrain.core.runs", True),
        (plugin.Stop, "__module__", "lrtrain.core.runs", True),
        (lrtrain.train, "__module__", "lrtrain.core.runs", True),
        (rules, "__name__", "lrtrain.moved.rules", True),
        (lrtrain.train, "__qualname__", "renamed", False),
        (json.loads, "__module__", "json.decoder", False),
    ],
)
def test_fingerprint_ignores_module_paths_only_in_first_party_packages(
    monkeypatch, value, attribute, new_location, is_digest_stable
):
    function = run_notebook_cell(
        "\ndef f(): return VALUE", {"__name__": "__main__", "VALUE": value}
    )["f"]
    digest = Fingerprint(function).digest
    monkeypatch.setattr(value, attribute, new_location)
    assert (Fingerprint(function).digest == digest) == is_digest_stable
