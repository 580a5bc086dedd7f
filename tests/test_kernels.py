"""Compiled kernels against NumPy, SciPy and scikit-learn."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import softmax
from sklearn.neural_network import MLPClassifier

from dquant.kernels.adam import Trainer
from dquant.kernels.hashing import fold_of, hash_rows, same_objects
from dquant.kernels.histogram import Binner
from dquant.kernels.jit import RejectedValues
from dquant.kernels.network import Networks, rescaled
from dquant.kernels.quadratic import newton_step
from dquant.kernels.vector import vector_exp, vector_log

seeds = st.integers(0, 10**6)
LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: np.asfortranarray(X[::-1, ::-1])[::-1, ::-1],
]
layouts = st.sampled_from(LAYOUTS)


def test_elementary_functions():
    for x in np.r_[np.geomspace(1e-300, 1e300, 500), np.linspace(0.5, 2, 500), 1 + 1e-12]:
        assert vector_log(x) == pytest.approx(np.log(x), rel=1e-15, abs=0)
    for x in -np.geomspace(1e-10, 699, 500):
        assert vector_exp(x) == pytest.approx(np.exp(x), rel=1e-13, abs=0)


@given(st.integers(0, 3000), st.integers(1, 20), layouts, seeds)
def test_a_hash_depends_on_the_numbers_alone(n, width, layout, seed):
    X = np.random.default_rng(seed).integers(-2, 3, (n, width)) / 4
    expected = hash_rows(sparse.csr_array(X), seed)
    assert_array_equal(hash_rows(layout(X), seed), expected)
    assert_array_equal(hash_rows(layout(X.astype("f4")), seed), expected)


@given(
    st.sampled_from([0, 1, 127, 129, 1024, 2500]),
    st.sampled_from([1, 3, 8, 33]),
    st.lists(st.integers(1, 9), max_size=2),
    st.integers(2, 5),
    st.sampled_from([1, 2, 5, 255]),
    st.booleans(),
    layouts,
    seeds,
)
def test_networks_score_as_numpy_does(n, width, hidden, n_classes, n_models, squash, layout, seed):
    rng, widths = np.random.default_rng(seed), [width, *hidden, n_classes]
    shapes = list(zip(widths[1:], widths, strict=False))
    models = [
        [(rng.normal(size=s), rng.normal(size=s[0])) for s in shapes] for _ in range(n_models)
    ]
    squashes = list(rng.uniform(0.5, 2, (n_models * squash, 2, width)))
    X = rng.standard_cauchy((n, width))
    expected, folds = np.empty((n, n_classes)), fold_of(hash_rows(X, seed), n_models)
    for fold, layers in enumerate(models):
        signal = X[folds == fold]
        signal = np.arcsinh((signal - squashes[fold][0]) / squashes[fold][1]) if squash else signal
        for depth, (weights, bias) in enumerate(layers):
            signal = (np.maximum(signal, 0) if depth else signal) @ weights.T + bias
        expected[folds == fold] = softmax(signal, axis=1) if len(signal) else 0
    networks = Networks(models, squashes, width, seed)
    assert_allclose(networks(layout(X)), expected, atol=1e-10)
    if n:
        X[rng.integers(n), rng.integers(width)] = rng.choice([np.nan, np.inf, -np.inf])
        with pytest.raises(RejectedValues):
            networks(layout(X))


@pytest.mark.parametrize("width", [2, 40])
def test_logits_that_overflow_are_noticed(width):
    networks = Networks([[(np.full((2, width), 1e300), np.zeros(2))]], [], width, 0)
    with pytest.raises(OverflowError):
        networks(np.full((3, width), 1e300))


@given(st.integers(1, 300), st.integers(2, 11), layouts, seeds)
def test_rescaled_posteriors(n, n_classes, layout, seed):
    rng = np.random.default_rng(seed)
    posteriors, bias = rng.dirichlet(np.full(n_classes, 0.05), n), rng.normal(size=n_classes)
    logits = 1.7 * np.log(np.maximum(posteriors, 1e-15)) + bias
    assert_allclose(rescaled(layout(posteriors), 1e-15, 1.7, bias), softmax(logits, axis=1), 1e-12)
    raised = np.maximum(logits, logits.max(axis=1, keepdims=True) - 24)
    found = rescaled(layout(posteriors), 1e-15, 1.7, bias, 24)
    assert_allclose(found, raised[:, :-1] - raised[:, -1:], atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 5])
def test_the_trainer_takes_the_steps_of_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    codes, weight = rng.integers(0, n_classes, 300), rng.uniform(0.5, 2, 300).astype("f4")
    X = (rng.normal(size=(300, 3)) + codes[:, None]).astype("f4")
    options = {"alpha": 0.3, "batch_size": 64, "learning_rate_init": 0.01, "max_iter": 4}
    theirs = MLPClassifier((7, 5), random_state=1, **options).fit(X, codes, weight)
    draws = np.random.RandomState(1)
    ours = Trainer([3, 7, 5, theirs.n_outputs_], 0.3, draws)
    ours.train((X, codes, weight), 64, 0.01, 4, draws)
    for (weights, bias), *own in zip(ours.layers, theirs.coefs_, theirs.intercepts_, strict=True):
        assert_allclose(weights.T, own[0], atol=1e-5)
        assert_allclose(bias, own[1], atol=1e-5)


@given(st.integers(2, 30), seeds)
def test_the_minimum_of_a_quadratic_is_that_of_nonnegative_least_squares(n, seed):
    rng = np.random.default_rng(seed)
    matrix, wanted = rng.normal(size=(n + 3, n)), rng.normal(size=n + 3)
    start = rng.multinomial(n, np.full(n, 1 / n)) / n
    found = newton_step(matrix.T @ (matrix @ start - wanted), matrix.T @ matrix, start)
    # A heavy row holds the sum at one.
    expected = nnls(np.vstack([matrix, np.full(n, 1e5)]), np.append(wanted, 1e5))[0]
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("n_columns", [2, 40])
def test_short_and_long_tables_bin_as_searchsorted_does(n_columns):
    rng = np.random.default_rng(0)
    crowd = 0.3 + np.arange(5) * 1e-4
    edges = [np.sort(np.r_[rng.normal(size=400), crowd]) for _ in range(n_columns)]
    X = np.vstack([rng.normal(size=(3000, n_columns)), np.transpose(edges)])
    cells = [np.searchsorted(e, x, "right") for e, x in zip(edges, X.T, strict=True)]
    expected = np.concatenate([np.bincount(own, minlength=406) for own in cells])
    binner = Binner(edges, X.dtype)
    assert_array_equal(binner.count(X, None, None, 1)[0, 0], expected)
    assert_array_equal(binner.count(X, np.ones((1, len(X))), None, 1)[0, 0], expected)


@given(st.integers(1, 3000), seeds)
def test_objects_are_numbered_by_identity(n, seed):
    picks = np.random.default_rng(seed).integers(0, n, 5000)
    objects = np.array([object() for _ in range(n)])[np.repeat(picks, 2)][::2]
    codes, firsts = same_objects(objects, len(set(picks)))
    assert_array_equal(picks[firsts][codes], picks)
    assert_array_equal(firsts, np.sort(np.unique(picks, return_index=True)[1]))
    assert not len(same_objects(objects, len(set(picks)) - 1)[1])


def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    head = "from dquant.kernels.jit import kernel\n"
    (tmp_path / "outer.py").write_text(f"{head}from inner import f\n@kernel\ndef g(): return f()")
    for answer in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{head}@kernel\ndef f(): return {answer}")
        command = [sys.executable, "-c", "import outer; print(outer.g())"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert subprocess.check_output(command, cwd=tmp_path, env=environment).split() == [
            answer.encode()
        ]
    assert list(tmp_path.glob("cache/*/outer.g*.nbc"))
