import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import reference, sample
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import dquant as dq
from dquant.evaluation import absolute_error, draw_samples, kl_divergence, relative_error

LABELS = np.repeat(["b", "a", "c"], [10, 70, 20])


def fractions(protocol, **options):
    samples = list(draw_samples(LABELS, protocol, sample_size=60, **options))
    for rows, shares in samples[:20]:
        assert_allclose([(LABELS[rows] == label).mean() for label in "abc"], shares)
    return np.array([shares for _, shares in samples])


def test_protocols():
    uniform = fractions("uniform", n_samples=4000)
    assert_allclose(
        [uniform.mean(axis=0), uniform.var(axis=0)], [[1 / 3] * 3, [1 / 18] * 3], atol=0.01
    )
    assert_array_equal(uniform, fractions("uniform", n_samples=4000))
    assert_allclose(fractions("natural").mean(axis=0), [0.7, 0.1, 0.2], atol=0.01)
    weighted = fractions("natural", sample_weight=np.where(LABELS == "b", 11, 1))
    assert_allclose(weighted.mean(axis=0), [0.35, 0.55, 0.1], atol=0.01)
    quarters = {(i, j, 4 - i - j) for i in range(5) for j in range(5 - i)}
    assert sorted(map(tuple, 4 * fractions("grid", n_samples=20))) == sorted(quarters)
    with pytest.raises(ValueError, match="nonnegative"):
        draw_samples(LABELS, sample_weight=-np.ones(100))


def test_errors():
    true, found = [0.2, 0.8], [0.3, 0.7]
    assert_allclose(absolute_error(true, found), 0.1)
    assert_allclose(relative_error(true, found), (0.5 + 0.125) / 2)
    assert_allclose(kl_divergence(true, found), 0.2 * np.log(2 / 3) + 0.8 * np.log(8 / 7))
    assert_allclose(relative_error([0, 1], [0.1, 0.9], 5), (1 + 0.1 / 1.1) / 2)
    labelled = xr.DataArray(true, {"component": ["a", "b"]})
    assert absolute_error(labelled, labelled[::-1]) == 0


@pytest.mark.parametrize("method", [dq.HDx, dq.HDy, dq.TemplateFit, dq.KDEyML])
@pytest.mark.parametrize("truth", [(0.5, 0.5), (0.25,) * 4])
def test_evaluate_equals_a_loop(method, truth):
    fitted, pool = method().fit(reference(len(truth))), sample(truth)
    result = dq.evaluate(fitted, pool.chunk(event=250), n_samples=5, sample_size=200, seed=3)
    samples = draw_samples(pool.label, n_samples=5, sample_size=200, seed=3)
    for i, (rows, true) in enumerate(samples):
        found = fitted.predict(pool.features.values[rows])
        assert_allclose(result.fraction[i], found, atol=1e-7)
        assert_allclose(result.absolute_error[i], np.abs(found - true).mean(), atol=1e-7)


def test_the_pool_is_scored_once():
    class Counted(GaussianNB):
        scored = 0

        def predict_proba(self, X):
            Counted.scored += len(X)
            return super().predict_proba(X)

    methods = {"adjusted": dq.GPACC(Counted()).fit(reference()), "plain": dq.PCC().fit(reference())}
    Counted.scored = 0
    errors = dq.evaluate(methods, sample(), n_samples=100).absolute_error.mean("sample")
    assert Counted.scored == 600
    assert errors.loc["adjusted"] < errors.loc["plain"]


def test_search_picks_the_better_setting_and_leaves_its_input_alone():
    model = LogisticRegression()
    grid = {"bandwidth": [3.0, 0.1], "estimator__tol": [0.01]}
    search = dq.QuantifierSearch(dq.KDEyML(model), grid, n_samples=30).fit(reference())
    assert search.best_params_ == {"bandwidth": 0.1, "estimator__tol": 0.01}
    assert search.results_["absolute_error"].is_monotonic_decreasing
    expected = dq.KDEyML(LogisticRegression(tol=0.01)).fit(reference()).predict(sample())
    assert_allclose(search.predict(sample()), expected)
    assert model.tol == LogisticRegression().tol
    assert not hasattr(model, "coef_")
