"""The ratio algebra on a block, with its checks in the same loop."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import RejectedValues, flat, kernel, per_column, summing_kernel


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
    if not _closure(flat(ratios), per_column(out[0]), flat(weights), signed, out):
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
def _closure(ratios: Any, columns: Any, weights: Any, signed: bool, out: Any) -> bool:
    width = len(columns)
    fine = True
    for first in range(0, weights.size, 512):  # A tile stays in cache for all of its columns.
        for k in range(width):
            total = squares = first_moment = cross = second_moment = 0.0
            for i in range(first, min(first + 512, weights.size)):
                ratio, weight = ratios[uint64(i * width + k)], np.float64(weights[uint64(i)])
                fine &= (ratio >= 0) & (ratio < np.inf)
                fine &= (abs(weight) < np.inf) & (signed | (weight >= 0))
                excess = weight * (ratio - 1.0)
                total += weight
                squares += weight * weight
                first_moment += excess
                cross += weight * excess
                second_moment += excess * excess
            for row, value in enumerate((total, squares, first_moment, cross, second_moment)):
                out[row, k] += value
    return fine
