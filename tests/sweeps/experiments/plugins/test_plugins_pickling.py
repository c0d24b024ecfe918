"""Plug-ins declared in a script or notebook are fingerprinted and copied with their types."""

import pickle
from textwrap import dedent

import pytest

from lrtrain.core.fingerprint import Fingerprint
from sweeps.experiments.plugins.pickling import serialize_plugin
from sweeps.study.loading import plan_study
from tests.plugins import isolate_registries, run_notebook_cell  # noqa: F401

IMPORTS = dedent("""
    import enum, functools
    from dataclasses import asdict, dataclass, field, replace
    from typing import *
    if TYPE_CHECKING:
        import torch
        from torch import Tensor
""")
DEFINITIONS = {
    "dataclass": (
        "@dataclass\nclass A:\n x: torch.Size = 3\n y: list[Tensor] = field(default_factory=list)",
        "asdict(replace(A(), y=[]))['x']",
    ),
    "slots dataclass": (
        "@dataclass(frozen=True, slots=True)\nclass A:\n x: Tensor | None = 3\nINSTANCE = A()",
        "INSTANCE.x",
    ),
    "field metadata": (
        "@dataclass\nclass A:\n x: int = field(default=0, metadata={'size': 3})",
        "A.__dataclass_fields__['x'].metadata['size']",
    ),
    "slots": (
        "class A:\n __slots__ = ('x',)\n x: Tensor\n def __init__(self): self.x = 3",
        "A().x",
    ),
    "named tuple": (
        "class A[T](NamedTuple):\n x: T\n y: Tensor = 3\n def get(self) -> Tensor: return self.y",
        "A[int](1)._replace(x=2).get()",
    ),
    "enum": (
        "class A(enum.Enum):\n X = 1, 3\n def __init__(self, a: Tensor, b): self.b = b",
        "A.X.b",
    ),
    "flag": ("class A(enum.IntFlag):\n X = 1\n Y = 2", "(A.X | A.Y).bit_count() + 3 - 2"),
    "typed dict": (
        "class B(TypedDict):\n x: Tensor\nclass A(B, total=False):\n y: list[A]",
        "A(x=3)['x'] * len(A.__required_keys__)",
    ),
    "generic": (
        "class A[T: Tensor, *Ts, **P]:\n def get[U](self, x: U) -> T: return 3",
        "A[int, int, [int]]().get(0)",
    ),
    "type alias": (
        "type V = list[Tensor]\ntype Tree[T] = list[Tree[T]] | T\ntype Size = Literal[3]",
        "V and Tree[int] and get_args(Size.__value__)[0]",
    ),
    "cached function": (
        "@functools.cache\ndef g(n: Tensor): return g(n - 1) if n else 3\nId = NewType('Id', int)",
        "Id(g(2))",
    ),
}


@pytest.mark.parametrize(("definition", "expression"), DEFINITIONS.values(), ids=DEFINITIONS)
def test_definition_is_copied_and_fingerprinted_by_content(definition, expression):
    code = f"{IMPORTS}{definition}\ndef f(seed: Tensor = 0) -> Tensor: return {expression}"
    function = run_notebook_cell(code)["f"]
    digest = Fingerprint(function).digest
    assert pickle.loads(serialize_plugin(function, {})[0])() == function() == 3
    assert Fingerprint(function).digest == digest
    assert Fingerprint(run_notebook_cell(f"\n# A comment.\n{code}")["f"]).digest == digest
    assert Fingerprint(run_notebook_cell(code.replace("3", "4"))["f"]).digest != digest


def test_planning_keeps_notebook_classes_bound_to_notebook_globals():
    notebook = run_notebook_cell("""
        SIZE = 1
        class Model:
            def get_size(self): return SIZE
        @plugin.trainer
        def f(seed): return {"success": True, "size": Model().get_size()}
    """)
    (first,) = plan_study({"trainers": "f"}, {}).study.cells
    notebook["SIZE"] = 2
    assert notebook["f"](0)["size"] == 2
    assert plan_study({"trainers": "f"}, {}).study.cells[0].key != first.key
