"""Reading and writing event stores."""

from dquant.storage.opening import open_events
from dquant.storage.writing import write_events
from dquant.storage.zarr_column import ChunkError

__all__ = ["ChunkError", "open_events", "write_events"]
