"""Hard decisions from posteriors."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import columns, flat, kernel, per_column


def votes(posteriors: NDArray[Any], thresholds: NDArray[Any] | None) -> NDArray[np.uint8]:
    """Whether each entry reaches its threshold or, given none, is its row's first largest."""
    out = np.empty(posteriors.shape, np.uint8)
    if thresholds is None:
        _largest(flat(posteriors), columns(posteriors.shape[1]), out.reshape(-1))
    else:
        _reaching(flat(posteriors), per_column(thresholds), out.reshape(-1))
    return out


@kernel
def _largest(values: Any, row: Any, out: Any) -> None:
    width = len(row)
    for i in range(values.size // width):
        best, place = values[uint64(i * width)], 0
        for k in range(width):
            value = values[uint64(i * width + k)]
            place = k if value > best else place
            best = value if value > best else best
        for k in range(width):
            out[uint64(i * width + k)] = k == place


@kernel
def _reaching(values: Any, thresholds: Any, out: Any) -> None:
    width = len(thresholds)
    for i in range(values.size // width):
        for k in range(width):
            out[uint64(i * width + k)] = values[uint64(i * width + k)] >= thresholds[k]
