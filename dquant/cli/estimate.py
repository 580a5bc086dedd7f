"""`dquant estimate`."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dquant.atomic import replacing
from dquant.checks import check_integer, listing
from dquant.cli.common import address, require_own_path, running, say, write_table
from dquant.cli.parser import Exit
from dquant.events.schema import COMPONENT
from dquant.events.tally import Tally
from dquant.mixture.persistence import load
from dquant.tidy import to_table
from dquant.urls import without_queries

_BRIEF = [
    COMPONENT,
    "fraction",
    "stderr",
    "lower",
    "upper",
    "yield",
    "n_events",
    "p_value",
    "status",
]
_AHEAD = np.timedelta64(14, "h")  # The time zone that is furthest east.
_NO_ANSWER = ["empty", "not_converged", "unidentifiable"]


def run(options: Namespace) -> Exit:
    require_own_path(options.out, options)
    if options.report is not None:
        _check_report(options)
        from dquant.plots.recording import estimate_with_tally  # Fails here without the extra.
    quantifier = load(options.model)
    if isinstance(quantifier, Tally):
        raise ValueError(f"{options.model} holds a tally. Pass a model from dquant fit.")
    classes = quantifier.classes_.astype(str).tolist()
    for name, *_ in options.alert:
        if name not in classes:
            raise ValueError(f"--alert names {name!r}, but the classes are {listing(classes, 50)}.")
    if options.last is not None and not (check_integer("--last", options.last, 1) and options.by):
        raise ValueError("--last chooses among groups. Add --by.")
    quantifier.nan_policy = options.nan_policy or quantifier.nan_policy
    request = {name: getattr(options, name) for name in ("by", "where", "level", "state")}
    with running(options):
        if options.report is None:
            result = quantifier.estimate(address(options), **request)
        else:
            result, tally = estimate_with_tally(quantifier, address(options), **request)
    keys = list(result["status"].dims)
    if options.last:
        # One event from a wrong clock must not be the last group for years to come.
        values = result[keys[0]].values
        ahead = values > np.datetime64("now") + _AHEAD if values.dtype.kind == "M" else []
        result = result.isel({keys[0]: slice(-options.last - int(np.sum(ahead)), None)})
    table = to_table(result)
    if (options.format or str(options.out).lower()).endswith("json"):
        table["covariance"] = _covariance_rows(result, table)
    write_table(table, [*keys, *_BRIEF], options)
    _say_left_out(result)
    verdict = _verdict(table, keys, options)
    if options.report is not None:
        _write_report(quantifier, result, tally, options)
    return verdict


def _check_report(options: Namespace) -> None:
    """A long run must not end on a path that was never going to work."""
    report = options.report
    if not report.lower().endswith((".html", ".htm")):
        raise ValueError(f"--report writes a page, so its name must end in .html; not {report!r}.")
    require_own_path(report, options)
    if "://" in report.removeprefix("file://"):
        return
    path = Path(report.removeprefix("file://")).expanduser().resolve()
    if options.out and path == Path(options.out).expanduser().resolve():
        raise ValueError(f"--report and --out are both {report}. Give each a file of its own.")
    folder = next(parent for parent in path.parents if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise ValueError(f"{report} cannot be written. Name a file in a folder you may write to.")


def _write_report(
    quantifier: Any, result: xr.Dataset, tally: Tally | None, options: Namespace
) -> None:
    from dquant.plots.report import html_report

    facts = {
        "Model": without_queries(options.model),
        "Input": listing(map(without_queries, options.events)),
        "Cut": options.where or "none",
        "Grouped by": ", ".join(options.by or []),
        "Groups shown": options.last and f"the last {options.last}",
        "State": options.state and without_queries(options.state),
        "Intervals": f"{100 * options.level:g}%",
    }
    page = html_report(quantifier, result, tally, facts)
    with replacing(options.report) as stream:
        stream.write(page.encode())


def _covariance_rows(result: xr.Dataset, table: pd.DataFrame) -> list[list[Any]]:
    rows = pd.DataFrame(result["covariance"].values.reshape(-1, result.sizes[COMPONENT]))
    return rows.astype(object).where(rows.notna(), None).loc[table.index].to_numpy().tolist()


def _say_left_out(result: xr.Dataset) -> None:
    for count, reason in (
        (result.attrs["n_rejected"], "failed the cut"),
        (int(result["n_omitted"].sum()), "were omitted for a NaN or an infinity"),
        (result.attrs["n_ungrouped"], "were omitted for a missing group key"),
    ):
        if count:
            say(f"{count:,} events {reason}.")


def _verdict(table: pd.DataFrame, keys: list[Any], options: Namespace) -> Exit:
    """Say all that is amiss. An alert outranks a poor fit, lest one day's hide the other's."""
    findings = []
    for name, sign, threshold in options.alert:
        bound = {">": "lower", "<": "upper"}[sign] if options.alert_on == "interval" else "fraction"
        passed = table[bound] > threshold if sign == ">" else table[bound] < threshold
        rows = passed & (table[COMPONENT].astype(str) == name)
        findings.append((Exit.ALERT, rows, f"Alert: {name} {sign} {threshold:g}"))
    poor = "Poor fit: the events are no mixture of the reference's classes"
    findings.append((Exit.POOR_FIT, table["status"] == "poor_fit", poor))
    findings += [(Exit.NO_ANSWER, table["status"] == s, f"No answer: {s}") for s in _NO_ANSWER]
    codes = []
    for code, rows, message in findings:
        if rows.any():
            groups = table.loc[rows, keys].drop_duplicates().astype(str).to_numpy().tolist()
            say(f"{message}, in {listing(map('/'.join, groups), 5)}." if keys else f"{message}.")
            codes.append(code)
    return codes[0] if codes else Exit.NO_ANSWER if table.empty else Exit.FINE
