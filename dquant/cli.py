"""The `dquant` command."""

import argparse
from collections.abc import Sequence

from dquant import __version__


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="dquant", description="Class fractions of event data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="estimate known fractions on a local cluster")
    demo.add_argument("--events", type=float, default=1e7, help="how many to simulate (1e7)")
    options = parser.parse_args(arguments)
    if not 1 <= options.events <= 1e12:
        parser.error("--events must be from 1 to 1e12")

    from dquant.demo import run_demo

    run_demo(int(options.events))
