"""Scan a function's bytecode for the names that it reads and the modules that it imports."""

import dis
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_PADDING = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")
_LOCAL_ACCESS = re.compile(r"(LOAD_FAST|STORE_FAST)(?:_BORROW)?")


@lru_cache(maxsize=1024)
def get_instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Return the instructions of `code` and of its nested functions, except for annotations."""
    nested = (
        get_instructions(constant)
        for constant in code.co_consts
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__"
    )
    return tuple(chain(dis.get_instructions(code), *nested))


def get_used_variables(function: FunctionType, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the items of `namespace` that `function` may read.

    `namespace` is either the function's globals or the attributes of a module that it uses.
    """
    reads = _GLOBAL_READS if namespace is function.__globals__ else ("LOAD_ATTR",)
    names = (op.argval for op in get_instructions(function.__code__) if op.opname in reads)
    return {name: namespace[name] for name in names if name in namespace}


def find_imports(function: FunctionType) -> Iterator[str]:
    """Yield the absolute names that the import statements inside `function` may import."""
    instructions = [op for op in get_instructions(function.__code__) if op.opname not in _PADDING]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, from_list = (op.argval for op in instructions[index - 2 : index])
            with suppress(ImportError):  # the statement raises the same error when it runs
                package = function.__globals__.get("__package__")
                yield (module := resolve_name("." * level + instruction.argval, package))
                yield from (f"{module}.{name}" for name in from_list or ())


def normalize_code(code: CodeType) -> tuple[Any, ...]:
    """Return a description of `code` that does not depend on its line numbers or line breaks.

    The compiler pads lines with NOP, fuses two accesses to locals only within a line, and stores
    the line number of each class statement.
    """
    operations: list[tuple[str, Any]] = []
    offsets: list[int] = []
    jump_indexes: list[int] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in _PADDING:
            continue
        if (instruction.opname, instruction.argval) == ("STORE_NAME", "__firstlineno__"):
            operations[-1] = "LOAD_CONST", None
        if instruction.opcode in dis.hasjrel:
            jump_indexes.append(len(operations))
        parts = _split_instruction(instruction)
        operations += parts
        offsets += [instruction.offset] * len(parts)
    for index in jump_indexes:
        name, target = operations[index]
        operations[index] = name, bisect_left(offsets, target)
    handlers = [
        (*(bisect_left(offsets, offset) for offset in (start, end, target)), depth)
        for start, end, target, depth, _ in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return operations, handlers, arguments, code.co_flags, code.co_varnames, code.co_freevars


def _split_instruction(instruction: dis.Instruction) -> list[tuple[str, Any]]:
    name, value = instruction.opname, instruction.argval
    if instruction.opcode in dis.hasconst or instruction.opcode in dis.hasjrel:
        return [(name, value)]
    if _LOCAL_ACCESS.sub("", name) in ("", "_"):
        variables = value if isinstance(value, tuple) else (value,)
        return list(zip(_LOCAL_ACCESS.findall(name), variables, strict=True))
    return [(name, (value, instruction.argrepr))]
