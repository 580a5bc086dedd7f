"""Which classes a descriptor cannot tell apart."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from dquant.matching.losses import Floats

SIGNIFICANCE = 1e-3
ALIKE_EVENTS = 500  # With fewer, finding no difference between two classes says little.


def dependent_classes(templates: Floats) -> NDArray[np.bool_]:
    """Classes whose fraction can change with no change at all in the mixture's descriptor."""
    size = np.abs(templates).max(axis=0)
    contrasts = np.linalg.svd(np.ones((1, len(templates))))[2][1:]
    images = contrasts @ (templates / np.where(size > 0, size, 1))
    # QR first, so that a long descriptor never meets a full SVD.
    directions, strengths, _ = np.linalg.svd(np.transpose(np.linalg.qr(images.T, mode="r")))
    rank = np.count_nonzero(strengths > 1e-11 * np.sqrt(templates.shape[1]))
    return np.linalg.norm(contrasts.T @ directions[:, rank:], axis=1) > 1e-6


def alike_classes(means: Floats, variances: Floats, n_events: Floats) -> NDArray[np.bool_]:
    """Well-sampled classes whose descriptors differ by no more than the reference's own noise."""
    alike = np.zeros(len(means), bool)
    for pair in map(list, combinations(np.flatnonzero(n_events >= ALIKE_EVENTS), 2)):
        noise = (1 / n_events[pair]) @ variances[pair]
        gaps = np.diff(means[pair], axis=0)[0] ** 2
        if noise.any() and not gaps[noise <= 0].any():
            squares = gaps[noise > 0] / noise[noise > 0]
            # Only a long descriptor can hide a clear difference in many small ones.
            spread_thin = len(squares) > 32 and squares.sum() > chdtri(len(squares), SIGNIFICANCE)
            stands_out = squares.max() >= chdtri(1, SIGNIFICANCE / len(squares))
            alike[pair] |= not (spread_thin or stands_out)
    return alike
