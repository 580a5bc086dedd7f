"""The default method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.events.groups import Groups, rows_by_group
from dquant.kernels.rows import zero_sums
from dquant.matching.losses import Loss
from dquant.matching.scores import ScoreMatching
from dquant.mixture.perceptron import Perceptron
from dquant.mixture.quantifier import ClassifierQuantifier, Recipe
from dquant.mixture.recalibration import Recalibration
from dquant.representations import BaseRepresentation, Survey

TILE_VALUES = 2**16
PRODUCT_VALUES = 4000  # Adding so many numbers costs as much as starting on a group.

# For up to so many classes: how rare one class is made, and how rare all but one are.
_LEVELS: dict[int, tuple[Any, Any]] = {
    2: (4.0 ** -np.arange(1, 8), []),
    3: (6.0 ** -np.arange(1, 6), 6.0 ** -np.arange(1, 6)),
    8: ([0.25, 0.025, 1e-3], [0.15, 0.01, 5e-4]),
    32: ([0.25, 0.02], [0.05]),
    128: ([0.1], []),
}


class AutoQuantifier(ClassifierQuantifier):
    """The recommended method: efficient if the classifier is good, and unbiased if it is not.

    It recalibrates the posteriors, takes their mixture scores at several frozen fractions, and
    matches the mean scores by generalised least squares. The default `estimator` is a small
    neural network, or logistic regression for sparse features. `Quantifier` documents the rest.
    """

    def _recipe(self) -> Recipe:
        # Our own network leaves nothing for a second one to find.
        return ScoreRepresentation(flexible=self.estimator is not None), "least_squares"

    def _default_classifier(self, reference: Survey) -> Any:
        if is_sparse(reference.values):
            return super()._default_classifier(reference)
        return Perceptron((64, 32) if len(reference.classes) <= 10 else (96, 64))


class ScoreRepresentation(BaseRepresentation):
    """Each calibrated posterior over each frozen mixture's density: scores, up to a scale."""

    _takes_posteriors = True
    _sums_contributions = False
    block_events_ = 2**14

    def __init__(self, flexible: bool = True) -> None:
        self.flexible = flexible

    def prepare(self, reference: Survey) -> None:
        distinct, n = reference.distinct(), len(reference.classes)
        self.recalibration_ = Recalibration.fit(distinct, flexible=self.flexible)
        one, all_but_one = next((v for most, v in _LEVELS.items() if n <= most), ([], []))
        points = np.vstack(
            [np.ones(n)]
            + [np.where(np.eye(n), level, 1) for level in one]
            + [np.where(np.eye(n), 1, level) for level in all_but_one]
        )
        self.points_ = points / points.min(axis=1, keepdims=True)  # Keeps each factor within 1.
        rows = distinct.first_of_each(max(4000 // n, 150))
        mass, codes = distinct.mass[rows], distinct.codes[rows]
        self._matching = ScoreMatching(
            *self._parts(distinct.values[rows]),
            mass / np.bincount(codes, mass)[codes],
            np.bincount(distinct.codes).astype(float),
        )

    def _own_loss(self, loss: Loss) -> Loss:
        return self.__dict__.pop("_matching")  # Workers have no use for it.

    def _parts(self, values: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        posteriors = self.recalibration_(values)
        return posteriors, np.reciprocal(posteriors @ self.points_.T)

    def _contributions(self, values: NDArray[Any]) -> NDArray[np.float64]:
        posteriors, factors = self._parts(values)
        products = factors[:, :, None] * posteriors[:, None, :]
        return products.reshape(len(values), self.points_.size)

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        """A sum of outer products is one matrix product, which pays unless groups are tiny."""
        if len(values) * self.points_.size < PRODUCT_VALUES * (len(groups) - 1):
            return super()._sums(values, weights, groups)
        sums = zero_sums(weights, len(groups), self.points_.size)
        posteriors, step = self.recalibration_(values), max(TILE_VALUES // len(self.points_), 256)
        for group, rows in enumerate(rows_by_group(groups.codes, len(groups))):
            own, own_weights = posteriors[rows], [None] if weights is None else weights[:, rows]
            for first in range(0, len(own), step):
                tile = own[first : first + step]
                factors = self.points_ @ tile.T
                np.reciprocal(factors, out=factors)
                for out, weight in zip(sums[:, group], own_weights, strict=True):
                    weighted = tile if weight is None else tile * weight[first : first + step, None]
                    out += (factors @ weighted).ravel()
        return sums
