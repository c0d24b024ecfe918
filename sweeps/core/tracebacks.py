"""Report a plug-in's exceptions at the line of user code that raised them."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path

from lrtrain.core import errors
from lrtrain.core.errors import InputError
from lrtrain.core.fingerprint import is_local_source
from sweeps.core.messages import escape_unprintable

_PACKAGE_DIRECTORIES = Path(errors.__file__).parents[1], Path(__file__).parents[1]
"""On a cluster, Ray unpacks the two packages under different parents."""


@contextmanager
def convert_plugin_errors() -> Iterator[None]:
    """Convert an exception in plug-in code to an `InputError` that names the user's line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        locations = [(f.filename, f.lineno) for f in frames if is_user_file(f.filename)]
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError):
            locations.append((str(error.filename), error.lineno))
            reason = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            reason += '; put code that exits or requires arguments under if __name__ == "__main__"'
        elif isinstance(error, ModuleNotFoundError):
            reason += "; install it, or correct the import"
        prefix = "{}, line {}: ".format(*locations[-1]) if locations else ""
        raise InputError(escape_unprintable(f"{prefix}{reason}")) from error


def format_traceback(error: BaseException) -> str:
    """Return the traceback of `error`, starting at the first frame of user code, if any."""
    summary = traceback.TracebackException.from_exception(error)
    if isinstance(error, InputError) or any(is_user_file(f.filename) for f in summary.stack):
        summary.stack[:] = dropwhile(lambda frame: not is_user_file(frame.filename), summary.stack)
    return "".join(summary.format())


@lru_cache(maxsize=4096)
def is_user_file(file: str) -> bool:
    """Return whether `file` is outside the standard library, site-packages and our packages."""
    is_internal = any(map(Path(file).is_relative_to, _PACKAGE_DIRECTORIES))
    return is_local_source("", file) and not (is_internal or file.startswith("<frozen"))
