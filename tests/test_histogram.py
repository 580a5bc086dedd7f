import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dquant.representations import HistogramRepresentation


def labels(X):
    return np.arange(len(X)) % 2


@settings(max_examples=60)
@given(
    counts=st.lists(st.integers(1, 120), min_size=1, max_size=4),
    dtype=st.sampled_from(["float32", "float64"]),
    bin_edges=st.sampled_from(["fixed", "auto"]),
    order=st.sampled_from("CF"),
    low=st.floats(-100, 100),
    width=st.floats(1, 1e6),
)
def test_edges_and_their_neighbours_fall_where_numpy_puts_them(
    counts, dtype, bin_edges, order, low, width
):
    span = (low, low + width)
    X = np.random.default_rng(0).uniform(*span, (40, 2)).astype(dtype)
    fitted = HistogramRepresentation(counts, span, bin_edges=bin_edges).fit(X, labels(X))
    edges = np.column_stack([np.concatenate(column) for column in fitted.edges_])
    probes = np.vstack([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    expected = []
    for column in range(2):
        limits = span if bin_edges == "fixed" else (X[:, column].min(), X[:, column].max())
        inside = np.clip(probes[:, column], *limits)
        expected += [np.histogram(inside, n, limits)[0] / len(probes) for n in counts]
    assert_allclose(fitted.transform(np.array(probes, order=order)), np.concatenate(expected))


def test_float32_events_against_float64_edges():
    fitted = HistogramRepresentation(10).fit([0.1, 0.9], [0, 1])
    tenths = np.linspace(0, 1, 11).astype("float32")
    assert_allclose(fitted.transform(tenths), np.histogram(tenths, fitted.edges_[0][0])[0] / 11)


def test_values_out_of_range_count_in_the_outer_bins():
    fitted = HistogramRepresentation(4).fit([0.1, 0.9], [0, 1])
    assert_allclose(fitted.transform([-1e300, -1, 0.3, 1, 7]), [0.4, 0.2, 0, 0.4])


@pytest.mark.parametrize("dtype", ["int8", "uint64", "bool", "float16", ">f8"])
def test_other_dtypes(dtype):
    X = np.array([0, 1, 1, 1], dtype)
    assert_allclose(HistogramRepresentation(2).fit(X, labels(X)).transform(X), [0.25, 0.75])


@pytest.mark.parametrize("values", [[3.0] * 4, [-3e38, 0, 1, 3e38], [0, 0, 1e-44, 1e-44]])
def test_degenerate_ranges_lose_no_event(values):
    X = np.array(values, "float32")
    fitted = HistogramRepresentation(7, bin_edges="auto").fit(X, labels(X))
    assert_allclose(fitted.transform(X), fitted.embed(X[:, None]).mean(axis=0))


def test_quantile_edges_fill_bins_evenly_under_heavy_tails():
    X = np.random.default_rng(0).standard_cauchy((10_000, 2)) ** 3
    fitted = HistogramRepresentation((10, 50), bin_edges="quantile").fit(X, labels(X))
    assert_allclose(fitted.transform(X), np.tile([0.1] * 10 + [0.02] * 50, 2), atol=2e-4)


def test_quantile_edges_keep_a_common_value_apart():
    X = np.repeat([0.0, 1.0], [95, 5])
    shares = HistogramRepresentation(4, bin_edges="quantile").fit(X, labels(X)).transform(X)
    assert_allclose(np.sort(shares), [0, 0, 0.05, 0.95])


def test_features_smoothing_and_mode():
    table = pd.DataFrame({"a": [0.1, 0.2, 0.9, 0.1], "b": [0.9, 0.9, 0.9, 0.8]})
    for features in (1, [1], ["b"], [False, True], slice(1, 2)):
        fitted = HistogramRepresentation(2, features=features, mode="onehot")
        assert_array_equal(fitted.fit(table, labels(table)).transform(table[["b", "a"]]), [0, 1])
    smooth = HistogramRepresentation(2, laplace_smoothing=True).fit(table, labels(table))
    assert (smooth.class_representations_ > 0).all()
    assert_allclose(smooth.transform(table), [0.75, 0.25, 0, 1], atol=1e-3)
    assert_allclose(smooth.transform(table).sum(), 2)


@pytest.mark.parametrize(
    "options",
    [
        {"bins": 0},
        {"bins": []},
        {"bins": 2.5},
        {"bins": 10**9},
        {"range": (1, 0)},
        {"mode": "x"},
        {"features": 3},
        {"bin_edges": "x"},
        {"nan_policy": "x"},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options)).removesuffix("s")):
        HistogramRepresentation(**options).fit([0.1, 0.9], [0, 1])
