"""Columns made of other columns."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from dask.tokenize import tokenize
from numpy.typing import NDArray

from dquant.engine import Column


class Stacked(Column):
    """Vectors side by side."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.token = tokenize([column.token for column in columns])
        self.shape = (columns[0].shape[0], len(columns))
        self.dtype = np.result_type(*(column.dtype for column in columns))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.stack([column.read(start, stop) for column in self.columns], axis=1)


class Picked(Column):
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
