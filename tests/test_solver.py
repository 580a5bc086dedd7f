"""The solver against brute force over the simplex."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr, xlogy

from dquant.matching.registry import LOSSES, as_loss
from dquant.matching.solve import median_of_views

FORMULAS = {
    "hellinger": lambda m, q: np.sqrt(((np.sqrt(m) - np.sqrt(q)) ** 2).sum(-1)),
    "squared_hellinger": lambda m, q: ((np.sqrt(m) - np.sqrt(q)) ** 2).sum(-1),
    "topsoe": lambda m, q: (rel_entr(m, (m + q) / 2) + rel_entr(q, (m + q) / 2)).sum(-1),
    "probsymm": lambda m, q: (2 * (m - q) ** 2 / (m + q + 1e-300)).sum(-1),
    "likelihood": lambda m, q: -xlogy(q, m + 1e-300).sum(-1),
    "euclidean": lambda m, q: np.sqrt(((m - q) ** 2).sum(-1)),
    "least_squares": lambda m, q: ((m - q) ** 2).sum(-1),
}


def simplex_grid(n_classes):
    ticks = np.linspace(0, 1, 2001 if n_classes == 2 else 101)
    points = np.stack(np.meshgrid(*[ticks] * (n_classes - 1)), -1).reshape(-1, n_classes - 1)
    points = points[points.sum(axis=1) <= 1]
    return np.column_stack([points, 1 - points.sum(axis=1)])


def solve(name, templates, target):
    n_classes, n_blocks, n_bins = templates.shape
    blocks = n_bins * np.arange(n_blocks + 1)
    flat = templates.reshape(n_classes, -1), target.reshape(1, -1)
    fractions, converged = as_loss(name).minimise(*flat, blocks)
    assert converged[0]
    return fractions[0]


@pytest.mark.parametrize("name", FORMULAS)
@settings(max_examples=100)
@given(st.integers(2, 3), st.integers(1, 5), st.integers(2, 6), st.integers(0, 10**6))
def test_no_grid_point_beats_the_solution(name, n_classes, n_blocks, n_bins, seed):
    """Sparse histograms, and blocks that each want other fractions, make local minima."""
    rng = np.random.default_rng(seed)
    templates = rng.multinomial(30, rng.dirichlet(np.full(n_bins, 0.5), (n_classes, n_blocks))) / 30
    wanted = np.einsum("bk,kbd->bd", rng.dirichlet(np.full(n_classes, 0.5), n_blocks), templates)
    target = rng.multinomial(1000, wanted / (1 + 1e-12)) / 1000 if seed % 2 else wanted

    def loss(fractions):
        return FORMULAS[name](np.tensordot(fractions, templates, 1), target).sum(-1)

    assert loss(solve(name, templates, target)) <= loss(simplex_grid(n_classes)).min() + 1e-7


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("n_classes", [3, 26])
def test_exact_mixtures_are_recovered_with_exact_zeros(name, n_classes):
    rng = np.random.default_rng(n_classes)
    templates = rng.dirichlet(np.full(40, 0.1), (n_classes, 3))
    truth = np.r_[0, 1e-7, rng.dirichlet(np.ones(n_classes - 2)) * (1 - 1e-7)]
    found = solve(name, templates, np.tensordot(truth, templates, 1))
    assert found[0] == 0
    assert_allclose(found, truth, atol=1e-10)


def test_a_function_serves_as_a_loss():
    templates = np.random.default_rng(0).dirichlet(np.ones(6), (3, 1))
    target = np.array([[0.1, 0.1, 0.1, 0.2, 0.2, 0.3]])
    found = solve(FORMULAS["least_squares"], templates, target)
    assert_allclose(found, solve("least_squares", templates, target), atol=1e-6)


def test_failure_is_reported():
    loss = as_loss(lambda mixture, target: np.nan)
    assert_array_equal(loss.minimise(np.eye(2), np.ones((1, 2)), np.array([0, 2]))[1], [False])
    _, converged = LOSSES["topsoe"].minimise(np.eye(2), np.full((1, 2), np.nan), np.array([0, 2]))
    assert_array_equal(converged, [False])


def test_median_of_views_that_share_no_class_stays_on_the_simplex():
    assert_allclose(median_of_views(np.eye(3)[:, None]), [[1 / 3] * 3])


@pytest.mark.parametrize("name", FORMULAS)
def test_a_denormal_template_entry_does_no_harm(name):
    templates = np.array([[[0.8, 0.2, 1e-310]], [[0.3, 0.7, 1e-310]]])
    assert_allclose(solve(name, templates, np.array([[0.7, 0.3, 0]])), [0.8, 0.2])
