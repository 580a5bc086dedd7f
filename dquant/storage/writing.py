"""Writing and appending. Chunks go first, then array shapes, and last the commit."""

import json
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from dquant.checks import check_integer, listing
from dquant.engine import ExecutionConfig, chunk_length, reduce_blocks
from dquant.events.block import Block
from dquant.events.schema import EVENT, FEATURES, LABEL, POSTERIORS, ROLES, WEIGHT
from dquant.storage.batch import (
    checked_batch,
    column_orders,
    convert,
    json_attributes,
    stored_dtype,
)
from dquant.storage.conventions import TIME_ATTRIBUTES
from dquant.storage.lease import Lease, exclusive
from dquant.storage.location import Location, StoreLike
from dquant.storage.manifest import (
    METADATA,
    WORKSPACE,
    Manifest,
    group_document,
    read_manifest,
    user_attributes,
)
from dquant.storage.zarr_column import ZarrColumn
from dquant.storage.zarr_source import ZarrSource

STRING_BYTES = 32  # Counted for each string when sizing chunks.
_MEASURED = (FEATURES, POSTERIORS, WEIGHT)
_UNFINISHED_ROOT = re.compile(r"zarr\.\w+\.partial")  # Left by zarr's LocalStore on a kill.


def write_events(
    dataset: xr.Dataset, store: StoreLike, *, append: bool = False, chunk_events: int | None = None
) -> None:
    """Write events to a new zarr store, or add them to the end of one.

    The write happens entirely or not at all: after an error or a kill, run it again.

    Parameters
    ----------
    dataset
        Events in memory or in Dask, with any chunking.
    store
        A path, an fsspec URL or a zarr Store. Nothing there is ever overwritten.
    append
        Add to the store, or create it if it is missing. Variables must match by name, columns by
        label, and every dtype must fit the stored one.
    chunk_events
        Events in each chunk of a new store. The default makes the widest variable about 8 MiB.
    """
    if chunk_events is not None:
        check_integer("chunk_events", chunk_events, 1)
    location = Location(store)
    plan = partial(WritePlan, dataset, location, append, chunk_events)
    plan()  # A refusal must leave no trace, not even a lock.
    with exclusive(location) as lease:
        plan().run(lease)  # The store may have changed during the wait.


@dataclass(frozen=True)
class _Target:
    """One array, and how to turn the batch's values into its chunks."""

    stored: ZarrColumn
    dtype: np.dtype[Any]
    order: NDArray[np.intp] | None = None

    def encode(self, rows: NDArray[Any], start: int) -> tuple[str, bytes]:
        """The key and bytes of the chunk for these rows, which start at `start` in the batch."""
        rows = convert(self.stored.name, np.asarray(rows), self.dtype, start)
        if self.order is not None:
            rows = rows.take(self.order, axis=1)
        position = self.stored.shape[0] + start
        chunk, kept = divmod(position, self.stored.chunk_shape[0])
        if kept:
            rows = np.concatenate([self.stored.read(position - kept, position), rows])
        return self.stored.key((chunk, 0)[: rows.ndim]), self.stored.codec.encode(rows)


class WritePlan:
    """Everything about a write that can be checked and decided without changing the store.

    A table's types are only inferred, so events `from_tables` are judged by their values: whole
    numbers are measured as floats, and an empty cell of text other than a label is empty text.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        location: Location,
        append: bool,
        chunk_events: int | None,
        *,
        from_tables: bool = False,
    ) -> None:
        self.location, self.from_tables = location, from_tables
        self.found = writable_manifest(location, append)
        store = ZarrSource(location) if self.found and self.found.commit else None
        batch = checked_batch(dataset, store, by_value=from_tables)
        values = {str(name): variable.data for name, variable in batch.variables.items()}
        self.events = {name: values[name] for name in values if EVENT in batch[name].dims}
        if not isinstance(batch.sizes[EVENT], int):
            raise ValueError("The number of events is unknown. Call .compute_chunk_sizes() first.")
        self.n_new = batch.sizes[EVENT]
        if store and store.manifest:
            self.manifest, self.attrs, self.arrays = store.manifest, store.root_attrs, store.arrays
            if added := sorted(store.arrays.keys() - set(store.manifest.variables)):
                raise ValueError(
                    f"Another program added {listing(added)} to {location.name}. To append, first "
                    "copy it with write_events(open_events(...), new_store)."
                )
            orders = column_orders(batch, store)
            self.targets = {
                name: _Target(store.stored_column(name), store.column(name).dtype, orders.get(name))
                for name in self.events
            }
            self.labels: dict[str, bytes] = {}
        else:
            self._start(batch, values, chunk_events)

    def _start(self, batch: xr.Dataset, values: dict[str, Any], chunk_events: int | None) -> None:
        self.manifest = Manifest(uuid.uuid4().hex, list(values))
        self.attrs = json_attributes("the Dataset", user_attributes(batch.attrs))
        # CF lists coordinates between spaces; a name that holds one comes back as a data variable.
        if coordinates := [n for n in self.events if n in batch.coords and len(n.split()) == 1]:
            self.attrs["coordinates"] = " ".join(coordinates)
        step = chunk_events or chunk_length(max(map(_row_bytes, self.events.values())))
        self.arrays, self.targets = {}, {}
        for name, array in values.items():
            inferred = self.from_tables and name in _MEASURED and array.dtype == np.int64
            dtype = np.dtype(float) if inferred else stored_dtype(array.dtype)
            self.arrays[name] = _new_array(name, batch.variables[name], dtype, step)
            stored = ZarrColumn(self.location, name, self.arrays[name], n_events=0)
            self.targets[name] = _Target(stored, dtype)
        labels = [name for name in values if name not in self.events]
        self.labels = dict(self.targets.pop(name).encode(values[name], 0) for name in labels)

    def run(self, lease: Lease, finish: Callable[[], dict[str, Any]] = dict) -> None:
        """`finish` runs just before the commit, and gives root attributes to go with it."""
        if not self.manifest.commit:
            for debris in self.found.variables if self.found else []:
                lease.remove(debris)
            # Says whose the files are, should this write die too.
            lease.put(METADATA, group_document(self.manifest.attributes(), {}))
            for key, data in self.labels.items():
                lease.put(key, data)
        if self.n_new:
            step = next(iter(self.targets.values())).stored.chunk_shape[0]
            # A worker would write to its own copy of a store in memory.
            in_memory = isinstance(self.location.backend, MemoryStore)
            inner = range(step - self.manifest.n_events % step, self.n_new, step)
            reduce_blocks(
                partial(_write_block, lease, self.targets, self.from_tables),
                add,
                self.events,
                label="write",
                execution=ExecutionConfig("threads" if in_memory else None),
                bounds=[0, *inner, self.n_new],
            )
        added = finish()
        if self.n_new or added or not self.manifest.commit:
            self.attrs = self.attrs | added
            self._commit(lease)

    def _commit(self, lease: Lease) -> None:
        n_events = self.manifest.n_events + self.n_new
        manifest = replace(self.manifest, n_events=n_events, commit=uuid.uuid4().hex)
        documents = {name: array.metadata.to_dict() for name, array in self.arrays.items()}
        for name, document in documents.items():
            if name in self.events:
                document["shape"] = (n_events, *self.arrays[name].shape[1:])
            if name in self.events or not self.manifest.commit:
                lease.put(f"{name}/{METADATA}", json.dumps(document, indent=1).encode())
        try:
            lease.put(METADATA, group_document(self.attrs | manifest.attributes(), documents))
        except Exception:
            # If only the reply was lost, an error would invite a rerun that doubles the events.
            if read_manifest(self.location) != manifest:
                raise


def _write_block(lease: Lease, targets: Mapping[str, _Target], blank: bool, block: Block) -> int:
    for name, rows in block.arrays.items():
        if blank and rows.dtype == object and name != LABEL:
            rows = np.where(pd.isna(rows), "", rows)
        lease.put(*targets[name].encode(rows, block.start))
    return len(block)


def writable_manifest(location: Location, append: bool) -> Manifest | None:
    """The store's manifest, if it has one; an error if writing there could harm anything."""
    if location.store.read_only or not location.store.supports_deletes:
        raise PermissionError(
            f"{location.name} cannot be changed. Pass a path or a writable store."
        )
    names = location.names()  # Listed first: a concurrent writer puts its manifest before the rest.
    manifest = read_manifest(location)
    if manifest and manifest.commit:
        if append:
            return manifest
        raise FileExistsError(
            f"{location.name} already holds {manifest.n_events} events. Pass append=True to add "
            "to them, or choose another path."
        )
    names -= {WORKSPACE, METADATA, *manifest.variables} if manifest else {WORKSPACE}
    if location.root and location.root.is_file():
        names = {location.root.name}
    if others := sorted(name for name in names if not _UNFINISHED_ROOT.fullmatch(name)):
        raise FileExistsError(
            f"{location.name} holds {listing(others, 3)}, which write_events did not write. "
            "Choose a new path or an empty folder."
        )
    return manifest


def _row_bytes(array: Any) -> int:
    text = stored_dtype(array.dtype).kind == "O"
    return STRING_BYTES if text else array.dtype.itemsize * prod(array.shape[1:])


def _new_array(
    name: str, variable: xr.Variable, dtype: np.dtype[Any], step: int
) -> zarr.Array[Any]:
    """The metadata of an array, held in memory until the commit."""
    text = dtype.kind == "O"
    compressed = text or name not in ROLES
    return zarr.create_array(
        MemoryStore(),
        name=name,
        shape=variable.shape,
        chunks=(step, *variable.shape[1:]) if EVENT in variable.dims else variable.shape,
        dtype=str if text else np.dtype("i8") if dtype in TIME_ATTRIBUTES else dtype,
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if compressed else [Crc32cCodec()],
        dimension_names=[str(dim) for dim in variable.dims],
        attributes=json_attributes(repr(name), variable.attrs) | TIME_ATTRIBUTES.get(dtype, {}),
        zarr_format=3,
    )
