"""Kernel, distance and likelihood methods against their definitions, solved by SciPy."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from samples import METHODS, make, reference, sample
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from stores import CountingStore

import dquant as dq
from dquant.mixture import passes

TRUTHS = [(0.2, 0.8), (0.2, 0.3, 0.5), (0.1, 0.1, 0.2, 0.3, 0.3)]


def argmin(loss, n):
    simplex = {"type": "eq", "fun": lambda p: p.sum() - 1}
    options = {"bounds": [(0, 1)] * n, "constraints": simplex, "tol": 1e-15, "jac": "3-point"}
    return minimize(loss, np.full(n, 1 / n), method="SLSQP", **options).x


def class_means(function, new, X, y):
    return np.column_stack([function(new, X[y == k]).mean(axis=1) for k in np.unique(y)])


def gaussian(gamma):
    return lambda a, b: np.exp(-gamma * cdist(a, b, "sqeuclidean"))


def quadratic_terms(function, X, y, new):
    gram = np.array([class_means(function, X[y == k], X, y).mean(axis=0) for k in np.unique(y)])
    return gram, class_means(function, new, X, y).mean(axis=0)


def energy(X, y, new):
    distances, q = quadratic_terms(cdist, X, y, new)
    return lambda p: 2 * p @ q - p @ distances @ p


def mmd(X, y, new):
    gram, b = quadratic_terms(gaussian(0.3), X, y, new)
    return lambda p: p @ gram @ p - 2 * p @ b


def cauchy_schwarz(X, y, new):
    gram, b = quadratic_terms(gaussian(25), X, y, new)
    return lambda p: np.log(p @ gram @ p) / 2 - np.log(p @ b)


def kde_likelihood(X, y, new):
    densities = class_means(gaussian(50), new, X, y)
    return lambda p: -np.log(densities @ p + 1e-300).mean()


def ratio_likelihood(X, y, new):
    return lambda p: -np.log(new / np.bincount(y) @ p + 1e-300).mean()


def least_squares(describe):
    def build(X, y, new):
        templates = np.array([describe(X[y == k], y).mean(axis=0) for k in np.unique(y)])
        return lambda p: ((p @ templates - describe(new, y).mean(axis=0)) ** 2).sum()

    return build


@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize(
    ("method", "options", "definition", "atol"),
    [
        (dq.EDx, {}, energy, 1e-6),
        (dq.EDy, {}, energy, 1e-6),
        (dq.MMD_RKHS, {"gamma": 0.3}, mmd, 1e-6),
        (dq.KDEyCS, {}, cauchy_schwarz, 1e-6),
        (dq.KDEyML, {"exact": True}, kde_likelihood, 1e-6),
        (dq.KDEyML, {}, kde_likelihood, 2e-5),
        (dq.EMQ, {"calibration": None, "exact": True}, ratio_likelihood, 1e-6),
        (dq.EMQ, {"calibration": None}, ratio_likelihood, 5e-5),
        (dq.GPACC, {}, least_squares(lambda X, y: X), 1e-6),
        (dq.GACC, {}, least_squares(lambda X, y: X.max(axis=1, keepdims=True) == X), 1e-6),
        (dq.FM, {}, least_squares(lambda X, y: np.bincount(y) / len(y) <= X), 1e-6),
    ],
)
def test_methods_equal_their_definitions(method, options, definition, atol, truth):
    known, events = reference(len(truth)), sample(truth)
    name = "features" if method in (dq.EDx, dq.MMD_RKHS) else "posteriors"
    loss = definition(known[name].values, known.label.values, events[name].values)
    found = make(method, **options).fit(known).predict(events)
    assert_allclose(found, argmin(loss, len(truth)), atol=atol)


def test_kdey_hd_equals_the_integral():
    known, events = reference(2), sample((0.2, 0.8))
    line = np.linspace(-0.5, 1.5, 2000)[:, None]
    kernel = gaussian(100)  # Along the line of posteriors, squared distances double.
    classes = class_means(kernel, line, known.posteriors.values[:, 1:], known.label.values)
    target = kernel(line, events.posteriors.values[:, 1:]).mean(axis=1)
    expected = argmin(lambda p: ((np.sqrt(classes @ p) - np.sqrt(target)) ** 2).mean(), 2)
    assert_allclose(dq.KDEyHD("precomputed").fit(known).predict(events), expected, atol=3e-3)


def test_counts_are_not_adjusted():
    known, posteriors = reference(), sample().posteriors.values
    assert_allclose(make(dq.PCC).fit(known).predict(posteriors), posteriors.mean(axis=0))
    assert_allclose(
        make(dq.CC).fit(known).predict(posteriors), np.bincount(posteriors.argmax(1)) / 600
    )


@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize("method", [dq.EDx, dq.EDy, dq.MMD_RKHS, dq.KDEyCS, dq.KDEyHD, dq.KDEyML])
def test_approximations_are_recorded_and_close_to_exact(method, truth):
    known, events = reference(len(truth), 3000), sample(truth, 3000)
    default, exact = (make(method, exact=exact).fit(known) for exact in (False, True))
    on_grid = len(truth) <= 3 and hasattr(default, "aggregate")
    otherwise = "exact" if method in (dq.KDEyHD, dq.KDEyML) else "anchors"
    assert default.representation_.approximation_ == ("grid" if on_grid else otherwise)
    assert exact.representation_.approximation_ == "exact"
    assert_allclose(default.predict(events), exact.predict(events), atol=3e-3)


def test_equal_means_need_more_than_a_linear_kernel():
    rng = np.random.default_rng(0)
    X, y = rng.normal(0, np.repeat([1, 3], 5000)), np.repeat([0, 1], 5000)
    new = rng.normal(0, np.repeat([1, 3], [16_000, 4000]))
    for quantifier in (dq.MMD_RKHS(), dq.EDx()):
        assert_allclose(quantifier.fit(X, y).predict(new), [0.8, 0.2], atol=0.02)
    assert dq.MMD_RKHS("linear").fit(X, y).estimate(new).status == "unidentifiable"


@pytest.mark.parametrize("method", [dq.MMD_RKHS, dq.EDx])
def test_units_of_the_features_do_not_matter(method):
    known, new = reference(), sample().features.values.astype(float)
    X, y = known.features.values.astype(float), known.label.values
    moved = method().fit(1e4 * X + 1e6, y).predict(1e4 * new + 1e6)
    assert_allclose(moved, method().fit(X, y).predict(new), atol=1e-7)


def test_a_quantifiers_own_representation_still_checks_its_input():
    with pytest.raises(ValueError, match="event 1"):
        make(dq.KDEyHD).fit(reference(2)).representation_.transform([[0.5, 0.5], [np.nan, 1]])


def test_a_new_bandwidth_takes_effect():
    quantifier = dq.KDEyML("precomputed").fit(reference())
    before = quantifier.predict(sample())
    after = quantifier.set_params(bandwidth=0.3).fit(reference()).predict(sample())
    assert_allclose(after, dq.KDEyML("precomputed", 0.3).fit(reference()).predict(sample()))
    assert np.abs(after - before).max() > 1e-3


def test_a_narrow_kernel_still_judges_events_far_from_the_reference():
    fitted = dq.KDEyML("precomputed", 1e-3, exact=True).fit([0.1, 0.11, 0.9, 0.91], [0, 0, 1, 1])
    assert_allclose(fitted.predict([0.3, 0.7, 0.7, 0.7]), [0.25, 0.75])


@pytest.mark.parametrize("truth", TRUTHS)
def test_calibration_mends_emq(truth):
    def distorted(events):
        logits = 3 * np.log(events.posteriors.values) - 5 * np.arange(len(truth))
        return softmax(logits, axis=1), events.label.values

    known, (new, _) = distorted(reference(len(truth), 12_000)), distorted(sample(truth, 12_000))
    assert_allclose(dq.EMQ("precomputed").fit(*known).predict(new), truth, atol=0.025)
    assert np.abs(dq.EMQ("precomputed", None).fit(*known).predict(new) - truth).max() > 0.05


@pytest.mark.parametrize("method", [dq.EMQ, dq.KDEyML])
@pytest.mark.parametrize("truth", [TRUTHS[2], (0, 0.002, 0.298, 0.3, 0.4)])
def test_passes_over_events_reach_the_maximum_found_in_memory(method, truth, monkeypatch):
    events = sample(truth, 12_000).assign(
        weight=("event", np.linspace(0.5, 2, 12_000)), day=("event", np.arange(12_000) % 2)
    )
    fitted = make(method).fit(reference(5))
    expected = fitted.estimate(events, by="day")
    monkeypatch.setattr(passes, "PILOT_VALUES", 5 * 1000)
    found = fitted.estimate(events.chunk(event=5000), by="day")
    xr.testing.assert_allclose(found.fraction, expected.fraction, atol=1e-9)
    assert (found.status == expected.status).all()
    with pytest.raises(ValueError, match=r"no tally.*few passes"):
        fitted.tally(events)


def test_all_methods_share_one_read_and_their_tallies_merge(tmp_path):
    events, known = sample(n=3000), reference(n=3000)
    dq.write_events(events, tmp_path / "events.zarr", chunk_events=1000)
    store = CountingStore(tmp_path / "events.zarr")
    quantifiers = {method.__name__: method().fit(known) for method in METHODS}
    result = dq.estimate(dq.open_events(store), quantifiers)
    assert {n for key, n in store.reads.items() if key.startswith("features")} == {1}
    halves = events.isel(event=slice(1234)), events.isel(event=slice(1234, None))
    for name, quantifier in quantifiers.items():
        merged = quantifier.solve(sum(map(quantifier.tally, halves)))
        assert_allclose(merged.fraction, result.fraction.sel({"method": name}), atol=1e-8)
