"""Distances and kernels between events and a fixed set of centres."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.kernels.jit import flat, inline, summing_kernel

# What is summed over the columns of a pair,
SQUARES, ABSOLUTES, PRODUCTS = range(3)
# and the function of that sum s, given a scale: s, sqrt(s), exp(-scale s), or a function of the
# radius r = sqrt(scale s).
PLAIN, ROOT, DECAY, RADIAL_DECAY, TOPHAT, PARABOLA, CONE, COSINE = range(8)

_TILE = 256  # Centres at a time: their columns stay in the first-level cache for all events.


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
    """Zero columns, which add nothing, pad the width to a multiple of four."""
    width = values.shape[1]
    rows = np.zeros((len(values), -(-width // 4) * 4))
    rows[:, :width] = values
    columns = np.zeros((rows.shape[1], len(centres)))
    columns[:width] = centres.T
    return rows, columns


@inline
def _exp(x: float) -> float:
    """exp(x) for x <= 0, to 1e-13. The library's own cannot use vector registers."""
    bounded = x if x > -700.0 else -700.0
    power = np.floor(bounded * 1.4426950408889634 + 0.5)
    r = bounded - power * 0.6931471805599453
    r2 = r * r
    high = (1 / 720 + r * (1 / 5040)) + r2 * (
        (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    )
    series = (1 + r) + r2 * ((1 / 2 + r * (1 / 6)) + r2 * ((1 / 24 + r * (1 / 120)) + r2 * high))
    two_to_power = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return series * two_to_power if x > -700.0 else 0.0


@summing_kernel
def _pairs(
    rows: Any, columns: Any, measure: int, profile: int, scale: float, weights: Any, out: Any
) -> None:
    width, n_centres = columns.shape
    tile, s = np.empty((width, _TILE)), np.empty(_TILE)
    for first in range(0, n_centres, _TILE):
        size = min(_TILE, n_centres - first)
        for f in range(width):
            for j in range(size):
                tile[f, j] = columns[f, first + j]
        tile_weights = weights[first : first + size]
        for i in range(len(rows)):
            for j in range(size):
                s[j] = 0.0
            for quad in range(width // 4):
                f = np.uint64(4 * quad)
                g, h, k = f + np.uint64(1), f + np.uint64(2), f + np.uint64(3)
                a, b, c, d = rows[i, f], rows[i, g], rows[i, h], rows[i, k]
                if measure == SQUARES:
                    for j in range(size):
                        u, v, w, z = a - tile[f, j], b - tile[g, j], c - tile[h, j], d - tile[k, j]
                        s[j] += u * u + v * v + w * w + z * z
                elif measure == ABSOLUTES:
                    for j in range(size):
                        u, v, w, z = a - tile[f, j], b - tile[g, j], c - tile[h, j], d - tile[k, j]
                        s[j] += abs(u) + abs(v) + abs(w) + abs(z)
                else:
                    for j in range(size):
                        s[j] += a * tile[f, j] + b * tile[g, j] + c * tile[h, j] + d * tile[k, j]
            if profile == ROOT:
                for j in range(size):
                    s[j] = np.sqrt(s[j])
            elif profile == DECAY:
                for j in range(size):
                    s[j] = _exp(-scale * s[j])
            elif profile == RADIAL_DECAY:
                for j in range(size):
                    s[j] = _exp(-np.sqrt(scale * s[j]))
            elif profile == COSINE:
                for j in range(size):
                    s[j] = np.cos(np.pi / 2 * np.sqrt(scale * s[j])) if scale * s[j] < 1 else 0.0
            elif profile != PLAIN:
                for j in range(size):
                    r2 = scale * s[j]
                    fall = r2 if profile == PARABOLA else np.sqrt(r2) if profile == CONE else 0.0
                    s[j] = 1 - fall if r2 < 1 else 0.0
            if weights.size:
                total = 0.0
                for j in range(size):
                    total += s[j] * tile_weights[j]
                out[i, 0] += total
            else:
                for j in range(size):
                    out[i, np.uint64(first + j)] = s[j]
