"""A command's words and environment variables, and the placeholders in them."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from lrtrain.core.errors import InputError, format_unknown_name

RUN_PLACEHOLDERS = ("seed", "problem", "output_directory", "config")
_LIST_PLACEHOLDERS = ("flags", "overrides")
"""Each stands for one word for every parameter that no other placeholder names."""
_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_SHELL_SYNTAX = re.compile(r"\d?>.*|<.*|&>.*|[|&;]+|\$\(.*|`.*|\$[A-Za-z_].*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*")


@dataclass(frozen=True)
class CommandTemplate:
    """It is split into words before substitution, so a value always stays within its word."""

    words: list[str]
    env: dict[str, str]

    @classmethod
    def from_command(cls, command: str | list[str], env: dict[str, str]) -> Self:
        """Return the template of `command`, a line or its words, and `env`, or raise InputError."""
        try:
            words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
            quoted_words = shlex.split(command, posix=False) if isinstance(command, str) else []
        except ValueError as error:
            raise InputError(f"the command cannot be split: {error}", "command") from None
        if not words:
            raise InputError(
                "the command is empty; write it as: python train.py {flags}", "command"
            )
        if _ASSIGNMENT.fullmatch(words[0]):
            name, _, value = words[0].partition("=")
            raise InputError(
                f"set {name} with the key env, as in env: {{{name}: {value}}}", "command"
            )
        if word := next(filter(_SHELL_SYNTAX.fullmatch, quoted_words), None):
            raise InputError(
                f"the command meets no shell, so {word} would be passed as an argument; quote it "
                "to mean that, or put the shell's part in a script",
                "command",
            )
        return cls(words, env)

    @property
    def placeholders(self) -> set[str]:
        return {name for text in (*self.words, *self.env.values()) for name in _find_names(text)}

    def check_parameters(self, names: list[str], conditional_names: list[str]) -> None:
        """Raise InputError unless it passes just `names`, and may omit `conditional_names`."""
        known_names = [*names, *RUN_PLACEHOLDERS, *_LIST_PLACEHOLDERS]
        for setting, texts in ("command", self.words), ("env", self.env.values()):
            for text in texts:
                self._check_text(text, known_names, names, setting)
        passes_all = self.placeholders & ({"config", *_LIST_PLACEHOLDERS} - set(names))
        for name in () if passes_all else (n for n in names if n not in self.placeholders):
            raise InputError(
                f"the command does not use {name}; add {{{name}}} or {{flags}} to it, or remove "
                "the parameter",
                name,
            )
        for name in set(_find_names(self.words[0])).intersection(conditional_names):
            raise InputError(f"the program cannot depend on conditional {name}", "command")
        for previous, word in pairwise(self.words):
            for name in set(_find_names(word)).intersection(conditional_names):
                if previous.startswith("-") and "=" not in previous and not word.startswith("-"):
                    raise InputError(
                        f"{previous} would lack its value where {name} is inactive; write them as "
                        f"one word: {previous}={word}",
                        "command",
                    )

    def substitute_values(
        self, arguments: dict[str, Any], run_values: Mapping[str, Any]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the words and the variables for the active `arguments` and for `run_values`.

        A word or a variable that holds an inactive parameter is dropped.
        """
        values, placeholders = {**run_values, **arguments}, self.placeholders
        unnamed = {name: value for name, value in arguments.items() if name not in placeholders}
        words: list[str] = []
        for word in self.words:
            if word == "{flags}" and "flags" not in arguments:
                words += (
                    f"--{name}" if value is True else f"--{name}={_format_value(value)}"
                    for name, value in unnamed.items()
                    if value is not False and value is not None
                )
            elif word == "{overrides}" and "overrides" not in arguments:
                words += (f"{name}={_format_value(value)}" for name, value in unnamed.items())
            elif (text := _substitute_text(word, values)) is not None:
                words.append(text)
        variables = {name: _substitute_text(text, values) for name, text in self.env.items()}
        return words, {name: text for name, text in variables.items() if text is not None}

    def _check_text(self, text: str, known: list[str], parameters: list[str], setting: str) -> None:
        for match in _TOKEN.finditer(text):
            name = match[1]
            if match[0] in "{}" and name is None:
                raise InputError(f"{text} has an unmatched brace; write a brace twice", setting)
            if name is not None and name not in known and not name.startswith("problem."):
                message = format_unknown_name("placeholder", name, known)
                raise InputError(f"{message} (a literal brace is written twice)", setting)
            is_whole_word = setting == "command" and text == match[0]
            if name in _LIST_PLACEHOLDERS and name not in parameters and not is_whole_word:
                raise InputError(f"{match[0]} must be a word of the command by itself", setting)


def _find_names(text: str) -> Iterator[str]:
    return (match[1] for match in _TOKEN.finditer(text) if match[1] is not None)


def _substitute_text(text: str, values: Mapping[str, Any]) -> str | None:
    if not all(name in values for name in _find_names(text)):
        return None
    return _TOKEN.sub(lambda m: m[0][0] if m[1] is None else _format_value(values[m[1]]), text)


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
