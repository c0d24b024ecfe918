"""Encoding any parameter value as JSON for a cell's arguments, and as a scalar label for tables."""

import ast
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, count
from types import NoneType
from typing import Any

import numpy as np

from lrtrain.core.errors import InputError
from lrtrain.core.fingerprint import Fingerprint
from lrtrain.core.parameters import Value
from sweeps.core.cells import encode_canonical_json, format_value
from sweeps.experiments.black_box.black_box_experiment import OBJECT_KEY

OMITTED: Any = object()
"""The argument of a default that is not passed, because only the function can supply it."""

_SCALAR_TYPES = (int, str, bool, float, NoneType)
"""In the order in which equal values, such as 1 and 1.0, claim their own label."""
_MAX_OBJECT_LABEL_LENGTH = 120


class ObjectRegistry:
    """The values in a study that JSON cannot hold exactly, such as tuples and estimators."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        """By label."""
        self._digests: dict[str, str] = {}

    def encode_value(self, value: Any) -> Any:
        """Return `value` as JSON, or as a reference to an object. Raise InputError if invalid."""
        value = _evaluate_reference(convert_scalars(value))
        if is_json(value):
            return value
        if is_literal(value):
            label = repr(value)
        else:
            digest, name = _digest_object(value), describe_object(value)
            labels = chain([name], (f"{name} #{number}" for number in count(2)))
            label = next(
                text for text in labels if self._digests.setdefault(text, digest) == digest
            )
        self.objects.setdefault(label, value)
        return {OBJECT_KEY: label}

    def label_default(self, default: Any, labels: "LabelTable") -> Value:
        """Return the label in `labels` of a function's `default`, which is added if it is new."""
        if is_literal(convert_scalars(default)):
            return labels.add_arguments([self.encode_value(default)])[0]
        with suppress(InputError):
            digest = _digest_object(default)
            for name in (name for name, other in self._digests.items() if other == digest):
                for label in labels.find_label({OBJECT_KEY: name}):
                    return label
        return labels.add_omitted(describe_object(default))

    def identify_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return `arguments` for a cache key, with each object's digest instead of its label."""
        if not self._digests:
            return arguments
        return arguments | {
            name: {OBJECT_KEY: self._digests[label]}
            for name, argument in arguments.items()
            if (label := get_object_label(argument)) in self._digests
        }


class LabelTable:
    """The labels of one parameter's values. No two are equal, or are displayed alike."""

    def __init__(self) -> None:
        self._labels: dict[str, Value] = {}
        """By the JSON of the argument."""
        self._arguments: dict[Value, Any] = {}
        """For the labels that differ from their arguments, all of which are strings."""
        self._used: set[Value] = set()

    def add_arguments(self, arguments: Iterable[Any]) -> list[Value]:
        """Return the distinct labels of the JSON `arguments`, in their order."""
        by_text = {encode_canonical_json(argument): argument for argument in arguments}
        priorities = {kind: index for index, kind in enumerate(_SCALAR_TYPES)}
        for text in sorted(by_text, key=lambda text: priorities.get(type(by_text[text]), math.inf)):
            if text not in self._labels:
                self._labels[text] = self._claim_label(by_text[text])
        return [self._labels[text] for text in by_text]

    def add_omitted(self, description: str) -> Value:
        """Return the label of a default with this `description`, whose argument is `OMITTED`."""
        self._arguments[label := f"{description} (default)"] = OMITTED
        return label

    def find_label(self, argument: Any) -> list[Value]:
        """Return a list with the label of `argument` or of an equal number, or an empty list."""
        candidates = [argument]
        if type(argument) in (int, float) and abs(argument) < 2**53 and argument % 1 == 0:
            candidates += int(argument), float(argument)
        texts = map(encode_canonical_json, candidates)
        return [self._labels[text] for text in texts if text in self._labels][:1]

    def get_argument(self, label: Value) -> Any:
        """Return the argument of `label`. A number from a range is its own argument."""
        return self._arguments.get(label, label)

    def _claim_label(self, argument: Any) -> Value:
        label = argument
        if type(label) not in _SCALAR_TYPES or self._is_used(label):
            text = get_object_label(argument) or format_json(argument)
            alternatives = (f"{text} ({type(argument).__name__}{'+' * n})" for n in count())
            label = next(name for name in chain([text], alternatives) if not self._is_used(name))
            self._arguments[label] = argument
        self._used |= {label, format_value(label)}
        return label  # type: ignore[no-any-return]

    def _is_used(self, label: Value) -> bool:
        return label in self._used or format_value(label) in self._used


def encode_plain_value(value: Any) -> Any:
    """Return `value` as JSON, with tuples as lists and paths as text, or raise InputError."""
    value = convert_scalars(value)
    if isinstance(value, list | tuple | range | np.ndarray):
        return list(map(encode_plain_value, value))
    if isinstance(value, Mapping):
        return {str(key): encode_plain_value(element) for key, element in value.items()}
    if isinstance(value, os.PathLike | float) and not is_json(value):
        return str(value)
    if not is_json(value):
        raise InputError(
            f"{describe_object(value)} is a Python object, which only a function's parameter can "
            "hold; give a number, text, a list or a mapping"
        )
    return value


def convert_scalars(value: Any) -> Any:
    """Return `value` with Python scalars in place of NumPy's, at any depth."""
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(map(convert_scalars, value))
    if type(value) is dict:
        return {convert_scalars(key): convert_scalars(element) for key, element in value.items()}
    return value


def is_json(value: Any) -> bool:
    """Return whether JSON holds `value` exactly."""
    if type(value) is list:
        return all(map(is_json, value))
    if type(value) is dict:
        has_plain_keys = all(type(key) is str and key != OBJECT_KEY for key in value)
        return has_plain_keys and all(map(is_json, value.values()))
    return type(value) in _SCALAR_TYPES and (type(value) is not float or math.isfinite(value))


def is_literal(value: Any) -> bool:
    """Return whether `repr` holds `value` exactly, and alike in every process."""
    if type(value) in (list, tuple, dict):
        return all(map(is_literal, value.items() if type(value) is dict else value))
    return type(value) in (*_SCALAR_TYPES, bytes, complex)


def get_object_label(argument: Any) -> str | None:
    """Return the label of the object that `argument` refers to, or None if it is plain JSON."""
    return argument.get(OBJECT_KEY) if type(argument) is dict else None


def format_json(value: Any) -> str:
    """Return `value` as compact JSON for a label."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def describe_object(value: Any) -> str:
    """Return a short name of `value` that holds no memory address."""
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    text = "{" + ", ".join(sorted(map(repr, value))) + "}" if type(value) is set else repr(value)
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(text.split()))
    text = re.sub(r"<(?:[\w<>]+\.)*(\w+) object>", r"\1(...)", text)
    is_long = len(text) > _MAX_OBJECT_LABEL_LENGTH
    return f"{text[: _MAX_OBJECT_LABEL_LENGTH - 3]}..." if is_long else text


def _evaluate_reference(value: Any) -> Any:
    """Return the literal that `value` refers to, if it is a reference from `best.yaml`."""
    if (label := get_object_label(value)) is None or len(value) > 1:
        return value
    try:
        return ast.literal_eval(label)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"a study file cannot hold the object {label}; pass it from Python, as in "
            "sweeps.run(FILE, overrides={'parameters.NAME': OBJECT})"
        ) from None


def _digest_object(value: Any) -> str:
    try:
        return Fingerprint(value).digest
    except Exception as error:
        raise InputError(
            f"{describe_object(value)} cannot be copied to a worker ({error}); pass a name, and "
            "create the object inside the function"
        ) from None
