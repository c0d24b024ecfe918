"""Labelling different data sets that have the same name, such as one file with two targets."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeps.analysis.design import group_by
from sweeps.core.messages import escape_unprintable
from sweeps.experiments.network.data.data_problems import DataProblem
from sweeps.study.entries import COLUMN_LISTS, MAX_LABEL_LENGTH, READING_KEYS, ProblemEntry


def label_colliding_problems(problems: list[ProblemEntry]) -> list[ProblemEntry]:
    """Return `problems`, with labels such as `runs.csv target=yield` where names collide."""
    labels: dict[ProblemEntry, str] = {}
    on_data = (entry for entry in problems if "data" in entry.reference)
    for title, colliding in group_by(on_data, lambda e: e.label or e.subject.name).items():
        if all(entry.reference == colliding[0].reference for entry in colliding):
            continue
        # Two references to the same data are one problem, whose cells are ranked together.
        groups = list(group_by(colliding, _get_digest).values())
        references = [entries[0].reference for entries in groups]
        for entries, reference in zip(groups, references, strict=True):
            path, words = (
                _format_path(reference, references),
                _format_options(reference, references),
            )
            prefix = [title, path] if entries[0].label else [path or title]
            label = escape_unprintable(" ".join(filter(None, [*prefix, *words])))[:MAX_LABEL_LENGTH]
            if label != title:
                labels |= dict.fromkeys(entries, label)
    return [replace(entry, label=labels.get(entry, entry.label)) for entry in problems]


def _get_digest(entry: ProblemEntry) -> str:
    assert isinstance(entry.subject, DataProblem)
    return entry.subject.load_dataset({}).data_digest


def _format_path(reference: dict[str, Any], references: list[dict[str, Any]]) -> str:
    """Return it from the files' common directory, or nothing for a frame or a single file."""
    files = {other["data"] for other in references if other["data"]}
    if not reference["data"] or len(files) == 1:
        return ""
    return Path(os.path.relpath(reference["data"], os.path.commonpath(files))).as_posix()


def _format_options(reference: dict[str, Any], references: list[dict[str, Any]]) -> list[str]:
    """Return those that differ, without commas, which `--where` would read as alternatives."""
    return [
        f"{key}={'+'.join(reference[key]) if key in COLUMN_LISTS else reference[key]}"
        for key in READING_KEYS
        if reference.get(key) and any(other.get(key) != reference[key] for other in references)
    ]
