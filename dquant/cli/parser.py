"""The commands, their options and their exit codes."""

import argparse
import ast
import re
from dataclasses import fields
from enum import IntEnum
from typing import Any, NoReturn

from dquant import __version__
from dquant.table_options import TableOptions

FORMATS = ("table", "json", "csv")
CLASSIFIERS = ("default", "logistic", "forest", "boosting", "precomputed")
_EVENTS = "a zarr store, or Parquet, CSV or ROOT files: paths, folders, globs or URLs"
_EXIT_CODES = """exit codes:
  0  fine
  1  an unexpected fault
  2  bad input, or a file that cannot be read or written
  3  a poor fit, or a failed closure
  4  an --alert threshold was passed
  5  some group has no answer
Under 3, 4 and 5 the results are written as usual."""


class Exit(IntEnum):
    FINE = 0
    FAULT = 1
    BAD_INPUT = 2
    POOR_FIT = 3
    ALERT = 4
    NO_ANSWER = 5


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.BAD_INPUT, f"{self.prog}: {message}. See {self.prog} --help.\n")


def build_parser() -> argparse.ArgumentParser:
    style: Any = {"epilog": _EXIT_CODES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = _Parser(prog="dquant", description="Class fractions of event data.", **style)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, define in (
        ("demo", "estimate known fractions on a local cluster", _demo),
        ("ingest", "copy table files into a zarr store, each of them once", _ingest),
        ("fit", "learn the classes from labelled events, and save the model", _fit),
        ("estimate", "estimate class fractions with a saved model", _estimate),
        ("closure", "test that posteriors give density ratios that average to one", _closure),
        ("inspect", "describe events, a model, a tally or a state folder", _inspect),
    ):
        command = commands.add_parser(name, help=summary, description=summary, **style)
        define(command.add_argument, command)
        command.add_argument("--debug", action="store_true", help="show a traceback on an error")
    return parser


def _demo(add: Any, command: argparse.ArgumentParser) -> None:
    add("--events", type=_event_count, default=10**7, metavar="N", help="how many (1e7)")


def _ingest(add: Any, command: argparse.ArgumentParser) -> None:
    add("events", nargs="+", metavar="FILES", help="Parquet, CSV or ROOT: paths, folders or globs")
    add("store", metavar="STORE", help="a new path or URL, or a store to --append to")
    add("--append", action="store_true", help="add the files that the store does not have yet")
    _reading(command, stores=False)


def _fit(add: Any, command: argparse.ArgumentParser) -> None:
    add("events", nargs="+", metavar="REFERENCE", help=_EVENTS)
    add("--out", required=True, metavar="MODEL", help="the file to write")
    add("--method", default="AutoQuantifier", metavar="NAME", help="such as TemplateFit or HDx")
    add(
        "--classifier", choices=CLASSIFIERS, help="the source of posteriors, if the method uses any"
    )
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="a parameter of the method, such as bins=20",
    )
    _selecting(add)
    _reading(command)


def _estimate(add: Any, command: argparse.ArgumentParser) -> None:
    add("model", metavar="MODEL", help="a file from dquant fit")
    add("events", nargs="+", metavar="EVENTS", help=_EVENTS)
    add(
        "--by",
        action="extend",
        type=_names,
        metavar="COL",
        help="group by a column, or by a period of it as in time:day; may be repeated",
    )
    add("--state", metavar="DIR", help="keep sums here, and read only events that are new")
    add("--level", type=float, default=0.95, help="of the intervals (0.95)")
    add("--last", type=int, metavar="N", help="show and judge only the last N of the first --by")
    add(
        "--alert",
        action="append",
        default=[],
        type=_alert,
        metavar="RULE",
        help="exit with 4 if a group meets a rule such as 'signal>0.1'; may be repeated",
    )
    add(
        "--alert-on",
        choices=("fraction", "interval"),
        default="fraction",
        help="whether the estimate or its whole interval must pass the threshold (fraction)",
    )
    add("--report", metavar="FILE.html", help="also write a page with the table and pictures")
    _selecting(add)
    _writing(add)
    _reading(command)


def _closure(add: Any, command: argparse.ArgumentParser) -> None:
    add("events", nargs="+", metavar="EVENTS", help=f"with posteriors: {_EVENTS}")
    add(
        "--priors",
        required=True,
        nargs="+",
        metavar="P",
        help="the classifier's training priors: 0.3 0.7, or signal=0.3 background=0.7",
    )
    add("--allow-negative-weights", action="store_true", help="accept a signed measure")
    _writing(add)
    _reading(command)


def _inspect(add: Any, command: argparse.ArgumentParser) -> None:
    add("events", nargs="+", metavar="PATH")
    add("--verify", action="store_true", help="read everything, and test every checksum")
    _reading(command)


def _selecting(add: Any) -> None:
    add(
        "--where",
        type=lambda text: text.lower() == "true" or text,
        metavar="CUT",
        help="use only these events, as in 'pt > 20 and abs(eta) < 2'",
    )
    add("--nan-policy", choices=("raise", "omit"), help="omit skips and counts events with NaN")


def _writing(add: Any) -> None:
    add("--format", choices=FORMATS, help="by default, a table or the suffix of --out")
    add("--out", metavar="FILE", help="replace this file at once, instead of printing")


def _reading(command: argparse.ArgumentParser, *, stores: bool = True) -> None:
    add = command.add_argument_group("columns and files").add_argument
    add("--features", type=_columns, metavar="A,B", help="by default the model's, or all numbers")
    add("--posteriors", type=_columns, metavar="A,B", help="classes' columns, or CLASS=COL,...")
    add("--label", metavar="COL", help="the true class (label); 'file' takes the files' names")
    add("--weight", metavar="COL", help="the events' weights (weight, if there is one)")
    for option in fields(TableOptions):
        kind = option.metadata["type"]
        how: Any = {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind}
        add(f"--{option.name.replace('_', '-')}", help=option.metadata["help"], **how)
    if stores:
        add("--allow-missing-chunks", action="store_true", help="zarr: read absent chunks as fill")
    add = (
        command.add_argument_group("where to run (threads, by default)")
        .add_mutually_exclusive_group()
        .add_argument
    )
    add("--cluster", metavar="CONFIG", help="start one: local, or a file like cluster/slurm.yaml")
    add("--scheduler", metavar="ADDRESS", help="use a Dask cluster that is running")


def _event_count(text: str) -> int:
    if not 1 <= float(text) <= 1e12:
        raise argparse.ArgumentTypeError("must be from 1 to 1e12")
    return int(float(text))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _columns(text: str) -> Any:
    names = _names(text)
    if all(re.fullmatch(".+=[^=]+", name) for name in names):
        return dict(name.rsplit("=", 1) for name in names)
    return names


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return name, value


def _alert(text: str) -> tuple[str, str, float]:
    rule = re.fullmatch(r"(.+?) *([<>]) *(\d*\.?\d+(?:e-?\d+)?)", text.strip(), re.I)
    if not rule or float(rule[3]) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 'signal>0.1' or 'muon<1e-3'")
    return rule[1], rule[2], float(rule[3])
