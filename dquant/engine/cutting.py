"""Where events are cut into blocks, and blocks gathered into tasks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.engine.columns import chunk_length

Ranges = Sequence[tuple[int, int]]

SPLIT_FROM = 8  # This part of a chunk is worth a thread, however fast the function.
# A task costs a cluster about 5 ms, as much as light work on two chunks.
LIGHT_TASKS, OTHER_TASKS = (16, 32), (32, 8)  # How many to aim for, and how many chunks in each.
MAX_TASKS = 8192


def common_length(arrays: Mapping[str, Any]) -> int:
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    for name, length in lengths.items():
        if length != length:
            raise ValueError(
                f"The chunk sizes of {name!r} are unknown. Call .compute_chunk_sizes() on it."
            )
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"Every variable needs one row for each event, but {counts}.")
    return int(next(iter(lengths.values())))


@dataclass(frozen=True)
class Effort:
    """What a function needs of its blocks, beyond what the size of their arrays says.

    It holds `event_bytes` for each event. If it is slow, `worthwhile` events are worth a thread.
    """

    event_bytes: int = 0
    worthwhile: int | None = None

    def chunk_events(self, arrays: Iterable[Any]) -> int:
        """The most events that a block should have."""
        return chunk_length(max(self.event_bytes, *map(_row_bytes, arrays)))

    def block_events(self, arrays: Iterable[Any], n_events: int) -> int:
        """For arrays in memory: all events if they are few, or else equal shares in pairs."""
        most = self.chunk_events(arrays)
        least = min(self.worthwhile or most, most // SPLIT_FROM)
        if n_events < 2 * least or n_events < 2:
            return max(n_events, 1)
        length = min(most, max(self.worthwhile or most, n_events // 8))
        return ceil(n_events / (2 * ceil(n_events / length / 2)))

    def task_spans(self, n_chunks: int) -> list[range]:
        fewest, longest = OTHER_TASKS if self.event_bytes or self.worthwhile else LIGHT_TASKS
        n = min(n_chunks, max(fewest, n_chunks // longest), MAX_TASKS)
        return [range(i * n_chunks // n, (i + 1) * n_chunks // n) for i in range(n)]


def _row_bytes(array: Any) -> int:
    stored = array.nnz // max(array.shape[0], 1) if is_sparse(array) else None
    return array.dtype.itemsize * (stored or prod(array.shape[1:]))


def chunk_pieces(bounds: NDArray[np.int64], ranges: Ranges | None) -> NDArray[np.int64]:
    cuts = [bounds]
    if ranges is not None:
        inner = (bounds[slice(*np.searchsorted(bounds, (a + 1, b)))] for a, b in ranges)
        cuts = [np.r_[a, each, b] for (a, b), each in zip(ranges, inner, strict=True)]
    return np.concatenate([np.array([each[:-1], each[1:]]).T for each in cuts])


def chunk_bounds(array: Any) -> Any:
    return np.cumsum((0, *array.chunks[0]))


def entered(spans: list[range], pieces: NDArray[np.int64], column: Any) -> list[range]:
    """Move each task's start back to where the column can be entered, so that none skips rows."""
    starts = pieces[:, 0]
    entries = [column.entry(start) for start in starts[[span.start for span in spans]].tolist()]
    firsts = np.unique(np.searchsorted(starts, entries)).tolist()
    return [range(*span) for span in pairwise([*firsts, len(pieces)])]
