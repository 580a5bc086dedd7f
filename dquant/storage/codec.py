"""One chunk's values to and from its bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import VLenUTF8, Zstd
from numpy.typing import NDArray
from zarr.buffer import cpu
from zarr.storage import MemoryStore, StorePath

CRC_BYTES = 4
_CRC_RESIDUE = 0x48674BC7  # The crc32c of any bytes followed by their own crc32c.
_DIRECT_TAILS: tuple[list[str], ...] = ([], ["crc32c"], ["zstd"], ["zstd", "crc32c"])


class ChunkCodec:
    """Handles the codecs that dquant writes itself, with no copy, and leaves the rest to zarr."""

    def __init__(
        self, document: Mapping[str, Any], shape: Sequence[int], dtype: np.dtype[Any]
    ) -> None:
        self.shape = tuple(shape)
        self.document = {**document, "shape": self.shape, "attributes": {}}
        if "codecs" in document:
            grid = {"name": "regular", "configuration": {"chunk_shape": self.shape}}
            self.document["chunk_grid"] = grid
            self.names = [codec["name"] for codec in document["codecs"]]
            endian = document["codecs"][0].get("configuration", {}).get("endian")
        else:
            self.names, endian = ["format 2", (document["compressor"] or {}).get("id")], None
        self.direct = self.names[0] in ("bytes", "vlen-utf8") and self.names[1:] in _DIRECT_TAILS
        self.dtype = dtype.newbyteorder(endian) if endian else dtype

    def encode(self, rows: NDArray[Any]) -> bytes:
        """The bytes of a chunk that starts with these rows, in one of dquant's own arrays."""
        text = self.names[0] == "vlen-utf8"
        if len(rows) < self.shape[0]:
            padded = np.full(self.shape, "", object) if text else np.zeros(self.shape, self.dtype)
            padded[: len(rows)] = rows
            rows = padded
        data = VLenUTF8().encode(rows) if text else np.ascontiguousarray(rows, self.dtype)
        data = np.frombuffer(Zstd(level=1).encode(data) if "zstd" in self.names else data, np.uint8)
        return b"".join([data.data, google_crc32c.value(data).to_bytes(CRC_BYTES, "little")])

    def decode(self, data: bytes) -> NDArray[Any]:
        if not self.direct:
            return self._decode_with_zarr(data)
        body: Any = memoryview(data)
        if "crc32c" in self.names:
            # google_crc32c frees the GIL for `bytes` alone, so sum all of it and slice nothing.
            if google_crc32c.value(data) != _CRC_RESIDUE:
                raise ValueError("its checksum does not match")
            body = body[:-CRC_BYTES]
        if "zstd" in self.names:
            body = Zstd().decode(body)
        if self.names[0] == "vlen-utf8":
            return VLenUTF8().decode(body).reshape(self.shape)
        return np.frombuffer(body, self.dtype).reshape(self.shape)

    def _decode_with_zarr(self, data: bytes) -> NDArray[Any]:
        # Blosc trusts the length in its header, and would read past the end of a truncated chunk.
        if self.names[-1] == "blosc" and int.from_bytes(data[12:16], "little") != len(data):
            raise ValueError("its length differs from the one in its header")
        if not data:
            raise ValueError("it is empty")
        contents: dict[str, Any] = {}
        array = zarr.Array.from_dict(StorePath(MemoryStore(contents)), self.document)
        contents[array.metadata.encode_chunk_key((0,) * array.ndim)] = cpu.Buffer.from_bytes(data)
        return np.asarray(array[...])
