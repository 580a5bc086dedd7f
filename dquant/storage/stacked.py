"""A matrix made of stored vectors."""

from collections.abc import Sequence
from typing import Any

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
