"""The variables of a zarr store, whoever wrote it."""

import uuid
from contextlib import nullcontext, suppress
from typing import Any

import zarr
from dask.tokenize import tokenize

from dquant.engine import Column
from dquant.events.schema import EVENT, FEATURES
from dquant.storage.conventions import decoded, reserved_attributes
from dquant.storage.location import Location
from dquant.storage.manifest import METADATA, WORKSPACE, Manifest, parse_manifest, user_attributes
from dquant.storage.source import Source, StoredVariable
from dquant.storage.zarr_column import ZarrColumn

_NOT_ARRAYS = {METADATA, WORKSPACE, ".zattrs", ".zgroup", ".zmetadata"}


class ZarrSource(Source):
    """A group's arrays, or one bare array under the name `bare_name`."""

    def __init__(
        self, location: Location, *, allow_missing_chunks: bool = False, bare_name: str = FEATURES
    ) -> None:
        self.location, self.name = location, location.name
        self.allow_missing_chunks = allow_missing_chunks
        self._event_axes: dict[str, int] = {}
        root = _open_root(location)
        # The manifest comes first: by the time of a commit, the arrays already cover it.
        self.root_attrs: dict[str, Any] = root.attrs.asdict()
        self.manifest = parse_manifest(location, self.root_attrs)
        self.encoding = {"source": self.name}
        if isinstance(root, zarr.Array):
            self.arrays, self.root_attrs = {bare_name: root}, {}
        else:
            consolidated = getattr(root.metadata.consolidated_metadata, "metadata", {})
            self.arrays = self._open_arrays(root, set(consolidated))
            if self.manifest:
                self._check_commit(self.manifest, consolidated)
                self.encoding |= self.manifest.attributes()
        self.attrs = user_attributes(self.root_attrs)
        lists = [self.attrs.pop("coordinates", "")]
        lists += [array.attrs.get("coordinates", "") for array in self.arrays.values()]
        coordinates = " ".join(map(str, lists)).split()
        self.variables = {name: self._describe(name, name in coordinates) for name in self.arrays}

    def column(self, name: str, axis: int = 0, measured: bool = False) -> Column:
        self._event_axes[name] = axis
        return decoded(self.stored_column(name, axis, measured), self.arrays[name], measured)

    def stored_column(self, name: str, axis: int = 0, measured: bool = False) -> ZarrColumn:
        if self.manifest and name in self.manifest.variables:
            absent = "lost"
            token = tokenize(self.location.identity, self.manifest.attributes(), name, axis)
        else:
            absent = "unknown" if measured and not self.allow_missing_chunks else "fill"
            token = uuid.uuid4().hex  # Nothing in such a store says whether it has changed.
        n_events = self.variables[name].shape[axis]
        array = self.arrays[name]
        if _chunks(array) is None:
            raise ValueError(
                f"{name!r} in {self.name} has chunks of unequal size. Copy it with regular chunks."
            )
        return ZarrColumn(
            self.location, name, array, n_events=n_events, axis=axis, absent=absent, token=token
        )

    def events_of(self, name: str) -> ZarrColumn:
        """The stored values again, along the axis that was found to be the events'."""
        return self.stored_column(name, self._event_axes[name])

    def _open_arrays(self, root: zarr.Group, known: set[str]) -> dict[str, zarr.Array[Any]]:
        """Consolidated metadata goes stale, so it only supplies names where listing cannot."""
        ours = self.manifest.variables if self.manifest else []
        with suppress(Exception) if known else nullcontext():  # Web servers often refuse to list.
            known = known | self.location.names()
        others = known - _NOT_ARRAYS - set(ours)
        version = root.metadata.zarr_format
        group = zarr.open_group(root.store, mode="r", zarr_format=version, use_consolidated=False)
        members = {name: group.get(name) for name in [*ours, *sorted(others)]}
        return {name: node for name, node in members.items() if isinstance(node, zarr.Array)}

    def _check_commit(self, manifest: Manifest, consolidated: dict[str, Any]) -> None:
        if not manifest.commit:
            raise FileNotFoundError(
                f"The first write to {self.name} has not finished. Wait for it, or run it again."
            )
        for name in manifest.variables:
            if name not in self.arrays:
                raise FileNotFoundError(
                    f"{name}/{METADATA} is missing from {self.name}. Restore it from a backup."
                )
            array = self.arrays[name]
            if _dimensions(array)[0] != EVENT:
                continue
            # An interrupted append may lengthen an array, but only a commit consolidates it.
            published = consolidated[name].shape[0] if name in consolidated else manifest.n_events
            if array.shape[0] < manifest.n_events or published != manifest.n_events:
                raise ValueError(
                    f"Another program resized {name!r} in {self.name}, which has "
                    f"{manifest.n_events} committed events. To accept the change, copy the store "
                    "with write_events(xarray.open_zarr(...), new_store)."
                )

    def _describe(self, name: str, is_coordinate: bool) -> StoredVariable:
        array = self.arrays[name]
        dims, shape, attrs = _dimensions(array), array.shape, array.attrs.asdict()
        if self.manifest and name in self.manifest.variables and dims[0] == EVENT:
            shape = (self.manifest.n_events, *shape[1:])
        attrs = {key: attrs[key] for key in attrs if key not in reserved_attributes(attrs)}
        return StoredVariable(dims, shape, _chunks(array) or shape, attrs, is_coordinate)


def _open_root(location: Location) -> zarr.Group | zarr.Array[Any]:
    with suppress(FileNotFoundError, zarr.errors.NodeNotFoundError):
        if location.root is None or location.root.is_dir():
            return zarr.open(location.store, mode="r")
    raise FileNotFoundError(
        f"There is no zarr store at {location.name}. Check the path: it must name the folder that "
        f"holds {METADATA}, .zgroup or .zarray."
    )


def _chunks(array: zarr.Array[Any]) -> tuple[int, ...] | None:
    with suppress(NotImplementedError):
        return array.chunks
    return None


def _dimensions(array: zarr.Array[Any]) -> tuple[str | None, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None)
    return tuple(names or array.attrs.get("_ARRAY_DIMENSIONS") or [None] * array.ndim)  # type: ignore[arg-type]
