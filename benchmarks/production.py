"""Incremental runs, many files, many groups and a huge graph.

Usage: python benchmarks/production.py SCRATCH_FOLDER [increment | files | groups | graph]
"""

import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import peak_megabytes, seconds
from distributed import Client

import dquant as dq

FRACTIONS = [0.3, 0.7]


def models():
    known = dq.simulate(20_000, [0.5, 0.5], seed=1).compute()
    return {method.__name__: method().fit(known) for method in (dq.AutoQuantifier, dq.HDx)}


def keyed(n_events, key, seed=0):
    events = dq.simulate(n_events, FRACTIONS, seed=seed)[["features"]]
    return events.assign(key=("event", key(da.arange(n_events, chunks=events.chunks["event"]))))


def increment(folder):
    store, fitted, full = folder / "run.zarr", models(), {}
    dq.write_events(keyed(10**8, lambda i: i // 10**6), store)
    for name, model in fitted.items():
        model.estimate(keyed(10**4, lambda i: i // 100), by="key")  # Start-up.
        full[name] = seconds(
            lambda m=model, n=name: m.estimate(store, by="key", state=folder / n), 1
        )
    added = {name: [] for name in fitted}
    for day in range(100, 103):
        dq.write_events(keyed(10**6, lambda i, d=day: 0 * i + d, day), store, append=True)
        for name, model in fitted.items():
            run = lambda m=model, n=name: m.estimate(store, by="key", state=folder / n)  # noqa: E731
            added[name].append(seconds(run, 1))
    for name, times in added.items():
        share = np.median(times) / full[name]
        print(f"{name}: 1e8 events take {full[name]:.2f} s, and 1% more takes {share:.1%} of that")


def on_two_workers(work, function):
    with dq.local_cluster(2) as cluster, Client(cluster) as client:
        taken = seconds(function, 1)
        peaks = client.run(peak_megabytes).values()
    print(f"{work}: {taken:.1f} s, {max(peaks)} MB a worker", flush=True)


def files(folder):
    features = dq.simulate(10**7, FRACTIONS).features.compute()
    for i, part in enumerate(np.split(features.values, 10_000)):
        (day := folder / f"day={i // 100}").mkdir(exist_ok=True)
        pq.write_table(pa.table(list(part.T), features.feature.values), day / f"{i}.parquet")
    model, options = models()["AutoQuantifier"], {"by": "day", "state": folder / "_state"}
    on_two_workers("10,000 Parquet files", lambda: model.estimate(folder, **options))
    print(f"Again, with nothing new: {seconds(lambda: model.estimate(folder, **options), 1):.2f} s")


def groups(folder):
    fitted, n_events = models(), 10**7
    keys = {"sorted": lambda i: i // 100, "shuffled": lambda i: i * 7919 % 10**5, "id": lambda i: i}
    for order, key in keys.items():
        dq.write_events(keyed(n_events, key), store := folder / order)
        for name, model in fitted.items():

            def run(model=model, store=store):
                try:
                    assert model.estimate(store, by="key").sizes["key"] == 10**5
                except ValueError as error:
                    print(error)

            on_two_workers(f"{name} by a {order} key of 1e7 events", run)


def graph(folder):
    class Built(Exception):
        pass

    def scheduler(graph, keys, **options):
        raise Built(len(graph.__dask_graph__()))

    model, started = dq.HDx().fit(dq.simulate(2000, FRACTIONS).compute()), time.perf_counter()
    before = peak_megabytes()
    try:
        with dask.config.set(scheduler=scheduler):
            model.estimate(dq.simulate(1e11, FRACTIONS))
    except Built as built:
        taken, peak = time.perf_counter() - started, peak_megabytes()
        print(f"1e11 events: {built} tasks in {taken:.2f} s; {peak} MB, of which {before} before")
    command = [Path(sys.executable).with_name("dquant"), "--help"]
    print(f"--help: {seconds(lambda: subprocess.run(command, capture_output=True)):.3f} s")


if __name__ == "__main__":
    for part in (increment, files, groups, graph):
        if part.__name__ in sys.argv or len(sys.argv) == 2:
            with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
                # A process each, so that peak memory is its own.
                process = get_context("spawn").Process(target=part, args=(Path(scratch),))
                process.start()
                process.join()
