"""Events that are named but not yet opened, so that a caller can open only the files it needs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr
from fsspec import url_to_fs

from dquant.events.schema import FEATURES, LABEL, POSTERIORS, WEIGHT
from dquant.storage.assembly import Names, assemble
from dquant.storage.files import FILE, File, format_by_suffix, list_files
from dquant.storage.location import Location
from dquant.storage.manifest import METADATA
from dquant.storage.source import Source
from dquant.storage.zarr_source import ZarrSource
from dquant.table_options import TableOptions
from dquant.urls import checked_url

ZARR_MARKERS = (METADATA, ".zgroup", ".zarray")


@dataclass(frozen=True)
class Address:
    """The arguments of `open_events`.

    `expected` are the columns that a model wants in each role, and `mentioned` are other names that
    will be asked for, so that a table can match them in another letter case.
    """

    source: Any
    roles: Mapping[str, Names] = field(default_factory=dict)
    options: TableOptions = field(default_factory=TableOptions)
    allow_missing_chunks: bool = False
    expected: Mapping[str, Sequence[str]] = field(default_factory=dict)
    mentioned: Sequence[str] = ()

    def __fspath__(self) -> str:
        return str(self.source)

    def files(self) -> list[File] | None:
        """None for a zarr store."""
        stores = list(filter(_is_zarr, self._paths))
        if stores and len(self._paths) > 1:
            raise ValueError(
                f"{stores[0]} is a zarr store, and a list may hold only table files. Open each "
                "store by itself."
            )
        return None if stores else list_files(self._paths)

    def open(self, files: Sequence[File] | None = None, *context: Any) -> xr.Dataset:
        """All the events, or those of some files in the `context` that `TableSource` takes."""
        source: Source
        if files := files or self.files():
            from dquant.storage.tables import TableSource  # Users of zarr do not pay for pyarrow.

            source = TableSource(files, self.options, *context)
        else:
            named = [self.roles.get(role) for role in (FEATURES, POSTERIORS)]
            source = ZarrSource(
                Location(self._paths[0]),
                allow_missing_chunks=self.allow_missing_chunks,
                bare_name=next(n for n in (*named, *self.expected, FEATURES) if isinstance(n, str)),
            )
        mentioned = [*self.mentioned, *([FILE] if self.options.file_names else [])]
        events = assemble(source.spelled(mentioned), self.roles, self.expected)
        for role in (LABEL, WEIGHT):  # A cut or a key may call these by their stored names.
            if (name := self.roles.get(role)) in mentioned and name not in events:
                events[name] = events[role]
        return events

    @property
    def _paths(self) -> list[Any]:
        return list(self.source) if isinstance(self.source, list | tuple) else [self.source]


def _is_zarr(source: Any) -> bool:
    """Whether this is a Store, or a path or URL that holds zarr metadata."""
    if not isinstance(source, str | os.PathLike):
        return True  # Location says what else is no store.
    url = checked_url(source)
    # A query leads to one file, and a suffix spares three requests for each file of a list.
    if "://" in url and ("?" in url or format_by_suffix(url)):
        return False
    fs, path = url_to_fs(url)
    fs.invalidate_cache()  # Another process may have written since.
    return any(fs.exists(f"{path.rstrip('/')}/{key}") for key in ZARR_MARKERS)
