"""The location of the MLflow store, and the environment of the processes that access it."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_cache_path

from sweeps.store.schemas import RESULTS_DIRECTORY

LOCAL_DATABASE = RESULTS_DIRECTORY / "mlflow.db"
LOCAL_ARTIFACTS = RESULTS_DIRECTORY / "mlartifacts"
PYTHON_MODULE_COMMAND = (sys.executable, "-P", "-m")  # -P: a user's mlflow.py is not imported

_USER_TIMEOUT_SECONDS, _LOCAL_TIMEOUT_SECONDS = 14, 600
_CREDENTIALS = re.compile(r"(?<=://)[^/:\s]*:\S*@|(?<=://)[^/\s]*@|(?i:(?<=password=)[^&\s]+)")


def get_user_uri() -> str | None:
    """Return the tracking URI that the user configured, or None to use the local store."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    # `mlflow.set_experiment()` without a URI sets the id of an experiment in this default store.
    database = Path("mlflow.db")
    has_experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") and database.exists()
    return format_sqlite_uri(database) if has_experiment else None


def has_user_experiment() -> bool:
    """Return whether the user chose the experiment, whose description and view are then theirs."""
    return any(map(os.environ.get, ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")))


def get_tracking_uri() -> str:
    """Return the user's tracking URI, or else that of the local store."""
    return get_user_uri() or format_sqlite_uri(LOCAL_DATABASE)


def format_sqlite_uri(path: Path) -> str:
    """Return the absolute URI of the SQLite database at `path`."""
    return f"sqlite:///{quote(str(path.absolute()))}"


def get_cache_root() -> Path:
    """Return the directory of lrtrain's caches."""
    return Path(os.environ.get("LRTRAIN_CACHE_DIR") or user_cache_path("lrtrain"))


def get_timeout_seconds() -> int:
    """Return how long a finished study waits for its runs to reach MLflow."""
    return _USER_TIMEOUT_SECONDS if get_user_uri() else _LOCAL_TIMEOUT_SECONDS


def read_write_time(path: Path) -> int:
    """Return when `path` was last modified, in nanoseconds, or 0 if it cannot be read."""
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def redact_credentials(text: str) -> str:
    """Return `text` without the credentials of any URI in it."""
    credentials, at, _ = (get_user_uri() or "").split("://")[-1].rpartition("@")
    return _CREDENTIALS.sub("", text.replace(credentials + at, "") if at else text)


def build_mlflow_environment() -> dict[str, str]:
    """Return variables that make MLflow contact only the tracking server, with short timeouts."""
    defaults = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
    if cache := os.environ.get("LRTRAIN_CACHE_DIR"):  # so the home directory is not written to
        defaults["MPLCONFIGDIR"] = str(Path(cache, "matplotlib"))
    return {
        **defaults,
        **os.environ,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
