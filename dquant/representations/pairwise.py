"""Functions of pairs of events, and the reference events that they are summed over."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.kernels import pairs
from dquant.representations.survey import Survey

EXACT_EVENTS = 2000  # Up to this many distinct reference events, exact sums are fast enough.
ANCHOR_CANDIDATES = 4096
TILE_PAIRS = 2**17


@dataclass(frozen=True)
class Compiled:
    """A measure and a profile of `dquant.kernels.pairs`."""

    measure: int
    profile: int
    scale: float = 1.0

    def matrix(self, values: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.float64]:
        return pairs.pair_values(values, centres, self.measure, self.profile, self.scale)

    def sums(
        self, values: NDArray[Any], centres: NDArray[Any], weights: NDArray[Any]
    ) -> NDArray[np.float64]:
        return pairs.pair_sums(values, centres, weights, self.measure, self.profile, self.scale)


@dataclass(frozen=True)
class Tiled:
    """Any function that gives the whole (event, centre) matrix, applied a tile at a time."""

    matrix: Callable[[NDArray[Any], NDArray[Any]], NDArray[np.float64]]

    def sums(
        self, values: NDArray[Any], centres: NDArray[Any], weights: NDArray[Any]
    ) -> NDArray[np.float64]:
        step = max(TILE_PAIRS // max(len(values), 1), 16)
        tiles = (slice(first, first + step) for first in range(0, len(centres), step))
        return sum(
            (self.matrix(values, centres[tile]) @ weights[tile] for tile in tiles),
            np.zeros(len(values)),
        )


@dataclass(frozen=True)
class Centres:
    """The distinct events of the reference sample, by class, with weights of unit sum in each.

    Within a class they are in hash order, so nothing chosen from them depends on the order of the
    reference, or on whether an event was repeated or weighted.
    """

    values: NDArray[np.float64]
    weights: NDArray[np.float64]
    bounds: NDArray[np.intp]

    @classmethod
    def of(cls, reference: Survey) -> "Centres":
        distinct = reference.distinct()
        order = np.argsort(distinct.codes, kind="stable")
        bounds = np.searchsorted(distinct.codes[order], np.arange(len(reference.classes) + 1))
        return cls(distinct.values[order].astype(np.float64), distinct.shares[order], bounds)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def classes(self) -> list[slice]:
        return [slice(*span) for span in pairwise(self.bounds)]

    def class_means(self, function: Compiled | Tiled, values: NDArray[Any]) -> NDArray[np.float64]:
        """The mean of the function between each event and each class."""
        sums = [function.sums(values, self.values[k], self.weights[k]) for k in self.classes]
        return np.column_stack(sums)

    def few(self, most: int) -> NDArray[np.float64]:
        """All the events, or about `most` of them with equally many from each class."""
        if len(self) <= most:
            return self.values
        return np.vstack(
            [self.values[k][: max(most // len(self.classes), 2)] for k in self.classes]
        )

    def anchors(self, most: int) -> NDArray[np.float64]:
        """Events that cover the reference: each is drawn far from those before it."""
        from sklearn.cluster import kmeans_plusplus

        candidates = self.few(max(ANCHOR_CANDIDATES, 4 * most))
        if len(candidates) <= most:
            return candidates
        centred = candidates - candidates.mean(axis=0)
        _, chosen = kmeans_plusplus(centred, most, random_state=0, n_local_trials=1)
        return candidates[np.unique(chosen)]
