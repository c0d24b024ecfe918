"""Serving MLflow's UI on loopback."""

import os
import signal
import socket
import subprocess
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Count, Parameter
from sweeps.api.results import Results, load
from sweeps.api.tracking import location
from sweeps.api.tracking.descriptions import EXPERIMENTS_PAGE, format_runs_page
from sweeps.api.tracking.syncing import sync_studies
from sweeps.core.faults import Fault
from sweeps.core.messages import print_message
from sweeps.store.schemas import MANIFEST, RESULTS_DIRECTORY

_HOST = "127.0.0.1"
_DEFAULT_PORT = 5000
_PORT = Parameter("port", None, Count(1, 65535), "")


def ui(*directories: str | os.PathLike[str], port: int | None = None, browser: bool = True) -> None:
    """Sync results, and serve MLflow's UI on this machine until interrupted.

    Args:
        directories: Results directories, or parents of them. The default is `results`.
        port: The port to listen on. The default is 5000, or any free port if that is in use.
        browser: Whether to open the UI in a browser.

    Raises:
        InputError: There is no study to show, or `port` cannot be used.
        Fault: The sync failed, or the server exited.
    """
    _PORT.validate_value(port)
    studies = [results for directory in directories for results in _load_studies(Path(directory))]
    studies = studies or list(_load_subdirectories(RESULTS_DIRECTORY))
    studies.sort(key=lambda results: (results.folder / MANIFEST).stat().st_mtime)
    if not (studies or location.get_user_uri() or location.LOCAL_DATABASE.exists()):
        raise InputError(
            f"there is no study under {RESULTS_DIRECTORY}/; run one, or name its "
            "directory: sweeps ui DIR"
        )
    uri = location.get_tracking_uri()
    is_remote = uri.startswith(("http:", "https:", "databricks"))
    port = None if is_remote else _find_free_port(port)
    page = EXPERIMENTS_PAGE
    if studies:
        print_message("Bringing MLflow up to date...")
        experiment_id, view_key = sync_studies(studies)
        is_default_view = not (is_remote or location.has_user_experiment())  # see ui_defaults.js
        page = format_runs_page(experiment_id, None if is_default_view else view_key)
    elif not location.get_user_uri():
        sync_studies([])  # migrates the store, since the server rejects an old schema
    if port is None:
        address = location.redact_credentials(uri).rstrip("/")
        print_message(f"Your tracking server has the UI: {address}/{page}")
    else:
        _run_server(uri, port, page, browser)


def _load_studies(directory: Path) -> list[Results]:
    nested = [] if (directory / MANIFEST).exists() else list(_load_subdirectories(directory))
    return nested or [load(directory)]


def _load_subdirectories(directory: Path) -> Iterator[Results]:
    for manifest_path in directory.glob(f"*/{MANIFEST}"):
        try:
            yield load(manifest_path.parent)
        except (InputError, Fault) as error:
            print_message(f"Skipping {manifest_path.parent}: {error}")


def _find_free_port(port: int | None) -> int:
    try:
        probe = socket.create_server((_HOST, port or _DEFAULT_PORT))
    except OSError as error:
        if port:
            raise InputError(f"cannot use port {port}: {error.strerror}; choose another") from None
        probe = socket.create_server((_HOST, 0))
    with probe:
        return int(probe.getsockname()[1])


def _run_server(uri: str, port: int, page: str, browser: bool) -> None:
    options = ["--host", _HOST, "--port", str(port), "--workers", "1", "--app-name", "sweeps"]
    options += ["--artifacts-destination", str(location.LOCAL_ARTIFACTS.absolute())]
    print_message("Starting MLflow's UI...")
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [*location.PYTHON_MODULE_COMMAND, "mlflow", "server", *options],
            # The URI may hold a password, and other users can read a command line.
            env=location.build_mlflow_environment() | {"MLFLOW_BACKEND_STORE_URI": uri},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as server,
    ):
        try:
            if _wait_until_healthy(server, port):
                address = f"http://{_HOST}:{port}/{page}"
                print(f"MLflow's UI is at {address} (Ctrl-C stops it)", flush=True)
                if browser:
                    webbrowser.open(address)
                server.wait()
            log.seek(0)
            log_tail = "".join(log.readlines()[-10:])
            raise Fault(location.redact_credentials(f"MLflow's server stopped:\n{log_tail}"))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)  # the server and its worker


def _wait_until_healthy(server: subprocess.Popen[bytes], port: int) -> bool:
    """Return True once `port` passes the health check, or False if `server` exits first."""
    while server.poll() is None:
        # urllib would send the request to any proxy that the environment names.
        connection = HTTPConnection(_HOST, port, timeout=1)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return True
        time.sleep(0.2)
    return False
