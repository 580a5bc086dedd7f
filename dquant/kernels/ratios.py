"""The ratio algebra on a block, with its checks in the same loop."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import RejectedValues, columns, flat, kernel, per_column, summing_kernel

_LANES = 256


def divide_posteriors(
    posteriors: NDArray[Any], priors: NDArray[Any], tolerance: float, out: NDArray[Any]
) -> None:
    if not _divide(flat(posteriors), per_column(priors), tolerance, out.reshape(-1)):
        raise RejectedValues


def intensity_scores(ratios: NDArray[Any], coefficients: NDArray[Any], out: NDArray[Any]) -> None:
    if not _scores(flat(ratios), per_column(coefficients), None, out.reshape(-1)):
        raise RejectedValues


def mixture_scores(
    ratios: NDArray[Any], fractions: NDArray[Any], reference: int, out: NDArray[Any]
) -> None:
    if not _scores(flat(ratios), per_column(fractions), reference, out.reshape(-1)):
        raise RejectedValues


def closure_sums(ratios: NDArray[Any], weights: NDArray[Any], signed: bool) -> NDArray[np.float64]:
    """Rows of sums of w, w^2, w d, w^2 d and w^2 d^2 for each column, with d = ratio - 1."""
    out = np.zeros((5, ratios.shape[1]))
    fine = _closure(flat(ratios), columns(ratios.shape[1]), flat(weights), signed, out)
    if not fine or not np.isfinite(out).all():
        raise RejectedValues
    return out


@kernel
def _divide(posteriors: Any, priors: Any, tolerance: float, out: Any) -> bool:
    width = len(priors)
    largest = np.finfo(out.dtype).max
    fine = True
    for i in range(posteriors.size // width):
        total = 0.0
        for k in range(width):
            value = posteriors[uint64(i * width + k)]
            ratio = value / priors[k]
            out[uint64(i * width + k)] = ratio
            fine &= (value >= 0) & (ratio <= largest)
            total += value
        fine &= abs(total - 1) <= tolerance
    return fine


@kernel
def _scores(ratios: Any, coefficients: Any, reference: Any, out: Any) -> bool:
    """With no `reference`, the intensity scores, whose ratios may be signed."""
    width = len(coefficients)
    n_scores = width if reference is None else width - 1
    largest = np.finfo(out.dtype).max
    fine = True
    for i in range(ratios.size // width):
        denominator = 0.0
        for k in range(width):
            value = ratios[uint64(i * width + k)]
            denominator += coefficients[k] * value
            if reference is not None:
                fine &= value >= 0
        fine &= (denominator > 0) & (denominator < np.inf)
        dependent = 0.0 if reference is None else np.float64(ratios[uint64(i * width + reference)])
        for k in range(n_scores):
            column = k if reference is None else k + (k >= reference)
            score = (ratios[uint64(i * width + column)] - dependent) / denominator
            out[uint64(i * n_scores + k)] = score
            fine &= abs(score) <= largest
    return fine


@summing_kernel
def _closure(ratios: Any, one_row: Any, weights: Any, signed: bool, out: Any) -> bool:
    width = len(one_row)
    total = squares = 0.0
    fine = True
    for i in range(weights.size):
        total += weights[i]
        squares += np.float64(weights[i]) ** 2
        fine &= signed | (weights[i] >= 0)
    out[0], out[1] = total, squares
    # Several rows side by side fill the vector registers, however short a row is.
    n_rows = max(_LANES // width, 1)
    spread, sums = np.empty(n_rows * width), np.zeros((3, n_rows * width))
    for first in range(0, weights.size, n_rows):
        tile = ratios[first * width : (first + n_rows) * width]
        for i in range(tile.size // width):
            for k in range(width):
                spread[uint64(i * width + k)] = weights[uint64(first + i)]
        for j in range(tile.size):
            fine &= tile[j] >= 0
            excess = spread[j] * (tile[j] - 1.0)
            sums[0, j] += excess
            sums[1, j] += excess * spread[j]
            sums[2, j] += excess * excess
    for row in range(3):
        for j in range(spread.size):
            out[2 + row, j % width] += sums[row, j]
    return fine
