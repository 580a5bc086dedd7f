"""Each representation against SciPy or scikit-learn, and against the shared contract."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import reference, sample
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neighbors import KernelDensity

import dquant as dq
from dquant.representations.density import PROFILES
from dquant.testing import check_representation


class Moments(dq.BaseRepresentation):
    def prepare(self, reference):
        self.centre_ = reference.values.mean(axis=0)

    def embed(self, X):
        X -= self.centre_
        return np.hstack([X, X**2])


def arrays(n=900):
    known = reference(n=n)
    return known.features.values.astype(float), known.label.values


@pytest.mark.parametrize(
    "representation",
    [
        Moments(),
        dq.HistogramRepresentation((3, 7), laplace_smoothing=True),
        dq.HistogramRepresentation(5, features=[2, 0], bin_edges="quantile"),
        dq.KDERepresentation(),
        dq.KDERepresentation("scott", "epanechnikov"),
        dq.DistanceRepresentation(),
        dq.DistanceRepresentation("mahalanobis"),
        dq.DistanceRepresentation("seuclidean"),
        *map(dq.KernelMeanRepresentation, ["linear", "rbf", "polynomial", "laplacian"]),
        dq.PredictionRepresentation("prior"),
        dq.HardPredictionRepresentation(),
        dq.SoftPredictionRepresentation(),
    ],
    ids=repr,
)
def test_the_contract(representation):
    check_representation(representation)


@pytest.mark.parametrize(
    "representation", [dq.DistanceRepresentation(), dq.KernelMeanRepresentation()]
)
def test_the_contract_with_anchors(representation):
    check_representation(representation, *arrays(2500))


def test_the_contract_catches_a_contribution_that_depends_on_its_block():
    class Centred(dq.BaseRepresentation):
        def embed(self, X):
            return (X - X.mean(axis=0)) ** 2

    with pytest.raises(AssertionError, match="that event alone"):
        check_representation(Centred())


def test_a_users_representation_quantifies_and_its_faults_are_named():
    events = sample(n=20_000)
    before = events.features.values.copy()
    fitted = dq.Quantifier(Moments()).fit(reference(n=12_000))
    assert_allclose(fitted.predict(events.chunk(event=3000)), [0.2, 0.3, 0.5], atol=0.03)
    assert_allclose(events.features, before)
    for embed, message in [
        (lambda _, X: X[:, 0], "a row for each"),
        (lambda _, X: X * np.nan, "NaN"),
    ]:
        with pytest.raises(ValueError, match=f"Broken.*{message}"):
            type("Broken", (dq.BaseRepresentation,), {"embed": embed})().fit(*arrays())


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "canberra"]
)
@pytest.mark.parametrize(
    ("n", "exact", "rtol"), [(900, False, 1e-12), (3000, True, 1e-12), (3000, False, 0.01)]
)
def test_mean_distances(metric, n, exact, rtol):
    (X, y), new = arrays(n), sample().features.values + 0.5
    fitted = dq.DistanceRepresentation(metric, exact).fit(X, y)
    assert fitted.approximation_ == ("exact" if rtol < 0.01 else "anchors")
    expected = [cdist(new, X[y == k], metric).mean() for k in range(3)]
    assert_allclose(fitted.transform(new), expected, rtol=rtol)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "polynomial", "laplacian"])
@pytest.mark.parametrize(("n", "rtol"), [(900, 1e-7), (3000, 0.01)])
def test_products_of_embeddings_are_mean_kernel_values(kernel, n, rtol):
    (X, y), new = arrays(n), sample().features.values.astype(float)
    fitted = dq.KernelMeanRepresentation(kernel).fit(X, y)
    options = {} if kernel == "linear" else {"gamma": fitted.gamma_}
    expected = [pairwise_kernels(new, X[y == k], kernel, **options).mean() for k in range(3)]
    assert_allclose(fitted.class_representations_ @ fitted.transform(new), expected, rtol=rtol)


@pytest.mark.parametrize("kernel", PROFILES)
@pytest.mark.parametrize("width", [1, 3])
def test_class_densities(kernel, width):
    X, y = arrays()
    X, weight = X[:, :width], np.linspace(0.5, 2, 900)
    fitted = dq.KDERepresentation(0.7, kernel).fit(X, y, weight)
    expected = KernelDensity(bandwidth=0.7, kernel=kernel, leaf_size=900)
    expected.fit(X[y == 1], sample_weight=weight[y == 1])
    probes = np.vstack([X[:50], X[:2] + 600])
    found = fitted.class_representations_[1].score_samples(probes)
    assert_allclose(found, expected.score_samples(probes), rtol=1e-9)


@pytest.mark.parametrize(("rule", "factor"), [("scott", 1), ("silverman", (3 / 4) ** -0.2)])
def test_bandwidth_rules_follow_the_scale(rule, factor):
    X = np.random.default_rng(0).normal([[0], [900]], 50, (2, 1000)).ravel()
    fitted = dq.KDERepresentation(rule).fit(X, np.repeat([0, 1], 1000))
    assert_allclose(fitted.bandwidth_, factor * 50 * 1000**-0.2, rtol=0.03)


@pytest.mark.parametrize("n_classes", [3, 12])
def test_predictions(n_classes):
    known = reference(n_classes)
    posteriors, priors = known.posteriors.values, np.bincount(known.label) / 900
    for method, expected in {
        "soft": posteriors.mean(axis=0),
        "hard": np.bincount(posteriors.argmax(axis=1), minlength=n_classes) / 900,
        "prior": (posteriors >= priors).mean(axis=0),
    }.items():
        assert_allclose(dq.PredictionRepresentation(method).fit(known).transform(known), expected)
