"""Formatting and printing of messages for the user."""

import sys


def print_message(text: str) -> None:
    """Print `text` to stderr, since stdout is reserved for results."""
    print(text, file=sys.stderr, flush=True)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or regular plural of `noun`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape_unprintable(text: str) -> str:
    """Return `text` with control characters escaped, so that a file cannot control the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def join_sentences(*parts: object) -> str:
    """Join the non-empty `parts`, ending all but the last with a full stop or question mark."""
    *first, last = filter(None, map(str, parts))
    return " ".join([*(part if part.endswith(("?", ".")) else f"{part}." for part in first), last])
