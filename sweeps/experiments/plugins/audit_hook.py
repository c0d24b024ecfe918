"""Report the file operations of a Python trainer to a `Recorder`, through an audit hook."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from sweeps.core.tracebacks import is_user_file
from sweeps.experiments.plugins.inputs import InputKind, find_files
from sweeps.experiments.plugins.recording import Recorder

_CONTENT_READERS = ("read_", "scan_", "getsize", "getmtime")
"""Prefixes of the library functions whose `os.stat` implies a read, often in native code."""
_INFRASTRUCTURE = (
    *("importlib._bootstrap", "importlib.metadata", "zipimport", "linecache", "inspect", "glob"),
    *("lrtrain.engine", "sweeps.experiments.plugins", "numba.core", "ray", "threadpoolctl"),
    "importlib._bootstrap_external",
)
"""The modules and packages that read files for their own purposes, the recorder included."""
_CALLERS = ("lrtrain.plugin.python_trainer", "sweeps.experiments.black_box.function_signature")
"""The modules that call user code, which may be installed like a library."""
_FILE_EVENTS = {
    *("open", "ctypes.dlopen", "sqlite3.connect", "os.stat", "os.listdir", "os.scandir"),
    *("glob.glob/2", "pathlib.Path.glob", "os.mkdir", "os.remove", "shutil.rmtree", "os.rename"),
    "open natively",
}
"""The events that `_record_event` handles."""

_active_recorder: Recorder | None = None


@contextmanager
def record_accesses(recorder: Recorder) -> Iterator[None]:
    """Report the file operations of all threads to `recorder` until the block ends."""
    global _active_recorder
    originals = os.stat, os.path.expanduser
    start_recording(recorder)
    try:
        yield
    finally:
        _active_recorder, (os.stat, os.path.expanduser) = None, originals
        recorder.finish_recording()


def start_recording(recorder: Recorder) -> None:
    """Report the file operations of all threads to `recorder` until the process ends."""
    global _active_recorder
    _active_recorder, (os.stat, os.path.expanduser) = recorder, _install_hooks()


def get_recorder() -> Recorder | None:
    """Return the active recorder, or None."""
    return _active_recorder


@cache
def _install_hooks() -> Any:
    """Add the audit hook, which cannot be removed, and return new `stat` and `expanduser`.

    `os.stat` raises no audit event, and `Path.exists` and `os.path.exists` rely on it. PyArrow
    opens files in native code, but first passes each path to `os.path.expanduser`.
    """
    original_stat, original_expanduser = os.stat, os.path.expanduser

    @wraps(original_stat)
    def stat(path: Any, **options: Any) -> os.stat_result:
        if options.get("dir_fd") is None:
            _handle_event("os.stat", (path,), depth=1)
        return original_stat(path, **options)

    @wraps(original_expanduser)
    def expanduser(path: Any) -> Any:
        path = original_expanduser(path)
        if _get_module_name(sys._getframe(1)) == "pyarrow.util":
            _handle_event("open natively", (path,), depth=1)
        return path

    sys.addaudithook(_handle_event)
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        functions.add(stat)
    return stat, expanduser


def _handle_event(event: str, arguments: tuple[Any, ...], depth: int = 0) -> None:
    """Record an event unless infrastructure caused it. `depth` is the number of wrapper frames."""
    if event not in _FILE_EVENTS or (recorder := _active_recorder) is None:
        return
    frame = sys._getframe(depth).f_back
    if event == "glob.glob/2":
        frame = _skip_frames(frame, "glob")
    elif event == "open" and _get_module_name(frame).startswith("importlib._boot"):
        event, frame = "open module", _skip_frames(frame, "importlib")
        if not (frame and is_user_file(frame.f_code.co_filename)):
            return
    elif event == "os.stat":
        arguments = (*arguments, [caller.f_code.co_name for caller in _get_library_frames(frame)])
    if not any(_is_infrastructure(_get_module_name(f)) for f in _get_library_frames(frame)):
        with suppress(OSError, ValueError):  # the audited call raises these itself
            _record_event(recorder, event, *arguments)


def _get_module_name(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""


def _skip_frames(frame: FrameType | None, package: str) -> FrameType | None:
    while frame and _get_module_name(frame).partition(".")[0] == package:
        frame = frame.f_back
    return frame


def _get_library_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers, up to the nearest frame of user code."""
    while frame and not is_user_file(frame.f_code.co_filename):
        if _get_module_name(frame) in _CALLERS:
            return
        yield frame
        frame = frame.f_back


@cache
def _is_infrastructure(module_name: str) -> bool:
    return any(f"{module_name}.".startswith(f"{name}.") for name in _INFRASTRUCTURE)


def _record_event(recorder: Recorder, event: str, path: Any, *arguments: Any) -> None:
    match event, arguments:
        case "open", [_, flags]:
            is_overwritten = bool(flags & (os.O_TRUNC | os.O_EXCL))
            if not (is_overwritten or flags & os.O_WRONLY):
                recorder.add_read(InputKind.FILE, path)
            if flags & (os.O_WRONLY | os.O_RDWR):
                recorder.add_write(path, is_overwritten)
        case "open module", _ if str(path).endswith((".py", ".pyc")):
            is_cached = str(path).endswith(".pyc")
            recorder.add_read(InputKind.MODULE, source_from_cache(path) if is_cached else path)
        case "open natively", _:
            recorder.add_native_access(path)
        case "ctypes.dlopen", _:
            recorder.add_read(InputKind.FILE, path)
        case "sqlite3.connect", _:
            file = unquote(urlsplit(path).path) if str(path).startswith("file:") else path
            _record_event(recorder, "open", file, None, os.O_RDWR)
        case "os.stat", [caller_names]:
            _record_stat(recorder, path, caller_names)
        case "os.listdir" | "os.scandir" | "pathlib.Path.glob", _:  # `rglob` calls `glob`
            _record_listing(recorder, path, *arguments)
        case "glob.glob/2", [_, root_directory, _]:
            _record_listing(recorder, root_directory, pattern=path)
        case "os.mkdir" | "os.remove" | "shutil.rmtree", _:
            recorder.add_write(path)
        case "os.rename", [destination, *_]:
            recorder.add_write(path)
            recorder.add_write(destination, is_overwritten=True)


def _record_listing(recorder: Recorder, directory: Any, pattern: Any = "*") -> None:
    if not isinstance(directory, int):
        prefix = glob.escape(os.fsdecode(directory or "."))
        recorder.add_read(InputKind.LISTING, Path(prefix, os.fsdecode(pattern)))


def _record_stat(recorder: Recorder, path: Any, caller_names: list[str]) -> None:
    recorder.add_read(InputKind.PATH, path)
    is_read = any(name.startswith(_CONTENT_READERS) for name in caller_names)
    if is_read and isinstance(path, str | os.PathLike):
        recorder.add_read(InputKind.FILE, path)
        if {"read_parquet", "scan_parquet"} & set(caller_names):  # a data set may be a directory
            _record_listing(recorder, path, "**")
            for file in find_files([glob.escape(os.fspath(path))]):
                recorder.add_read(InputKind.FILE, file)
