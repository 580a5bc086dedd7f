"""Event variables that a task can read by range, and their Dask form."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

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


# By array name. Each Dask graph keeps its reader alive, and any operation changes the name.
_READERS: WeakValueDictionary[str, partial[NDArray[Any]]] = WeakValueDictionary()


def lazy_array(column: Column, chunk_events: int, label: str) -> Any:
    """A Dask array of the column, chunked along events alone."""
    import dask.array as da

    whole, rest = divmod(column.shape[0], chunk_events)
    lengths = (chunk_events,) * whole + ((rest,) if rest or not whole else ())
    name = f"{label}-{column.token}-{chunk_events}"
    reader = _READERS.setdefault(name, partial(_read_chunk, column, chunk_events))
    return da.map_blocks(
        reader,
        name=name,
        chunks=(lengths, *((width,) for width in column.shape[1:])),
        meta=np.empty((0,) * len(column.shape), column.dtype),
        dtype=column.dtype,
    )


def column_behind(array: Any) -> Column | None:
    """The column that this Dask array reads, if nothing has been done to it since."""
    from dask.blockwise import Blockwise

    reader = _READERS.get(array.name)
    # A persisted array keeps its name but holds the values, in a graph with no read in it.
    if reader is None or not isinstance(array.dask.layers[array.name], Blockwise):
        return None
    return reader.args[0]


def _read_chunk(column: Column, chunk_events: int, block_id: tuple[int, ...]) -> NDArray[Any]:
    start = block_id[0] * chunk_events
    values = column.read(start, min(start + chunk_events, column.shape[0]))
    return np.require(values, requirements="W")  # Users' own code may write to a block.
