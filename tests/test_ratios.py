import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunkings
from scipy.special import softmax

import dquant as dq

PRIORS = np.array([0.2, 0.3, 0.5])
POSTERIORS = np.random.default_rng(0).dirichlet([1, 1, 1], 50)
RATIOS = POSTERIORS / PRIORS


def labelled(values, chunks=7):
    coords = {"component": ["a", "b", "c"], "day": ("event", np.arange(len(values)) % 2)}
    return xr.DataArray(values, coords, ("event", "component")).chunk(event=chunks)


@given(st.integers(2, 12), st.integers(0, 99), st.data())
def test_maps_equal_their_formulas_in_any_gauge(k, seed, data):
    rng = np.random.default_rng(seed)
    posteriors, theta = rng.dirichlet(np.ones(k), 20), rng.dirichlet(np.full(k, 5))
    ref = data.draw(st.integers(-k, k - 1))
    ratios = dq.ratios_from_posteriors(posteriors, theta)
    assert_array_equal(ratios, posteriors / theta)
    gauged = ratios * 10.0 ** rng.uniform(-200, 200, (20, 1))
    expected = np.delete(ratios - ratios[:, [ref]], ref, axis=1) / (ratios @ theta)[:, None]
    model = dq.MixtureParameterization(theta, reference_component=ref)
    assert_allclose(model.scores(gauged), expected, atol=1e-12)
    intensity = dq.IntensityParameterization(7 * theta)
    assert_allclose(intensity.scores(gauged), ratios / (ratios @ (7 * theta))[:, None])
    assert model.n_components == intensity.n_components == k


def test_mixture_score_is_the_derivative_of_the_log_density():
    step = np.array([1e-6, 0, -1e-6])
    slope = (np.log(RATIOS @ (PRIORS + step)) - np.log(RATIOS @ (PRIORS - step))) / 2e-6
    assert_allclose(dq.mixture_scores_from_ratios(RATIOS, PRIORS)[:, 0], slope, atol=1e-7)


def test_intensity_takes_signed_terms_but_no_denominator_below_zero():
    assert_allclose(dq.scores_from_components([[3, -1]], [1, -1]), [[0.75, -0.25]])
    with pytest.raises(ValueError, match=r"denominator.*event 1"):
        dq.scores_from_components([[3, 1], [1, 3]], [1, -1])


@given(chunkings(50))
def test_any_chunking_gives_the_same(chunks):
    lazy = da.from_array(POSTERIORS, chunks=(chunks, 2))
    ratios = dq.ratios_from_posteriors(lazy, PRIORS)
    assert isinstance(ratios, da.Array)
    assert_array_equal(ratios.compute(), RATIOS)
    weights = np.linspace(0, 2, 50)
    report = dq.ratio_closure_report(ratios, da.from_array(weights, chunks=11))
    assert_allclose(report.normalizers, np.average(RATIOS, 0, weights), rtol=1e-13)


def test_labels_are_kept_and_matched_lazily(no_dask):
    priors = {"c": 0.5, "a": 0.2, "b": 0.3}
    ratios = dq.ratios_from_posteriors(labelled(POSTERIORS).T, priors)
    fractions = xr.DataArray([0.5, 0.3, 0.2], {"component": ["c", "b", "a"]})
    scores = dq.MixtureParameterization(fractions, reference_component=1).scores(ratios)
    assert scores.dims == ("event", "component")
    assert list(scores.component.values) == ["a", "c"]
    assert "day" in scores.coords
    expected = dq.mixture_scores_from_ratios(RATIOS, PRIORS, reference_component=1)
    assert_allclose(scores.compute(scheduler="threads"), expected)
    table = pd.DataFrame(POSTERIORS, columns=["a", "b", "c"])
    assert_array_equal(dq.ratios_from_posteriors(table, priors), RATIOS)
    assert_array_equal(dq.ratios_from_posteriors(POSTERIORS, {2: 0.5, 0: 0.2, 1: 0.3}), RATIOS)
    with pytest.raises(ValueError, match=r"lack 'b'.*unexpected 'z'"):
        dq.ratios_from_posteriors(labelled(POSTERIORS), {"c": 0.5, "a": 0.2, "z": 0.3})


@pytest.mark.parametrize("dtype", ["float32", "float16", ">f4"])
def test_rounded_softmax_passes_unchanged_and_a_bad_row_is_located(dtype):
    posteriors = softmax(np.random.default_rng(0).normal(0, 3, (20_000, 10)).astype(dtype), axis=1)
    ratios = dq.ratios_from_posteriors(posteriors.astype(dtype), np.full(10, 0.1))
    assert ratios.dtype == np.float32
    assert_allclose(ratios, posteriors.astype(float) * 10, rtol=1e-7)
    halves = np.full((9000, 2), 0.5, dtype)
    halves[7654] = 0.6
    lazy = dq.ratios_from_posteriors(da.from_array(halves, chunks=1000), [0.5, 0.5])
    with pytest.raises(ValueError, match=r"sum to one.*event 7654"):
        lazy.compute()


@pytest.mark.parametrize(
    ("rows", "theta", "message"),
    [
        ([0.5, 0.5], [0.5, 0.5], "shape"),
        ([[0.5, 0.5]], [0.2, 0.3, 0.5], "3 entries"),
        ([[0.5, 0.5]], [[0.5, 0.5]], "one number for each"),
        ([[0.5, 0.5]], [0, 1], "strictly positive"),
        ([[0.5, 0.5]], [0.5, 0.6], "sum to one"),
        ([[0.5, 0.5]], [0.5, np.nan], "finite"),
        ([[0.5, 0.5], [np.nan, 1]], [0.5, 0.5], "finite.*event 1"),
        ([[0.5, 0.5], [np.inf, 1]], [0.5, 0.5], "finite.*event 1"),
        ([[0.5, 0.5], [-1e-9, 1]], [0.5, 0.5], "nonnegative.*event 1"),
        ([[0.5, 0.5], [0, 0]], [0.5, 0.5], "event 1"),
    ],
)
@pytest.mark.parametrize("function", [dq.ratios_from_posteriors, dq.mixture_scores_from_ratios])
def test_broken_contracts_raise(function, rows, theta, message):
    with pytest.raises(ValueError, match=message):
        function(rows, theta)


@pytest.mark.parametrize(
    ("component", "error"), [(1.0, TypeError), (True, TypeError), (3, ValueError), (-4, ValueError)]
)
def test_reference_component_is_checked(component, error):
    with pytest.raises(error, match="reference_component"):
        dq.mixture_scores_from_ratios(RATIOS, PRIORS, reference_component=component)
    with pytest.raises(error, match="reference_component"):
        dq.MixtureParameterization(PRIORS, reference_component=component)


def test_precision_is_chosen_and_overflow_refused():
    certain, priors = np.eye(2, dtype=np.float32), [1e-40, 1]
    with pytest.raises(ValueError, match="overflows float32"):
        dq.ratios_from_posteriors(certain, priors)
    double = dq.ExecutionConfig(precision="float64", chunk_events=1)
    assert_allclose(dq.ratios_from_posteriors(certain, priors, execution=double)[0, 0], 1e40)


def test_closure_of_exact_float32_ratios_is_within_its_error():
    events = dq.simulate(2_000_000, [0.5, 0.5], n_features=2)
    ratios = dq.ratios_from_posteriors(events.posteriors.astype("float32"), [0.5, 0.5])
    report = dq.ratio_closure_report(ratios, np.ones(2_000_000, "float32"))
    assert report.max_residual < 3 * report.standard_errors.max() < 2e-3
    assert json.loads(json.dumps(report.to_dict()))["components"] == [0, 1]


def test_closure_error_of_a_rare_huge_ratio():
    ratios = np.zeros((100_000, 1))
    ratios[::10_000] = 1e4
    report = dq.ratio_closure_report(ratios, np.full(100_000, 3.0))
    assert_allclose([report.normalizers[0], report.standard_errors[0]], [1, 0.3162], atol=1e-3)


def test_closure_weights():
    weights = np.ones(50)
    weights[30] = -0.5
    with pytest.raises(ValueError, match=r"event 30.*allow_negative_weights"):
        dq.ratio_closure_report(labelled(RATIOS), weights)
    report = dq.ratio_closure_report(RATIOS, weights, allow_negative_weights=True)
    mean = np.average(RATIOS, 0, weights)
    assert_allclose(report.normalizers, mean)
    assert_allclose(report.standard_errors, np.sqrt(weights**2 @ (RATIOS - mean) ** 2) / 48.5)
    for bad, message in [(0 * weights, "positive"), (weights[1:], "49"), (weights * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=message):
            dq.ratio_closure_report(RATIOS, bad)


def test_closure_on_a_given_client(client):
    execution = dq.ExecutionConfig(scheduler=client)
    report = dq.ratio_closure_report(labelled(RATIOS), np.ones(50), execution=execution)
    assert_allclose(report.normalizers.sel(component="b"), RATIOS[:, 1].mean())
