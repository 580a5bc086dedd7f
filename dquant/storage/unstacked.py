"""A store's labelled features as separate variables, for a caller who names some of them."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from dask.tokenize import tokenize
from numpy.typing import NDArray

from dquant.engine import Column
from dquant.events.schema import FEATURES
from dquant.storage.source import Source, StoredVariable


class Unstacked(Source):
    def __init__(self, whole: Source, labels: list[str]) -> None:
        self.whole, self.labels = whole, labels
        self.name, self.attrs, self.encoding = whole.name, whole.attrs, whole.encoding
        stored = whole.variables[FEATURES]
        one = StoredVariable(stored.dims[:1], stored.shape[:1], stored.chunks[:1])
        others = {name: each for name, each in whole.variables.items() if name != FEATURES}
        self.variables = dict.fromkeys(labels, one) | others
        self._features = whole.column(FEATURES, measured=True)

    def column(self, name: str, axis: int = 0, measured: bool = False) -> Column:
        if name in self.whole.variables:
            return self.whole.column(name, axis, measured)
        return _Picked(self._features, self.labels.index(name))

    def matrix(self, names: Sequence[str]) -> Column:
        if not set(names) <= set(self.labels):
            return super().matrix(names)
        return _Picked(self._features, [self.labels.index(name) for name in names])

    def default_features(self, taken: Collection[str]) -> list[str]:
        return [label for label in self.labels if label not in taken]

    def origin(self, names: Sequence[str]) -> tuple[Source, list[str]]:
        return self.whole, [name if name in self.whole.variables else FEATURES for name in names]


class _Picked(Column):
    """Some columns of a matrix, or one of them as a vector."""

    def __init__(self, matrix: Column, places: int | list[int]) -> None:
        self.matrix, self.places = matrix, places
        self.token = tokenize(matrix.token, places)
        self.shape, self.dtype = (matrix.shape[0], *np.shape(places)), matrix.dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.read_together([self], start, stop)[0]

    @classmethod
    def read_together(cls, columns: Sequence[Self], start: int, stop: int) -> list[NDArray[Any]]:
        read = {matrix: matrix.read(start, stop) for matrix in {c.matrix for c in columns}}
        return [read[column.matrix].take(column.places, axis=1) for column in columns]
