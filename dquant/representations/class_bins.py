"""One histogram of posteriors of any number of classes, in which each event counts once."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.events.groups import Groups
from dquant.representations.histogram import HistogramRepresentation
from dquant.representations.survey import Survey

MARGIN = 1e-7  # Keeps an edge clear of a posterior that repeats, however that is rounded.


class ClassBins(HistogramRepresentation):
    """Bins by the most probable class, then into `bins` equal shares by the confidence in it.

    Anything but posteriors is binned as `HistogramRepresentation` does.
    """

    def prepare(self, reference: Survey) -> None:
        self._by_class = reference.posteriors
        super().prepare(replace(reference, values=self._line(reference.values)))

    def embed(self, X: NDArray[np.float64]) -> NDArray[Any]:
        return super().embed(self._line(X))

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        return super()._sums(self._line(values), weights, groups)

    def _design(self, values: NDArray[Any]) -> Any:
        return super()._design(self._line(values))

    def _line(self, values: NDArray[Any]) -> NDArray[Any]:
        """The class's place, plus a confidence below one that resolves posteriors near one."""
        if not self._by_class:
            return values
        columns = np.array(values.T, np.float64, order="C")
        best, place, rest = columns[0], np.zeros(len(values)), np.full(len(values), 1e-15)
        for k, column in enumerate(columns[1:], 1):
            rest += np.minimum(best, column)
            place, best = np.where(column > best, k, place), np.maximum(best, column)
        return (place - np.log(rest) / 40)[:, None]

    def _edges(self, reference: Survey, column: int, counts: list[int]) -> list[NDArray[Any]]:
        if not self._by_class:
            return super()._edges(reference, column, counts)
        line, n_classes = reference.values[:, 0], len(reference.classes)
        mass = reference.mass / np.bincount(reference.codes, reference.mass)[reference.codes]
        inner: list[list[Any]] = [[np.arange(n_classes + 1)] for _ in counts]
        for k in np.unique(line.astype(int)):
            own = line.astype(int) == k
            for edges, n in zip(inner, counts, strict=True):
                levels = np.arange(1, n) / n + 1e-10
                cuts = np.quantile(line[own], levels, weights=mass[own], method="inverted_cdf")
                edges += [cuts - MARGIN, cuts[1:][np.diff(cuts) < MARGIN] + MARGIN]
        return [np.unique(np.concatenate(edges)) for edges in inner]
