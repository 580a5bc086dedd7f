"""Finding the table files that a path, folder, glob or URL stands for."""

import hashlib
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from glob import has_magic
from typing import IO, Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem, url_to_fs

from dquant.checks import listing
from dquant.urls import PathLike, checked_url, without_queries

FILE = "file"  # The variable that holds each event's file name, for those who ask for it.
WHOLE_DIGEST_BYTES = 2**22  # Of a longer file, only evenly spaced windows are hashed.
_WINDOWS, _WINDOW_BYTES = 8, 2**16
_SUFFIXES = {
    "parquet": re.compile(r"\.(parquet|parq|pq)$", re.I),
    "root": re.compile(r"\.root(\.\d+)?$", re.I),
    "csv": re.compile(r"\.[ct]sv(\.gz|\.zst)?$", re.I),
}
_MAGIC = {b"PAR1": "parquet", b"root": "root"}
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "updated")


@dataclass(frozen=True)
class File:
    """A file as it was when listed. It holds no credentials: each process finds its own."""

    address: str  # A URL that leads to its file system; empty for a local file.
    path: str
    size: int
    modified: str  # Its ETag or modification time, if it has either.
    touched: str  # Its change time, which no program can set back.
    base: int = field(default=0, compare=False)  # How many of its folders the user spelled out.

    @classmethod
    def of(cls, address: str, info: Mapping[str, Any], base: int = 0) -> "File":
        modified = next((_stamp(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
        touched = _stamp(info.get("created") or "")
        return cls(address, info["name"], info["size"] or 0, modified, touched, base)

    @property
    def fs(self) -> AbstractFileSystem:
        return url_to_fs(self.address or "/")[0]

    @property
    def name(self) -> str:
        """Its absolute path or its URL, without a query."""
        return without_queries(self.fs.unstrip_protocol(self.path)) if self.address else self.path

    @cached_property
    def real_name(self) -> str:
        """The same for every link to it."""
        return self.name if self.address else os.path.realpath(self.path)

    @property
    def stem(self) -> str:
        """Its last name without the suffix of its format."""
        last = self.name.rpartition("/")[2]
        kind = format_by_suffix(last)
        return _SUFFIXES[kind].sub("", last) if kind else last

    @property
    def partition(self) -> dict[str, str]:
        """The keys of hive folders, such as `day=2027-01-02`, on its path.

        Of the folders that the user spelled out, only the last unbroken run of such names counts.
        """
        path = self.path.partition("?")[0] if self.address else self.path
        folders = path.split("/")[:-1]
        first = min(self.base, len(folders))
        while first > 0 and "=" in folders[first - 1]:
            first -= 1
        pairs = (folder.partition("=") for folder in folders[first:])
        return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}

    @property
    def format(self) -> str:
        """One of parquet, root and csv: by its suffix, or else by its first bytes."""
        if found := format_by_suffix(self.name):
            return found
        with self.open() as stream:
            return _MAGIC.get(stream.read(4), "csv")

    def open(self, **options: Any) -> IO[bytes]:
        stream = self.fs.open(self.path, "rb", **options)
        # memory:// hands every reader the same object, and with it one position.
        return io.BytesIO(stream.getvalue()) if isinstance(stream, io.BytesIO) else stream

    def digest(self) -> str:
        spans = [(0, self.size)]
        if self.size > WHOLE_DIGEST_BYTES:
            last = self.size - _WINDOW_BYTES
            starts = (last * window // (_WINDOWS - 1) for window in range(_WINDOWS))
            spans = [(start, start + _WINDOW_BYTES) for start in starts]
        parts = [self.fs.cat_file(self.path, start=a, end=b) for a, b in spans if self.size]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]

    def require_unchanged(self) -> None:
        fs = self.fs
        fs.invalidate_cache()
        try:
            now = File.of(self.address, fs.info(self.path))
        except OSError:
            raise OSError(f"{self.name} can no longer be read. Was it removed?") from None
        if (now.size, now.modified or now.touched) != (self.size, self.modified or self.touched):
            raise OSError(f"{self.name} changed while it was read. Run again once it is complete.")


def list_files(sources: PathLike | Sequence[PathLike]) -> list[File]:
    """Each file once, in the order of the sources and then of the paths."""
    found: dict[str, File] = {}
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        for file in sorted(_files_at(checked_url(source)), key=lambda file: file.path):
            found.setdefault(file.real_name, file)
    if not found:
        raise ValueError("The list of files is empty. Name at least one.")
    return list(found.values())


def _files_at(url: str) -> list[File]:
    fs, path = url_to_fs(url)
    fs.invalidate_cache()  # Another process may have written since.
    address, shown = (url, without_queries(url)) if "://" in url else ("", url)
    path = path if address else os.path.normpath(path)
    base = path.rstrip("/").count("/") + 1
    if fs.exists(path):
        matches = [fs.info(path)]
    elif has_magic(path):
        skip = len(re.split(r"[^/]*[*?[]", path)[0])
        base = path[:skip].count("/")
        found = fs.glob(path, detail=True).values()
        matches = [fs.info(m["name"]) if m.get("islink") else m for m in found]
        matches = [m for m in matches if not _is_hidden(m["name"][skip:])]
    else:
        raise FileNotFoundError(
            f"There is no zarr store, file or folder at {shown}. Check the path."
        )
    infos = [info for info in matches if info["type"] != "directory"]
    for folder in (info["name"] for info in matches if info["type"] == "directory"):
        infos += _tables_in(fs, folder)
    if not infos:
        raise FileNotFoundError(
            f"{shown} holds no zarr store and no .parquet, .csv or .root file. Check the path, or "
            "name files of another suffix with a glob, as in 'folder/*.txt'."
        )
    # A web server's listing gives names alone.
    infos = [fs.info(info["name"]) if info["size"] is None else info for info in infos]
    return [File.of(address, info, base) for info in infos]


def _tables_in(fs: AbstractFileSystem, folder: str) -> list[Mapping[str, Any]]:
    tables = [info for info in _walk(fs, folder) if format_by_suffix(info["name"])]
    if len(formats := {format_by_suffix(info["name"]) for info in tables}) > 1:
        raise ValueError(
            f"{folder} holds files of the formats {listing(sorted(formats))}. Choose one with a "
            "glob, as in 'folder/**/*.parquet'."
        )
    return tables


def _walk(fs: AbstractFileSystem, folder: str) -> Iterator[Mapping[str, Any]]:
    """fsspec's own walk skips unreadable folders and links to folders, and their events too."""
    # Object stores list in their own way, which skips nothing and refuses this option.
    strict = {} if fs.async_impl else {"on_error": "raise"}
    for name, info in fs.find(folder, detail=True, **strict).items():
        if not _is_hidden(name[len(folder) :]):
            info = fs.info(name) if info.get("islink") else info
            yield from _walk(fs, name) if info["type"] == "directory" else [info]


def _stamp(value: Any) -> str:
    """A file system may list a time as a number, and describe the same as a datetime."""
    return str(value.timestamp() if isinstance(value, datetime) else value)


def _is_hidden(relative: str) -> bool:
    """Spark, rsync and editors give such names to what is unfinished or holds no events."""
    *folders, last = relative.split("/")
    keyless = [folder for folder in folders if not re.match(r"_(?!te?mp)[^=]*=", folder)]
    return any(part.startswith((".", "_")) for part in (*keyless, last))


def format_by_suffix(name: str) -> str:
    return next((kind for kind, suffix in _SUFFIXES.items() if suffix.search(name)), "")
