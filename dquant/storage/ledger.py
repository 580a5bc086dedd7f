"""Which events have been taken in, and whether they are still what they were."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from fsspec import url_to_fs

from dquant.checks import listing
from dquant.engine import Ranges
from dquant.engine.threads import map_in_threads
from dquant.storage.files import WHOLE_DIGEST_BYTES, File
from dquant.storage.zarr_source import ZarrSource

TAIL_EVENTS = 256


class SourceChanged(ValueError):
    """Events that were counted have been changed or removed since."""


class Record(NamedTuple):
    """A file as it was when read. `done` of its `rows`, from the first on, have been taken in."""

    size: int
    modified: str
    touched: str
    digest: str
    identity: str  # Its hive keys and last name, which stay when its folder is moved.
    rows: int
    done: int

    @property
    def finished(self) -> bool:
        return self.done == self.rows

    def describes(self, file: File) -> bool:
        if file.size != self.size:
            return False
        if self.modified and (file.modified, file.touched) == (self.modified, self.touched):
            return True
        # A long file's digest is of samples, so it cannot vouch for one that was written again.
        certain = file.size <= WHOLE_DIGEST_BYTES or file.modified == self.modified
        return certain and file.digest() == self.digest


@dataclass
class FileLedger:
    """By file name. A file that was moved keeps its record."""

    records: dict[str, Record] = field(default_factory=dict)

    @classmethod
    def of(cls, plain: dict[str, list[Any]]) -> "FileLedger":
        return cls({name: Record(*record) for name, record in plain.items()})

    def plain(self) -> dict[str, list[Any]]:
        return {name: list(record) for name, record in self.records.items()}

    def unfinished(
        self, files: Sequence[File], *, all_present: bool, named: bool = False
    ) -> list[File]:
        """The files with rows yet to take in.

        With `all_present`, none may have gone. If their events were `named` after them, none may
        have been renamed.
        """
        absent: dict[int, list[str]] = {}
        for name in sorted(self.records.keys() - {file.real_name for file in files}):
            absent.setdefault(self.records[name].size, []).append(name)
        for file in files:
            if (record := self.records.get(file.real_name)) is None:
                if (plain := re.sub(r"\.(gz|zst)$", "", file.real_name)) in self.records:
                    raise SourceChanged(f"{file.name} may be {plain}, whose events were counted.")
                if not (name := self._former_name(file, absent.get(file.size, []), named)):
                    continue
                absent[file.size].remove(name)
                record = self.records.pop(name) if all_present else self.records[name]
            if not record.describes(file):
                raise SourceChanged(f"{file.name} has changed since its events were counted.")
            self.records[file.real_name] = record._replace(
                modified=file.modified, touched=file.touched
            )
        if all_present and (gone := [name for names in absent.values() for name in names]):
            raise SourceChanged(
                f"The events of {listing(gone, 3)} were counted, but are not among these files."
            )
        known = self.records
        return [f for f in files if f.real_name not in known or not known[f.real_name].finished]

    def remaining(self, source: Any) -> Ranges:
        """The events of a `TableSource` that are yet to be taken in."""
        ranges: list[tuple[int, int]] = []
        starts = source.starts.tolist()
        for file, start, stop in zip(source.files, starts, starts[1:], strict=False):
            start += self.records[file.real_name].done if file.real_name in self.records else 0
            if start < stop:
                start = ranges.pop()[0] if ranges and ranges[-1][1] == start else start
                ranges.append((start, stop))
        return ranges

    def advance(self, source: Any, position: int) -> None:
        """Note that all of its events before `position` have been taken in."""
        starts, reached = source.starts.tolist(), []
        for file, start, stop in zip(source.files, starts, starts[1:], strict=False):
            known, done = self.records.get(file.real_name), min(position, stop) - start
            if (done > known.done) if known else (done > 0 or start == stop):
                reached.append((file, stop - start, max(done, 0)))

        def record(entry: tuple[File, int, int]) -> tuple[str, Record]:
            file, *counts = entry
            digest = file.digest()
            file.require_unchanged()
            stamp = file.size, file.modified, file.touched
            return file.real_name, Record(*stamp, digest, _identity(file), *counts)

        self.records.update(map_in_threads(record, reached))

    def _former_name(self, file: File, candidates: list[str], named: bool) -> str:
        """A copy under another last name counts as new, for as long as its original is there."""
        digest, identity = candidates and file.digest(), _identity(file)
        for name in candidates:
            record = self.records[name]
            keys_agree = record.identity.split("/")[:-1] == identity.split("/")[:-1]
            if record.digest == digest and keys_agree:
                fs, path = url_to_fs(name)
                if record.identity == identity or not (named or fs.exists(path)):
                    return name
        return ""


def _identity(file: File) -> str:
    return "/".join([*map("=".join, file.partition.items()), file.name.rpartition("/")[2]])


@dataclass
class StoreLedger:
    """The first `n_events` of a zarr store have been taken in, from these `variables`."""

    store_id: str = ""
    commit: str = ""
    n_events: int = 0
    variables: list[str] = field(default_factory=list)
    digest: str = ""

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "StoreLedger":
        return cls(**plain)

    def plain(self) -> dict[str, Any]:
        return vars(self)

    def checked(self, source: ZarrSource, variables: Collection[str], size: int) -> "StoreLedger":
        """The ledger for a run over a store of `size` events."""
        store_id, commit = _identifiers(source)
        if self.n_events and not (commit and commit == self.commit):
            if store_id != self.store_id:
                raise SourceChanged(f"{source.name} is not the store whose events were counted.")
            if size < self.n_events:
                raise SourceChanged(
                    f"{source.name} had {size:,} events when it was opened, but "
                    f"{self.n_events:,} have been counted."
                )
            if self._digest(source) != self.digest:
                raise SourceChanged(f"{source.name} has changed since its events were counted.")
        return replace(self, store_id=store_id, variables=sorted(variables))

    def remaining(self, source: ZarrSource) -> Ranges:
        size = source.events_of(self.variables[0]).shape[0]
        return [(self.n_events, size)] if size > self.n_events else []

    def advance(self, source: ZarrSource, position: int) -> None:
        self.n_events, self.commit = position, _identifiers(source)[1]
        self.digest = self._digest(source)

    def _digest(self, source: ZarrSource) -> str:
        """Of the last events, which tells a store from its backup that has grown otherwise.

        Another program's store can change anywhere, so its full chunks' stamps count too.
        """
        digest = hashlib.sha256()
        for name in self.variables:
            column = source.events_of(name)
            tail = column.read(max(self.n_events - TAIL_EVENTS, 0), self.n_events)
            digest.update(repr(tail.tolist()).encode() if tail.dtype == object else tail.tobytes())
            if source.manifest is None:
                stamps = source.location.stamps(column.path)
                full = self.n_events // column.chunk_shape[0]
                sides = zip(column.shape[1:], column.chunk_shape[1:], strict=True)
                across = [range(-(-width // step)) for width, step in sides]
                keys = {column.key(cell) for cell in product(range(full), *across)}
                keys -= {column.key(cell) for cell in product([full], *across)}  # A growing shard.
                digest.update(repr([stamps.get(key) for key in sorted(keys)]).encode())
        return digest.hexdigest()[:32]


def _identifiers(source: ZarrSource) -> tuple[str, str]:
    return (source.manifest.store_id, source.manifest.commit) if source.manifest else ("", "")
