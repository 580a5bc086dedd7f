"""Kernel, distance and counting methods against the peers, with 20,000 reference events.

A peer runs on fewer events than we do; its rate does not grow with more.
Usage: python benchmarks/methods.py [METHOD ...]
"""

import sys
from functools import partial

import numpy as np
from common import compare, seconds
from mlquantify import counting, likelihood, matching
from quapy.method import aggregative
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

import dquant as dq

ON_POSTERIORS = {
    "GACC": (aggregative.ACC, counting.GACC),
    "GPACC": (aggregative.PACC, counting.GPACC),
    "FM": (None, counting.FM),
    "EMQ": (aggregative.EMQ, likelihood.EMQ),
}


class ExactMMD:
    """No peer's MMD is right, so this is the closed form on scikit-learn's kernel."""

    def fit(self, X, y):
        self.classes = [X[y == k] for k in np.unique(y)]
        self.gram = np.array([self.products(each) for each in self.classes])
        return self

    def products(self, X):
        tiles = np.array_split(X, len(X) // 500 + 1)
        return [sum(rbf_kernel(t, c).sum() for t in tiles) / len(X) / len(c) for c in self.classes]

    def predict(self, X):
        b, n = np.array(self.products(X)), len(self.classes)
        simplex = {
            "bounds": [(0, 1)] * n,
            "constraints": {"type": "eq", "fun": lambda p: sum(p) - 1},
        }
        return minimize(lambda p: p @ self.gram @ p - 2 * p @ b, np.full(n, 1 / n), **simplex).x


def peers_of(name):
    if name in ("EDx", "MMD_RKHS"):
        return {"mlquantify": matching.EDx()} if name == "EDx" else {"scikit-learn": ExactMMD()}
    classes = ON_POSTERIORS.get(name) or (getattr(aggregative, name, None), getattr(matching, name))
    found = zip(("QuaPy", "mlquantify"), classes, strict=True)
    return {
        label: peer(LogisticRegression())
        for label, peer in found
        if peer and (label, name) != ("QuaPy", "EDy")  # Needs a solver that QuaPy does not install.
    }


def measure(name, n_classes, n_events, target):
    known = dq.simulate(20_000, np.full(n_classes, 1 / n_classes), seed=1).compute()
    X, y = known.features.values.astype(float), known.label.values
    fractions = np.arange(1, n_classes + 1) / (n_classes * (n_classes + 1) / 2)
    new = dq.simulate(n_events, fractions).features.values.astype(float)
    ours, peers, title = getattr(dq, name)(), peers_of(name), f"{name}, {n_classes} classes"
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
