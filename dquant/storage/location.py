"""A path, URL or zarr Store, as bytes under keys."""

import asyncio
import copy
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync  # Remote stores bind their connections to zarr's own event loop.
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from dquant.storage.files import File
from dquant.urls import checked_url

StoreLike = str | os.PathLike[str] | Store
Request = tuple[str, ByteRequest | None]

CONCURRENT_GETS = 16
_SECRET = re.compile("key|secret|token|passw|credential|auth|headers|connection_string", re.I)


class Location:
    """Where a store is. Making one creates nothing."""

    def __init__(self, source: StoreLike) -> None:
        self.store = _as_store(source)
        self.backend = self.store
        while isinstance(self.backend, WrapperStore):
            self.backend = self.backend._store
        if isinstance(self.backend, FsspecStore):
            self.backend.fs.invalidate_cache()  # Another process may have written since.
        self.root = self.backend.root if isinstance(self.backend, LocalStore) else None
        # Plain folders skip zarr's event loop; a wrapper or subclass must see every access.
        self.folder = self.root if type(self.store) is LocalStore else None
        self.name = str(self.root or source)
        # Two Store objects may print alike and still hold, or do, different things.
        self.identity = self.name if self.folder or isinstance(source, str) else uuid.uuid4().hex

    def __getstate__(self) -> dict[str, Any]:
        return {name: _without_secrets(value) for name, value in vars(self).items()}

    def get(self, key: str, part: ByteRequest | None = None) -> bytes | None:
        return next(self.get_many([(key, part)]))

    def get_many(self, requests: Sequence[Request]) -> Iterator[bytes | None]:
        """The bytes of each request in turn, or None for an absent key."""
        for first in range(0, len(requests), CONCURRENT_GETS):
            batch = requests[first : first + CONCURRENT_GETS]
            if self.folder and all(part is None for _, part in batch):
                yield from (_read_file(self.folder / key) for key, _ in batch)
            else:
                yield from map(_as_bytes, sync(self._gather(batch)))

    def names(self, folder: str = "") -> set[str]:
        """The entries at the top of the store, or of a folder in it."""

        async def collect() -> set[str]:
            return {name async for name in self.store.list_dir(folder)}

        return sync(collect()) if self.store.supports_listing else set()

    def stamps(self, folder: str) -> dict[str, tuple[int, str]]:
        """The size and version of each key in a folder, if the store is on a file system."""
        if self.root:
            root = self.root.as_posix()
            found = LocalFileSystem().find(f"{root}/{folder}", detail=True)
        elif isinstance(self.backend, FsspecStore):
            root = self.backend.path
            found = sync(self.backend.fs._find(f"{root}/{folder}", detail=True))
        else:
            return {}
        files = (File.of("", info) for info in found.values())
        return {f.path.removeprefix(root).lstrip("/"): (f.size, f.modified) for f in files}

    async def _gather(self, requests: Sequence[Request]) -> list[Any]:
        prototype = default_buffer_prototype()
        return await asyncio.gather(*(self.store.get(k, prototype, part) for k, part in requests))


def _as_store(source: StoreLike) -> Store:
    if isinstance(source, LocalStore) and type(source) is LocalStore:
        return LocalStore(source.root.absolute(), read_only=source.read_only)
    if isinstance(source, Store):
        return source
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"A store is a path, a URL or a zarr Store; received {type(source).__name__}."
        )
    url = checked_url(source)
    return FsspecStore.from_url(url) if "://" in url else LocalStore(url)


def _read_file(path: Path) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes()
    return None


def _as_bytes(buffer: Any) -> bytes | None:
    """Most buffers are a view of a whole `bytes`, which needs no copy."""
    if buffer is None:
        return None
    owner = buffer.as_numpy_array().base
    return owner if isinstance(owner, bytes) and len(owner) == len(buffer) else buffer.to_bytes()


class _FileSystemRecipe:
    """Unpickles as the file system, which then finds credentials in the worker's environment."""

    def __init__(self, fs: Any) -> None:
        arguments = map(_without_secrets, fs.storage_args)
        self.build = partial(fs.__class__, *arguments, **_without_secrets(fs.storage_options))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.build, ()


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_secrets(v) for k, v in value.items() if not _SECRET.search(str(k))}
    if isinstance(value, AbstractFileSystem):
        return _FileSystemRecipe(value)
    if isinstance(value, FsspecStore | WrapperStore):
        value = copy.copy(value)
        inner = "fs" if isinstance(value, FsspecStore) else "_store"
        setattr(value, inner, _without_secrets(getattr(value, inner)))
    return value
