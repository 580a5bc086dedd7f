"""`dquant inspect`."""

from argparse import Namespace
from collections.abc import Iterator
from operator import add
from pathlib import Path
from typing import Any

import xarray as xr

from dquant.archive import is_archive, read_header
from dquant.checks import listing
from dquant.cli.common import address, printable, running
from dquant.engine import reduce_blocks
from dquant.events.schema import COLUMN_DIMENSION, EVENT
from dquant.events.tally import Tally

Facts = Iterator[tuple[str, Any]]


def run(options: Namespace) -> None:
    path = options.events[0]
    saved = str(Path(path) / "state.dq") if (Path(path) / "state.dq").exists() else path
    for name, value in _saved(saved) if is_archive(saved) else _events(options):
        print(printable(f"{name}: {value}"), flush=True)


def _events(options: Namespace) -> Facts:
    events = address(options).open()
    yield "source", events.encoding["source"]
    if version := events.encoding.get("dquant_format_version"):
        yield "kind", f"event store, format {version}"
    yield "events", events.sizes[EVENT]
    yield "blocks", len(events.chunks[EVENT])
    arrays = {str(name): each for name, each in events.variables.items() if EVENT in each.dims}
    for name, variable in arrays.items():
        yield name, _described(events, name, variable)
    if options.verify:
        with running(options):
            n_read = reduce_blocks(len, add, {n: a.data for n, a in arrays.items()}, label="verify")
        yield "verified", f"{n_read} events read without a fault"


def _described(events: xr.Dataset, name: str, variable: xr.Variable) -> str:
    kind = "text" if variable.dtype == object else str(variable.dtype)
    if name not in COLUMN_DIMENSION:
        return kind
    return f"{variable.shape[1]} of {kind}: {listing(events[COLUMN_DIMENSION[name]].values, 50)}"


def _saved(path: str) -> Facts:
    """Loading tests every checksum, so there is nothing more to verify."""
    from dquant.mixture.incremental import RunState
    from dquant.mixture.persistence import load

    header = read_header(path)
    yield "kind", "{kind}, format {format_version}, written by dquant {dquant}".format(**header)
    if header["kind"] == "state":
        state = RunState(Path(path).parent)
        yield from ((name.strip("`"), value) for name, value in state.request.items())
        if state.kind == "files":
            yield "files", len(state.ledger.records)
        yield from _tally(state.tallies[0])
    elif isinstance(saved := load(path), Tally):
        yield from _tally(saved)
    else:
        frontend = saved._frontend
        yield "method", " ".join(repr(saved).split())
        yield "classes", listing(saved.classes_, 50)
        yield (
            frontend.variable,
            frontend.width if frontend.columns is None else listing(frontend.columns, 50),
        )
        yield "fingerprint", saved.fingerprint_


def _tally(tally: Tally) -> Facts:
    yield "events", tally["n_events"].sum()
    if tally.groups is not None:
        yield "groups", f"{len(tally.groups)} by {listing(tally.by)}"
    yield "fingerprint", tally.fingerprint
