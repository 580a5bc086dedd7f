"""Reading and writing event stores."""

from dquant.storage.ingestion import ingest
from dquant.storage.ledger import SourceChanged
from dquant.storage.opening import open_events
from dquant.storage.writing import write_events
from dquant.storage.zarr_column import ChunkError

__all__ = ["ChunkError", "SourceChanged", "ingest", "open_events", "write_events"]
