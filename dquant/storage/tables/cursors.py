"""Half-read files, kept open so that the next block goes on where the last one stopped."""

import atexit
import os
from collections.abc import Hashable
from dataclasses import dataclass
from threading import Lock
from typing import Any

from dquant.storage.tables.part import Batches, Part, Wanted

MAX_IDLE = 4 + (os.cpu_count() or 1)  # Each thread leaves one here while it works on a block.


@dataclass(eq=False)
class _Cursor:
    key: Hashable
    batches: Batches
    row: int
    held: Any = None  # The rows from `row` on that are already decoded.


class _Pool:
    """A cursor in use is not in the pool, so no two threads ever share one."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = Lock()
        self.idle: list[_Cursor] = []

    def take(self, key: Hashable, first: int, last: int) -> _Cursor | None:
        with self.lock:
            usable = [c for c in self.idle if c.key == key and first <= c.row <= last]
            nearest = max(usable, key=lambda cursor: cursor.row, default=None)
            if nearest:
                self.idle.remove(nearest)
            return nearest

    def put(self, cursor: _Cursor) -> None:
        with self.lock:
            self.idle.append(cursor)
        self.trim(MAX_IDLE)

    def trim(self, keep: int = 0) -> None:
        with self.lock:
            oldest = [self.idle.pop(0) for _ in range(len(self.idle) - keep)]
        for cursor in oldest:
            cursor.batches.close()


POOL = _Pool()
atexit.register(POOL.trim)
if hasattr(os, "register_at_fork"):  # A child would move its parent's file offsets.
    os.register_at_fork(before=POOL.trim, after_in_child=POOL.forget)


def read_rows(token: str, part: Part, wanted: Wanted, start: int, stop: int) -> Batches:
    """Batches that hold exactly these rows. `token` stands for all that decides their values."""
    key, row = (token, part.file, frozenset(wanted.items())), start
    while row < stop:
        began, entry = row, part.entry(row)
        pooled = POOL.take(key, entry, row)
        cursor = pooled or _Cursor(key, part.batches(wanted, row, stop), entry)
        try:
            while row < stop:
                batch = next(cursor.batches, None) if cursor.held is None else cursor.held
                if batch is None:
                    break
                used = min(len(batch), stop - cursor.row)
                if cursor.row + used > row:
                    yield batch.slice(row - cursor.row, cursor.row + used - row)
                    row = cursor.row + used
                cursor.row += used
                cursor.held = batch.slice(used) if used < len(batch) else None
            # Checksums of compressed text come last, and surplus rows must not go unseen.
            if row == part.n_rows and (cursor.held or any(map(len, cursor.batches))):
                raise EOFError(f"it holds more than the {part.n_rows} rows that were counted")
        except BaseException:
            cursor.batches.close()
            raise
        if row == stop and stop not in part.borders:
            POOL.put(cursor)
        else:
            cursor.batches.close()
        if row == began and not pooled:
            raise EOFError(f"it ends after {cursor.row} of its {part.n_rows} rows")
