"""When the replicas of each cell were stored, and how long they ran."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sweeps.store.parts import list_parts, read_footer, read_part


@dataclass
class _CellTime:
    start_seconds: float
    total_seconds: float = 0.0
    replica_count: int = 0


class TrainingTimes:
    """The times of one results directory, in milliseconds. Each part is read only once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._cells: dict[str, _CellTime] = {}
        self._write_times: dict[Path, float] = {}

    @property
    def write_times(self) -> list[int]:
        """When each part was written, since the epoch."""
        return [round(1000 * seconds) for seconds in self._write_times.values()]

    def read_new_parts(self) -> None:
        """Add the parts that were written since the last call."""
        paths = list_parts(self._directory, "replicas")
        if self._write_times.keys() - paths:  # a part was rewritten, as without its failed runs
            self._cells, self._write_times = {}, {}
        for path in paths:
            if path not in self._write_times:
                self._read_part(path)

    def get_interval(self, keys: Iterable[str], replica_count: int) -> tuple[int, int]:
        """Return the start of the cells `keys`, and the duration of `replica_count` runs of each.

        The duration is the sum over the replicas, however many ran at once.
        """
        times = [self._cells[key] for key in keys if key in self._cells]
        start_seconds = min((time.start_seconds for time in times), default=0)
        seconds = sum(t.total_seconds * min(1, replica_count / t.replica_count) for t in times)
        return round(1000 * start_seconds), round(1000 * seconds)

    def _read_part(self, path: Path) -> None:
        seconds = np.nan_to_num(read_part(path, ["seconds"])["seconds"].to_numpy())
        write_time = self._write_times[path] = path.stat().st_mtime
        offset, new_keys = 0, set()
        for key, _, count in read_footer(path)["chunks"]:
            if key not in self._cells:
                self._cells[key] = _CellTime(write_time)
                new_keys.add(key)
            self._cells[key].total_seconds += float(seconds[offset : offset + count].sum())
            self._cells[key].replica_count += count
            offset += count
        for key in new_keys:
            self._cells[key].start_seconds -= self._cells[key].total_seconds
