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


def match(
    loss: Loss,
    views: Sequence[View],
    templates: Floats,
    targets: Floats,
    variances: tuple[Floats, Floats] | None = None,
) -> Solution:
    """Each view's fractions as (view, group, class), and whether all converged in each group.

    `variances` are those of the templates and the targets.
    """
    solutions = []
    for view in views:
        own = loss if variances is None else loss.given(*(v[:, view.entries] for v in variances))
        solutions.append(
            own.minimise(templates[:, view.entries], targets[:, view.entries], view.blocks)
        )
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
