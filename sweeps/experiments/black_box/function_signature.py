"""Passing a study's parameters to a plain function, according to its signature."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any, NoReturn, Self

from lrtrain.core.annotations import get_signature
from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.plugin.signatures import Function
from sweeps.core.arguments import iterate_dotted_items, nest_arguments

_PROVIDED_NAMES = ("seed", "problem", "report", "output_directory")
"""The arguments that a function receives if it names them. `**kwargs` does not name them."""
_CONFIG = "config"


@dataclass(frozen=True)
class FunctionSignature:
    """The arguments of a function. It holds no object of the user's, such as a default value."""

    title: str
    """The function's name, file and line, for error messages."""
    names: list[str]
    required_names: list[str]
    positional_names: list[str]
    """Those that are positional-only."""
    has_keywords: bool
    """Whether it takes `**kwargs`."""
    has_config: bool
    """Whether it has an argument `config` whose default, if any, is None or a mapping."""
    has_default_config: bool

    @classmethod
    def from_function(cls, function: Function, name: str) -> Self:
        """Return the signature of the callable `function`, which error messages call `name`."""
        inner = unwrap_callable(function)
        code = getattr(inner, "__code__", None) or getattr(inner.__call__, "__code__", None)
        parameters = _read_parameters(function)
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        required_names = [p.name for p in named.values() if p.default is p.empty]
        config = named[_CONFIG].default if _CONFIG in named else NotImplemented
        return cls(
            title=f"{name} ({code.co_filename}, line {code.co_firstlineno})" if code else name,
            names=list(named),
            # A decorator that forwards its arguments may supply any of them itself.
            required_names=[] if _is_forwarding_wrapper(function) else required_names,
            positional_names=[p.name for p in parameters if p.kind is p.POSITIONAL_ONLY],
            has_keywords=any(p.kind is p.VAR_KEYWORD for p in parameters),
            has_config=config is Parameter.empty or isinstance(config, Mapping | None),
            has_default_config=isinstance(config, Mapping),
        )

    def get_defaults(self, function: Function) -> dict[str, Any]:
        """Return the defaults of `function`, with the entries of mappings under dotted names."""
        defaults = _read_defaults(function)
        config = defaults[_CONFIG] if self.has_default_config else {}
        return dict(iterate_dotted_items({**config, **defaults}))

    def check_parameters(self, names: list[str], conditional_names: list[str]) -> None:
        """Raise InputError unless the function takes `names`, and can do without those among them
        that are `conditional_names`.
        """
        roots = {name: name.partition(".")[0] for name in names}
        takes_config = self._takes_config(roots.values())
        passed = {root for name, root in roots.items() if name not in conditional_names}
        passed.update(_PROVIDED_NAMES, [_CONFIG] * takes_config)
        if self.required_names == ["trial"] and "trial" not in passed:
            self._raise_error("replace the argument trial by one argument for each parameter")
        for name, root in roots.items():
            if not (root in self.names or takes_config or self.has_keywords):
                choices = [choice for choice in self.names if choice not in _PROVIDED_NAMES]
                reason = format_unknown_name("parameter", root, choices)
                self._raise_error(reason if choices else f"add an argument {root}", name)
        for root in (name for name in self.required_names if name not in passed):
            if name := next((name for name in names if roots[name] == root), ""):
                reason = f"{root} is required, but {name} has a condition; give {root} a default"
                self._raise_error(reason, name)
            self._raise_error(f"{root} is required; add it to parameters, or give it a default")

    def check_problem(self, problem: object) -> None:
        """Raise InputError unless the function takes `problem`, which is None if there is none."""
        if problem is not None and "problem" not in self.names:
            self._raise_error("add an argument problem, or remove the study's problem", "problem")
        if problem is None and "problem" in self.required_names:
            self._raise_error("problem is required; add the key problem to the study")

    def call_function(
        self, function: Function, arguments: dict[str, Any], provided: dict[str, Any]
    ) -> object:
        """Call `function` with the dotted `arguments`, and the `provided` values that it names."""
        keywords = nest_arguments(arguments)
        if self._takes_config(keywords):
            default = _read_defaults(function)[_CONFIG] if self.has_default_config else {}
            config = nest_arguments({**default, **arguments})
            keywords = {n: v for n, v in keywords.items() if n in self.names} | {_CONFIG: config}
        keywords = {n: v for n, v in provided.items() if n in self.names} | keywords
        positional = [
            keywords.pop(name) if name in keywords else _read_defaults(function)[name]
            for name in self.positional_names
        ]
        returned = function(*positional, **keywords)
        if inspect.iscoroutine(returned):
            import asyncio

            return asyncio.run(returned)
        return returned

    def _takes_config(self, parameter_names: Collection[str]) -> bool:
        return self.has_config and _CONFIG not in parameter_names

    def _raise_error(self, reason: str, setting: str = "function") -> NoReturn:
        raise InputError(f"{self.title}: {reason}", setting)


def unwrap_callable(function: Any) -> Any:
    """Return the callable inside any decorators and `functools.partial` objects of `function`."""
    function = inspect.unwrap(function)
    return unwrap_callable(function.func) if isinstance(function, partial) else function


def _is_forwarding_wrapper(function: Function) -> bool:
    if not (inspect.isfunction(function) and hasattr(function, "__wrapped__")):
        return False
    return bool(function.__code__.co_flags & inspect.CO_VARKEYWORDS)


def _read_parameters(function: Function) -> list[Parameter]:
    """Prefer a wrapper's own signature to that of the wrapped function, if it has a fixed one."""
    is_fixed = inspect.isfunction(function) and not _is_forwarding_wrapper(function)
    is_wrapper = hasattr(function, "__wrapped__") and (is_fixed or isinstance(function, partial))
    try:
        return list(get_signature(function, follow_wrapped=not is_wrapper).parameters.values())
    except (ValueError, TypeError):  # a compiled function may have no signature
        return [Parameter("keywords", Parameter.VAR_KEYWORD)]


def _read_defaults(function: Function) -> dict[str, Any]:
    return {p.name: p.default for p in _read_parameters(function) if p.default is not p.empty}
