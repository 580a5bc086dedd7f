"""Checks, extremes and grouped sums of the rows of a block."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.checks import is_sparse
from dquant.kernels.jit import (
    UNROLLED_WIDTH,
    RejectedValues,
    columns,
    flat,
    kernel,
    summing_kernel,
)


def require_finite(values: Any) -> None:
    stored = values.data if is_sparse(values) else values
    if not _all_finite(flat(stored.ravel(order="K"))):
        raise RejectedValues


def require_posteriors(values: NDArray[Any], tolerance: float) -> None:
    if values.shape[1] > UNROLLED_WIDTH and len(values):
        # BLAS is faster on long rows. The margin is for its rounding; the kernel has the last word.
        with np.errstate(invalid="ignore", over="ignore"):
            totals = values @ np.ones(values.shape[1], values.dtype)
        if values.min() >= 0 and np.abs(totals - 1).max() <= tolerance / 2:
            return
    if not _all_posteriors(flat(values), columns(values.shape[1]), tolerance):
        raise RejectedValues


def extremes(values: NDArray[Any]) -> NDArray[Any]:
    """Each column's least and greatest value, as two rows."""
    out = np.empty((2, values.shape[1]), values.dtype)
    out[0], out[1] = np.inf, -np.inf
    _extremes(flat(values), out[0], out[1])
    return out


def zero_sums(weights: NDArray[Any] | None, n_groups: int, width: int) -> NDArray[np.float64]:
    """As (weighting, group, column); `weights` has one row a weighting."""
    return np.zeros((1 if weights is None else len(weights), n_groups, width))


def group_sums(
    values: NDArray[Any],
    weights: NDArray[Any] | None,
    codes: NDArray[np.intp] | None,
    n_groups: int,
    out: NDArray[np.float64] | None = None,
) -> NDArray[np.float64]:
    """Add rows to `out`, which is laid out as by `zero_sums`."""
    if out is None:
        out = zero_sums(weights, n_groups, values.shape[1])
    for index, sums in enumerate(out):
        weight = None if weights is None else flat(weights[index])
        if codes is None and weight is None:
            _column_sums(flat(values), sums[0])
        else:
            _group_sums(flat(values), weight, None if codes is None else flat(codes), sums)
    return out


def put_rows(out: NDArray[np.float64], rows: NDArray[np.intp], values: NDArray[Any]) -> None:
    """`out[rows] = values`, which NumPy does slowly for short rows."""
    if values.shape != (len(rows), out.shape[1]):
        raise ValueError(f"Expected shape {len(rows), out.shape[1]}; received {values.shape}.")
    _put_rows(out, rows, np.ascontiguousarray(values.T, np.float64))


@kernel
def _all_finite(values: Any) -> bool:
    fine = True
    for i in range(values.size):
        fine &= values[i] - values[i] == 0
    return fine


@summing_kernel
def _all_posteriors(values: Any, row: Any, tolerance: float) -> bool:
    width = len(row)
    fine = True
    for i in range(values.size // width):
        total = 0.0
        for k in range(width):
            value = values[uint64(i * width + k)]
            fine &= value >= 0
            total += value
        fine &= abs(total - 1) <= tolerance
    return fine


@kernel
def _extremes(values: Any, low: Any, high: Any) -> None:
    for first in range(0, values.size, low.size):
        row = values[first : first + low.size]
        for j in range(low.size):
            low[j] = min(low[j], row[j])
            high[j] = max(high[j], row[j])


@kernel
def _put_rows(out: Any, rows: Any, by_column: Any) -> None:
    for k in range(len(by_column)):
        for i in range(rows.size):
            out[uint64(rows[i]), k] = by_column[k, i]


@summing_kernel
def _column_sums(values: Any, out: Any) -> None:
    """Several rows side by side fill the vector registers, however short a row is."""
    lanes = np.zeros(out.size * 8 * max(32 // out.size, 1) if out.size < 64 else out.size)
    for first in range(0, values.size, lanes.size):
        tile = values[first : first + lanes.size]
        for j in range(tile.size):
            lanes[j] += tile[j]
    for first in range(0, lanes.size, out.size):
        for j in range(out.size):
            out[j] += lanes[first + j]


@summing_kernel
def _group_sums(values: Any, weight: Any, codes: Any, out: Any) -> None:
    width = out.shape[1]
    for i in range(values.size // width):
        row, sums = values[i * width : (i + 1) * width], out[0 if codes is None else codes[i]]
        scale = 1.0 if weight is None else weight[i]
        for j in range(width):
            sums[j] += scale * row[j]
