"""The sections of wide.py whose events are in stores and files."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import dask_histogram as dh
import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import uproot
import xarray as xr
from common import peak_megabytes, row, seconds
from distributed import Client
from wide_interfaces import command, python
from wide_memory import boost, drawn, histograms_of

import dquant as dq
from dquant.events.groups import Groups


def simulated(n_events):
    return dq.simulate(n_events, [0.4, 0.6])[["features"]].drop_vars("feature")


def dask_histograms(store, axes):
    features = xr.open_zarr(store).features.data
    dask.compute([dh.factory(features[:, i], axes=(axis,)) for i, axis in enumerate(axes)])


def bare_loop(store, fitted):
    """Reads, checks and bins the chunk files with our kernel, on as many threads."""

    def binned(path):
        data = path.read_bytes()
        google_crc32c.value(data)
        values = np.frombuffer(data, "f4", len(data) // 4 - 1).reshape(-1, 8)
        return fitted._sums(values, None, Groups())

    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        return sum(pool.map(binned, store.glob("features/c/*/0")))


def stores():
    fitted, axes = histograms_of(8)
    layouts = {
        "": dq.write_events,
        ", chunks of 1,000": partial(dq.write_events, chunk_events=1000),
        ", one chunk": partial(dq.write_events, chunk_events=10**7),
        ", xarray's zstd": lambda events, store: events.to_zarr(store),
    }
    for n, layout in (*product((500, 10**5, 10**8), [""]), *product([10**7], layouts)):
        with tempfile.TemporaryDirectory() as folder:
            layouts[layout](simulated(n), store := Path(folder, "run.zarr"))
            ours = lambda store=store: fitted.transform(dq.open_events(store))  # noqa: E731
            peer = {"dask-histogram": partial(dask_histograms, store, axes)}
            ours()  # So that neither side pays for filling the page cache.
            row(f"60 bins of {n:.0e} x 8{layout}", ours, peer)
            if n == 10**8:
                row("the same", ours, {"bare loop": partial(bare_loop, store, fitted)})
                on_clusters(store, ours, peer)


def on_clusters(store, histograms, peer):
    known = drawn(3000, seed=1)
    default = dq.AutoQuantifier().fit(*known)
    works = {
        "60 bins of 1e8": histograms,
        "AutoQuantifier on 2e7": partial(default.estimate, dq.simulate(2e7, [0.4, 0.6])),
    }
    with dq.local_cluster(1) as cluster, Client(cluster):
        alone = {name: seconds(work, 6) for name, work in works.items()}
    with dq.local_cluster(2) as cluster, Client(cluster) as client:
        peak = lambda: max(client.run(peak_megabytes).values())  # noqa: E731
        for name, work in works.items():
            row(f"{name}, two workers", work, {"one worker": alone[name]}, peak, repeats=6)
        row("60 bins of 1e8, two workers", histograms, peer, peak)


def files():
    """The peer is the format's own reader, then boost-histogram; or Dask, then xarray's writer."""
    fitted, axes = histograms_of(8)
    names = [f"x{i}" for i in range(8)]

    def write_root(table, path):
        with uproot.recreate(path) as file:
            file.mktree("events", dict.fromkeys(names, "f4"))
            for batch in table.to_batches(2**18):
                file["events"].extend({name: batch[name].to_numpy() for name in names})

    formats = {
        "parquet": (pq.write_table, pq.read_table),
        "csv": (pyarrow.csv.write_csv, pyarrow.csv.read_csv),
        "root": (write_root, lambda path: uproot.open(path)["events"].arrays(library="np")),
    }
    for n, (suffix, (write, read)) in product((10**5, 4 * 10**6), formats.items()):
        with tempfile.TemporaryDirectory() as folder:
            paths, store = [Path(folder, f"{i}.{suffix}") for i in range(4)], Path(folder, "s")
            for path, part in zip(paths, np.split(drawn(n)[0].astype("f4"), 4), strict=True):
                write(pa.table(list(part.T), names), path)

            def by_hand(read=read, paths=paths):
                for table in map(read, paths):
                    for name, axis in zip(names, axes, strict=True):
                        boost(np.asarray(table[name])[:, None], [axis])

            def copied(paths=paths, store=store, suffix=suffix, read=read):
                if suffix == "root":
                    parts = (np.column_stack(list(read(path).values())) for path in paths)
                    array = da.concatenate(list(parts))
                else:
                    array = getattr(dd, f"read_{suffix}")(paths).to_dask_array(lengths=True)
                variable = ("event", "feature"), array.rechunk((2**18, 8))
                xr.Dataset({"features": variable}).to_zarr(store, mode="w")

            def ingested(paths=paths, store=store):
                shutil.rmtree(store, ignore_errors=True)
                dq.ingest(paths, store)

            ours = lambda paths=paths: fitted.transform(dq.open_events(paths))  # noqa: E731
            row(f"60 bins of {n:.0e} x 8 from {suffix}", ours, {"by hand": by_hand})
            row(f"ingest {n:.0e} x 8 from {suffix}", ingested, {"Dask and xarray": copied})


def scaling():
    """Ten times the work should give a ratio of 0.09 or more."""
    model, X = dq.HDx([10, 20]).fit(*drawn(3000, seed=1)), drawn(10**6)[0]
    with tempfile.TemporaryDirectory() as folder:

        def stored(n, chunk=None):
            dq.write_events(simulated(n), store := f"{folder}/{n}-{chunk}", chunk_events=chunk)
            return partial(model.estimate, store)

        def grouped(n):
            return partial(model.estimate, X, by=np.arange(len(X)) % n)

        for name, small, large in (
            ("events, 5e6 to 5e7", stored(5 * 10**6), stored(5 * 10**7)),
            ("groups, 1,000 to 10,000", grouped(1000), grouped(10_000)),
            ("chunks, 300 to 3,000", stored(300_000, 1000), stored(3 * 10**6, 1000)),
        ):
            row(f"ten times the {name}", large, {"a tenth": small})


def commands():
    xarray = {"import xarray": python("-c", "import xarray")}
    row("import dquant", python("-c", "import dquant"), xarray)
    with tempfile.TemporaryDirectory() as folder:
        X, y = drawn(3000, seed=1)
        table = pa.table([*X.T, y], [*(f"x{i}" for i in range(8)), "label"])
        pq.write_table(table, events := f"{folder}/events.parquet")
        dq.ingest(events, store := f"{folder}/events.zarr")
        model = f"{folder}/model.dq"
        row("dquant fit on 3,000 events", command("fit", events, "--out", model), xarray)
        for kind, path in (("Parquet", events), ("zarr", store)):
            (estimate := command("estimate", model, path))()
            row(f"dquant estimate on 3,000 events, {kind}", estimate, xarray)


SECTIONS = stores, files, scaling, commands
