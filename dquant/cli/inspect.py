"""`dquant inspect`."""

from argparse import Namespace
from operator import add
from pathlib import Path

import xarray as xr

from dquant.archive import STATE_FILE, is_archive, read_header
from dquant.checks import listing
from dquant.cli.common import address, printable, running
from dquant.display import Facts
from dquant.engine import reduce_blocks
from dquant.events.schema import COLUMN_DIMENSION, EVENT
from dquant.events.tally import Tally


def run(options: Namespace) -> None:
    path = options.events[0]
    saved = str(Path(path) / STATE_FILE) if (Path(path) / STATE_FILE).exists() else path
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
        yield from state.tallies[0]._facts()
        return
    if not isinstance(saved := load(path), Tally):
        yield "method", " ".join(repr(saved).split())
    yield from saved._facts()
