"""Mean distances to each class."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve

from dquant.kernels import pairs
from dquant.representations.pairwise import Centres, Compiled, Tiled
from dquant.representations.reference import N_FOLDS, Reference
from dquant.representations.smooth import SmoothRepresentation, simplex_grid
from dquant.representations.survey import Survey

_COMPILED = {
    "euclidean": Compiled(pairs.SQUARES, pairs.ROOT),
    "sqeuclidean": Compiled(pairs.SQUARES, pairs.PLAIN),
    "cityblock": Compiled(pairs.ABSOLUTES, pairs.PLAIN),
}
_OTHER_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}


class DistanceRepresentation(SmoothRepresentation):
    """The mean distance from a sample to each reference class.

    Parameters
    ----------
    metric
        "manhattan", a name that `scipy.spatial.distance.cdist` knows, or a function of two events.
    exact
        Sum over the whole reference, however large. Otherwise, above 2,000 reference events, the
        mean distance to a class is a fitted sum of distances to anchors.
    nan_policy
        "raise", or "omit" to skip events that hold NaN or infinity.
    """

    def __init__(self, metric: Any = "euclidean", exact: bool = False, nan_policy: str = "raise"):
        self.metric = metric
        self.exact = exact
        self.nan_policy = nan_policy

    def prepare(self, reference: Survey) -> None:
        centres = Centres.of(reference)
        self._distance = _distance(self.metric, centres)
        self._centres = centres if self._is_small(reference, centres) else None
        if self._centres is not None:
            self._choose("exact", len(centres))
            return
        n_classes, width = len(reference.classes), centres.values.shape[1]
        self.anchors_ = centres.anchors(int(np.clip(160 * n_classes + 16 * width, 256, 2048)))
        # Least squares at more events than anchors. A class's weights sum to one, and so must its
        # coefficients, or distances far from the reference would come out wrong.
        probes = centres.few(4 * len(self.anchors_))
        basis = self._distance.matrix(probes, self.anchors_)
        wanted = centres.class_means(self._distance, probes)
        if not np.isfinite(wanted).all():
            raise ValueError(f"The metric {self.metric!r} is undefined for some reference events.")
        even = basis.mean(axis=1, keepdims=True)
        basis -= even
        normal = basis.T @ basis
        normal.flat[:: len(normal) + 1] += 1e-11 * normal.trace() + 1e-300
        # NumPy factorises, since the threads of SciPy's own BLAS would compete with its.
        free = cho_solve((np.linalg.cholesky(normal).T, False), basis.T @ (wanted - even))
        self._coefficients = free - free.mean(axis=0) + 1 / len(free)
        grid = simplex_grid(reference, 0.1) if isinstance(self._distance, Compiled) else None
        self._choose("anchors", len(self.anchors_), grid)

    def _held_out(self, reference: Reference) -> Reference:
        """Each event's zero distance to itself lowers its class's mean, and no sample's."""
        if self._centres is None or reference.folds is None:
            return reference
        others, n = np.maximum(1 - 1 / self.class_tally_.effective_sizes, 0.5), len(self.classes_)
        total = reference.folds["total"] / np.repeat(np.where(np.eye(n), others, 1), N_FOLDS, 0)
        folds = replace(reference.folds, sums={**reference.folds.sums, "total": total})
        return replace(reference, folds=folds)

    def _contributions(self, values: NDArray[Any]) -> NDArray[np.float64]:
        if self._centres is not None:
            return self._centres.class_means(self._distance, values)
        tiles = np.array_split(values, len(values) * len(self.anchors_) // 2**18 + 1)
        sums = [self._distance.matrix(tile, self.anchors_) @ self._coefficients for tile in tiles]
        return np.vstack(sums)


def _distance(metric: Any, centres: Centres) -> Compiled | Tiled:
    if isinstance(metric, str):
        metric = _OTHER_NAMES.get(metric.lower(), metric.lower())
        if metric in _COMPILED:
            return _COMPILED[metric]
    # SciPy would estimate these from each tile, and the result would depend on the chunks.
    options = {}
    if metric in ("seuclidean", "se", "s"):
        options["V"] = np.where(np.ptp(centres.values, axis=0), centres.values.var(0, ddof=1), 1)
    elif metric in ("mahalanobis", "mahal", "mah"):
        options["VI"] = np.linalg.pinv(np.atleast_2d(np.cov(centres.values.T)), rtol=1e-10)
    return Tiled(NamedMetric(metric, options))


@dataclass(frozen=True)
class NamedMetric:
    metric: Any
    options: dict[str, Any]

    def __call__(self, values: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.float64]:
        from scipy.spatial.distance import cdist

        return cdist(values, centres, self.metric, **self.options)
