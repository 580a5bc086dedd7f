"""Replacing a file so that a kill, a full disk or a power cut leaves the old one or the new."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from dquant.urls import PathLike, checked_url

UNFINISHED = ".partial"


@contextmanager
def replacing(target: PathLike) -> Iterator[IO[bytes]]:
    """A stream whose contents become the file, or the object at a URL, if the block finishes."""
    if "://" in (url := checked_url(target)):
        from fsspec import url_to_fs

        yield (buffer := BytesIO())
        fs, key = url_to_fs(url)
        fs.pipe_file(key, buffer.getvalue())
        return
    path = Path(url)
    if path.exists() and not path.is_file() and not path.is_dir():  # A device or a pipe.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        with unfinished.open("xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(path, unfinished)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        unfinished.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def sync_to_disk(path: Path) -> None:
    with suppress(PermissionError):  # Windows opens no folders, and a parent may be unreadable.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
