"""From descriptors to fractions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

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
    @cache
    def whole(cls, size: int) -> "View":
        return cls(np.arange(size), np.array([0, size]))


def match(
    loss: Loss, templates: Floats, targets: Floats, variances: Sequence[Floats], view: View
) -> Solution:
    """The fractions by one view. `variances` of templates and targets are given if needed."""
    arrays = [templates, targets, *variances]
    if len(view.entries) < templates.shape[1]:
        arrays = [array[:, view.entries] for array in arrays]
    own = loss.given(*arrays[2:]) if variances else loss
    return own.minimise(arrays[0], arrays[1], view.blocks)


def median_of_views(fractions: Floats) -> Floats:
    """The median of each class over the first axis, brought back to the simplex."""
    ordered = np.sort(fractions, axis=0)
    median = ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]
    # Views that share no class leave every median at zero.
    median = np.where(median.any(axis=-1, keepdims=True), median, fractions.mean(axis=0))
    return median / median.sum(axis=-1, keepdims=True)


def coarse_points(fractions: Floats, floor: Floats | float) -> Floats:
    """Fractions rounded on a log scale, so that many groups share the work done at a point."""
    # The offset keeps round fractions away from the places where the result jumps.
    levels = np.round(2 * np.log2(np.maximum(fractions, floor)) + 0.137)
    points = 2 ** ((levels - levels.max(axis=-1, keepdims=True)) / 2)
    return points / points.sum(axis=-1, keepdims=True)


def shared_points(points: Floats) -> list[tuple[Floats, NDArray[np.intp]]]:
    """Each distinct row of `points`, with the places where it occurs."""
    places: dict[bytes, list[int]] = {}
    for place, point in enumerate(points):
        places.setdefault(point.tobytes(), []).append(place)
    return [(points[rows[0]], np.array(rows)) for rows in places.values()]
