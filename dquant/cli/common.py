"""What the commands share: finding events, running somewhere, and writing tables."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from dquant.archive import STATE_FILE, STATE_LOCK
from dquant.atomic import replacing
from dquant.cli.parser import FORMATS
from dquant.engine import show_progress
from dquant.events.schema import ROLES
from dquant.storage.address import ZARR_MARKERS, Address
from dquant.storage.files import format_by_suffix
from dquant.table_options import TableOptions

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: Any) -> Any:
    """A label must not steer the terminal."""
    if not isinstance(text, str) or text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def address(options: Namespace) -> Address:
    return Address(
        options.events[0] if len(options.events) == 1 else options.events,
        {role: getattr(options, role) for role in ROLES if getattr(options, role) is not None},
        TableOptions(**{each.name: getattr(options, each.name) for each in fields(TableOptions)}),
        getattr(options, "allow_missing_chunks", False),
    )


@contextmanager
def running(options: Namespace) -> Iterator[None]:
    with ExitStack() as stack:
        if options.cluster or options.scheduler:
            from dquant.clusters import connect, start_cluster

            start = start_cluster if options.cluster else connect
            stack.enter_context(start(options.cluster or options.scheduler))
        stack.enter_context(show_progress(sys.stderr.isatty()))
        yield


def require_own_path(output: str | None, options: Namespace) -> None:
    """Neither may a result replace an input, nor be read as events by the next run."""
    if output is None:
        return
    if format_by_suffix(output) not in ("", "csv"):
        raise ValueError(f"Results are written as text, so end {output} in .csv or .json.")
    path, state = Path(output).resolve(), vars(options).get("state")
    kept = [
        vars(options).get("model"),
        *(state and f"{state}/{n}" for n in (STATE_FILE, STATE_LOCK)),
    ]
    for given in filter(None, [*options.events, *kept]):
        whole = Path(given).resolve()
        at, *above = (each == whole or each.match(str(whole)) for each in (path, *path.parents))
        is_store = any((whole / name).exists() for name in ZARR_MARKERS)
        if at or (any(above) and (is_store or format_by_suffix(output))):
            raise ValueError(f"{output} is among the inputs, {given}. Write it somewhere else.")


def write_table(table: pd.DataFrame, brief: list[Any], options: Namespace) -> None:
    """A table for people shows the `brief` columns; CSV has all that are not lists."""
    suffix = Path(options.out or "").suffix[1:].lower()
    form = options.format or (suffix if suffix in FORMATS else "table")
    times = table.select_dtypes(["datetime", "timedelta"])
    table = table.assign(**{name: _iso(column) for name, column in times.items()})
    if form == "json":
        records = table.astype(object).where(table.notna(), None).to_dict("records")
        text = "[" + ",\n ".join(json.dumps(record, default=str) for record in records) + "]\n"
    elif form == "csv":
        flat = table.drop(columns="covariance", errors="ignore")
        text = flat.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")
    elif table.empty:
        text = "No events.\n"
    else:
        shown = table[brief].map(printable).rename(columns=printable)
        text = shown.to_string(index=False, float_format="{:.5g}".format, na_rep="-") + "\n"
    if options.out is None:
        sys.stdout.write(text)
        return
    with replacing(options.out) as stream:
        stream.write(text.encode())


def _iso(times: pd.Series) -> pd.Series:
    """Dates alone if all are midnights."""
    return times.astype(str).str.replace(" ", "T") if times.dtype.kind == "M" else times.astype(str)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
