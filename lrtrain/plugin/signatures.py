"""Read a plug-in's name, help and parameters from its function's signature and docstring."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NoReturn

from lrtrain.core.annotations import get_signature
from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Boolean, Choice, Count, Domain, Number, Parameter, Value

Function = Callable[..., Any]

_MAX_INTEGER = 10**12
_MAX_STRING_LENGTH = 200
_OPTIONAL_TYPE = re.compile(r"(?:typing\.)?Optional\[(\w+)\]|(?:None \| )?(\w+)(?: \| None)?")


@dataclass(frozen=True)
class _String:
    def parse_value(self, value: Any) -> str:
        if isinstance(value, str) and value.isprintable() and len(value) <= _MAX_STRING_LENGTH:
            return value
        raise ValueError

    def __str__(self) -> str:
        return f"a string of up to {_MAX_STRING_LENGTH} printable characters"


def parameter(
    default: Value,
    help: str = "",
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Sequence[Value] | None = None,
    search: Sequence[Value] | None = None,
) -> Any:
    """Declare the valid values and the search space of a plug-in's parameter.

    Args:
        default: The default value. Its type is the parameter's type. For None, the argument's
            annotation gives the type, as in `depth: int | None`.
        help: A one-line description.
        low: The minimum of a numeric parameter, inclusive.
        high: The maximum of a numeric parameter, inclusive.
        choices: The only valid values. The function receives them as they are spelled here.
        search: The search space for `tune: true`: `(low, high)` for a number, or else choices.

    Returns:
        A declaration to use as the argument's default. The plug-in's decorator validates it.
    """
    domain: Domain = Number(low, high)
    if choices is not None:
        domain = Choice(tuple(choices))
    elif isinstance(default, bool):
        domain = Boolean()
    elif isinstance(default, Integral):
        domain = _create_integer_domain(low, high)
    elif isinstance(default, str):
        domain = _String()
    return Parameter("", default, domain, help, search=None if search is None else tuple(search))


class Signature:
    """The declaration of a plug-in by `function`. Every method may raise `InputError`."""

    def __init__(self, function: Function, name: str | None) -> None:
        if not inspect.isfunction(function):
            raise InputError(f"a plug-in is a function with keyword options; found {function!r}")
        self.function = function
        self.help = (inspect.getdoc(function) or "").partition("\n")[0]
        self.arguments = get_signature(function).parameters
        self.required = [key for key, arg in self.arguments.items() if arg.default is arg.empty]
        self.name = str(name or function.__name__).strip("_").lower().replace("_", "-")
        if not re.fullmatch(r"\w[\w+-]{0,79}", self.name) or self.name.startswith("global-"):
            self.raise_input_error(
                f"{self.name!r} cannot be a plug-in's name; pass a name=... of letters, digits and "
                "hyphens that does not begin with global-"
            )

    def raise_input_error(self, reason: object) -> NoReturn:
        """Raise `InputError` with `reason`, prefixed by the function's file and line."""
        code = self.function.__code__
        raise InputError(f"{code.co_filename}, line {code.co_firstlineno}: {reason}") from None

    def collect_parameters(self, reserved_names: Collection[str]) -> dict[str, Parameter]:
        """Return parameters by argument. Their lowercase names must avoid `reserved_names`."""
        parameters: dict[str, Parameter] = {}
        for key, argument in self.arguments.items():
            if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
                self.raise_input_error(f"replace {argument} by named parameters with defaults")
            if argument.default is argument.empty:
                continue
            name = key.lower()  # as the keys of a study are
            if name in (*reserved_names, *(other.name for other in parameters.values())):
                self.raise_input_error(f"{name} is already a setting; rename the parameter")
            try:
                parameters[key] = _build_parameter(name, argument.default, argument.annotation)
            except InputError as error:
                self.raise_input_error(error)
        return parameters


def _create_integer_domain(low: float, high: float) -> Count:
    return Count(math.ceil(max(low, -_MAX_INTEGER)), math.floor(min(high, _MAX_INTEGER)))


def _select_optional_domain(numbers: Number, annotation: object) -> Domain:
    """Return the domain of a parameter whose default is None, and so does not give its type."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    match = _OPTIONAL_TYPE.fullmatch(text)
    integers = _create_integer_domain(numbers.low, numbers.high)
    domains: dict[str | None, Domain] = {"int": integers, "bool": Boolean(), "str": _String()}
    return domains.get(match and (match[1] or match[2]), numbers)


def _build_parameter(name: str, default: Any, annotation: object) -> Parameter:
    declared = replace(default if isinstance(default, Parameter) else parameter(default), name=name)
    if not isinstance(declared.default, Real | str | None):
        raise InputError(f"the default of {name} must be a number, a string, True, False or None")
    if declared.default is None and isinstance(declared.domain, Number):
        declared = replace(declared, domain=_select_optional_domain(declared.domain, annotation))
    search: Any = declared.search and tuple(map(declared.validate_value, declared.search))
    declared = replace(declared, default=declared.validate_value(declared.default), search=search)
    is_range = search is not None and isinstance(declared.domain, Number | Count)
    if is_range and (len(search) != 2 or None in search or search[0] >= search[1]):
        raise InputError(f"write the search range of {name} as (low, high); found {search}")
    return declared


def map_to_arguments(parameters: dict[str, Parameter], values: dict[str, Any]) -> dict[str, Any]:
    """Return `values`, which are keyed by parameter name, under the keys of `parameters`."""
    return {argument: values[declared.name] for argument, declared in parameters.items()}
