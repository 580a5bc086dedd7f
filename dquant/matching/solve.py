"""From descriptors to fractions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.matching.losses import Floats, Loss, Solution


@dataclass(frozen=True)
class View:
    """Entries of a descriptor that are matched together, such as the histograms of one bin count.

    `blocks` bounds the separate distributions among them.
    """

    entries: NDArray[np.intp]
    blocks: NDArray[np.intp]

    @classmethod
    def whole(cls, size: int) -> "View":
        return cls(np.arange(size), np.array([0, size]))


def match(loss: Loss, views: Sequence[View], templates: Floats, targets: Floats) -> Solution:
    """Each view's fractions as (view, group, class), and whether all converged in each group."""
    solutions = [
        loss.minimise(templates[:, view.entries], targets[:, view.entries], view.blocks)
        for view in views
    ]
    fractions, converged = zip(*solutions, strict=True)
    return np.array(fractions), np.all(converged, axis=0)


def median_of_views(fractions: Floats) -> Floats:
    """The median of each class over the first axis, brought back to the simplex."""
    if len(fractions) == 1:
        return fractions[0]
    ordered = np.sort(fractions, axis=0)
    median = ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]
    # Views that share no class leave every median at zero.
    median = np.where(median.any(axis=-1, keepdims=True), median, fractions.mean(axis=0))
    return median / median.sum(axis=-1, keepdims=True)


def confounded_classes(templates: Floats) -> NDArray[np.bool_]:
    """Classes whose fraction can change with no change in the mixture's descriptor."""
    size = np.abs(templates).max(axis=0)
    scaled = templates / np.where(size > 0, size, 1)
    contrasts = np.linalg.svd(np.ones((1, len(templates))))[2][1:]
    return _involved(contrasts, contrasts @ scaled, 1e-11 * np.sqrt(templates.shape[1]))


def _involved(contrasts: Floats, images: Floats, threshold: float) -> NDArray[Any]:
    # QR first, so that a long descriptor never meets a full SVD.
    directions, strengths, _ = np.linalg.svd(np.transpose(np.linalg.qr(images.T, mode="r")))
    flat = directions[:, np.count_nonzero(strengths > threshold) :]
    return np.linalg.norm(contrasts.T @ flat, axis=1) > 1e-6
