"""Prepare a rule's function for Numba, and locate the source line of a compilation error."""

import re
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numba
from numba import types
from numba.extending import register_jitable

from lrtrain.core.bytecode import get_instructions, get_used_variables
from lrtrain.core.errors import InputError
from lrtrain.core.fingerprint import is_local_function, is_local_module, unwrap_function
from lrtrain.core.rules import Rule, Weight
from lrtrain.engine.compiler.compilation import JIT_OPTIONS
from lrtrain.engine.compiler.rule_constants import convert_constant

_HINT = "A rule may use numbers, tuples, `math` and plain functions of them"
_COPIES = SimpleNamespace()


def make_compilable(rule: Rule, name: str) -> Any:
    """Return a copy of the function of `rule` for Numba. `name` must be unique to its code.

    Raise InputError if the function raises, asserts or reads an undefined name.
    """
    copy, identifier = _copy_function(rule.propose, {}), name.replace("-", "_")
    # Numba's cache key pickles the function, which is stable across processes if it is by name.
    copy.__qualname__ = f"_COPIES.{identifier}"
    setattr(_COPIES, identifier, copy)
    return copy


def _copy_function(function: Any, copies: dict[Any, Any]) -> Any:
    """Copy `function` and its callees, and record each in `copies` under its original.

    Numba freezes the globals of a function that it has compiled, and its cache imports the
    function's module. The copy is new to Numba, and has a module that any process can import.
    """
    if function in copies:
        return copies[function]
    code, namespace = function.__code__, {"__name__": __name__}
    cells = tuple(CellType() for _ in code.co_freevars)
    copy = copies[function] = FunctionType(code, namespace, None, function.__defaults__, cells)
    _check_bytecode(function)

    def copy_value(value: Any, parents: tuple[ModuleType, ...] = ()) -> Any:
        value = unwrap_function(value)
        has_rules = isinstance(value, ModuleType) and value.__name__ in ("lrtrain", Rule.__module__)
        if (has_rules or is_local_module(value)) and value not in parents:
            module = ModuleType(value.__name__)
            for name, attribute in get_used_variables(function, vars(value)).items():
                setattr(module, name, copy_value(attribute, (*parents, value)))
            return module
        is_built_in = isinstance(value, FunctionType) and value.__module__ == Rule.__module__
        is_function = is_built_in or is_local_function(value)
        return _copy_function(value, copies) if is_function else convert_constant(value)

    for name, value in get_used_variables(function, function.__globals__).items():
        namespace[name] = copy_value(value)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = copy_value(original.cell_contents)
    register_jitable(forceinline=True, **JIT_OPTIONS)(copy)
    return copy


def _check_bytecode(function: Any) -> None:
    """Raise InputError for the errors that Numba would accept, or report without a line number."""
    defined_names = function.__globals__.keys() | function.__builtins__.keys()
    for instruction in get_instructions(code := function.__code__):
        location = code.co_filename, instruction.positions and instruction.positions.lineno
        if instruction.opname == "RAISE_VARARGS":  # compiled code would print it and continue
            _raise_compile_error(*location, "it cannot raise or assert")
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval not in defined_names:
            _raise_compile_error(*location, f"name {instruction.argval!r} is not defined")


def raise_rule_error(rule: Rule, error: Exception) -> NoReturn:
    """Raise an InputError with the file and line of the `error` from compiling `rule`.

    The rule is recompiled in isolation, so that Numba's message concerns only the user's code.
    """
    copies: dict[Any, Any] = {}
    propose, code = _copy_function(rule.propose, copies), rule.propose.__code__
    weight = numba.typeof(Weight(0.0, 0.0, 0.0, 0.0, 0, False, False))
    state = types.Tuple([types.float64] * len(rule.state))
    try:
        signature = weight, state, *[types.float64] * len(rule.parameters)
        result = numba.njit(signature, **JIT_OPTIONS)(propose).nopython_signatures[0].return_type
    except Exception as cause:
        files = "|".join({re.escape(function.__code__.co_filename) for function in copies})
        location = re.search(rf"({files}) \((\d+)\)", str(cause))
        file, line = location.groups() if location else (code.co_filename, code.co_firstlineno)
        _raise_compile_error(file, line, f"{_extract_reason(cause)}. {_HINT}")
    returns = (s.positions for s in get_instructions(code) if s.opname == "RETURN_VALUE")
    line = max((span.lineno or 0 for span in returns if span), default=code.co_firstlineno)
    if not _is_step_and_state(result, len(rule.state)):
        expected = f"the step and a tuple of {len(rule.state)} like its declared state"
        _raise_compile_error(code.co_filename, line, f"it must return {expected}; found {result}")
    _raise_compile_error(code.co_filename, code.co_firstlineno, _extract_reason(error))


def _is_step_and_state(result: Any, state_count: int) -> bool:
    if not (isinstance(result, types.BaseTuple) and len(result) == 2):
        return False
    step, state = result
    is_sized = isinstance(state, types.BaseTuple) and len(state) == state_count
    return is_sized and all(isinstance(x, types.Number | types.Boolean) for x in (step, *state))


def _extract_reason(error: Exception) -> str:
    """Return the innermost of the messages that Numba nests in `error`."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    innermost = re.split(r"Failed in nopython mode pipeline.*\n", text)[-1]
    if match := re.search(r"wrong tuple length for state.*expected (\d+), got (\d+)", innermost):
        return f"it unpacks {match[1]} of state, and @plugin.rule(state=...) declares {match[2]}"
    if match := re.search(r"Unknown attribute '(\w+)' of type Weight", innermost):
        return f"a weight has no {match[1]}, but {', '.join(Weight._fields)}"
    lines = [line.strip() for line in innermost.strip().splitlines()]
    signatures = [line.removeprefix(">>> ") for line in lines if line.startswith(">>> ")]
    return (f"there is no {signatures[0]}" if signatures else lines[0]).rstrip(".")


def _raise_compile_error(file: str, line: object, reason: str) -> NoReturn:
    raise InputError(f"{file}, line {line}: the rule cannot be compiled: {reason}") from None
