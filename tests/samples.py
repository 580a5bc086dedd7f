"""Small datasets, and the list of methods that the shared tests run over."""

from functools import cache

import numpy as np
from hypothesis import strategies as st

import dquant as dq

ON_FEATURES = [dq.HDx, dq.GHDx, dq.EDx, dq.MMD_RKHS]
ON_POSTERIORS = [
    *(dq.HDy, dq.DyS, dq.GHDy, dq.KDEyML, dq.KDEyHD, dq.KDEyCS, dq.EDy),
    *(dq.GACC, dq.GPACC, dq.FM, dq.EMQ, dq.CC, dq.PCC, dq.TemplateFit, dq.AutoQuantifier),
]
METHODS = ON_FEATURES + ON_POSTERIORS
ADJUSTING = [method for method in METHODS if method not in (dq.CC, dq.PCC)]
MATCHING = [method for method in ADJUSTING if method not in (dq.KDEyML, dq.EMQ)]


def make(method, **options):
    """The method with no classifier to train, so that its results are exact."""
    return method("precomputed", **options) if method in ON_POSTERIORS else method(**options)


def values(method, events):
    return events["posteriors" if method in ON_POSTERIORS else "features"].values


@cache
def _simulated(n, fractions, seed):
    return dq.simulate(n, fractions, n_features=3, seed=seed).compute()


def reference(n_classes=3, n=900):
    return _simulated(n, (1 / n_classes,) * n_classes, 1).copy(deep=True)


def sample(fractions=(0.2, 0.3, 0.5), n=600):
    return _simulated(n, tuple(fractions), 2).copy(deep=True)


def chunkings(n):
    """Chunk lengths that sum to n, some of them zero."""
    cuts = st.lists(st.integers(0, n) | st.sampled_from([0, n // 2, n]), max_size=6)
    return cuts.map(lambda cuts: tuple(np.diff([0, *sorted(cuts), n]).tolist()))


def from_counts(counts):
    """One feature whose value i occurs counts[i] times."""
    return np.repeat(np.arange(len(counts), dtype=float), counts)[:, None]


def from_templates(*templates):
    X = np.vstack([from_counts(counts) for counts in templates])
    return X, np.repeat(np.arange(len(templates)), np.sum(templates, axis=1))


def binned(n_bins, loss):
    return dq.Quantifier(dq.HistogramRepresentation(n_bins, range=(-0.5, n_bins - 0.5)), loss)
