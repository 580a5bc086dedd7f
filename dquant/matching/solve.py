"""From descriptors to fractions."""

from collections.abc import Sequence
from dataclasses import dataclass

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
