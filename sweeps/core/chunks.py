"""The unit of work: consecutive replicas of one cell."""

from dataclasses import dataclass
from pathlib import Path

from sweeps.core.cells import Cell
from sweeps.core.experiment import ReplicaBatch


@dataclass(frozen=True)
class Chunk:
    cell: Cell
    indices: range


@dataclass(frozen=True)
class RunOutput:
    """What one run of user code printed and wrote."""

    log: bytes = b""
    has_files: bool = False
    files: Path | bytes | None = None
    """A directory on this machine, a tar archive, or None if they are not kept."""
    warning: str | None = None


@dataclass(frozen=True)
class FinishedChunk:
    chunk: Chunk
    batch: ReplicaBatch
    failure: str | None = None
    """Why the one run of an isolated chunk has the outcome `failed`."""
    output: RunOutput = RunOutput()

    @property
    def fault(self) -> str | None:
        """The `failure`, if it is not stored: that of a decorated trainer outside a search."""
        cell = self.chunk.cell
        return None if cell.is_black_box or cell.stream else self.failure


@dataclass(frozen=True)
class FaultedChunk:
    """The chunk's code raised. A training that fails is a `FinishedChunk` with that outcome."""

    chunk: Chunk
    traceback: str


@dataclass(frozen=True)
class DeferredChunk:
    """The chunk was not started, because an earlier run of its task was slow or crashed."""

    chunk: Chunk


type ChunkResult = FinishedChunk | FaultedChunk
type TaskResult = ChunkResult | DeferredChunk


def find_missing_chunks(cell: Cell, stored: list[range]) -> list[Chunk]:
    """Return the replicas of `cell` that the `stored` ranges do not cover."""
    missing, next_index = [], 0
    for indices in sorted(stored, key=lambda indices: indices.start):
        missing.append(range(next_index, min(indices.start, cell.replicas)))
        next_index = max(next_index, indices.stop)
    missing.append(range(next_index, cell.replicas))
    return [Chunk(cell, indices) for indices in missing if indices]


def count_replicas(chunks: list[Chunk]) -> int:
    """Return the number of replicas in `chunks`."""
    return sum(len(chunk.indices) for chunk in chunks)
