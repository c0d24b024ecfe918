"""The base class of every result that prints as a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from lrtrain.core.errors import look_up_name
from sweeps.views.tables.latex import format_latex
from sweeps.views.tables.markup import format_html, format_markdown
from sweeps.views.tables.records import format_csv, format_json
from sweeps.views.tables.table_model import MARK_LEGEND, PLAIN, Row, Section, TableStyle
from sweeps.views.tables.text import format_text


class Tabular(ABC):
    """A result that prints as a table, in a terminal and in a notebook."""

    @abstractmethod
    def get_sections(self, style: TableStyle = PLAIN) -> list[Section]:
        """Return the formatted tables, with what `style` adds."""

    @abstractmethod
    def get_notes(self) -> list[str]:
        """Return the paragraphs that follow the formatted tables."""

    @abstractmethod
    def get_records(self) -> list[Row]:
        """Return the rows of the JSON and CSV formats, all with the same keys."""

    def table(
        self,
        format: str = "text",
        width: int | None = None,
        *,
        intervals: bool = False,
        mark_best: bool = False,
    ) -> str:
        """Format the result as a table.

        Args:
            format: `text`, `json`, `csv`, `markdown`, `latex` or `html`.
            width: The line width to which `text` is fitted, by omitting less important columns.
            intervals: Whether a summary or a pivot shows every 95% interval that it has.
            mark_best: Whether it marks each task's best cell, and those that tie with it.

        Returns:
            The table, followed by its notes in all formats but `json` and `csv`.

        Raises:
            InputError: If `format` is unknown.
        """

        def build_content() -> tuple[list[Section], list[str]]:
            sections = self.get_sections(TableStyle(intervals, mark_best))
            has_marks = any(any(c.marks) for section in sections for c in section.columns)
            return sections, [MARK_LEGEND] * has_marks + self.get_notes()

        formatters: dict[str, Callable[[], str]] = {
            "text": lambda: format_text(*build_content(), width),
            "json": lambda: format_json(self.get_records()),
            "csv": lambda: format_csv(self.get_records()),
            "markdown": lambda: format_markdown(*build_content()),
            "latex": lambda: format_latex(*build_content(), intervals),
            "html": lambda: format_html(*build_content()),
        }
        return look_up_name("format", format, formatters)()

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        # Without these classes, a notebook typesets any text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.table("html")}</div>'
