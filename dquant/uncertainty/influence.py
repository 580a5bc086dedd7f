"""A linear, unbiased companion to each method's estimate.

Near its solution, a method weighs the entries of the descriptor in some directions. Those give
each event a vector whose mean over a class is that class's unit vector, so that its mean over a
sample estimates the fractions, with a variance that follows from the two samples' sizes alone.
Directions learned from the templates would fit the templates' noise, so each fold of the
reference is measured along directions learned from the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.matching.losses import Floats, Loss
from dquant.matching.solve import coarse_points, shared_points
from dquant.uncertainty.rows import CACHED_VALUES, Rows


@dataclass(frozen=True)
class Influence:
    """The companion estimate is `mean_sums @ matrix + offset`."""

    matrix: Any
    offset: Floats
    class_means: Floats  # The identity, unless some classes cannot be told apart.
    deviations: Floats  # Of each reference row's vector from its class's mean.
    scatter: Floats  # Covariance of the vector within each class.
    noise: Floats  # Covariance of each class's measured mean.


class Influences:
    """Finds the influence near given fractions, and remembers the latest."""

    def __init__(self, rows: Rows, loss: Loss) -> None:
        self.rows, self.loss = rows, loss
        self._known: dict[bytes, Influence] = {}

    def points(self, fractions: Floats, sizes: Floats) -> Floats:
        """Where to take the directions. Any point is valid; a near one gives the method's error."""
        n_classes = self.rows.n_classes
        if self.loss.constant_directions:
            return np.full_like(fractions, 1 / n_classes)
        # Directions for a fraction that the samples cannot resolve would stake all on a few events.
        floor = np.maximum(10 / self.rows.sizes.sum(), 2 / sizes)
        return coarse_points(fractions, np.minimum(floor, 0.25 / n_classes)[:, None])

    def at(self, points: Floats) -> Iterator[tuple[NDArray[np.intp], Influence]]:
        """Each distinct point's influence, with the rows of `points` that share it."""
        distinct, members = zip(*shared_points(points), strict=True)
        most = max(CACHED_VALUES // 2 // (len(self.rows.codes) * self.rows.n_classes), 1)
        for first in range(0, len(distinct), most):
            batch = {point.tobytes(): point for point in distinct[first : first + most]}
            known = {key: self._known[key] for key in batch.keys() & self._known.keys()}
            if new := [key for key in batch if key not in known]:
                known.update(zip(new, self._compute([batch[key] for key in new]), strict=True))
                self._known = known if len(self._known) >= most else self._known | known
            yield from zip(members[first:], (known[key] for key in batch), strict=False)

    def _compute(self, points: list[Floats]) -> Iterator[Influence]:
        rows, n = self.rows, self.rows.n_classes
        if rows.reference.folds is None:  # A tally then starts with the sums of these very scores.
            for point in points:
                scores = rows.representation._scores(rows.reference.values, point)
                yield self._normalised(
                    np.eye(scores.shape[1], n), scores[:, :n], rows.class_means(scores[:, :n])
                )
            return
        linear = rows.representation._linear
        by_fold = []
        for templates in self._held_out_templates:
            directions = np.vstack([self.loss.directions(templates, point) for point in points])
            by_fold.append(directions.T if linear is None else linear.T @ directions.T)
        vectors, matrix = rows.project(by_fold), np.mean(by_fold, axis=0)
        means: Any = sum(sums @ each for sums, each in zip(rows.fold_sums, by_fold, strict=True))
        for first in range(0, n * len(points), n):
            yield self._normalised(*(a[:, first : first + n] for a in (matrix, vectors, means)))

    def _normalised(self, matrix: Floats, vectors: Floats, means: Floats) -> Influence:
        """Map raw vectors so that their class means are the identity."""
        rows, centre = self.rows, means.mean(axis=0)
        scale = np.abs(means - centre).max(axis=0)
        scale[scale == 0] = 1
        contrasts = np.linalg.svd(np.ones((1, rows.n_classes)))[2][1:]
        # Within the directions that the vectors span, there is exactly one such map.
        spanned = (
            np.linalg.svd((means - centre) / scale)[2][: rows.n_classes - 1].T / scale[:, None]
        )
        inverse = spanned @ np.linalg.pinv(contrasts @ means @ spanned, rtol=1e-10) @ contrasts
        offset = 1 / rows.n_classes - centre @ inverse
        deviations = (vectors - means[rows.codes]) @ inverse
        return Influence(
            matrix @ inverse,
            offset,
            means @ inverse + offset,
            deviations,
            rows.moments(deviations, rows.mass),
            rows.moments(deviations, rows.leverage),
        )

    @cached_property
    def _held_out_templates(self) -> list[Floats]:
        rows, whole = self.rows, self.rows.fold_sums.sum(axis=0)
        means = []
        for sums, share in zip(rows.fold_sums, rows.fold_shares[..., None], strict=True):
            # A class with little outside this fold keeps its whole template.
            means.append(np.where(share < 0.7, (whole - sums) / np.maximum(1 - share, 0.3), whole))
        # Subtraction leaves rounding where the other folds have nothing.
        return [
            rows.representation._templates(m * (np.abs(m) > 1e-13 * np.abs(whole))) for m in means
        ]
