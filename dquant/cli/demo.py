"""`dquant demo`: the main job from end to end, on simulated events."""

import logging
import tempfile
from argparse import Namespace
from pathlib import Path

from dask.system import CPU_COUNT
from distributed import Client

from dquant.cli.common import say
from dquant.clusters import local_cluster
from dquant.engine import show_progress
from dquant.mixture import AutoQuantifier, HDx, estimate
from dquant.simulation import simulate
from dquant.storage import open_events, write_events

FRACTIONS = {"electron": 0.25, "muon": 0.05, "pion": 0.70}
REFERENCE_EVENTS = 200_000


def run(options: Namespace) -> None:
    n_events = options.events
    with (
        tempfile.TemporaryDirectory(prefix="dquant-demo-") as folder,
        # A worker whose heartbeat crosses the shutdown would log a harmless traceback.
        local_cluster(min(CPU_COUNT, 4), silence_logs=logging.CRITICAL) as cluster,
        Client(cluster),
        show_progress(),
    ):
        say(f"Dashboard: {cluster.dashboard_link}")
        store = Path(folder) / "run.zarr"
        say(f"Writing {n_events:,} simulated events, without their labels, to zarr")
        write_events(simulate(n_events, FRACTIONS, seed=1)[["features"]], store)

        say(f"Fitting on {REFERENCE_EVENTS:,} labelled events (the first run compiles kernels)")
        equal = dict.fromkeys(FRACTIONS, 1 / len(FRACTIONS))
        reference = simulate(REFERENCE_EVENTS, equal, seed=2)[["features", "label"]].compute()
        quantifiers = {method.__name__: method().fit(reference) for method in (AutoQuantifier, HDx)}

        say("Estimating with both methods, in one read of the store")
        result = estimate(open_events(store), quantifiers)

    table = result[["fraction", "lower", "upper"]].to_dataframe()
    table.insert(0, "true", table.index.get_level_values("component").map(FRACTIONS))
    print(table.reset_index().to_string(index=False, float_format="{:.4f}".format))
