"""Sections as aligned text that fits a terminal."""

import textwrap
from bisect import bisect
from dataclasses import replace

from rich.cells import cell_len, set_cell_size

from sweeps.views.tables.table_model import Column, Section, group_columns

_PROSE_WIDTH = 100
_MIN_ENTRY_WIDTH = 30


def format_text(sections: list[Section], notes: list[str], width: int | None) -> str:
    """Return `sections` and `notes` as text, fitted to any `width`.

    It omits detail columns first. A table that is still too wide continues below itself.
    """
    tables = [section.columns for section in sections]
    if width:
        levels = sorted({column.detail for columns in tables for column in columns} | {0})

        def select_columns(level: int) -> list[list[Column]]:
            return [[c for c in columns if c.detail <= level] for columns in tables]

        def measure_level(level: int) -> int:
            return max(map(_measure_width, select_columns(level)), default=0)

        level = levels[max(bisect(levels, width, key=measure_level) - 1, 0)]
        tables = select_columns(level)
        if level != levels[-1]:
            notes = [*notes, "A wider window, or a pipe, shows more columns."]
    prose_width = min(width or _PROSE_WIDTH, _PROSE_WIDTH)
    wrap = textwrap.TextWrapper(prose_width, break_on_hyphens=False).fill
    blocks = []
    for section, columns in zip(sections, tables, strict=True):
        grids = ("\n".join(_format_grid(part)) for part in _split_columns(columns, width))
        blocks.append(wrap(section.heading) + "\n" + "\n\n".join(grids))
    return "\n\n".join([*blocks, "\n".join(map(wrap, notes))]).rstrip()


def _split_columns(columns: list[Column], width: int | None) -> list[list[Column]]:
    """Return `columns` in parts that fit `width`. Row numbers connect several parts."""
    if not width or _measure_width(columns) <= width:
        return [columns]
    columns = [_truncate_entries(column, max(width - 10, _MIN_ENTRY_WIDTH)) for column in columns]
    numbers = Column("", "#", [str(row + 1) for row in range(len(columns[0].entries))])
    parts = [[numbers]]
    for name, group in group_columns(columns):
        is_kept_whole = name and _measure_width([numbers, *group]) <= width
        for block in [group] if is_kept_whole else [[column] for column in group]:
            if parts[-1][1:] and _measure_width([*parts[-1], *block]) > width:
                parts.append([numbers])
            parts[-1] += block
    return parts


def _truncate_entries(column: Column, width: int) -> Column:
    def truncate_text(text: str) -> str:
        return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3)}..."

    group, title, *entries = map(truncate_text, [column.group, column.title, *column.entries])
    return replace(column, group=group, title=title, entries=entries)


def _measure_width(columns: list[Column]) -> int:
    widest = [
        replace(c, entries=[max(c.marked_entries, key=cell_len, default="")], marks=())
        for c in columns
    ]
    return max(map(cell_len, _format_grid(widest)))


def _format_grid(columns: list[Column]) -> list[str]:
    blocks = []
    for name, group in group_columns(columns):
        title = name.removesuffix(" evals") if len(group) == 1 else name
        padded = [_pad_entries([c.title, *c.marked_entries], align_left=c.is_text) for c in group]
        lines = ["  ".join(entries) for entries in zip(*padded, strict=True)]
        block = _pad_entries([title.center(cell_len(lines[0])), *lines], align_left=False)
        blocks.append([*block[:2], "-" * cell_len(block[0]), *block[2:]])
    lines = ["  ".join(entries).rstrip() for entries in zip(*blocks, strict=True)]
    return lines if lines[0] else lines[1:]


def _pad_entries(entries: list[str], align_left: bool) -> list[str]:
    width = max(map(cell_len, entries))
    pairs = ((entry, " " * (width - cell_len(entry))) for entry in entries)
    return [entry + padding if align_left else padding + entry for entry, padding in pairs]
