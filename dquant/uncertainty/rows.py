"""The reference events from which variances are taken."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.matching.losses import Floats
from dquant.representations.base import BaseRepresentation
from dquant.representations.reference import N_FOLDS, Reference

CACHED_VALUES = 2**23


class Rows:
    """A sample of the reference, with the exact class means where a tally has them.

    `mass` sums to one in each class. `leverage` is each row's part in the variance of its class's
    mean, and sums to one over that class's effective size, `sizes`.
    """

    def __init__(self, representation: BaseRepresentation, reference: Reference) -> None:
        self.representation, self.reference = representation, reference
        self.codes = codes = reference.codes
        self.n_classes = n = len(representation.classes_)
        self.classes = [slice(*span) for span in pairwise(np.searchsorted(codes, range(n + 1)))]
        totals = np.bincount(codes, reference.weight), np.bincount(codes, reference.weight_squared)
        self.signed = bool((reference.weight < 0).any())
        self.share = reference.weight / totals[0][codes]
        self.mass = np.abs(self.share) / np.bincount(codes, np.abs(self.share))[codes]
        self.leverage = reference.weight_squared / totals[1][codes]
        self.counts = 1 / np.bincount(codes, self.mass**2)  # What a class's covariance rests on.
        if reference.folds is not None:
            tally = representation.class_tally_
            totals = tally["weight"], tally["weight_squared"]
            # What each fold adds to the mean of each class, as (fold, class, sum).
            sums = reference.folds["total"].reshape(n, N_FOLDS, -1).swapaxes(0, 1)
            self.fold_sums = sums / totals[0][:, None]
            self.fold_shares = reference.folds["weight"].reshape(n, N_FOLDS).T / totals[0]
        self.sizes = totals[0] ** 2 / totals[1]
        self.leverage /= self.sizes[codes]

    def project(self, matrices: list[Any]) -> Floats:
        """Each row's contribution times the (sum, column) matrix of its fold."""
        out = np.empty((len(self.codes), matrices[0].shape[1]))
        for fold, rows, design in self._tiles:
            if design is None:
                design = self.representation._design(self.reference.values[rows])
            product = design @ matrices[fold]
            out[rows] = product.toarray() if is_sparse(product) else product
        return out

    def class_means(self, values: Floats) -> Floats:
        return np.array([self.share[k] @ values[k] for k in self.classes])

    def moments(self, deviations: Floats, weight: NDArray[Any]) -> Floats:
        """Weighted sums of outer products, as (class, column, column)."""
        return np.array([(deviations[k].T * weight[k]) @ deviations[k] for k in self.classes])

    @cached_property
    def _tiles(self) -> list[tuple[int, NDArray[np.intp], Any]]:
        """Rows of one fold at a time, with their contributions if all of them fit in memory."""
        values, design = self.reference.values, self.representation._design
        one = design(values[:1])
        size = getattr(one, "nnz", one.size) * len(values)
        return [
            (fold, rows, design(values[rows]) if size <= CACHED_VALUES else None)
            for fold in range(N_FOLDS)
            for rows in np.array_split(
                np.flatnonzero(self.reference.fold == fold), size // 2**22 + 1
            )
            if len(rows)
        ]
