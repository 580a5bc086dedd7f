import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import ADJUSTING, binned, from_counts, from_templates, make, reference, sample
from scipy.special import expit
from scipy.stats import binomtest

import dquant as dq
from dquant.uncertainty.intervals import score_interval

COUNTING = [
    binned(3, "least_squares"),
    binned(3, "hellinger"),
    dq.TemplateFit(bins=3, range=(-0.5, 2.5)),
]


def gaussians(rng, *counts, centres=(0, 2, 5)):
    y = np.repeat(np.arange(len(counts)), counts)
    return rng.normal(np.array(centres)[y]), y


def exact_posteriors(x):
    return expit(2 * x - 2)


@given(st.integers(1, 500), st.floats(0, 1))
def test_a_binomial_variance_gives_wilsons_interval(n, share):
    k = round(n * share)
    found = score_interval(np.array(k / n), np.array([0, 0.25 / n, 0]), 1.959964)
    assert_allclose(found, binomtest(k, n).proportion_ci(method="wilson"), atol=1e-7)


@pytest.mark.parametrize("quantifier", [*COUNTING, dq.HDx(), dq.EDx(), dq.MMD_RKHS(), dq.DyS()])
def test_reference_noise_dominates_a_large_sample(quantifier):
    fitted = quantifier.fit(*from_templates([800, 200], [100, 900]))
    result = fitted.estimate(from_counts([240_000, 760_000]))
    assert_allclose(result.fraction, [0.2, 0.8], atol=1e-8)
    assert_allclose(result.stderr, 0.01144, rtol=0.01)
    assert_allclose(result.covariance[0, 1], -(result.stderr[0] ** 2))
    assert_allclose(result["yield"], [200_000, 800_000])
    assert_allclose([result.lower[0], result.upper[0]], [0.1776, 0.2224], atol=1e-3)
    assert result.status == "ok"
    assert result.p_value.isnull()


@pytest.mark.parametrize("quantifier", COUNTING)
def test_events_that_no_class_supports_are_counted(quantifier):
    fitted = quantifier.fit(*from_templates([80, 20, 0], [10, 90, 0]))
    clean, stray = (fitted.estimate(from_counts([24, 76, n])) for n in (0, 5))
    assert_allclose(clean.fraction, [0.2, 0.8])
    assert clean[["stderr", "lower", "upper"]].to_dataarray().notnull().all()
    assert (clean.n_unsupported, stray.n_unsupported, stray.n_out_of_range) == (0, 5, 0)
    assert fitted.estimate([0, 1, 1, -7, 9]).n_out_of_range == 2


@pytest.mark.parametrize("quantifier", COUNTING)
def test_signed_templates_give_a_wide_error(quantifier):
    X = np.vstack([from_counts([3, 3, 2]), from_counts([50, 30, 20])])
    weight = np.r_[1, 1, -1, 1, -1, -1, 2, 2, np.ones(100)]
    result = quantifier.fit(X, np.repeat([0, 1], [8, 100]), weight).estimate(
        from_counts([450, 190, 360])
    )
    assert_allclose(result.fraction, [0.2, 0.8], atol=1e-8)
    assert result.stderr[0] > 0.05
    assert result.upper[0] - result.lower[0] > 0.3


@pytest.mark.parametrize("quantifier", [*COUNTING, dq.EDx(), dq.AutoQuantifier()])
def test_twins_leave_the_third_class_its_interval(quantifier):
    result = quantifier.fit(*from_templates([900, 100], [900, 100], [200, 800])).estimate(
        from_counts([550, 450])
    )
    assert (result.status, result.unidentifiable) == ("unidentifiable", [0, 1])
    assert_allclose(result.fraction[2], 0.5)
    assert 0.4 < result.lower[2] < 0.47 < 0.53 < result.upper[2] < 0.6
    assert_array_equal(result.lower[:2], 0)


@pytest.mark.parametrize(
    "method", [dq.AutoQuantifier, dq.TemplateFit, dq.HDx, dq.HDy, dq.EMQ, dq.MMD_RKHS]
)
def test_an_unknown_class_is_a_poor_fit(method):
    rng = np.random.default_rng(0)
    fitted = method().fit(*gaussians(rng, 10_000, 10_000))
    clean, stray = (fitted.estimate(gaussians(rng, 90_000 - n, 10_000, n)[0]) for n in (0, 5000))
    assert (clean.status, stray.status) == ("ok", "poor_fit")
    assert clean.misfit < 0.04 < stray.misfit


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("method", ADJUSTING)
def test_coverage_when_both_samples_are_redrawn(method, signed):
    """Each trial has a small and a large sample. 93% of 60 would be missed by 9 once in 100."""
    rng, held, poor, pulls = np.random.default_rng(1), 0, 0, []
    for _ in range(30):
        known, y = gaussians(rng, 150, 150)
        sizes = (100, 3000)
        new = np.concatenate([rng.normal(2 * (rng.random(n) < 0.3)) for n in sizes])
        weights = [
            rng.choice([1, -1], len(x), p=[0.85, 0.15]) if signed else None for x in (known, new)
        ]
        convert = exact_posteriors if hasattr(method(), "aggregate") else np.asarray
        fitted = make(method).fit(convert(known), y, weights[0])
        result = fitted.estimate(convert(new), weights[1], by=np.repeat(sizes, sizes)).sel(
            component=1
        )
        held += int(((result.lower <= 0.3) & (result.upper >= 0.3)).sum())
        poor += int((result.status == "poor_fit").sum())
        pulls.append((result.fraction - 0.3) / result.stderr)
    assert held >= 52
    assert poor <= 1
    assert 0.6 < np.sqrt(np.mean(np.square(pulls))) < 1.3


def test_correlated_features_add_no_false_precision():
    rng = np.random.default_rng(0)
    (X, y), (new, _) = gaussians(rng, 3000, 3000), gaussians(rng, 7000, 3000)
    once, often = (
        dq.GHDx().fit(np.tile(X, (n, 1)).T, y).estimate(np.tile(new, (n, 1)).T) for n in (1, 6)
    )
    assert_allclose(often.stderr, once.stderr, rtol=0.01)


def test_weights_that_follow_the_events_set_the_variance():
    rng = np.random.default_rng(0)
    X, y = gaussians(rng, 100_000, 100_000)
    fitted = dq.GPACC("precomputed").fit(exact_posteriors(X), y)
    new = exact_posteriors(gaussians(rng, 1000, 1000)[0])
    weight = np.where(np.abs(new - 0.5) > 0.4, 5.0, 1.0)
    gap = np.diff(fitted.representation_.templates_[:, 1])[0]
    direct = np.linalg.norm(weight * (new - np.average(new, weights=weight))) / weight.sum() / gap
    binned_fit = dq.DyS("precomputed", 20).fit(exact_posteriors(X), y).estimate(new, weight)
    assert_allclose(binned_fit.n_effective, weight.sum() ** 2 / (weight @ weight))
    assert_allclose(binned_fit.stderr, direct, rtol=0.1)
    assert_allclose(fitted.estimate(new, weight).stderr, direct, rtol=0.03)


@pytest.mark.parametrize("method", ADJUSTING)
def test_an_absent_class_gets_an_upper_limit(method):
    fitted = make(method).fit(reference(5, 3000))
    result = fitted.estimate(sample((0, 0.2, 0.2, 0.3, 0.3), 3000))
    assert result.lower[0] == 0 < result.upper[0] < 0.15
    assert ((result.lower <= result.fraction) & (result.fraction <= result.upper)).all()
    assert_allclose(result.covariance.sum("component"), 0, atol=1e-12)
    narrow = fitted.estimate(sample((0, 0.2, 0.2, 0.3, 0.3), 3000), level=0.5)
    assert (narrow.upper - narrow.lower < result.upper - result.lower).all()


@pytest.mark.parametrize("truth", [(0.1, 0.9), (0.1, 0.1, 0.2, 0.6)])
def test_the_bias_of_kdey_enters_its_interval(truth):
    fitted = dq.KDEyML("precomputed", 0.4).fit(reference(len(truth), 12_000))
    result = fitted.estimate(sample(truth, 12_000)).sel(component=0)
    assert result.fraction < 0.07
    assert result.lower <= 0.1 <= result.upper
    assert result.stderr > 0.025


@pytest.mark.parametrize("method", [dq.EMQ, dq.KDEyML])
def test_a_likelihood_without_a_tally_gives_the_errors_of_one_with(method):
    events, keys = sample(n=3000), np.arange(3000) // 2990
    on_grid, in_passes = (
        make(method, exact=exact).fit(reference(n=3000)).estimate(events, keys == 0, by=keys)
        for exact in (False, True)
    )
    assert list(in_passes.status) == ["ok", "empty"]
    assert_allclose(in_passes.stderr, on_grid.stderr, rtol=0.1)


ON_LEVELS = [dq.AutoQuantifier, dq.TemplateFit, dq.HDy, dq.KDEyML, dq.EMQ, dq.GPACC]


def on_levels(method, templates, data):
    (X, y), levels = from_templates(*templates), np.array([0.213, 0.617, 0.953])
    fitted = make(method).fit(levels[X.astype(int)], y)
    return fitted.estimate(levels[from_counts(data).astype(int)].astype("float32"))


@pytest.mark.parametrize("method", ON_LEVELS)
def test_impossible_samples_are_a_poor_fit(method):
    templates = [8000, 2000, 0], [1000, 9000, 0]
    assert on_levels(method, templates, [2400, 7600, 0]).status == "ok"
    result = on_levels(method, templates, [2400, 7600, 500])
    assert (result.status, result.n_unsupported) == ("poor_fit", 500)
    beyond = on_levels(method, ([5000, 3000, 2000], [2000, 3000, 5000]), [6500, 3000, 500])
    assert beyond.status == "poor_fit"


@pytest.mark.parametrize("method", [dq.AutoQuantifier, dq.EMQ, dq.KDEyML, dq.GPACC, dq.HDx])
def test_classes_that_differ_by_noise_alone_are_unidentifiable(method):
    X = np.random.default_rng(0).beta(3, 3, 4000)
    assert make(method).fit(X, np.arange(4000) % 2).estimate(X).status == "unidentifiable"


@pytest.mark.parametrize("method", [dq.EMQ, dq.KDEyML])
def test_repeated_posteriors_are_identifiable(method):
    levels = 0.1 + 0.7 * np.eye(3)
    X, y = from_templates([80, 10, 10], [10, 80, 10], [10, 10, 80])
    X = levels[X[:, 0].astype(int)]
    assert_allclose(make(method).fit(X, y).predict(X), 1 / 3, atol=1e-4)


@pytest.mark.parametrize("method", [dq.TemplateFit, dq.KDEyML, dq.KDEyHD, dq.AutoQuantifier])
def test_a_class_of_three_events_gives_no_false_confidence(method):
    rng = np.random.default_rng(0)
    for _ in range(10):
        (X, y), (new, _) = gaussians(rng, 800, 3), gaussians(rng, 4000, 1000)
        result = make(method).fit(exact_posteriors(X), y).estimate(exact_posteriors(new))
        assert result.status != "poor_fit"
        assert result.upper[1] > 0.2


def test_baselines_give_no_interval_and_level_is_checked():
    fitted = make(dq.PCC).fit(reference())
    assert (
        fitted.estimate(sample())[["stderr", "lower", "upper", "p_value"]]
        .to_dataarray()
        .isnull()
        .all()
    )
    with pytest.raises(ValueError, match="level"):
        fitted.estimate(sample(), level=95)


@pytest.mark.parametrize(("method", "n_classes"), [(dq.GPACC, 2), (dq.HDy, 2), (dq.EMQ, 4)])
def test_the_reference_cancels_from_a_difference(method, n_classes):
    truth, held, ratios = np.full(n_classes, 1 / n_classes), 0, []
    shifted = truth + np.r_[0.02, -0.02, np.zeros(n_classes - 2)]
    for seed in range(30):
        fitted = make(method).fit(
            dq.simulate(400 * n_classes, truth, n_features=3, seed=seed).compute()
        )
        days = [
            dq.simulate(20_000, p, n_features=3, seed=seed + 100 * d)
            for d, p in ((1, shifted), (2, truth))
        ]
        events = xr.concat(days, "event").posteriors.values
        found = fitted.difference(events, "a", "b", by=np.repeat(["a", "b"], 20_000)).sel(
            component=0
        )
        held += bool(found.lower <= 0.02 <= found.upper)
        ratios.append(found.stderr / fitted.estimate(events[:20_000]).stderr[0])
    assert held >= 26
    assert np.mean(ratios) < 0.7


def test_a_difference_from_a_tally():
    events = sample().assign(day=("event", np.arange(600) % 3))
    fitted = dq.HDx().fit(reference())
    tally = fitted.tally(events, by="day")
    found = fitted.difference(tally, 2, 0)
    xr.testing.assert_allclose(found, fitted.difference(events, 2, 0, by="day"))
    fraction = fitted.solve(tally).fraction
    assert_allclose(found.difference, fraction[2] - fraction[0])
    with pytest.raises(ValueError, match="among 0, 1, 2; received 2, 7"):
        fitted.difference(tally, 2, 7)


@pytest.mark.parametrize("method", [dq.AutoQuantifier, dq.TemplateFit])
def test_a_rare_class_against_a_reference_too_large_to_keep(method):
    rng = np.random.default_rng(0)
    X, y = gaussians(rng, 1_000_000, 100_000)
    fitted = method("precomputed").fit(exact_posteriors(X), y)
    new = exact_posteriors(gaussians(rng, 1_998_000, 2000)[0])
    result = fitted.estimate(new).sel(component=1)
    ratio = np.exp(2 * X[:1_000_000] - 2)
    bound = np.sqrt((1 / 2e6 + 1 / 1e6) / np.mean((ratio - 1) ** 2 / (1 + 1e-3 * ratio)))
    assert result.lower <= 1e-3 <= result.upper
    assert 0.9 * bound < result.stderr < 1.5 * bound


def test_many_strays_are_a_poor_fit_even_with_coarse_bins():
    known, events = (
        dq.simulate(2000, [0.7, 0.3], n_features=2, seed=9),
        dq.simulate(3000, [0.7, 0.3], n_features=2, seed=1).compute(),
    )
    events.features[2000:, 0] *= 2
    assert dq.HDx([10]).fit(known).estimate(events).status == "poor_fit"


def test_a_template_fit_that_crawls_still_converges():
    fitted = dq.TemplateFit("precomputed").fit(dq.simulate(5200, np.ones(26) / 26, seed=102))
    events = dq.simulate(30_000, np.arange(1, 27) / 351, seed=2).compute()
    assert fitted.estimate(events.isel(event=slice(1, None, 3))).status == "boundary"


def test_a_tiny_class_does_not_excuse_a_gross_misfit():
    known = reference().isel(event=(reference().label < 2).values | (np.arange(900) < 15))
    assert 2 <= (known.label == 2).sum() < 10
    assert dq.KDEyML().fit(known).estimate(sample(n=3000).features * 6).status == "poor_fit"
