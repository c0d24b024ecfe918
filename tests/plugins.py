"""Helpers for tests that declare plug-ins."""

from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import pytest

import lrtrain

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def isolate_registries():
    """Restore the trainer and problem registries after each test."""
    with patch.dict(lrtrain.TRAINERS), patch.dict(lrtrain.PROBLEMS):
        yield


def write_module(name, code):
    """Write `code` to the file `name`, after an import of `plugin` on line 1."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("from lrtrain import plugin" + dedent(code))


def run_notebook_cell(code, namespace=None, name="<cell>"):
    """Run `code` as a notebook cell, after an import of `plugin` on line 1. Return `namespace`."""
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    exec(compile("from lrtrain import plugin" + dedent(code), name, "exec"), namespace)
    return namespace
