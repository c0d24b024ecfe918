"""The figure that every plot is drawn on: its size, fonts, labels and output files."""

import base64
import io
import math
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from lrtrain.core.problem import Floats
from sweeps.core.messages import escape_unprintable
from sweeps.core.number_formats import INFINITE
from sweeps.store.derived_files import write_view

_WIDTH_INCHES = 5.5  # about a paper's text width, so that fonts print at their nominal size
_LINE_INCHES = 0.165
_NOTEBOOK_PIXELS = round(100 * _WIDTH_INCHES)
_PNG_DPI = 220
_MAX_WORD_LENGTH = 40
_CJK_FONTS = ("Droid Sans Fallback", "WenQuanYi Zen Hei", "Arial Unicode MS", "Noto Sans CJK SC")
"""Fallbacks for the glyphs that DejaVu lacks. Noto is last because it is not TrueType."""
_INSTALLED_FONTS = set(font_manager.get_font_names())
_STYLE = {
    "font.family": ["DejaVu Sans", *(name for name in _CJK_FONTS if name in _INSTALLED_FONTS)],
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.titley": 1.0,
    "figure.titlesize": 9.5,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 3.2,
    "legend.labelspacing": 0.35,
    "legend.columnspacing": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "hatch.linewidth": 0.5,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # no installed font has it
        yield


class StudyFigure(Figure):
    """A Matplotlib figure with a file `name` and a `caption`."""

    name = caption = ""

    def add_height(self, inches: float) -> None:
        """Make the figure taller by `inches`."""
        self.set_figheight(self.get_figheight() + inches)

    def add_panels(self, inches: float, *shape: int, **options: Any) -> list[Axes]:
        """Add and return axes, `inches` high in total. `shape` and `options` go to `subplots`."""
        self.add_height(inches)
        return list(self.subplots(*shape, squeeze=False, **options).flat)

    def add_legend(self, entries: Iterable[tuple[Artist, str]]) -> None:
        """Add a legend of `entries` below the panels, where it hides no data."""
        if not (pairs := [(handle, wrap_label(label, 72)) for handle, label in entries]):
            return
        handles, labels = zip(*pairs, strict=True)
        column_count = min(len(labels), max(1, 88 // (max(map(len, labels)) + 9)))
        self.legend(handles, labels, loc="outside lower center", ncols=column_count)
        self.add_height(_LINE_INCHES * math.ceil(sum(map(_count_lines, labels)) / column_count))

    def label_rows(self, axes: Axes, names: list[str], title: str = "trainer") -> None:
        """Give `axes` a row for each of `names`, from the top down, and the axis `title`."""
        labels = [wrap_label(name, 36) for name in names]
        self.add_height(_LINE_INCHES * max(len(labels), 2) * max(map(_count_lines, labels)))
        axes.set_yticks(range(len(labels)), labels)
        axes.set(ylim=(len(labels) - 0.4, -0.6), ylabel=title)

    def render_png(self) -> bytes:
        """Return the figure as a PNG with a palette, which is a third of the size of RGB."""
        canvas, dpi, buffer = FigureCanvasAgg(self), self.dpi, io.BytesIO()
        with _apply_style():
            self.set_dpi(_PNG_DPI)
            pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
            self.set_dpi(dpi)
        image = Image.frombytes("RGBA", size, pixels).convert("RGB")
        image.quantize().save(buffer, "png", dpi=[_PNG_DPI] * 2)
        return buffer.getvalue()

    def save(self, directory: Path) -> bytes:
        """Write the figure to `directory` as PNG and PDF, and return the PNG."""
        directory.mkdir(parents=True, exist_ok=True)
        write_view(directory / f"{self.name}.png", png := self.render_png())
        engine, pdf = self.get_layout_engine(), io.BytesIO()
        self.set_layout_engine(None)  # reuse the PNG's layout, which takes half of the time
        with _apply_style():
            self.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        self.set_layout_engine(engine)
        write_view(directory / f"{self.name}.pdf", pdf.getvalue())
        return png

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.render_png(), {"width": _NOTEBOOK_PIXELS}


class FigureList(list[StudyFigure]):
    """A list of figures that a notebook displays inline."""

    def _repr_html_(self) -> str:
        tag = f'<img width="{_NOTEBOOK_PIXELS}" alt="{{}}" src="{{}}">'
        return "\n".join(tag.format(escape(f.caption), to_data_uri(f.render_png())) for f in self)


@dataclass(frozen=True, eq=False)
class Plot:
    """The specification of a figure, which is drawn only on demand."""

    title: str
    caption: str
    draw: Callable[[StudyFigure], None]
    is_slow: bool = False
    """Whether drawing it trains for longer than a report should take."""
    group: str = ""
    sort_key: float = 0
    """A report that cannot show all plots takes the lowest of each `group` first."""


def draw_plots(plots: Iterable[tuple[str, Plot]]) -> Iterator[StudyFigure]:
    """Yield a uniquely named figure for each pair of a kind and a plot in `plots`."""
    names: set[str] = set()
    for kind, plot in plots:
        stem = re.sub(r"[^a-z0-9.]+", "-", f"{kind} {plot.title}".lower())[:100].strip("-.")
        title = wrap_label(plot.title, 64)
        size = _WIDTH_INCHES, _LINE_INCHES * _count_lines(title)
        with _apply_style():
            figure = StudyFigure(size, layout="constrained")
            figure.suptitle(title, x=0.01, ha="left")
            plot.draw(figure)
        figure.name = f"{stem}-{len(names)}" if stem in names else stem
        figure.caption = plot.caption
        names.add(figure.name)
        yield figure


def join_title(subject: str, quantity: str) -> str:
    """Return the title of a figure of `subject`, with the `quantity` that it shows, if any."""
    return ": ".join(filter(None, [subject, quantity]))


def to_data_uri(png: bytes) -> str:
    """Return a URI that embeds `png`."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def wrap_label(text: str, width: int, max_lines: int = 3) -> str:
    """Return `text` wrapped at `width`, elided to about `max_lines`, with mathtext escaped."""
    words = escape_unprintable(text).split(" ")
    text = " ".join(_elide_text(word, _MAX_WORD_LENGTH) for word in words)
    wide_count = sum(c in "mwMW" or unicodedata.east_asian_width(c) in "WF" for c in text)
    if wide_count > width / 3:  # `width` assumes letters of average width
        width = math.ceil(width / (1 + 0.7 * min(1, wide_count / width)))
    lines = textwrap.fill(_elide_text(text, width * max_lines), width, break_on_hyphens=False)
    return lines.replace("$", r"\$")


def _elide_text(text: str, max_length: int) -> str:
    half = max_length // 2
    return (
        text
        if len(text) <= max_length
        else f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"
    )


def mask_infinite(values: Any) -> Floats:
    """Return `values` with NaN, which Matplotlib skips, for each missing or infinite one."""
    numbers = np.array(values, float)
    return np.where(np.abs(numbers) < INFINITE, numbers, np.nan)


def show_message(axes: Axes, message: str) -> None:
    """Write `message` at the centre of the empty `axes`."""
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color="#555")


def _count_lines(text: str) -> int:
    return text.count("\n") + 1
