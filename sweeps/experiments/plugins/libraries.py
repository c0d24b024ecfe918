"""Identify the installed libraries behind the modules that a Python trainer imports."""

import glob
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from lrtrain.core.fingerprint import FIRST_PARTY_PACKAGES, is_installed_path
from sweeps.core.faults import Fault
from sweeps.experiments.plugins.inputs import Access, InputKind, find_files

_index_distributions = cache(metadata.packages_distributions)
_loaded_libraries: dict[str, tuple[int, frozenset[Access]]] = {}
"""The file change time and the inputs of each top-level module that this process imported."""


def describe_libraries(
    module_names: Iterable[str], probed_names: Iterable[str], frozen_names: Collection[str]
) -> set[Access]:
    """Return the inputs that identify the libraries which provide `module_names`.

    `probed_names` count only if they are installed: libraries try to import many optional modules.
    The modules in `frozen_names` are copied and their imports are scanned, so their requirements
    do not count. Raise `Fault` if a library was replaced after this process imported it.
    """
    accesses: set[Access] = set()
    names = {name.partition(".")[0] for name in module_names}
    names |= {name for name in probed_names if InputKind.IMPORT.compute_value(name)}
    for name in names - sys.stdlib_module_names - set(FIRST_PARTY_PACKAGES):
        if name in frozen_names:
            accesses |= _describe_versions(name, includes_requirements=False)
        elif name.isidentifier() and not name.startswith("__"):
            accesses |= _describe_library(name)
    return accesses


def _describe_library(name: str) -> frozenset[Access]:
    availability = Access(InputKind.IMPORT, name, InputKind.IMPORT.compute_value(name))
    if not (spec := availability.value and find_spec(name)):
        return frozenset([availability])
    change_time = Path(spec.origin).stat().st_ctime_ns if spec.origin and spec.has_location else 0
    if name in _loaded_libraries:
        loaded_change_time, accesses = _loaded_libraries[name]
        if loaded_change_time != change_time:
            raise Fault(
                f"the library {name} was reinstalled after this worker imported it; run the study "
                "again, in a new Ray session if you called ray.init"
            )
        return accesses
    accesses = _describe_versions(name, includes_requirements=True) | {availability}
    if name not in _index_distributions():  # no installer lists its files
        locations = spec.submodule_search_locations or [spec.origin or ""]
        files = find_files(glob.escape(path) for path in locations if path)
        # The user's Python files are recorded as modules, so their comments do not count.
        files = [f for f in files if is_installed_path(f) or f.endswith(tuple(EXTENSION_SUFFIXES))]
        accesses |= {Access(InputKind.FILE, f, InputKind.FILE.compute_value(f)) for f in files}
    if name in sys.modules:
        _loaded_libraries[name] = change_time, accesses
    return accesses


def _describe_versions(module_name: str, includes_requirements: bool) -> frozenset[Access]:
    versions: dict[str, str | None] = {}
    pending = list(_index_distributions().get(module_name, [module_name]))
    while pending:
        name = re.sub(r"[-_.]+", "-", str(pending.pop())).lower()
        if name in versions or name in FIRST_PARTY_PACKAGES:
            continue
        versions[name] = InputKind.DISTRIBUTION.compute_value(name)
        if includes_requirements:
            with suppress(metadata.PackageNotFoundError):
                required = (r for r in metadata.requires(name) or () if "extra ==" not in r)
                pending += (re.split(r"[^\w.-]", requirement)[0] for requirement in required)
    return frozenset(Access(InputKind.DISTRIBUTION, n, v) for n, v in versions.items() if v)
