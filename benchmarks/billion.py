"""HDx over a billion stored events on two workers: time against only reading, and memory.

Needs 8 GB of free disk in the temporary folder, which it gives back. Linux only.
"""

import os
import shutil
import tempfile
from functools import partial
from operator import add
from pathlib import Path

import xarray as xr
from common import peak_megabytes, seconds
from distributed import Client, LocalCluster

import dquant as dq
from dquant.engine import reduce_blocks


def evict(store):
    """Drop the store's files from the page cache."""
    for path in Path(store).glob("features/c/*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(n_events, quantifier, store):
    def read_with_xarray():
        features = xr.open_zarr(store).features.data
        features.map_blocks(lambda block: block[:1].copy(), chunks=(1, 2)).sum().compute()

    work = {
        "HDx": lambda: quantifier.estimate(dq.open_events(store)),
        "read with dquant": lambda: reduce_blocks(
            len, add, {"x": dq.open_events(store).features.data}, label="read"
        ),
        "read with xarray": read_with_xarray,
    }
    stock = partial(LocalCluster, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    for kind, start in (("Dask's LocalCluster", stock), ("local_cluster", dq.local_cluster)):
        with start(n_workers=2) as cluster, Client(cluster) as client:
            fractions = work["HDx"]().fraction.values
            peaks = list(client.run(peak_megabytes).values())
            print(f"{n_events:.0e} events, {kind}: {fractions}, peak MB a worker {peaks}")
            for name, function in work.items():
                warm = seconds(function, 2)
                evict(store)
                cold = seconds(function, 1)
                print(f"  {name}: {warm:.2f} s from the page cache, {cold:.2f} s from disk")


if __name__ == "__main__":
    if shutil.disk_usage(tempfile.gettempdir()).free < 10e9:
        raise SystemExit("Needs 10 GB of free disk: point TMPDIR at a larger one.")
    quantifier = dq.HDx().fit(dq.simulate(1e7, [0.5, 0.5], n_features=2, seed=1))
    quantifier.predict(dq.simulate(1000, [0.2, 0.8], n_features=2))  # Workers load, not compile.
    for n_events in (1e8, 1e9):
        with tempfile.TemporaryDirectory() as store:
            dq.write_events(dq.simulate(n_events, [0.2, 0.8], n_features=2)[["features"]], store)
            measure(n_events, quantifier, store)
