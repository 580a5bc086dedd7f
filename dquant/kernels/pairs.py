"""Distances and kernels between events and a fixed set of centres."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import aligned_zeros, flat, inline, summing_kernel
from dquant.kernels.vector import vector_exp

# What is summed over the columns of a pair,
SQUARES, ABSOLUTES, PRODUCTS = range(3)
# and the function of that sum s, given a scale: s, sqrt(s), exp(-scale s), or a function of the
# radius r = sqrt(scale s).
PLAIN, ROOT, DECAY, RADIAL_DECAY, TOPHAT, PARABOLA, CONE, COSINE = range(8)

_TILE = 256  # Centres at a time: their columns stay in cache for all events.
_ROWS = 4  # Events at a time, so that each load of a centre serves several.


def pair_values(
    values: NDArray[Any], centres: NDArray[Any], measure: int, profile: int, scale: float
) -> NDArray[np.float64]:
    """The (event, centre) matrix."""
    out = np.empty((len(values), len(centres)))
    _pairs(*_operands(values, centres), measure, profile, scale, flat(np.empty(0)), out)
    return out


def pair_sums(
    values: NDArray[Any],
    centres: NDArray[Any],
    weights: NDArray[np.float64],
    measure: int,
    profile: int,
    scale: float,
) -> NDArray[np.float64]:
    """That matrix times `weights`, without ever holding it."""
    out = np.zeros((len(values), 1))
    _pairs(*_operands(values, centres), measure, profile, scale, flat(weights), out)
    return out[:, 0]


def _operands(values: NDArray[Any], centres: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Zeros, which add nothing, pad the width to a multiple of four and fill the last rows."""
    width = values.shape[1]
    rows = np.zeros((len(values) + _ROWS, -(-width // 4) * 4))
    rows[: len(values), :width] = values
    columns = np.zeros((rows.shape[1], len(centres)))
    columns[:width] = centres.T
    return rows, columns


@inline
def _four(measure: int, x: Any, c: Any) -> float:
    """Four columns' part of a pair's sum."""
    if measure == PRODUCTS:
        return x[0] * c[0] + x[1] * c[1] + x[2] * c[2] + x[3] * c[3]
    u, v, w, z = x[0] - c[0], x[1] - c[1], x[2] - c[2], x[3] - c[3]
    return (
        u * u + v * v + w * w + z * z if measure == SQUARES else abs(u) + abs(v) + abs(w) + abs(z)
    )


@summing_kernel
def _pairs(
    rows: Any, columns: Any, measure: int, profile: int, scale: float, weights: Any, out: Any
) -> None:
    width, n_centres = columns.shape
    # Loops of fixed length need no remainder.
    buffer = aligned_zeros((width + _ROWS) * _TILE)
    s, tile = buffer[: _ROWS * _TILE], buffer[_ROWS * _TILE :]
    for first in range(0, n_centres, _TILE):
        size = min(_TILE, n_centres - first)
        for f in range(width):
            for j in range(size):
                tile[uint64(f * _TILE + j)] = columns[f, uint64(first + j)]
        for i in range(0, len(out), _ROWS):
            for j in range(_ROWS * _TILE):
                s[j] = 0.0
            for f in range(0, width, 4):
                a = rows[i, f], rows[i, f + 1], rows[i, f + 2], rows[i, f + 3]
                b = rows[i + 1, f], rows[i + 1, f + 1], rows[i + 1, f + 2], rows[i + 1, f + 3]
                c = rows[i + 2, f], rows[i + 2, f + 1], rows[i + 2, f + 2], rows[i + 2, f + 3]
                d = rows[i + 3, f], rows[i + 3, f + 1], rows[i + 3, f + 2], rows[i + 3, f + 3]
                for j in range(_TILE):
                    at = uint64(f * _TILE + j)
                    centre = (
                        tile[at],
                        tile[at + uint64(_TILE)],
                        tile[at + uint64(2 * _TILE)],
                        tile[at + uint64(3 * _TILE)],
                    )
                    s[j] += _four(measure, a, centre)
                    s[j + _TILE] += _four(measure, b, centre)
                    s[j + 2 * _TILE] += _four(measure, c, centre)
                    s[j + 3 * _TILE] += _four(measure, d, centre)
            if profile == ROOT:
                for j in range(_ROWS * _TILE):
                    s[j] = np.sqrt(s[j])
            elif profile == DECAY:
                for j in range(_ROWS * _TILE):
                    s[j] = vector_exp(-scale * s[j])
            elif profile == RADIAL_DECAY:
                for j in range(_ROWS * _TILE):
                    s[j] = vector_exp(-np.sqrt(scale * s[j]))
            elif profile == COSINE:
                for j in range(_ROWS * _TILE):
                    s[j] = np.cos(np.pi / 2 * np.sqrt(scale * s[j])) if scale * s[j] < 1 else 0.0
            elif profile != PLAIN:
                for j in range(_ROWS * _TILE):
                    r2 = scale * s[j]
                    fall = r2 if profile == PARABOLA else np.sqrt(r2) if profile == CONE else 0.0
                    s[j] = 1 - fall if r2 < 1 else 0.0
            for row in range(min(_ROWS, len(out) - i)):
                if weights.size:
                    total = 0.0
                    for j in range(size):
                        total += s[uint64(row * _TILE + j)] * weights[uint64(first + j)]
                    out[i + row, 0] += total
                else:
                    for j in range(size):
                        out[uint64(i + row), uint64(first + j)] = s[uint64(row * _TILE + j)]
