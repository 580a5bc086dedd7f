"""Copying table files into a store, each of them once."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from dquant.events.schema import COLUMN_DIMENSION, EVENT, FEATURES, LABEL, POSTERIORS, WEIGHT
from dquant.storage.address import Address
from dquant.storage.assembly import Names, origin_of
from dquant.storage.files import File
from dquant.storage.lease import exclusive
from dquant.storage.ledger import FileLedger, SourceChanged
from dquant.storage.location import Location, StoreLike
from dquant.storage.manifest import PREFIX, WORKSPACE, Manifest
from dquant.storage.writing import WritePlan, writable_manifest
from dquant.storage.zarr_source import ZarrSource
from dquant.table_options import TableOptions
from dquant.urls import PathLike

LEDGER = f"{PREFIX}ledger"  # The root attribute that names the ledger's key.


@dataclass(frozen=True)
class Ingested:
    """What one call added, and how many files it left out because the store has them."""

    n_events: int
    n_files: int
    n_skipped: int
    features: list[str]


def ingest(
    files: PathLike | Sequence[PathLike],
    store: StoreLike,
    *,
    append: bool = False,
    features: Names = None,
    posteriors: Names = None,
    label: str | None = None,
    weight: str | None = None,
    **options: Any,
) -> Ingested:
    """Stream Parquet, CSV or ROOT files into a zarr store, in bounded memory.

    The store remembers its files, so with `append` those that it has are skipped, and after an
    error or a kill it is safe to run again. The other keywords are those of `open_events`; an
    append takes the columns of the store unless told otherwise.
    """
    roles = {FEATURES: features, POSTERIORS: posteriors, LABEL: label, WEIGHT: weight}
    address, location = Address(files, roles, TableOptions(**options)), Location(store)
    if (listed := address.files()) is None:
        raise ValueError(f"{files} is a zarr store already. Use it as it is.")
    job = _Ingestion(address, listed, location, append)  # A refusal must leave no trace.
    if job.new:
        with exclusive(location) as lease:
            if writable_manifest(location, append) != job.manifest:  # It changed during the wait.
                job = _Ingestion(address, listed, location, append)
            if job.new:
                job.run(lease)
    return job.summary()


def _key_dtypes(store: ZarrSource, roles: dict[str, Any]) -> dict[str, str]:
    """By column name, so that "007" and "NA" stay text, and an empty column gets its type."""
    names = [n for n, v in store.variables.items() if v.dims == (EVENT,) and n != WEIGHT]
    return {roles.get(name, name): store.column(name).dtype.str for name in names}


class _Ingestion:
    def __init__(self, address: Address, files: list[File], location: Location, append: bool):
        self.files, self.location, self.append = files, location, append
        self.manifest: Manifest | None = writable_manifest(location, append)
        store = ZarrSource(location) if self.manifest and self.manifest.commit else None
        self.key = store.root_attrs.get(LEDGER) if store else None
        stored = self._stored_ledger()
        self.ledger = FileLedger.of(stored["files"])
        try:
            self.new = self.ledger.unfinished(files, all_present=False)
        except SourceChanged as error:
            raise SourceChanged(
                f"{error} Give a file of new events a new name; to correct old events, ingest "
                "all files into a new store."
            ) from None
        self.roles = stored["roles"] | {r: n for r, n in address.roles.items() if n is not None}
        self.events = xr.Dataset()
        if self.new:
            known = _key_dtypes(store, self.roles) if store else {}
            others = [name for name in known if name != self.roles.get(LABEL)]
            address = replace(address, roles=self.roles, mentioned=others)
            self.events = address.open(self.new, (), known)
            self.plan = WritePlan(self.events, location, append, None, from_tables=True)

    def run(self, lease: Any) -> None:
        origins = {name: origin_of(array.data) for name, array in self.events.data_vars.items()}
        for role, dimension in COLUMN_DIMENSION.items():
            if role not in self.roles and role in origins and dimension in self.events.coords:
                self.roles[role] = self.events[dimension].values.tolist()
        key = f"{WORKSPACE}/ledger-{uuid.uuid4().hex}.json"

        def write_ledger() -> dict[str, Any]:
            origin: Any = next(iter(origins.values()))
            self.ledger.advance(origin.source, self.events.sizes[EVENT])
            lease.put(key, json.dumps({"roles": self.roles, "files": self.ledger.plain()}).encode())
            return {LEDGER: key}

        self.plan.run(lease, write_ledger)
        # One before this stays, for a writer that looks before it takes the lock.
        for name in self.location.names(WORKSPACE):
            if name.startswith("ledger-") and f"{WORKSPACE}/{name}" not in (key, self.key):
                lease.discard(f"{WORKSPACE}/{name}")

    def summary(self) -> Ingested:
        features = self.events.coords.get(COLUMN_DIMENSION[FEATURES])
        return Ingested(
            self.events.sizes.get(EVENT, 0),
            len(self.new),
            len(self.files) - len(self.new),
            [] if features is None else features.values.tolist(),
        )

    def _stored_ledger(self) -> dict[str, Any]:
        if self.key is None:
            return {"roles": {}, "files": {}}
        try:
            return json.loads(self.location.get(self.key) or b"")
        except ValueError:
            raise OSError(
                f"{self.key}, the list of the files in {self.location.name}, is missing or "
                "damaged. Restore it from a backup, or ingest all files into a new store."
            ) from None
