"""Part files: immutable, checksummed, and indexed by their own footers."""

import hashlib
import json
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sweeps.core.faults import Fault
from sweeps.store.schemas import FOOTER_KEY, FORMAT_VERSION, READABLE_VERSIONS, SCHEMAS


@dataclass(frozen=True)
class Span:
    """Consecutive replicas of one cell, in consecutive rows of one part."""

    part: Path
    row: int
    replicas: range

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + len(self.replicas))

    def select_replicas(self, start: int, stop: int) -> "Span":
        """Return the span of those of its replicas that are from `start` and before `stop`."""
        start, stop = max(start, self.replicas.start), min(stop, self.replicas.stop)
        return Span(self.part, self.row + start - self.replicas.start, range(start, stop))


def list_parts(directory: Path, table: str) -> list[Path]:
    """Return the parts of `table` in `directory`, oldest first."""
    return sorted((directory / table).glob("part-*.parquet"))


def get_part_number(path: Path) -> int:
    """Return the position of the part at `path` in the order of writing."""
    return int(path.name.split("-")[1])


def compute_digest(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def verify_digest(content: bytes, expected: str) -> None:
    """Raise ValueError unless the digest of `content` is `expected`."""
    if compute_digest(content) != expected:
        raise ValueError("its content does not match its digest")


def is_intact(path: Path) -> bool:
    """Return whether the `cells/` or `replicas/` part at `path` matches the digest in its name."""
    return path.stem.endswith(compute_digest(path.read_bytes()))


def has_intact_part(directory: Path) -> bool:
    """Return whether `directory` has a part in a known store format, which proves it is a store."""
    paths = (path for table in ("cells", "replicas") for path in list_parts(directory, table))
    return any(
        is_intact(path) and read_footer(path)["format_version"] in READABLE_VERSIONS
        for path in paths
    )


def encode_part(table: pa.Table, footer: dict[str, Any]) -> bytes:
    """Return `table` as the bytes of a Parquet file, with `footer` in its metadata."""
    metadata = {FOOTER_KEY: json.dumps({"format_version": FORMAT_VERSION} | footer)}
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata(metadata),
        sink,
        compression="zstd",
        use_dictionary=["cell", "outcome", "series", "cost.list.element"],
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def read_footer(path: Path) -> Any:
    """Return the footer of the part at `path`. Raise Fault if it is damaged."""
    with _detect_damage(path):
        return json.loads(pq.read_schema(path).metadata[FOOTER_KEY])


def read_part(path: Path, columns: list[str]) -> pa.Table:
    """Read `columns` of the part at `path`. Raise Fault if it is damaged."""
    with _detect_damage(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read(columns, use_threads=False).replace_schema_metadata()


def read_curves(replicas_path: Path) -> pa.Table:
    """Read the curves of `replicas_path`. Raise Fault unless they match its footer's digest."""
    path, expected = get_curves_path(replicas_path), read_footer(replicas_path)["curves"]
    with _detect_damage(path):
        verify_digest(path.read_bytes(), expected)
    return read_part(path, SCHEMAS["curves"].names)


def get_curves_path(part_path: Path) -> Path:
    """Return the path of the curves that belong to the part at `part_path`."""
    return part_path.parents[1] / "curves" / part_path.name


def index_spans(directory: Path) -> dict[str, list[Span]]:
    """Return the spans of each cell in `directory`, in replica order. Raise Fault on damage.

    A replica's row in a later part supersedes an earlier one, which is that of a failed run.
    Whole files are verified, because Parquet's checksums cover neither page headers nor footers.
    """
    spans_by_key: dict[str, list[Span]] = defaultdict(list)
    for path in list_parts(directory, "replicas"):
        with _detect_damage(path):
            verify_digest(path.read_bytes(), path.stem.rpartition("-")[2])
        row = 0
        for key, start, count in read_footer(path)["chunks"]:
            spans = spans_by_key[key]
            if spans and (spans[-1].part, spans[-1].replicas.stop) == (path, start):
                joined = range(spans[-1].replicas.start, start + count)  # a part is sorted
                spans[-1] = Span(path, spans[-1].row, joined)
            else:
                spans.append(Span(path, row, range(start, start + count)))
            row += count
    return {key: _remove_superseded(spans) for key, spans in spans_by_key.items()}


def _remove_superseded(spans: list[Span]) -> list[Span]:
    """Return `spans`, which are oldest first, in replica order and with each replica once."""
    current: list[Span] = []
    for span in spans:
        start, stop = span.replicas.start, span.replicas.stop
        first = bisect_right(current, start, key=lambda other: other.replicas.stop)
        last = bisect_left(current, stop, key=lambda other: other.replicas.start)
        pieces = [span]
        if first < last:
            before = current[first].select_replicas(0, start)
            pieces = [before, span, current[last - 1].select_replicas(stop, sys.maxsize)]
        current[first:last] = [piece for piece in pieces if piece.replicas]
    return current


@contextmanager
def _detect_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, KeyError, pa.ArrowException) as error:
        raise Fault(
            f"{path} cannot be read ({error}). Run the study again: that moves a damaged part "
            "to damaged/ and recomputes its rows"
        ) from None
