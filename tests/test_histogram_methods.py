import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import binned, from_counts, from_templates, reference, sample
from scipy.optimize import minimize_scalar
from test_solver import FORMULAS

import dquant as dq

TRUTH = (0.7, 0.3)


def by_hand(known, labels, new, counts, span, distance):
    """The binary method as its paper gives it."""
    estimates = []
    for n in counts:
        limits = [span or (column.min(), column.max()) for column in known.T]
        first, second, target = (
            np.array([np.histogram(c.clip(*r), n, r)[0] / len(c) for c, r in zip(X.T, limits)])  # noqa: B905
            for X in (known[labels == 0], known[labels == 1], new)
        )

        def loss(p, first=first, second=second, target=target):
            return FORMULAS[distance]((1 - p) * first + p * second, target).sum()

        estimates.append(minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-10}).x)
    return np.median(estimates)


@pytest.mark.parametrize(
    ("quantifier", "columns", "counts", "span", "distance"),
    [
        (dq.HDx(), None, range(10, 111, 10), None, "hellinger"),
        (dq.GHDx(), None, [10], None, "squared_hellinger"),
        (dq.HDy("precomputed"), [1], range(10, 111, 10), (0, 1), "hellinger"),
        (dq.DyS("precomputed"), [1], range(2, 21, 2), (0, 1), "topsoe"),
        (dq.DyS("precomputed", 8, distance="probsymm"), [1], [8], (0, 1), "probsymm"),
        (dq.GHDy("precomputed"), [0, 1], [10], None, "squared_hellinger"),
    ],
)
def test_methods_equal_their_definitions(quantifier, columns, counts, span, distance):
    known, events = reference(2), sample(TRUTH)
    X, new = (
        d.features.values if columns is None else d.posteriors.values[:, columns]
        for d in (known, events)
    )
    expected = by_hand(X, known.label.values, new, counts, span, distance)
    assert_allclose(quantifier.fit(known).predict(events)[1], expected, atol=1e-6)


@pytest.mark.parametrize("method", [dq.HDx, dq.GHDx])
@pytest.mark.parametrize("bin_edges", ["auto", "quantile"])
def test_units_of_the_features_do_not_matter(method, bin_edges):
    known, new = reference(), sample().features.values.astype(float)
    X, y = known.features.values.astype(float), known.label.values
    moved = method(bin_edges=bin_edges).fit(10 * X + 100, y).predict(10 * new + 100)
    assert_allclose(moved, method(bin_edges=bin_edges).fit(X, y).predict(new), atol=1e-12)


@pytest.mark.parametrize("method", [dq.HDx, dq.HDy, dq.DyS])
def test_several_bin_counts_give_the_median(method):
    def estimate(bins):
        return method(bins_size=bins).fit(reference(2)).predict(sample(TRUTH, 100))

    alone = [estimate([n]) for n in (2, 4, 8)]
    assert np.ptp(alone, axis=0).min() > 1e-3
    assert_allclose(estimate([2, 4, 8]), np.median(alone, axis=0), atol=1e-12)


@pytest.mark.parametrize("loss", FORMULAS)
def test_empty_and_negative_bins(loss):
    fitted = binned(3, loss).fit(*from_templates([80, 20, 0], [10, 90, 0]))
    assert_allclose(fitted.predict(from_counts([24, 76, 0])), [0.2, 0.8])
    signal, background = from_counts([3, 3, 2]), from_counts([50, 30, 20])
    weight = np.r_[1, 1, -1, 1, -1, -1, 2, 2, np.ones(100)]
    fitted.fit(np.vstack([signal, background]), np.repeat([0, 1], [8, 100]), weight)
    assert_allclose(fitted.predict(from_counts([450, 190, 360])), [0.2, 0.8])


@pytest.mark.parametrize("loss", FORMULAS)
def test_twin_classes_are_named_and_the_third_is_still_found(loss):
    X, y = from_templates([90, 10], [90, 10], [20, 80])
    fitted = binned(2, loss).fit(X, np.array(["A", "B", "C"])[y])
    result = fitted.estimate(from_counts([55, 45]))
    assert result.status == "unidentifiable"
    assert result.attrs["unidentifiable"] == ["A", "B"]
    assert_allclose(result.fraction, [np.nan, np.nan, 0.5])
    with pytest.raises(ValueError, match="'A', 'B' are unidentifiable"):
        fitted.predict(from_counts([55, 45]))


def test_set_params_reaches_the_representation():
    quantifier = dq.Quantifier(dq.HistogramRepresentation(bin_edges="auto"), "hellinger")
    quantifier.set_params(representation__bins=7).fit(reference())
    assert quantifier.representation_.class_representations_.shape == (3, 21)
    assert not hasattr(quantifier.representation, "edges_")
    assert (
        len(dq.HDx().set_params(bins_size=[5]).fit(reference()).representation_.edges_[0][0]) == 6
    )
