"""The names and schemas of the store's files, which docs/results.md documents."""

from pathlib import Path

import pyarrow as pa

RESULTS_DIRECTORY = Path("results")
"""The default parent of results directories, and the directory of the local MLflow store."""
FORMAT_NAME = "lrtrain-sweeps"
FORMAT_VERSION = 2
READABLE_VERSIONS = range(1, FORMAT_VERSION + 1)
"""Each format only adds to the one before, so an older store is extended in place."""
MANIFEST = "study.json"
BEST_STUDY = "best.yaml"
JOURNAL = "optuna.log"
OUTPUTS = "outputs"
REPORT = "report.html"
FOOTER_KEY = b"sweeps"
CURVE_REPLICAS = 256
"""The number of a cell's first replicas that record learning curves."""

SCHEMAS = {
    "cells": pa.schema(
        [
            ("cell", pa.string()),
            ("problem", pa.string()),
            ("data", pa.string()),
            ("trainer", pa.string()),
            ("settings", pa.string()),
            ("stream", pa.int32()),
            ("numerics", pa.int32()),
        ]
    ),
    "replicas": pa.schema(
        [
            ("cell", pa.string()),
            ("replica", pa.int64()),
            ("outcome", pa.string()),
            ("success", pa.bool_()),
            ("epochs", pa.int64()),
            ("grad_evals", pa.int64()),
            ("error_evals", pa.int64()),
            ("error", pa.float64()),
            ("seconds", pa.float64()),
            ("metrics", pa.map_(pa.string(), pa.float64())),
        ]
    ),
    "curves": pa.schema(
        [
            ("cell", pa.string()),
            ("replica", pa.int64()),
            ("series", pa.string()),
            ("cost", pa.list_(pa.int64())),
            ("value", pa.list_(pa.float64())),
        ]
    ),
}
