"""Tallies kept in a folder, with a ledger of the events that they cover."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from filelock import FileLock

from dquant.archive import STATE_FILE, STATE_LOCK, read_archive, write_archive
from dquant.atomic import UNFINISHED
from dquant.engine import Ranges
from dquant.engine.cutting import chunk_bounds
from dquant.engine.progress import progress_bar
from dquant.events.schema import WEIGHT
from dquant.events.tally import Tally
from dquant.representations.summation import effort_of
from dquant.representations.tallying import Job, tally_events
from dquant.storage.address import Address
from dquant.storage.assembly import Origin, origin_of
from dquant.storage.files import FILE, File
from dquant.storage.ledger import FileLedger, SourceChanged, StoreLedger
from dquant.storage.zarr_source import ZarrSource
from dquant.urls import PathLike

CHECKPOINT_SECONDS = 15.0  # The aim. A round may take four times as long and still lose little.
FIRST_ROUND_EVENTS = 2**20
GROWTH = 16

_LEDGERS: dict[str, Any] = {"files": FileLedger, "store": StoreLedger}
_KINDS = {"O": "text", "M": "times"}
_START_AGAIN = "Undo that, or count everything again with a new state folder."


def incremental_tallies(
    folder: PathLike,
    X: Any,
    make_jobs: Callable[[Any], Sequence[Job]],
    request: dict[str, Any],
    label: str,
) -> list[Tally]:
    """The tallies of all of `X`, reading only what the folder does not cover yet.

    `request` is whatever decides the tallies, apart from the events; it may not change.
    """
    if "://" in os.fspath(folder):
        raise ValueError("state must be a local or mounted folder, since it needs a file lock.")
    jobs = None if isinstance(X, Address) else make_jobs(X)
    path = Path(folder).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path / STATE_LOCK):  # The system frees it on a kill.
        for debris in path.glob(f".*{UNFINISHED}"):
            debris.unlink()
        state = RunState(path)
        state.require_same(request)
        try:
            if jobs is None:
                files, roles = X.files(), {"roles": dict(X.roles), **asdict(X.options)}
                new = files and state.unfinished(files)
                if new == [] and state.tallies and state.roles == roles:
                    state.save_if_changed()
                    return state.tallies
                events = X.open(new or (files and files[:1]), files, state.dtypes)
                jobs, state.roles = make_jobs(events), roles
            state.extend(jobs, label, all_files=not isinstance(X, Address))
        except SourceChanged as error:
            raise SourceChanged(f"{error} {_START_AGAIN}") from None
        return state.tallies


class RunState:
    """One file holds the tallies and the ledger, so that they cannot disagree."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / STATE_FILE
        stored = read_archive(self.path, "state") if self.path.exists() else {}
        self.request: dict[str, Any] = stored.get("request", {})
        self.roles = stored.get("roles")
        self.dtypes: dict[str, str] = stored.get("dtypes", {})  # Of a table's keys and cut.
        self.tallies = [Tally(**tally) for tally in stored.get("tallies", [])]
        self.kind, self._saved = stored.get("kind"), stored.get("ledger")
        self.ledger: Any = _LEDGERS[self.kind].of(self._saved) if self.kind else None

    def require_same(self, request: Mapping[str, Any]) -> None:
        for name, value in request.items():
            if (before := self.request.setdefault(name, value)) != value:
                change = "" if name == "model" else f", from {before!r} to {value!r}"
                raise ValueError(
                    f"The state in {self.path.parent} was made with another {name}{change}. "
                    + _START_AGAIN
                )

    def ledger_for(self, kind: str) -> Any:
        if self.kind is None:
            self.kind, self.ledger = kind, _LEDGERS[kind]()
        if kind != self.kind:
            raise SourceChanged(
                "The state is of table files and these are a store, or the reverse."
            )
        return self.ledger

    def unfinished(self, files: Sequence[File]) -> list[File]:
        ledger = self.ledger_for("files")
        return ledger.unfinished(files, all_present=True, named=FILE in self.dtypes)

    def extend(self, jobs: Sequence[Job], label: str, *, all_files: bool) -> None:
        """Add the events that are not covered, and save every few seconds."""
        arrays = {name: array for _, events in jobs for name, array in events.arrays.items()}
        origins = _origins(arrays)
        self.require_same({"choice of columns": [_columns_read(job, origins) for job in jobs]})
        source: Any = next(iter(origins.values())).source
        bounds = chunk_bounds(jobs[0][1].values)
        if isinstance(source, ZarrSource):
            variables = {name for origin in origins.values() for name in origin.stored}
            self.ledger = self.ledger_for("store").checked(source, variables, bounds[-1])
        else:
            self.require_same({"way of reading the files": asdict(source.options)})
            vectors = [slot for slot, array in jobs[0][1].others.items() if array.ndim == 1]
            self._require_alike(source.dtypes(origins[slot].name(None) for slot in vectors))
            if all_files:
                self.unfinished(source.files)
        remaining = self.ledger.remaining(source)
        if not remaining and self.tallies:
            if self.kind == "files":  # New ones may be empty.
                self.ledger.advance(source, int(bounds[-1]))
            self.save_if_changed()
            return
        slow = effort_of([summation for summation, _ in jobs]).worthwhile or FIRST_ROUND_EVENTS
        with progress_bar(label, _length(remaining)) as bar:
            for ranges in _rounds(
                remaining or [(0, 0)], bounds, min(FIRST_ROUND_EVENTS, 64 * slow)
            ):
                new = tally_events(jobs, label, ranges)
                self.ledger.advance(source, ranges[-1][1])
                self.tallies = [a + b for a, b in zip(self.tallies, new, strict=False)] or new
                self.save()
                if bar is not None:
                    bar.update(_length(ranges))

    def _require_alike(self, dtypes: dict[str, str]) -> None:
        """Keys that were counted as the number 7 cannot be told apart later, as "7" and "07"."""
        for name, dtype in dtypes.items():
            was, now = (
                _KINDS.get(np.dtype(d).kind, "numbers")
                for d in (self.dtypes.get(name, dtype), dtype)
            )
            if was != now:
                raise SourceChanged(f"{name!r} was counted as {was}, but new files make it {now}.")
        self.dtypes |= dtypes

    def save_if_changed(self) -> None:
        """Files that were moved or touched need not be looked into again."""
        if self.ledger.plain() != self._saved:
            self.save()

    def save(self) -> None:
        content = {name: getattr(self, name) for name in ("request", "roles", "dtypes", "kind")}
        content |= {"ledger": self.ledger.plain(), "tallies": list(map(vars, self.tallies))}
        write_archive(self.path, "state", content)


def _origins(arrays: Mapping[str, Any]) -> dict[str, Origin]:
    origins: dict[str, Any] = {name: origin_of(array) for name, array in arrays.items()}
    for name, origin in origins.items():
        if origin is None or not origin.source.same_as(next(iter(origins.values())).source):
            raise ValueError(
                f"With state=, the ledger must know where events lie, but the {name} does not come "
                "straight from one open_events. Pass the path or that Dataset; select with where= "
                'and group times with by="time:day".'
            )
    return origins


def _columns_read(job: Job, origins: Mapping[str, Origin]) -> dict[str, Any]:
    """The stored names behind the values, the weight, the keys and the cut."""
    intake, events = job[0].intake, job[1]
    fields = [
        *events.keys.values(),
        *(events.selection.fields.values() if events.selection else ()),
    ]
    read: dict[str, Any] = {field.slot: origins[field.slot].name(field.column) for field in fields}
    order = range(events.values.shape[1]) if intake.order is None else intake.order.tolist()
    read[events.name] = [origins[events.name].name(column) for column in order]
    return read | ({WEIGHT: origins[WEIGHT].name(None)} if WEIGHT in origins else {})


def _length(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def _rounds(remaining: Ranges, bounds: Any, size: float) -> Iterator[Ranges]:
    """Consecutive parts, each sized by how long the caller took over the one before."""
    left = list(reversed(remaining))
    while left:
        ranges, room = [], int(size)
        while left and room > 0:
            start, stop = left.pop()
            if stop - start > room:
                # At a chunk's end if there is one, so that no chunk is read twice.
                cut = int(bounds[np.searchsorted(bounds, start + room, side="right") - 1])
                left.append((cut if cut > start else start + room, stop))
                stop, room = left[-1][0], 0
            ranges.append((start, stop))
            room -= stop - start
        started = monotonic()
        yield ranges
        rate = _length(ranges) / max(monotonic() - started, 1e-3)
        size = max(min(rate * CHECKPOINT_SECONDS, size * GROWTH), 1)
