"""On real data: agreement with the peers at a small reference, and what approximating costs.

Usage: python benchmarks/approximations.py DATA_FOLDER [agreement | error]
"""

import sys

import numpy as np
from common import draw, load
from mlquantify import counting, matching
from quapy.method import aggregative
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.preprocessing import StandardScaler

import dquant as dq

DATASETS = ("magic", "htru2", "dry_bean", "letter", "satellite", "shuttle", "wine_quality")


class Identity(ClassifierMixin, BaseEstimator):
    """Hands the peers the same posteriors that we get."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def prepared(name, n_reference):
    X, y = load(sys.argv[1], name, min_rows=100)
    known, pool, y, pool_y = train_test_split(
        StandardScaler().fit_transform(X), y, train_size=n_reference, stratify=y, random_state=0
    )
    model = LogisticRegression(max_iter=1000)
    held_out = cross_val_predict(model, known, y, method="predict_proba")
    return (known, pool), (held_out, model.fit(known, y).predict_proba(pool)), y, pool_y


def agreement():
    pairs = {
        "GHDx": (dq.GHDx(), matching.GHDx(), 5e-5),
        "EDx": (dq.EDx(), matching.EDx(), 5e-5),
        "DyS": (dq.DyS("precomputed", [10]), matching.DyS(Identity(), [10]), 5e-5),
        "EMQ": (dq.EMQ("precomputed", None), aggregative.EMQ(Identity()), 1e-3),
    }
    tolerances = {"GHDy": 5e-5, "EDy": 5e-5, "KDEyML": 1e-4, "KDEyHD": 1e-2, "KDEyCS": 1e-4}
    for name, tolerance in {**tolerances, "GACC": 5e-5, "GPACC": 5e-5, "FM": 5e-5}.items():
        peer = getattr(matching if name in tolerances else counting, name)(Identity())
        pairs[name] = getattr(dq, name)("precomputed"), peer, tolerance
    gaps = {name: [] for name in pairs}
    for dataset in ("magic", "htru2", "dry_bean", "satellite"):
        features, posteriors, y, pool_y = prepared(dataset, 1500)
        rows, _ = draw(pool_y, 5, 500, np.random.default_rng(0))
        for name, (ours, peer, _) in pairs.items():
            if name == "DyS" and y.max() > 1:  # The peer's is one against the rest.
                continue
            known, pool = features if name.endswith("x") else posteriors
            ours.fit(known, y), peer.fit(known, y)
            for sample in pool[rows]:
                theirs = peer.predict(sample)
                theirs = list(theirs.values()) if isinstance(theirs, dict) else theirs
                gaps[name].append(np.abs(ours.predict(sample) - theirs).max())
    for name, found in gaps.items():
        print(f"{name}: median {np.median(found):.0e}, largest {max(found):.0e} ({pairs[name][2]})")


def error():
    methods = (dq.EDx, dq.MMD_RKHS, dq.EDy, dq.KDEyML, dq.KDEyHD, dq.KDEyCS, dq.EMQ)
    print(
        "Root-mean-square error over that of exact=True (target 1.05), for samples of 500, 50,000"
    )
    for dataset in DATASETS:
        features, posteriors, y, pool_y = prepared(dataset, 0.6)
        ratios = {}
        for size, n_samples in ((500, 200), (50_000, 30)):
            rows, truth = draw(pool_y, n_samples, size, np.random.default_rng(0))
            # Each drawn event is passed once, with its count as weight.
            cells, weight = np.unique(
                rows + len(pool_y) * np.arange(n_samples)[:, None], return_counts=True
            )
            group, events = np.divmod(cells, len(pool_y))
            for method in methods:
                known, pool = features if method in methods[:2] else posteriors
                given = () if method in methods[:2] else ("precomputed",)
                default, exact = (
                    method(*given, exact=exact)
                    .fit(known, y)
                    .predict(pool[events], weight, by=group)
                    for exact in (False, True)
                )
                ratio = np.linalg.norm(default - truth) / np.linalg.norm(exact - truth)
                ratios.setdefault(method.__name__, []).append(f"{ratio:.3f}")
        print(
            f"{dataset}: " + "; ".join(f"{k} {', '.join(v)}" for k, v in ratios.items()), flush=True
        )


# By default QuaPy's EM stops up to 4e-3 short of the maximum.
aggregative.EMQ.aggregate.__defaults__, aggregative.EMQ.MAX_ITER = (1e-9,), 100_000
for part in (agreement, error):
    if part.__name__ in sys.argv or len(sys.argv) == 2:
        part()
