"""Event variables that a task can read by range, and their Dask form."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 8 * 2**20  # Reads were fastest here: 2 MiB pays overhead, 32 MiB leaves the cache.


def chunk_length(bytes_per_event: int) -> int:
    """The power of two of events that best fills a chunk."""
    return 1 << max(CHUNK_BYTES // max(bytes_per_event, 8), 1).bit_length() - 1


class Column(ABC):
    """A variable that is stored or generated. It is pickled to workers, so keep it small."""

    token: str  # Equal tokens promise equal values: a cluster serves results by name.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def read(self, start: int, stop: int) -> NDArray[Any]:
        """The events from `start` up to `stop`, which may be read-only."""

    @classmethod
    def read_together(cls, columns: Sequence[Self], start: int, stop: int) -> list[NDArray[Any]]:
        """`read` for each. A format that parses whole rows does it once for all its columns."""
        return [column.read(start, stop) for column in columns]

    def entry(self, position: int) -> int:
        """Where reading must begin to reach this event: earlier, in a file that cannot seek."""
        return position

    def locate(self, position: int) -> str:
        """The row and file of an event, if its position alone would not lead a user to it."""
        return ""


# By array name. Each Dask graph keeps its reader alive, and any operation changes the name.
_READERS: WeakValueDictionary[str, partial[NDArray[Any]]] = WeakValueDictionary()


def even_bounds(n_events: int, step: int) -> NDArray[np.int64]:
    """Where chunks of `step` events start, then where the last ends. There is at least one."""
    return np.append(np.arange(0, max(n_events, 1), step), n_events)


def lazy_array(column: Column, bounds: NDArray[np.int64], label: str) -> Any:
    """A Dask array of the column, chunked along events alone."""
    import dask.array as da

    name = f"{label}-{column.token}-{crc32(bounds.tobytes()):x}"
    reader = _READERS.setdefault(name, partial(_read_chunk, column, bounds))
    array = da.map_blocks(
        reader,
        name=name,
        chunks=(tuple(np.diff(bounds).tolist()), *((width,) for width in column.shape[1:])),
        meta=np.empty((0,) * len(column.shape), column.dtype),
        dtype=column.dtype,
    )
    _READERS[array.name] = reader  # Some versions of Dask add to the name.
    return array


def column_behind(array: Any) -> Column | None:
    """The column that this Dask array reads, if nothing has been done to it since."""
    from dask.blockwise import Blockwise

    reader = _READERS.get(array.name)
    # A persisted array keeps its name but holds the values, in a graph with no read in it.
    if reader is None or not isinstance(array.dask.layers[array.name], Blockwise):
        return None
    return reader.args[0]


def _read_chunk(
    column: Column, bounds: NDArray[np.int64], block_id: tuple[int, ...]
) -> NDArray[Any]:
    values = column.read(*bounds[block_id[0] : block_id[0] + 2].tolist())
    return np.require(values, requirements="W")  # Users' own code may write to a block.
