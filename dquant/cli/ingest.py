"""`dquant ingest`."""

from argparse import Namespace
from dataclasses import asdict

from dquant.checks import listing
from dquant.cli.common import address, running, say
from dquant.storage import ingest


def run(options: Namespace) -> None:
    files = address(options)
    keywords = {**files.roles, **asdict(files.options)}
    with running(options):
        added = ingest(files.source, options.store, append=options.append, **keywords)
    skipped = f"; it has the other {added.n_skipped:,} already" if added.n_skipped else ""
    say(f"Added {added.n_events:,} events of {added.n_files:,} files to {options.store}{skipped}.")
    if added.features and not (options.features or added.n_skipped):
        say(f"Features: {listing(added.features, 30)}. --features chooses others.")
