"""AutoQuantifier and TemplateFit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import from_counts, from_templates, reference, sample
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import poisson
from sklearn.linear_model import LogisticRegression

import dquant as dq


@pytest.mark.parametrize("truth", [(0.1, 0.9), (0.1, 0.2, 0.3, 0.4)])
def test_auto_is_unbiased_and_precise_under_bad_calibration(truth):
    def distorted(events):
        return softmax(9 * np.sqrt(events.posteriors.values) + np.arange(len(truth)), axis=1)

    known, events = reference(len(truth), 12_000), sample(truth, 12_000)
    result = (
        dq.AutoQuantifier("precomputed")
        .fit(distorted(known), known.label)
        .estimate(distorted(events))
    )
    best = dq.EMQ("precomputed").fit(known).estimate(events)
    assert (np.abs(result.fraction - truth) < 3 * result.stderr).all()
    assert (result.stderr < 1.15 * best.stderr).all()


def test_auto_finds_what_a_linear_classifier_misses():
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(0, np.repeat([1, 3], 3000)) + 0.2 * np.repeat([0, 1], 3000),
        np.repeat([0, 1], 3000),
    )
    new = rng.normal(0, np.repeat([1, 3], [8000, 2000])) + 0.2 * np.repeat([0, 1], [8000, 2000])
    for estimator in (None, LogisticRegression()):
        result = dq.AutoQuantifier(estimator).fit(X, y).estimate(new)
        assert_allclose(result.fraction, [0.8, 0.2], atol=0.04)
        assert result.stderr[0] < 0.025


def test_template_fit_maximises_the_likelihood_with_a_free_factor_in_each_bin():
    templates, data = np.array([[30, 12, 6, 2], [3, 10, 25, 42]]), np.array([150, 60, 120, 90])
    shapes, variances = (templates / templates.sum(axis=1, keepdims=True) ** n for n in (1, 2))

    def deviance(parameters):
        yields, factors = np.exp(parameters[:2]), np.exp(parameters[2:])
        mean = yields @ shapes
        events = mean**2 / (yields**2 @ variances)
        return (
            events * (factors - 1 - np.log(factors)) - poisson.logpmf(data, factors * mean)
        ).sum()

    best = minimize(deviance, [5, 5, 0, 0, 0, 0], tol=1e-10, jac="3-point").x
    found = dq.TemplateFit().fit(*from_templates(*templates)).predict(from_counts(data))
    assert_allclose(found, softmax(best[:2]), atol=1e-6)


def test_template_fit_keeps_repeated_posteriors_apart_in_any_precision():
    (X, y), levels = from_templates([80, 20, 0], [10, 90, 0]), np.array([0.2, 0.7, 0.9])
    fitted = dq.TemplateFit("precomputed").fit(levels[X.astype(int)], y)
    result = fitted.estimate(levels[from_counts([24, 76, 5]).astype(int)].astype("float32"))
    assert_allclose(result.fraction, [0.2, 0.8])
    assert result.n_unsupported == 5


def test_reference_events_whose_weights_cancel_leave_no_trace():
    known, ghosts = reference(2), sample((0.5, 0.5), 30_000)
    X, y = (
        np.concatenate([d[name] for d in (known, ghosts, ghosts)])
        for name in ("posteriors", "label")
    )
    fitted = dq.AutoQuantifier("precomputed").fit(
        X, y, np.repeat([1, 1, -1], [900, 30_000, 30_000])
    )
    expected = dq.AutoQuantifier("precomputed").fit(known).predict(ghosts)
    assert_allclose(fitted.predict(ghosts), expected, atol=1e-8)


def test_the_template_loss_needs_bins():
    with pytest.raises(ValueError, match="needs a histogram"):
        dq.Quantifier(dq.DistanceRepresentation(), "template").fit(reference()).predict(sample())
