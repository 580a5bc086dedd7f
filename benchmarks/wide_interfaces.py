"""The sections of wide.py that take each feature through each interface.

The peers take arrays, so xarray's read of a store is added to their time, and for a command
their import too.
"""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import pandas as pd
import xarray as xr
from common import peak_megabytes, row, settled
from distributed import Client
from peers import peers_of
from wide_memory import (
    METHODS,
    REPRESENTATIONS,
    drawn,
    fitted_peers,
    predictions,
    ratio_works,
    representation_pair,
)

import dquant as dq

N_EVENTS = 10**6
NOTHING = {"bare read": 0}


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def command(*arguments):
    return python("-m", "dquant", *arguments)


@contextmanager
def stored(n_events, seed=0, keep=("features", "posteriors", "label")):
    with tempfile.TemporaryDirectory() as folder:
        events = dq.simulate(n_events, [0.5, 0.5] if seed else [0.4, 0.6], seed=seed)[list(keep)]
        dq.write_events(events, store := f"{folder}/events.zarr")
        yield store


def after(seconds, times):
    return {label: seconds + taken for label, taken in times.items()}


@cache
def reading(store, *variables):
    return settled(lambda: xr.open_zarr(store)[list(variables)].compute(scheduler="threads"))


@contextmanager
def interfaces(store, variable="features"):
    """Gives a function that times `work(events)` through each interface."""
    loaded = dq.open_events(store).compute()
    table = pd.DataFrame(loaded[variable].values, columns=loaded[variable][0].to_pandas().index)

    def rows(title, work, beside):
        row(f"{title}, pandas", partial(work, table), beside)
        row(f"{title}, xarray", partial(work, loaded), beside)
        beside = after(reading(store, variable), beside)
        row(f"{title}, zarr", from_store := lambda: work(dq.open_events(store)), beside)
        with client.as_current():
            from_store()  # So that the workers have loaded the kernels.
            row(f"{title}, cluster", from_store, beside, peak)

    def peak():
        return max(client.run(peak_megabytes).values())

    with dq.local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield rows


def methods_by_interface():
    known, X = drawn(3000, seed=1), drawn(N_EVENTS)[0]
    importing = settled(python("-c", "import mlquantify.matching, xarray, zarr"))
    with stored(3000, seed=1) as reference, stored(N_EVENTS) as store, interfaces(store) as rows:
        for name in METHODS:
            model, path, peers = getattr(dq, name)(), f"{store}.dq", peers_of(name, 2)
            fits = {label: settled(partial(p.fit, *known)) for label, p in peers.items()} or NOTHING
            fits = after(reading(reference, "features", "label"), fits)
            row(f"{name}, fit, zarr", lambda m=model: m.fit(dq.open_events(reference)), fits)
            fit = command("fit", reference, "--method", name, "--out", path)
            row(f"{name}, fit, command", fit, after(importing, fits))
            beside = predictions(peers, X, N_EVENTS)
            rows(f"{name}, estimate 1e6", model.estimate, beside or {"bare read": settled(X.sum)})
            beside = after(importing + reading(store, "features"), beside or NOTHING)
            row(f"{name}, estimate 1e6, command", command("estimate", path, store), beside)


def methods_at_scale():
    known, X = drawn(3000, seed=1), drawn(N_EVENTS)[0]
    with stored(10**8, keep=["features"]) as store:
        features = xr.open_zarr(store).features.data
        read = settled(features.map_blocks(lambda block: block[:1].copy(), chunks=(1, 8)).compute)
        for name in METHODS:
            model = getattr(dq, name)().fit(*known)
            beside = after(read, predictions(fitted_peers(name, 2, known), X, 10**8) or NOTHING)
            row(f"{name}, estimate 1e8, zarr", partial(model.estimate, store), beside)


def others_by_interface():
    with stored(N_EVENTS, seed=1) as store:
        for variable in ("features", "posteriors"):
            with interfaces(store, variable) as rows:
                for name, (_, takes) in REPRESENTATIONS.items():
                    if takes == variable:
                        ours, peer = representation_pair(name, N_EVENTS)
                        rows(f"{name}, 1e6", ours, {"mlquantify": peer})
                if variable == "posteriors":
                    posteriors = dq.open_events(store).posteriors.values
                    for name, (work, peer) in ratio_works(posteriors).items():
                        rows(f"{name}, 1e6", partial(of_posteriors, work), {"scorequant": peer})
        importing = {"importing scorequant": python("-c", "import scorequant, xarray, zarr")}
        row("closure, 1e6, command", command("closure", store, "--priors", "0.5", "0.5"), importing)


def of_posteriors(work, events):
    found = work(events if isinstance(events, pd.DataFrame) else events["posteriors"])
    return np.asarray(found) if hasattr(found, "shape") else found


SECTIONS = methods_by_interface, methods_at_scale, others_by_interface
