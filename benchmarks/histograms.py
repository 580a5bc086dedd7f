"""Histograms and HDx against boost-histogram, dask-histogram, QuaPy and mlquantify."""

import tempfile

import boost_histogram as bh
import dask
import dask_histogram as dh
import numpy as np
import xarray as xr
from common import compare
from mlquantify.matching import HDx
from quapy.method.non_aggregative import DMx

import dquant as dq

reference = dq.simulate(100_000, [0.5, 0.5], seed=1).compute()
known, y = reference.features.values, reference.label.values
X = dq.simulate(4e6, [0.2, 0.8]).features.values
histogram = dq.HistogramRepresentation(60, bin_edges="auto").fit(known, y)
axes = [bh.axis.Regular(60, edges[0][0], edges[0][-1]) for edges in histogram.edges_]


def boost(values, step):
    filled = [bh.Histogram(axis) for axis in axes]
    for first in range(0, len(values), step):
        for column, each in enumerate(filled):
            each.fill(values[first : first + step, column])


with dask.config.set(scheduler="synchronous"):
    for layout, values in (("row-major", X), ("column-major", np.asfortranarray(X))):
        compare(
            f"60 bins, one core, {layout}",
            len(X),
            lambda values=values: histogram.transform(values),
            {
                "boost-histogram": lambda values=values: boost(values, len(X)),
                "boost-histogram in tiles": lambda values=values: boost(values, 2**14),
            },
            "2.5x",
        )

bins = [10, 20, 30]
ours, mlquantify = dq.HDx(bins).fit(known, y), HDx(bins).fit(known, y)
quapy = [DMx(nbins=n).fit(known, y) for n in bins]
for n in (len(X), 100_000, 500):
    compare(
        f"HDx.predict on {n:,}",
        n,
        lambda n=n: ours.predict(X[:n]),
        {
            "QuaPy": lambda n=n: [each.predict(X[:n]) for each in quapy],
            "mlquantify": lambda n=n: mlquantify.predict(X[:n]),
        },
        "20x" if n == len(X) else "2x",
    )


def dask_histograms(store):
    features = xr.open_zarr(store).features.data
    dask.compute([dh.factory(features[:, i], axes=(axis,)) for i, axis in enumerate(axes)])


for n in (50_000_000, 1_000_000):
    with tempfile.TemporaryDirectory() as store:
        dq.write_events(dq.simulate(n, [0.2, 0.8])[["features"]], store)
        compare(
            f"60 bins from a store of {n:,}",
            n,
            lambda store=store: histogram.transform(dq.open_events(store)),
            {"dask-histogram": lambda store=store: dask_histograms(store)},
            "3x",
        )
