"""Strict reads of a zarr array. zarr itself turns a lost chunk into fill values."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest

from dquant.engine import Column
from dquant.storage.codec import CRC_BYTES, ChunkCodec
from dquant.storage.location import Location, Request

Cell = tuple[int, ...]  # A place in the grid of chunks.

_NOT_IN_SHARD = 2**64 - 1
_RESTORE = "Restore it from a backup, or write the store again"


class ChunkError(OSError):
    """A stored chunk is missing or damaged."""


class ZarrColumn(Column):
    """Stored values, with the event axis first and strings as Python objects.

    `absent` says what a missing chunk means: "fill" values, a "lost" chunk, or "unknown" where
    the user must say.
    """

    def __init__(
        self,
        location: Location,
        name: str,
        array: zarr.Array[Any],
        *,
        n_events: int,
        axis: int = 0,
        absent: str = "lost",
        token: str = "",
    ) -> None:
        self.location, self.name, self.axis, self.absent = location, name, axis, absent
        self.token, self.path = token, array.path
        self.metadata = array.metadata.update_attributes({})
        self.shape = (n_events, *np.delete(array.shape, axis).tolist())
        text = array.dtype.kind in "OSTU"
        self.dtype = np.dtype(object) if text else array.dtype.newbyteorder("=")
        self.fill = array.fill_value or ("" if text else 0)

        # zarr takes this for a write, and warns of dtypes that someone else chose.
        with warnings.catch_warnings(action="ignore"):
            document: dict[str, Any] = self.metadata.to_dict()
        chunk_shape = array.shards or array.chunks
        self.index: _ShardIndex | None = None
        if [codec["name"] for codec in document.get("codecs", ())] == ["sharding_indexed"]:
            sharding = document["codecs"][0]["configuration"]
            self.index = _ShardIndex(sharding, np.floor_divide(chunk_shape, array.chunks).tolist())
            document, chunk_shape = document | {"codecs": sharding["codecs"]}, array.chunks
        if absent == "unknown" and self.dtype.kind == "f":
            # zarr itself fills the gaps in a shard that lies within other codecs.
            document = document | {"fill_value": "NaN"}
        self.codec = ChunkCodec(document, chunk_shape, array.dtype)
        self.chunk_shape = chunk_shape[:: -1 if axis else 1]

    def read(self, start: int, stop: int) -> NDArray[Any]:
        low = (start, *(0 for _ in self.shape[1:]))
        high = (stop, *self.shape[1:])
        out = np.empty((0, *self.shape[1:]), self.dtype)
        if stop <= start:
            return out
        spans = zip(low, high, self.chunk_shape, strict=True)
        cells = list(product(*(range(a // size, -(-b // size)) for a, b, size in spans)))
        if len(cells) > 1:
            out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for cell, chunk in zip(cells, self._chunks(cells), strict=True):
            corner = np.multiply(cell, self.chunk_shape)
            first, last = np.maximum(low, corner), np.minimum(high, corner + self.chunk_shape)
            values = chunk[tuple(map(slice, first - corner, last - corner))]
            if values.dtype.kind == "S":
                values = np.strings.decode(values, "utf-8")
            if len(cells) == 1:
                return np.ascontiguousarray(values, self.dtype)
            out[tuple(map(slice, first - low, last - low))] = values
        return out

    def _chunks(self, cells: list[Cell]) -> Iterator[NDArray[Any]]:
        indexes: dict[str, NDArray[Any] | None] = {}
        requests = [self._request(cell, indexes) for cell in cells]
        fetched = self.location.get_many([request for request in requests if request])
        for cell, request in zip(cells, requests, strict=True):
            data = next(fetched) if request else None
            if data is not None:
                chunk = self._decode(self.codec, data, cell)
                yield chunk.T if self.axis else chunk
            elif self.absent == "fill":
                yield np.full(self.chunk_shape, self.fill)
            elif self.absent == "lost":
                raise self._error(cell, f"is missing. {_RESTORE}.")
            else:
                raise self._error(
                    cell,
                    f"is missing. {_RESTORE}. If its writer left it out because every value is "
                    f"{self.fill}, pass allow_missing_chunks=True to open_events.",
                )

    def _request(self, cell: Cell, indexes: dict[str, NDArray[Any] | None]) -> Request | None:
        """Where the chunk's bytes are, or None if its shard does not have it."""
        key = self.key(cell)
        if self.index is None:
            return key, None
        if key not in indexes:
            data = self.location.get(key, self.index.part)
            indexes[key] = None if data is None else self._decode(self.index.codec, data, cell)
        if (index := indexes[key]) is None:
            return None
        offset, length = index[tuple(np.mod(self._stored(cell), self.index.grid))].tolist()
        return None if offset == _NOT_IN_SHARD else (key, RangeByteRequest(offset, offset + length))

    def _decode(self, codec: ChunkCodec, data: bytes, cell: Cell) -> NDArray[Any]:
        try:
            return codec.decode(data)
        except MemoryError:
            raise
        except Exception as error:  # Each compressor has its own kinds.
            raise self._error(cell, f"is damaged: {error}. {_RESTORE}.") from None

    def _stored(self, cell: Cell) -> Cell:
        return cell[::-1] if self.axis else cell

    def key(self, cell: Cell) -> str:
        place = np.floor_divide(self._stored(cell), self.index.grid if self.index else 1)
        return f"{self.path}/{self.metadata.encode_chunk_key(tuple(place.tolist()))}".lstrip("/")

    def _error(self, cell: Cell, fault: str) -> ChunkError:
        first = cell[0] * self.chunk_shape[0]
        last = min(first + self.chunk_shape[0], self.shape[0]) - 1
        return ChunkError(
            f"Chunk {self.key(cell)} of {self.location.name} ({self.name!r}, events {first} to "
            f"{last}) {fault}"
        )


class _ShardIndex:
    """The table in each shard that gives the offset and length of its chunks."""

    def __init__(self, sharding: dict[str, Any], grid: list[int]) -> None:
        self.grid = grid
        self.codec = ChunkCodec({"codecs": sharding["index_codecs"]}, (*grid, 2), np.dtype("u8"))
        size = 16 * int(np.prod(grid)) + CRC_BYTES * self.codec.names.count("crc32c")
        at_start = sharding.get("index_location") == "start"
        self.part = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)
