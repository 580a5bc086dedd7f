"""The contract of a representation, as a test that you can run on your own."""

from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone

from dquant.mixture import Quantifier
from dquant.representations import BaseRepresentation


def check_representation(representation: BaseRepresentation, X: Any = None, y: Any = None) -> None:
    """Raise an `AssertionError` that names the first rule which the representation breaks.

    `X` and `y` are a small labelled reference; the default is posteriors of three classes. The
    representation itself is not changed.
    """
    rng = np.random.default_rng(0)
    if X is None:
        y = rng.integers(0, 3, 300)
        X = rng.gamma(1 + 2 * np.eye(3)[y])
        X /= X.sum(axis=1, keepdims=True)
    X, y = np.array(X, float), np.asarray(y)
    repeats, cut = rng.integers(0, 4, len(X)), len(X) // 3
    fitted = clone(representation).fit(X, y)
    whole = fitted.transform(X)

    def agree(rule: str, found: Any, expected: Any = whole) -> None:
        tolerance = 1e-7 * np.abs(expected).max()
        assert_allclose(found, expected, 0, tolerance, err_msg=f"Broken rule: {rule}.")

    agree("transform gives the same each time", fitted.transform(X))
    agree("transform is the mean of embed", fitted.embed(X.copy()).mean(axis=0))
    agree("the order of events does not matter", fitted.transform(rng.permutation(X)))
    parts = cut * fitted.transform(X[:cut]) + (len(X) - cut) * fitted.transform(X[cut:])
    agree("an event's contribution depends on that event alone", parts / len(X))
    chunks = (1, cut - 1, 0, len(X) - cut)
    agree("chunks do not matter", fitted.transform(da.from_array(X, chunks=(chunks, 1))))
    repeated = fitted.transform(np.repeat(X, repeats, axis=0))
    agree("a weight counts as repeats", fitted.transform(X, repeats / 7), repeated)
    agree("fit gives the same each time", clone(representation).fit(X, y).transform(X))
    agree(
        "a worker can be sent the fitted state",
        cloudpickle.loads(cloudpickle.dumps(fitted)).transform(X),
    )
    by_class = [fitted.transform(X[y == label]) for label in fitted.classes_]
    agree("a class's template is its events' descriptor", fitted.templates_, by_class)

    quantifier = Quantifier(representation, "least_squares", _estimator(representation)).fit(X, y)
    groups = quantifier.tally(X, by=y)
    grouped = quantifier.representation_._descriptors(groups)
    agree("groups equal a loop", grouped, quantifier.representation_.templates_)


def _estimator(representation: BaseRepresentation) -> str | None:
    return "precomputed" if representation._takes_posteriors else None
