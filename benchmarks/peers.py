"""Each method as QuaPy and mlquantify offer it, set to compute what ours does."""

import numpy as np
from mlquantify import counting, likelihood, matching
from quapy.method import aggregative, non_aggregative
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

BINS = list(range(10, 111, 10))
IN_QUAPY = {"GACC": "ACC", "GPACC": "PACC", "AutoQuantifier": "KDEyML"}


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


class Median:
    """QuaPy's histogram methods take one bin count."""

    def __init__(self, models):
        self.models = models

    def fit(self, X, y):
        return [model.fit(X, y) for model in self.models] and self

    def predict(self, X):
        return np.median([model.predict(X) for model in self.models], axis=0)


def peers_of(name, n_classes):
    if name == "MMD_RKHS":
        return {"scikit-learn": ExactMMD()}
    if name == "HDx":
        quapy = Median([non_aggregative.DMx(nbins=n) for n in BINS])
        return {"QuaPy": quapy, "mlquantify": matching.HDx(BINS)}
    if name == "EDx":
        return {"mlquantify": matching.EDx()}
    if name == "GHDx":
        return {"mlquantify": matching.GHDx()}
    # The default method stands beside the state of the art.
    own = "KDEyML" if name == "AutoQuantifier" else name
    found = {
        "QuaPy": getattr(aggregative, IN_QUAPY.get(name, name), None),
        "mlquantify": next(
            (getattr(m, own) for m in (counting, likelihood, matching) if hasattr(m, own)), None
        ),
    }
    if name == "DyS":  # Both can take the median over our bin counts.
        counts, model = list(range(2, 21, 2)), LogisticRegression()
        quapy = (
            Median([aggregative.DyS(model, n_bins=n) for n in counts]) if n_classes == 2 else None
        )
        found = {"QuaPy": quapy, "mlquantify": matching.DyS(model, counts, bin_strategy="median")}
        return {label: peer for label, peer in found.items() if peer}
    # QuaPy's EDy needs a solver that it does not install, and its HDy is binary.
    if name == "EDy" or (name == "HDy" and n_classes > 2):
        found["QuaPy"] = None
    return {label: peer(LogisticRegression()) for label, peer in found.items() if peer}
