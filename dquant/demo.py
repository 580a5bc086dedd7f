"""The main job from end to end, on simulated events."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from dask.system import CPU_COUNT
from distributed import Client

from dquant.engine import local_cluster, show_progress
from dquant.mixture import HDx, HDy, estimate
from dquant.simulation import simulate
from dquant.storage import open_events, write_events

FRACTIONS = {"electron": 0.25, "muon": 0.05, "pion": 0.70}
REFERENCE_EVENTS = 1_000_000

say = partial(print, file=sys.stderr, flush=True)


def run_demo(n_events: int) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="dquant-demo-") as folder,
        local_cluster(min(CPU_COUNT, 4)) as cluster,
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
        quantifiers = {"HDx": HDx().fit(reference), "HDy": HDy().fit(reference)}
        estimate(reference, quantifiers)  # Compiles what is left, so that the time below is fair.

        say("Estimating with both methods, in one read of the store")
        started = time.perf_counter()
        result = estimate(open_events(store), quantifiers)
        say(f"Done in {time.perf_counter() - started:.1f} s\n")

    table = result["fraction"].to_pandas().T.rename_axis(index=None, columns=None)
    table.insert(0, "true", table.index.map(FRACTIONS))
    print(table.to_string(float_format="{:.4f}".format))
