"""Kernel, distance and counting methods against the peers, with 20,000 reference events.

A peer runs on fewer events than we do; its rate does not grow with more.
Usage: python benchmarks/methods.py [METHOD ...]
"""

import sys
from functools import partial

import numpy as np
from common import compare, seconds
from peers import peers_of
from quapy.method import aggregative
from sklearn.linear_model import LogisticRegression

import dquant as dq

ON_POSTERIORS = ("GACC", "GPACC", "FM", "EMQ")


def measure(name, n_classes, n_events, target):
    known = dq.simulate(20_000, np.full(n_classes, 1 / n_classes), seed=1).compute()
    X, y = known.features.values.astype(float), known.label.values
    fractions = np.arange(1, n_classes + 1) / (n_classes * (n_classes + 1) / 2)
    new = dq.simulate(n_events, fractions).features.values.astype(float)
    ours, peers, title = (
        getattr(dq, name)(),
        peers_of(name, n_classes),
        f"{name}, {n_classes} classes",
    )
    fit = seconds(partial(ours.fit, X, y), 3)
    fits = {label: seconds(partial(peer.fit, X, y), 2) for label, peer in peers.items()}
    if name == "EMQ":  # Ours calibrates by default, which takes held-out posteriors.
        calibrating = aggregative.EMQ(LogisticRegression(), val_split=5, calib="bcts")
        taken = seconds(partial(calibrating.fit, X, y), 2)
        print(f"{title}, QuaPy's fit with calibration: {taken:.3f} s")
    others = ", ".join(f"{label} {value:.3f} s" for label, value in fits.items())
    print(f"{title}, fit: {fit:.3f} s; {others}; {min(fits.values()) / fit:.1f}x (target 1x)")
    if name in ON_POSTERIORS:
        model = LogisticRegression().fit(X, y)
        held, posteriors = model.predict_proba(X), model.predict_proba(new)
        calls = {}
        if "QuaPy" in peers:  # Its ACC takes predicted classes, so it has to find them first.
            hard = partial(np.argmax, axis=1) if name == "GACC" else np.asarray
            calls["QuaPy"] = lambda: peers["QuaPy"].aggregate(hard(posteriors))
        given = (posteriors, y) if name == "EMQ" else (posteriors, held, y)
        calls["mlquantify"] = partial(peers["mlquantify"].aggregate, *given)
        compare(
            f"{title}, from posteriors",
            n_events,
            partial(ours.aggregate, posteriors),
            calls,
            target,
        )
        return
    calls = {label: (partial(peer.predict, new[:2000]), 2000) for label, peer in peers.items()}
    rates = compare(title, n_events, partial(ours.predict, new), calls, target, repeats=2)
    exact = getattr(dq, name)(exact=True).fit(X, y)
    rate = 20_000 / seconds(partial(exact.predict, new[:20_000]), 2)
    print(f"{title}, exact: {rate:.3g} events/s; {rate / max(rates):.1f}x (target 5x)", flush=True)


KDE = ("KDEyML", "KDEyHD", "KDEyCS")
WORK = [
    *((name, k, 4_000_000, "2000x") for name in KDE for k in (2, 3)),
    *((name, k, 100_000, "50x") for name in KDE for k in (10, 26)),
    ("EDy", 3, 4_000_000, "500x"),
    *((name, 3, 1_000_000, "100x") for name in ("EDx", "MMD_RKHS")),
    *((name, k, n, "5x") for name in ON_POSTERIORS for k, n in ((3, 4_000_000), (10, 500_000))),
]

for row in WORK:
    if row[0] in sys.argv or len(sys.argv) == 1:
        measure(*row)
