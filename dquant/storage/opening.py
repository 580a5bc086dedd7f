"""Opening stored events."""

import xarray as xr

from dquant.events.schema import FEATURES, LABEL, POSTERIORS, WEIGHT
from dquant.storage.assembly import Names, assemble
from dquant.storage.location import Location, StoreLike
from dquant.storage.zarr_source import ZarrSource


def open_events(
    source: StoreLike,
    *,
    features: Names = None,
    posteriors: Names = None,
    label: str | None = None,
    weight: str | None = None,
    allow_missing_chunks: bool = False,
) -> xr.Dataset:
    """A lazy Dataset of the events in a zarr store, chunked along `event` alone.

    Parameters
    ----------
    source
        A path, an fsspec URL or a zarr Store, holding a group or one bare array.
    features, posteriors
        One 2-D variable, or a list of 1-D variables whose names become the column labels.
    label, weight
        One 1-D variable. Each of the four roles defaults to the variable of its own name.
    allow_missing_chunks
        Read absent chunks of features, posteriors or weights as the fill value, in a store that
        another program wrote. Otherwise they raise `ChunkError`, as damaged chunks always do.
    """
    bare_name = next((name for name in (features, posteriors) if isinstance(name, str)), FEATURES)
    stored = ZarrSource(
        Location(source), allow_missing_chunks=allow_missing_chunks, bare_name=bare_name
    )
    roles = {FEATURES: features, POSTERIORS: posteriors, LABEL: label, WEIGHT: weight}
    return assemble(stored, roles)
