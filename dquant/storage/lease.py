"""The exclusive right to write to a store, and writes that survive a power cut."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from zarr.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import FsspecStore

from dquant.atomic import sync_to_disk
from dquant.storage.location import Location
from dquant.storage.manifest import METADATA, WORKSPACE, group_document

HOLDER = f"{WORKSPACE}/writer"
_HOLE = bytes(2**16)


@dataclass(frozen=True)
class Lease:
    """Travels to workers. Tasks outlive a failed write, so each checks that it still may write."""

    location: Location
    holder: bytes

    def put(self, key: str, data: bytes) -> None:
        """Replace the key's value at once, and return when it is on disk."""
        if folder := self.location.folder:
            self._check()
            unfinished = folder / WORKSPACE / f"{uuid.uuid4().hex}.partial"
            # Synced before the rename, since the old file may hold committed events.
            _write_sparse(unfinished, data)
            self._check()
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            unfinished.replace(folder / key)
        else:
            self._check()
            sync(self.location.store.set(key, cpu.Buffer.from_bytes(data)))
        if root := self.location.root:
            for path in (root / key, *(root / parent for parent in Path(key).parents), root.parent):
                sync_to_disk(path)

    def remove(self, variable: str) -> None:
        sync(self.location.store.delete_dir(variable))

    def discard(self, key: str) -> None:
        sync(self.location.store.delete(key))

    def _check(self) -> None:
        if self.location.get(HOLDER) != self.holder:
            raise OSError(
                f"This process does not hold the write lock of {self.location.name}. Make sure "
                "that every worker sees that store and that nothing removes its lock; then rerun."
            )


@contextmanager
def exclusive(location: Location) -> Iterator[Lease]:
    """Wait for other writers of a local store; fail if a remote one has a writer."""
    lease = Lease(location, uuid.uuid4().hex.encode())
    with ExitStack() as stack:
        if location.root:
            workspace = location.root / WORKSPACE
            workspace.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(workspace / "lock"))  # The system frees it on a kill.
            (location.root / HOLDER).write_bytes(lease.holder)
            for debris in workspace.glob("*.partial"):
                debris.unlink(missing_ok=True)
        stack.callback(_release, lease)
        if not location.root:
            _claim(lease)
        if location.get(f"{WORKSPACE}/{METADATA}") is None:
            lease.put(f"{WORKSPACE}/{METADATA}", group_document({}, {}))
        yield lease


def _claim(lease: Lease) -> None:
    """Nothing can tell a slow remote writer from a dead one, so the claim never expires."""
    location, backend = lease.location, lease.location.backend
    if location.get(HOLDER) is None:
        with suppress(FileExistsError):
            if isinstance(backend, FsspecStore):  # Its set_if_not_exists is not a conditional put.
                sync(backend.fs._pipe_file(f"{backend.path}/{HOLDER}", lease.holder, mode="create"))
            else:
                sync(backend.set_if_not_exists(HOLDER, cpu.Buffer.from_bytes(lease.holder)))
    if location.get(HOLDER) != lease.holder:
        raise BlockingIOError(
            f"Another process is writing to {location.name}. Try again when it has finished. If "
            f"it was killed, delete {HOLDER} from the store."
        )


def _release(lease: Lease) -> None:
    # An error here would hide the first one, or make a committed append look failed.
    with suppress(Exception):
        if lease.location.get(HOLDER) == lease.holder:
            sync(lease.location.backend.delete(HOLDER))


def _write_sparse(path: Path, data: bytes) -> None:
    """Runs of zeros become holes, so the padding of a short chunk takes no disk."""
    with path.open("wb") as file:
        for offset in range(0, len(data), len(_HOLE)):
            if data.startswith(_HOLE, offset):
                file.seek(len(_HOLE), os.SEEK_CUR)
            else:
                file.write(memoryview(data)[offset : offset + len(_HOLE)])
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
