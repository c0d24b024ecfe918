"""The exception for invalid input, and the messages for unknown names."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class InputError(ValueError):
    """The caller's input is invalid. The message states the cause and the fix."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting
        """The name of the invalid setting, so that a caller can report the source of its value."""


def format_unknown_name(kind: str, name: object, choices: Iterable[str]) -> str:
    """Return the error message for an unknown `name` of this `kind`, with the closest `choices`."""
    choices = list(dict.fromkeys(choices))
    text = str(name)[:100].lower()
    by_lowercase = {choice.lower(): choice for choice in choices}
    words = [word for word in re.split(r"[^a-z]+", text) if word in by_lowercase]  # learning_rate
    matches = get_close_matches(text, by_lowercase, n=2, cutoff=0.75) or words
    matches = [by_lowercase[word] for word in matches or get_close_matches(text, by_lowercase, n=3)]
    hint = f"did you mean {' or '.join(map(repr, matches))}?"
    if not matches:
        hint = f"choose from {', '.join(choices)}"
    return f"unknown {kind} {reprlib.repr(name)}; {hint}"


def look_up_name[T](kind: str, name: object, registry: Mapping[str, T]) -> T:
    """Return the `kind` called `name` (any case, `_` as `-`) in `registry`, or raise InputError."""
    try:
        return registry[str(name).strip().lower().replace("_", "-")]
    except KeyError:
        raise InputError(format_unknown_name(kind, name, registry), kind) from None
