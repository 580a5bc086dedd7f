"""Posteriors of small linear models, where each event has its own choice of model."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import UNROLLED_WIDTH, flat, per_column, summing_kernel
from dquant.kernels.pairs import vector_exp

TILE = 256


def linear_softmax(
    values: NDArray[Any], choice: NDArray[np.uint8], weights: NDArray[Any], bias: NDArray[Any]
) -> NDArray[np.float64]:
    """`weights` is (model, class, column) and `bias` is (model, class). NaN where they overflow."""
    if weights.shape[2] != values.shape[1] or len(choice) != len(values):
        raise ValueError(f"Expected {weights.shape[2]} columns; received shape {values.shape}.")
    out = np.empty((len(values), weights.shape[1]))
    columns = per_column(np.ones(min(values.shape[1], UNROLLED_WIDTH)))
    _softmax(flat(values), flat(choice), flat(weights), bias, columns, out)
    return out


@summing_kernel
def _softmax(values: Any, choice: Any, weights: Any, bias: Any, columns: Any, out: Any) -> None:
    n_classes = bias.shape[1]
    width = weights.size // bias.size
    logits, largest, total = np.empty((n_classes, TILE)), np.empty(TILE), np.empty(TILE)
    for first in range(0, len(out), TILE):
        size = min(TILE, len(out) - first)
        for k in range(n_classes):
            for i in range(size):
                model, row = choice[uint64(first + i)], (first + i) * width
                logit, own = bias[model, k], (model * n_classes + k) * width
                for j in range(len(columns)):
                    logit += weights[uint64(own + j)] * values[uint64(row + j)]
                for j in range(len(columns), width):
                    logit += weights[uint64(own + j)] * values[uint64(row + j)]
                logits[k, i] = logit
        for i in range(size):
            largest[i], total[i] = logits[0, i], 0.0
        for k in range(n_classes):
            for i in range(size):
                largest[i] = logits[k, i] if logits[k, i] > largest[i] else largest[i]
        for k in range(n_classes):
            for i in range(size):
                gap = logits[k, i] - largest[i]
                logits[k, i] = vector_exp(gap)
                total[i] += logits[k, i] if gap == gap else gap
        for k in range(n_classes):
            for i in range(size):
                logits[k, i] /= total[i]
        for i in range(size):
            for k in range(n_classes):
                out[uint64(first + i), k] = logits[k, i]
