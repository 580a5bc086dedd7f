"""Opening stored events."""

import os
from collections.abc import Sequence
from typing import Any

import xarray as xr
from fsspec import url_to_fs

from dquant.events.schema import FEATURES, LABEL, POSTERIORS, WEIGHT
from dquant.storage.assembly import Names, assemble
from dquant.storage.files import PathLike, checked_url, format_by_suffix, list_files
from dquant.storage.location import Location, StoreLike
from dquant.storage.manifest import METADATA
from dquant.storage.source import Source
from dquant.storage.zarr_source import ZarrSource
from dquant.table_options import TableOptions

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
) -> xr.Dataset:
    """A lazy Dataset of the events in a zarr store or in tables, chunked along `event` alone.

    Parameters
    ----------
    source
        A path, an fsspec URL or a zarr Store, holding a group or one bare array. Or Parquet, CSV
        or ROOT files: a path, folder, glob or URL, or a list of them.
    features, posteriors
        One 2-D variable, or a list of 1-D variables whose names become the column labels. Given
        neither, a table's features are its numeric columns that have no other role.
    label, weight
        One 1-D variable. Each of the four roles defaults to the variable of its own name.
    allow_missing_chunks
        Read absent chunks of features, posteriors or weights as the fill value, in a store that
        another program wrote. Otherwise they raise `ChunkError`, as damaged chunks always do.
    tree
        The TTree or RNTuple to read, in ROOT files that hold several.
    delimiter, decimal, header, skip_rows, date_format, encoding
        How CSV files are written. An error names the one to give where a file is ambiguous.
    """
    options = TableOptions(
        tree=tree,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        date_format=date_format,
        encoding=encoding,
    )
    bare_name = next((name for name in (features, posteriors) if isinstance(name, str)), FEATURES)
    stored = open_source(source, options, allow_missing_chunks, bare_name)
    roles = {FEATURES: features, POSTERIORS: posteriors, LABEL: label, WEIGHT: weight}
    return assemble(stored, roles)


def open_source(
    source: Sources,
    options: TableOptions,
    allow_missing_chunks: bool = False,
    bare_name: str = FEATURES,
) -> Source:
    """The variables of a store or of table files, before they have roles."""
    paths: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    stores = [path for path in paths if is_zarr(path)]
    if stores and len(paths) > 1:
        raise ValueError(
            f"{stores[0]} is a zarr store, and a list may hold only table files. Open each store "
            "by itself."
        )
    if stores:
        return ZarrSource(
            Location(stores[0]), allow_missing_chunks=allow_missing_chunks, bare_name=bare_name
        )
    files = list_files(paths)
    from dquant.storage.tables import TableSource  # Users of zarr do not pay for pyarrow.

    return TableSource(files, options)


def is_zarr(source: Sources) -> bool:
    """Whether this is a Store, or a path or URL that holds zarr metadata."""
    if not isinstance(source, str | os.PathLike):
        return not isinstance(source, list | tuple)  # Location says what else is no store.
    url = checked_url(source)
    # A query leads to one file, and a suffix spares three requests for each file of a list.
    if "://" in url and ("?" in url or format_by_suffix(url)):
        return False
    fs, path = url_to_fs(url)
    fs.invalidate_cache()  # Another process may have written since.
    return any(fs.exists(f"{path.rstrip('/')}/{key}") for key in (METADATA, ".zgroup", ".zarray"))
