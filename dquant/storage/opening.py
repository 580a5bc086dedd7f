"""Opening stored events."""

from collections.abc import Sequence

import xarray as xr

from dquant.events.schema import FEATURES, LABEL, POSTERIORS, WEIGHT
from dquant.storage.address import Address
from dquant.storage.assembly import Names
from dquant.storage.location import StoreLike
from dquant.table_options import TableOptions
from dquant.urls import PathLike

Sources = StoreLike | Sequence[PathLike]


def open_events(
    source: Sources,
    *,
    features: Names = None,
    posteriors: Names = None,
    label: str | None = None,
    weight: str | None = None,
    allow_missing_chunks: bool = False,
    tree: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    file_names: bool | None = None,
) -> xr.Dataset:
    """A lazy Dataset of the events in a zarr store or in tables, chunked along `event` alone.

    Parameters
    ----------
    source
        A path, an fsspec URL or a zarr Store, holding a group or one bare array. Or Parquet, CSV
        or ROOT files: a path, folder, glob or URL, or a list of them.
    features, posteriors
        One 2-D variable, or a list of 1-D variables whose names become the column labels, or a
        mapping from label to name. Given neither,
        a table's features are its numeric columns that have no other role.
    label, weight
        One 1-D variable. Each of the four roles defaults to the variable of its own name.
    allow_missing_chunks
        Read absent chunks of features, posteriors or weights as the fill value, in a store that
        another program wrote. Otherwise they raise `ChunkError`, as damaged chunks always do.
    tree
        The TTree or RNTuple to read, in ROOT files that hold several.
    delimiter, decimal, header, skip_rows, date_format, encoding
        How CSV files are written. An error names the one to give where a file is ambiguous.
    file_names
        Give tables the variable `file`: each file's name without its suffix. `label="file"` does
        so by itself, for a reference with a file for each class.
    """
    options = TableOptions(
        tree=tree,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        date_format=date_format,
        encoding=encoding,
        file_names=file_names,
    )
    roles = {FEATURES: features, POSTERIORS: posteriors, LABEL: label, WEIGHT: weight}
    return Address(source, roles, options, allow_missing_chunks).open()
