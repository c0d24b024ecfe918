"""Sections as LaTeX that needs no package, in the table layout of the literature."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import batched

from sweeps.views.tables.table_model import Column, Hint, Section, format_rows, group_columns

COUNT_GROUPS = ("gradient evals", "error evals")
_ROWS_PER_PAGE = 45
_MAX_DETAIL = 3
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
"""The combining accents that LaTeX's default font encoding supports."""
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*`"}  # else an argument or a ligature
    | {chr(0x3B1 + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split()) if name != "omicron"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def format_latex(sections: list[Section], notes: list[str], intervals: bool = False) -> str:
    """Return `sections` as LaTeX tables of at most one page each, followed by `notes`.

    The literature's layout of counts keeps the interval of the success rate only with `intervals`.
    """
    blocks = []
    for section in sections:
        columns = _apply_paper_layout(section.columns, intervals)
        all_rows = format_rows(columns, _escape_text, r"\textbf{{{}}}")
        for page, rows in enumerate(batched(all_rows, _ROWS_PER_PAGE)):
            heading = section.heading + " (continued)" * (page > 0)
            blocks.append(_format_table(heading, columns, rows))
    blocks += ["% " * isinstance(note, Hint) + _escape_text(note) for note in notes]
    return "\n\n".join(blocks)


def _apply_paper_layout(columns: list[Column], intervals: bool) -> list[Column]:
    """Put each count's mean, standard deviation and extremes before the success rate."""
    if not any(column.group in COUNT_GROUPS and column.title == "sd" for column in columns):
        return columns
    before, counts, after = list[Column](), list[Column](), list[Column]()
    for name, group in group_columns(columns):
        if name in COUNT_GROUPS:
            mean, deviation, minimum, maximum = group
            pairs = zip(minimum.entries, maximum.entries, strict=True)
            extremes = [low if low in ("", "-") else f"{low}/{high}" for low, high in pairs]
            counts += [
                replace(mean, title="\N{GREEK SMALL LETTER MU}"),
                replace(deviation, title="\N{GREEK SMALL LETTER SIGMA}"),
                replace(minimum, title="min/max", entries=extremes),
            ]
        else:
            selected = group[:1] if name == "success" and not intervals else group
            (after if name else before).extend(c for c in selected if c.detail <= _MAX_DETAIL)
    return [*before, *counts, *after]


def _format_table(heading: str, columns: list[Column], rows: Iterable[Iterable[str]]) -> str:
    groups = group_columns(columns)
    spans = (rf"\multicolumn{{{len(group)}}}{{c}}{{{_escape_text(n)}}}" for n, group in groups)
    lines = [
        r"\begin{center}\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"{_escape_text(heading)}\par\nopagebreak\smallskip",
        r"\makebox[\linewidth]{%",  # so that a wide table overflows both margins equally
        rf"\begin{{tabular}}{{{''.join('l' if c.is_text else 'r' for c in columns)}}}",
        r"\hline",
        " & ".join(spans) + r" \\",
        " & ".join(_escape_text(column.title) for column in columns) + r" \\",
        r"\hline",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\hline",
        r"\end{tabular}}",
        r"\end{center}",
    ]
    return "\n".join(lines)


def _escape_text(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"-(?=-)", "-{}", escaped)


def _escape_character(char: str) -> str:
    """Write a character without a glyph as its code point, because pdflatex would stop at it."""
    if char in _ESCAPES:
        return _ESCAPES[char]
    parts = unicodedata.normalize("NFD", char)
    is_latin = ord(char) < 0x180 and parts[0].isascii() and set(parts[1:]) <= set(_ACCENTS)
    return char if is_latin or char in "ßæÆøØłŁœŒ" else f"{{[}}U+{ord(char):04X}]"
