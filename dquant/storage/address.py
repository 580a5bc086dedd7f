"""Events that are named but not yet opened, so that a caller can open only the files it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from dquant.events.schema import FEATURES, POSTERIORS
from dquant.storage.assembly import Names, assemble
from dquant.storage.files import File, list_files
from dquant.storage.opening import is_zarr, open_source
from dquant.table_options import TableOptions


@dataclass(frozen=True)
class Address:
    """The arguments of `open_events`. `expected` are the columns that a model wants in a role."""

    source: Any
    roles: Mapping[str, Names] = field(default_factory=dict)
    options: TableOptions = field(default_factory=TableOptions)
    allow_missing_chunks: bool = False
    expected: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.source)

    def files(self) -> list[File] | None:
        """None for a zarr store."""
        return None if is_zarr(self.source) else list_files(self.source)

    def open(self, files: Sequence[File] | None = None) -> xr.Dataset:
        if files is not None:
            from dquant.storage.tables import TableSource

            return assemble(TableSource(files, self.options), self.roles, self.expected)
        named = (self.roles.get(role) for role in (FEATURES, POSTERIORS))
        bare_name = next((n for n in (*named, *self.expected) if isinstance(n, str)), FEATURES)
        source = open_source(self.source, self.options, self.allow_missing_chunks, bare_name)
        return assemble(source, self.roles, self.expected)
