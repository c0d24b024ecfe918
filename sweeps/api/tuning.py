"""`tune`: the study of one function, in one call."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lrtrain.core.errors import InputError
from sweeps.api.entry_points import run
from sweeps.api.results import Results
from sweeps.study.black_box_layers import STUDY_KEYS
from sweeps.study.key_hints import describe_unknown_key
from sweeps.study.search_options import SEARCH_OPTIONS


def tune(
    function: Callable[..., Any] | str,
    parameters: Mapping[str, Any],
    maximize: str | Sequence[str] | None = None,
    minimize: str | Sequence[str] | None = None,
    **options: Any,
) -> Results:
    """Search the parameters of `function`, and confirm the winner on fresh seeds.

    Calling it again continues the study, and computes only the runs that are not yet stored.

    Args:
        function: Any callable, or "FILE.py:NAME". It receives the parameters as keywords, and
            returns a dict of metrics or a number, which is the metric "value".
        parameters: By name: `{"low": ..., "high": ...}` or `{"choices": [...]}` to search; a list,
            tuple, range or array to run every element; `{"value": ...}` or any other value to fix.
        maximize: The metric or metrics to maximise.
        minimize: The metric or metrics to minimise. Several in all give a Pareto front.
        **options: The options of a study's `search` block, such as `trials` and `timeout`; the
            arguments of `run`, such as `out` and `workers`; and the other keys of a study, such as
            `replicas`, `constraints` and `name`, which defaults to the name of `function`. The
            replicas of a trial are `search={"replicas": ...}`.

    Returns:
        The results, whose `best_params` are the winner's parameters.

    Raises:
        InputError: An argument is invalid. Nothing was computed.
        Fault: Some runs could not be computed. The others are stored.

    Example:
        >>> space = {"lr": {"low": 1e-5, "high": 1.0, "log": True}, "epochs": 30}
        >>> sweeps.tune(fit, space, maximize="accuracy", trials=50).best_params  # doctest: +SKIP
    """
    study: dict[str, Any] = {"name": _get_study_name(function), "function": function}
    study |= {"parameters": parameters, "maximize": maximize, "minimize": minimize}
    run_keys = list(inspect.signature(run).parameters)[1:]
    search, run_options = {}, {}
    for key, value in options.items():
        if key in STUDY_KEYS:
            study[key] = value
        elif key in run_keys:
            run_options[key] = value
        elif key in SEARCH_OPTIONS:
            search[key] = value
        else:
            message = describe_unknown_key("option", key, [*SEARCH_OPTIONS, *run_keys, *STUDY_KEYS])
            raise InputError(_use_keyword_syntax(message), key)
    if search:
        if not isinstance(block := study.get("search") or {}, Mapping):
            raise InputError(f"search must be a dict of options; found {block!r}", "search")
        study["search"] = {**block, **search}
    return run({key: value for key, value in study.items() if value is not None}, **run_options)


def _get_study_name(function: Any) -> str:
    if isinstance(function, str):
        name = function.rpartition(":")[2]
    else:
        function = getattr(function, "func", function)  # a `functools.partial`
        name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"\W+", "-", name).strip("-")[:100] or "unnamed"


def _use_keyword_syntax(message: str) -> str:
    """Rewrite the keys of a study file in `message` as keyword arguments."""
    message = re.sub(r"search: \{(\w+): ([^;]*)\}", r"\1=\2", message)
    return message.replace("mize: METRIC", 'mize="METRIC"').replace("=true", "=True")
