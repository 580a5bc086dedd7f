"""Where events are cut into blocks, and blocks gathered into tasks."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.engine.columns import chunk_length

Ranges = Sequence[tuple[int, int]]

CHUNKS_PER_TASK = 8  # A task costs about 2 ms, as much as a chunk's work.
MIN_TASKS, MAX_TASKS = 32, 8192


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


def block_length(arrays: Collection[Any], worthwhile: int | None) -> int:
    def row_bytes(array: Any) -> int:
        stored = array.nnz // max(array.shape[0], 1) if hasattr(array, "nnz") else None
        return array.dtype.itemsize * (stored or prod(array.shape[1:]))

    length = chunk_length(max(map(row_bytes, arrays)))
    n_events = next(iter(arrays)).shape[0]
    return min(length, max(worthwhile, n_events // 8)) if worthwhile else length


def chunk_pieces(bounds: NDArray[np.int64], ranges: Ranges | None) -> NDArray[np.int64]:
    cuts = [bounds]
    if ranges is not None:
        inner = (bounds[slice(*np.searchsorted(bounds, (a + 1, b)))] for a, b in ranges)
        cuts = [np.r_[a, each, b] for (a, b), each in zip(ranges, inner, strict=True)]
    return np.concatenate([np.array([each[:-1], each[1:]]).T for each in cuts])


def chunk_bounds(array: Any) -> Any:
    return np.cumsum((0, *array.chunks[0]))


def task_spans(n_chunks: int) -> list[range]:
    n_tasks = min(n_chunks, max(MIN_TASKS, n_chunks // CHUNKS_PER_TASK), MAX_TASKS)
    return [range(i * n_chunks // n_tasks, (i + 1) * n_chunks // n_tasks) for i in range(n_tasks)]


def entered(spans: list[range], pieces: NDArray[np.int64], column: Any) -> list[range]:
    """Move each task's start back to where the column can be entered, so that none skips rows."""
    starts = pieces[:, 0]
    entries = [column.entry(start) for start in starts[[span.start for span in spans]].tolist()]
    firsts = np.unique(np.searchsorted(starts, entries)).tolist()
    return [range(*span) for span in pairwise([*firsts, len(pieces)])]
