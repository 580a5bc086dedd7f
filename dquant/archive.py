"""The container of models, tallies and run state: a zip of one JSON document and its arrays."""

import datetime
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
import numpy as np
import pandas as pd

from dquant import __version__
from dquant.atomic import replacing
from dquant.urls import PathLike, checked_url

Describe = Callable[[Any], tuple[str, Any]]  # An object's type name and state.
Build = Callable[[str, Any], Any]

FORMAT_VERSIONS = {"model": 2, "tally": 1, "state": 1}
DOCUMENT = "dquant.json"
STATE_FILE, STATE_LOCK = "state.dq", "lock"  # In a state folder.


def write_archive(
    path: PathLike, kind: str, content: Any, describe: Describe | None = None
) -> None:
    """Replace the file at once. Objects beyond plain data go through `describe`."""
    encoder = _Encoder(describe)
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "dquant": __version__}
    document = json.dumps(header | {"content": encoder.encode(content)})
    require_replaceable(path, kind)
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def is_archive(path: PathLike) -> bool:
    """Whether the file starts as one, even if it is damaged further on."""
    fs, key = fsspec.url_to_fs(checked_url(path))
    return fs.isfile(key) and DOCUMENT.encode() in fs.cat_file(key, start=0, end=64)


def read_header(path: PathLike) -> dict[str, Any]:
    """The file's `kind`, its `format_version` and the `dquant` that wrote it."""
    with _opened(path) as (_, document):
        return {name: document[name] for name in ("kind", "format_version", "dquant")}


def read_archive(path: PathLike, kind: str, build: Build | None = None) -> Any:
    with _opened(path) as (archive, document):
        if document["kind"] != kind:
            raise Refusal(f"{path} holds a {document['kind']}, but a {kind} is needed.")
        if document["format_version"] > FORMAT_VERSIONS[kind]:
            raise Refusal(
                f"{path} has {kind} format {document['format_version']}, and this dquant reads "
                f"formats up to {FORMAT_VERSIONS[kind]}. Upgrade dquant."
            )
        return _Decoder(archive, build).decode(document["content"])


class Refusal(ValueError):
    """A sound file that cannot be used, as opposed to a damaged one."""


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    fs, key = fsspec.url_to_fs(checked_url(path))
    with fs.open(key, "rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
            # Nothing is compressed, so a small file cannot claim much memory.
            if any(member.compress_type for member in archive.infolist()):
                raise ValueError("it was compressed")
            yield archive, json.loads(archive.read(DOCUMENT))
        except (Refusal, ImportError):
            raise
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is no file that dquant saved ({error}). Check the path, "
                "or restore the file from a backup."
            ) from None


def require_replaceable(path: PathLike, kind: str) -> None:
    fs, key = fsspec.url_to_fs(checked_url(path))
    if not fs.exists(key) or (fs.isfile(key) and not fs.size(key)):
        return
    if not is_archive(path) or read_header(path)["kind"] != kind:
        raise FileExistsError(f"{path} exists and holds no {kind}. Choose another path.")


class _Encoder:
    """JSON scalars and lists stand for themselves; anything else is {type: state}."""

    def __init__(self, describe: Describe | None) -> None:
        self.describe, self.arrays = describe, list[Any]()
        self._seen: dict[int, tuple[int, Any]] = {}  # Holding each value keeps its id unique.

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        name, state = self._split(value)
        encoded = {name: self.encode(state)}
        self._seen[id(value)] = len(self._seen), value
        return encoded

    def _split(self, value: Any) -> tuple[str, Any]:
        match value:
            case np.ndarray() if value.dtype.kind in "OT":
                return "objects", [list(value.shape), value.ravel().tolist()]
            case np.ndarray() | np.generic():
                self.arrays.append(np.asarray(value))
                return "scalar" if isinstance(value, np.generic) else "array", len(self.arrays) - 1
            case bytes():
                return "bytes", np.frombuffer(value, np.uint8)
            case dict() if type(value) is dict:
                return "dict", [list(value), list(value.values())]
            case tuple() if type(value) is tuple:
                return "tuple", list(value)
            case slice() | range():
                return type(value).__name__, [value.start, value.stop, value.step]
            case datetime.date() | datetime.time() if type(value).__module__ == "datetime":
                return type(value).__name__, value.isoformat()
            case pd.MultiIndex():
                return "keys", [value.get_level_values(level) for level in range(value.nlevels)]
            case pd.Index():
                return "index", [value.to_numpy(), value.name]
        if self.describe is None:
            raise TypeError(f"{value!r} cannot be saved. Use numbers, text or times as keys.")
        return self.describe(value)


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile, build: Build | None) -> None:
        self.archive, self.build, self._seen = archive, build, list[Any]()

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        [(name, state)] = value.items()
        if name == "same":
            return self._seen[state]
        self._seen.append(joined := self._join(name, self.decode(state)))
        return joined

    def _join(self, name: str, state: Any) -> Any:
        match name:
            case "objects":
                return np.fromiter(state[1], object).reshape(state[0])
            case "array" | "scalar":
                with self.archive.open(f"{state}.npy") as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # The checksum is tested at the end.
                return array if name == "array" else array[()]
            case "bytes":
                return state.tobytes()
            case "dict":
                return dict(zip(*state, strict=True))
            case "tuple":
                return tuple(state)
            case "slice" | "range":
                return (slice if name == "slice" else range)(*state)
            case "date" | "time" | "datetime":
                return getattr(datetime, name).fromisoformat(state)
            case "keys":
                return pd.MultiIndex.from_arrays(state)
            case "index":
                return pd.Index(state[0], name=state[1]).infer_objects()
        if self.build is None:
            raise ValueError(f"it holds a {name}")
        return self.build(name, state)
