"""The decorators that declare and register rules, trainers and problems."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from lrtrain.core.errors import InputError
from lrtrain.core.fingerprint import trainer_packages
from lrtrain.core.parameters import POSITIVE, Number, Parameter, Value, index_by_name
from lrtrain.core.problem import SETTINGS, Problem
from lrtrain.core.rules import Rule
from lrtrain.plugin.python_trainer import PythonTrainer
from lrtrain.plugin.signatures import Function, Signature, map_to_arguments
from lrtrain.problems.benchmark_problems import PROBLEMS, BuiltinProblem
from lrtrain.trainers.local_rate import GLOBAL_PARAMETERS, LocalRate
from lrtrain.trainers.trainer_registry import TRAINERS

_TRAIN_KEYWORDS = (
    *("problem", "trainer", "replicas", "seed", "start", "threads", "first", "stream"),
    *("curves", "path", "keep_weights", "cancellation"),
)
_RESOURCES = (
    Parameter("cpus", 1, POSITIVE, ""),
    Parameter("gpus", 0, Number(0), ""),
    Parameter("time_limit", None, Number(0, 1e8, open_low=True), ""),
)
_is_registering = ContextVar("is_registering", default=True)


@dataclass(frozen=True, repr=False)
class PluginRule(LocalRate):
    @property
    def global_form(self) -> Self:
        """The same rule with a descent safeguard and a line search."""
        return replace(self, is_global=True)

    @property
    def __wrapped__(self) -> Function:
        return self.rule.propose

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.rule.propose(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def compile(self) -> None:
        """Compile the rule now instead of at its first use, or raise `InputError`."""
        from lrtrain.engine.solvers.rule_pass import get_rule_routine

        _ = get_rule_routine(self.rule).address


@dataclass(frozen=True, eq=False, repr=False)
class PluginProblem(BuiltinProblem):
    def __call__(self, **settings: Any) -> Problem:
        return self.resolve(settings)[0]

    def __repr__(self) -> str:
        return f"<problem {self.name}>"

    def resolve(self, overrides: dict[str, Any]) -> tuple[Problem, dict[str, Value]]:
        # Each call gets an empty cache, because the user's code or variables may have changed.
        return self.copy_with_cache().resolve(overrides)

    def copy_with_cache(
        self, decorator: Callable[[Function], Function] = partial
    ) -> BuiltinProblem:
        """Return a copy that builds each data set once, with `decorator` applied to `build`."""
        build = cache(decorator(self.build))
        return BuiltinProblem(self.name, self.help, build, self.data_parameters)


Plugin = PluginRule | PythonTrainer | PluginProblem


def rule(
    function: Function | None = None,
    /,
    *,
    state: tuple[str | float, ...] = (),
    name: str | None = None,
) -> Any:
    """Declare a local-rate rule, and register it as `NAME` and `global-NAME`.

    Args:
        function: `function(weight, state, rate=..., ...)`, which returns `step, new_state`.
        state: The initial value of each state variable: a number, or the name of a parameter.
        name: The registered name. It defaults to the function's name, with hyphens.

    Returns:
        A trainer that can still be called like `function`, or a decorator if that is omitted.

    Raises:
        InputError: The signature, `state` or `name` is invalid.
    """
    if function is None:
        return partial(rule, state=state, name=name)
    signature = Signature(function, name)
    if len(signature.required) != 2 or function.__code__.co_kwonlyargcount:
        signature.raise_input_error("a rule takes weight and state, then parameters with defaults")
    parameters = signature.collect_parameters((*_TRAIN_KEYWORDS, *SETTINGS, *GLOBAL_PARAMETERS))
    if "rate" not in parameters:
        signature.raise_input_error("a rule needs the parameter rate, which its global form uses")
    for key, declared in parameters.items():
        if isinstance(declared.default, str | None):
            signature.raise_input_error(f"rule parameters are numbers or booleans; {key} is not")
    if not isinstance(state, tuple | list) or not all(
        isinstance(item, int | float) or item in list(parameters) for item in state
    ):
        signature.raise_input_error(
            f"state must be a tuple of numbers and parameter names; found {state!r}"
        )
    state = tuple(item.lower() if isinstance(item, str) else item for item in state)
    definition = Rule(signature.name, signature.help, function, tuple(parameters.values()), state)
    plugin = PluginRule(definition, is_global=False)
    _register_plugins(signature, parameters, TRAINERS, plugin, plugin.global_form)
    return plugin


def trainer(
    function: Function | None = None,
    /,
    *,
    cpus: float = 1,
    gpus: float = 0,
    time_limit: float | None = 600.0,
    dependencies: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    name: str | None = None,
) -> Any:
    """Declare and register a trainer that is written in Python.

    Args:
        function: Takes `seed`, `network` or both, then parameters with defaults. It may return a
            dict of `success`, `epochs`, `grad_evals`, `error_evals`, `error`, `weights`, `curve`
            and additional metrics.
        cpus: The number of CPUs that a study reserves for each replica.
        gpus: The number of GPUs, or the fraction of one, that a study reserves for each replica.
        time_limit: The timeout of each replica of a study in seconds, or None for no timeout.
        dependencies: Globs of the files that it reads without Python opening them, relative to
            the file that declares it.
        name: The registered name. It defaults to the function's name, with hyphens.

    Returns:
        A trainer that can still be called like `function`, or a decorator if that is omitted.

    Raises:
        InputError: The signature or an option is invalid.
    """
    options: dict[str, Any] = {"cpus": cpus, "gpus": gpus, "time_limit": time_limit}
    if function is None:
        return partial(trainer, **options, dependencies=dependencies, name=name)
    signature = Signature(function, name)
    required = tuple(signature.required)
    if not set(required) <= {"seed", "network"} or function.__code__.co_posonlyargcount:
        signature.raise_input_error(
            "a trainer takes seed, network or both, then parameters with defaults"
        )
    reserved_names = (*_TRAIN_KEYWORDS, *(SETTINGS if "network" in required else ()))
    parameters = signature.collect_parameters(reserved_names)
    try:
        options = {
            resource.name: resource.validate_value(options[resource.name])
            for resource in _RESOURCES
        }
        options["dependencies"] = validate_dependencies(dependencies)
    except InputError as error:
        signature.raise_input_error(error)
    if any(options[kind] > 1 and options[kind] % 1 for kind in ("cpus", "gpus")):
        signature.raise_input_error(f"above 1, {cpus=} and {gpus=} must be whole numbers")
    plugin = PythonTrainer(
        function, signature.name, signature.help, parameters, required, **options
    )
    _register_plugins(signature, parameters, TRAINERS, plugin)
    return plugin


def problem(
    function: Function | None = None, /, *, name: str | None = None, **settings: Any
) -> Any:
    """Declare and register a problem.

    Args:
        function: Takes parameters with defaults, and returns `x, y` or a `Problem`.
        name: The registered name. It defaults to the function's name, with hyphens.
        **settings: The problem's default settings, such as `hidden` and `goal`.

    Returns:
        A callable from parameters and settings to a `Problem`, or a decorator without `function`.

    Raises:
        InputError: The signature or `name` is invalid.
    """
    if function is None:
        return partial(problem, name=name, **settings)
    signature = Signature(function, name)
    if signature.required or function.__code__.co_posonlyargcount:
        signature.raise_input_error("each parameter of a problem needs a name and a default")
    parameters = signature.collect_parameters((*_TRAIN_KEYWORDS, *SETTINGS))

    def build_problem(**values: Value) -> Problem:
        result = function(**map_to_arguments(parameters, values))
        if isinstance(result, Problem):
            return result.replace(**settings)
        if not isinstance(result, tuple | list) or len(result) != 2:
            signature.raise_input_error(f"a problem returns x, y; found {reprlib.repr(result)}")
        x, y = (np.reshape(array, (-1, 1)) if np.ndim(array) == 1 else array for array in result)
        return Problem(x, y, **settings)

    data_parameters = index_by_name(*parameters.values())
    plugin = PluginProblem(signature.name, signature.help, build_problem, data_parameters)
    _register_plugins(signature, parameters, PROBLEMS, plugin)
    return plugin


def validate_dependencies(value: object) -> tuple[str, ...]:
    """Return `value`, one glob or a collection of globs, as sorted strings, or raise InputError."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    items: Any = value if is_collection else [value]
    patterns = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    if not all(isinstance(glob, str) and glob.strip() and glob.isprintable() for glob in patterns):
        raise InputError(
            "dependencies must be a list of paths or globs, such as ['data/*.h5']; "
            f"found {reprlib.repr(value)}"
        )
    return tuple(sorted(set(patterns)))


@contextmanager
def suspend_registration() -> Iterator[None]:
    """Keep the plug-ins that are declared inside the block out of `TRAINERS` and `PROBLEMS`."""
    token = _is_registering.set(False)
    try:
        yield
    finally:
        _is_registering.reset(token)


def _register_plugins(
    signature: Signature,
    parameters: dict[str, Parameter],
    registry: dict[str, Any],
    *plugins: Plugin,
) -> None:
    """Also replace `parameter(...)` defaults by their values, so the function stays callable."""
    name, function = signature.name, inspect.unwrap(signature.function)
    if name in registry and not isinstance(registry[name], Plugin):
        signature.raise_input_error(f"{name} is the name of a built-in; rename it or pass name=...")
    if any(isinstance(argument.default, Parameter) for argument in signature.arguments.values()):
        defaults = {key: declared.default for key, declared in parameters.items()}
        function.__kwdefaults__ = {key: defaults.pop(key) for key in function.__kwdefaults__ or ()}
        function.__defaults__ = tuple(defaults.values())
    if registry is TRAINERS:
        trainer_packages.add(str(signature.function.__module__).partition(".")[0])
    if _is_registering.get():
        registry.update({plugin.name: plugin for plugin in plugins})
