"""`dquant estimate`."""

from argparse import Namespace
from typing import Any

import pandas as pd
import xarray as xr

from dquant.checks import check_integer, listing
from dquant.cli.common import address, require_own_path, running, say, write_table
from dquant.cli.parser import Exit
from dquant.events.schema import COMPONENT
from dquant.events.tally import Tally
from dquant.mixture.persistence import load
from dquant.tidy import to_table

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
_NO_ANSWER = ["empty", "not_converged", "unidentifiable"]


def run(options: Namespace) -> Exit:
    require_own_path(options.out, [options.model, *options.events])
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
    with running(options):
        result = quantifier.estimate(
            address(options),
            by=options.by,
            where=options.where,
            level=options.level,
            state=options.state,
        )
    keys = list(result["status"].dims)
    if options.last:
        result = result.isel({keys[0]: slice(-options.last, None)})
    table = to_table(result)
    if (options.format or str(options.out).lower()).endswith("json"):
        table["covariance"] = _covariance_rows(result, table)
    write_table(table, [*keys, *_BRIEF], options)
    _say_left_out(result)
    return _verdict(table, keys, options)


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
