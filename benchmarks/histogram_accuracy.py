"""HDx and HDy on real data, through zarr, beside QuaPy on the same samples.

Usage: python benchmarks/histogram_accuracy.py DATA_FOLDER
"""

import sys
import tempfile

import numpy as np
import quapy.method.aggregative as aggregative
import xarray as xr
from common import draw, load
from quapy.method.non_aggregative import DMx
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dquant as dq

N_SAMPLES, SIZE, BINS = 50, 1000, range(10, 111, 10)


def through_zarr(folder, name, features, posteriors, **per_event):
    variables = {name: ("event", values) for name, values in per_event.items()}
    variables["features"] = ("event", "feature"), features
    variables["posteriors"] = ("event", "component"), posteriors
    dq.write_events(xr.Dataset(variables), f"{folder}/{name}")
    return dq.open_events(f"{folder}/{name}")


def median(estimates):
    middle = np.median(estimates, axis=0)
    return middle / middle.sum(axis=-1, keepdims=True)


def report(name, truth, ours, theirs, tolerance):
    errors = [np.abs(each - truth).mean() for each in (ours, theirs)]
    gaps = np.abs(ours - theirs).max(axis=1)
    print(
        f"{name}: error {errors[0]:.4f}, QuaPy {errors[1]:.4f}; gap median {np.median(gaps):.0e}, "
        f"largest {gaps.max():.0e} (tolerance {tolerance})"
    )


def settle(known, y, X, sample, theirs):
    """Where one bin count's estimates differ, whose has the lower loss?"""
    differ = lower = 0
    for n, estimates in zip(BINS, theirs, strict=True):
        fitted = dq.HDx([n]).fit(known, y)
        histograms = fitted.representation_
        for group, pair in enumerate(
            zip(fitted.predict(X, by=sample).values, estimates, strict=True)
        ):
            if np.ptp(pair, axis=0).max() > 5e-4:
                mixtures = np.maximum(np.array(pair) @ histograms.class_representations_, 0)
                gaps = np.sqrt(mixtures) - np.sqrt(histograms.transform(X[sample == group]))
                ours, peer = np.linalg.norm(gaps.reshape(2, -1, n), axis=2).mean(axis=1)
                differ, lower = differ + 1, lower + (ours < peer)
    print(f"  {differ} of {theirs[..., 0].size} solves differ; ours has the lower loss in {lower}")


for name in ("magic", "htru2", "dry_bean"):
    X, y = load(sys.argv[1], name)
    known, pool, y, pool_y = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    pool = pool.clip(known.min(axis=0), known.max(axis=0))  # QuaPy drops what is out of range.
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    held_out = cross_val_predict(model, known, y, method="predict_proba")
    scores = model.fit(known, y).predict_proba(pool)
    rows, truth = draw(pool_y, N_SAMPLES, SIZE, np.random.default_rng(0))
    flat, sample = rows.ravel(), np.repeat(np.arange(N_SAMPLES), SIZE)
    with tempfile.TemporaryDirectory() as folder:
        reference = through_zarr(folder, "reference", known, held_out, label=y)
        events = through_zarr(folder, "events", pool[flat], scores[flat], sample=sample)
        methods = {"HDx": dq.HDx(), "HDy": dq.HDy("precomputed"), "HDy, own classifier": dq.HDy()}
        fitted = {label: method.fit(reference) for label, method in methods.items()}
        hdx, hdy, own = dq.estimate(events, fitted, by="sample").fraction.values

    peers = [DMx(nbins=n).fit(known, y) for n in BINS]
    each = np.array([[peer.predict(pool[r]) for r in rows] for peer in peers])
    report(f"{name} HDx", truth, hdx, median(each), "5e-4")
    settle(known, y, pool[flat], sample, each)
    if y.max() == 1:
        peers = [aggregative.HDy(model, fit_classifier=False, val_split=None)]
    else:  # QuaPy's HDy is binary. Its DMy is the same loss for more classes.
        peers = [aggregative.DMy(model, False, None, nbins=n) for n in BINS]
    for peer in peers:
        peer.aggregation_fit(held_out, y)
    theirs = median([[peer.aggregate(scores[r]) for r in rows] for peer in peers])
    report(f"{name} HDy", truth, hdy, theirs, "1e-2")
    print(f"{name} HDy with its own classifier: error {np.abs(own - truth).mean():.4f}")
