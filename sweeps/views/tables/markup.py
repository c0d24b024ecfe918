"""Sections as Markdown and HTML, with all user text escaped."""

import re
from collections.abc import Iterable
from html import escape

from sweeps.views.tables.table_model import Section, format_rows, group_columns


def escape_markdown(text: str) -> str:
    """Return `text` with all Markdown syntax escaped."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)


def format_markdown(sections: list[Section], notes: list[str]) -> str:
    """Return `sections` as Markdown tables, followed by `notes`."""
    blocks = []
    for section in sections:
        header = [f"{column.group} {column.title}".strip() for column in section.columns]
        alignments = ["---" if column.is_text else "---:" for column in section.columns]
        body = format_rows(section.columns, escape_markdown, "**{}**")
        lines = (
            f"| {' | '.join(row)} |" for row in [map(escape_markdown, header), alignments, *body]
        )
        blocks += [f"**{escape_markdown(section.heading)}**", "\n".join(lines)]
    return "\n\n".join([*blocks, *map(escape_markdown, notes)])


def format_html(sections: list[Section], notes: list[str]) -> str:
    """Return `sections` as HTML tables, followed by `notes`."""
    blocks = (f"<p><b>{escape(s.heading)}</b></p>\n{format_html_table(s)}" for s in sections)
    return "\n".join([*blocks, *(f"<p>{escape(note)}</p>" for note in notes)])


def format_html_table(section: Section) -> str:
    """Return the `<table>` element of `section`, without its heading."""
    columns = section.columns
    styles = [' style="text-align:left"' if column.is_text else "" for column in columns]

    def format_row(tag: str, texts: Iterable[str]) -> str:
        cells = (f"<{tag}{s}>{text}</{tag}>" for s, text in zip(styles, texts, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    spans = "".join(
        f'<th colspan="{len(group)}" style="text-align:center">{escape(name)}</th>'
        for name, group in group_columns(columns)
    )
    head = f"<tr>{spans}</tr>" * any(column.group for column in columns)
    head += format_row("th", (escape(column.title) for column in columns))
    body = "\n".join(format_row("td", row) for row in format_rows(columns, escape, "<b>{}</b>"))
    return f"<table><thead>{head}</thead><tbody>\n{body}\n</tbody></table>"
