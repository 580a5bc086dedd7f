"""The minimum of a quadratic on the simplex.

A primal active-set method (Nocedal and Wright, Numerical Optimization, section 16.5).
"""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import kernel, summing_kernel

# The rows of `factor` above the Cholesky factor itself.
_SLOPE, _STEP, SCRATCH_ROWS = range(3)


def newton_step(
    gradient: NDArray[Any], hessian: NDArray[Any], fractions: NDArray[Any]
) -> NDArray[np.float64]:
    """The point of the simplex that minimises a quadratic model taken at `fractions`."""
    n = len(fractions)
    point, scratch = np.empty(n), (np.empty((n + SCRATCH_ROWS, n)), np.empty(n, np.uint64))
    model = (np.array(each, np.float64, order="C") for each in (gradient, hessian, fractions))
    quadratic_minimum(*model, point, *scratch)
    return point


@summing_kernel
def _face_step(hessian: Any, order: Any, n_free: int, n_known: int, factor: Any) -> None:
    """The Newton step of the first classes in `order`; the very first keeps the sum at one.

    The factor's first `n_known` rows still hold. Each has the inverse of its diagonal entry.
    """
    pivot, one = order[0], uint64(1)
    for i in range(one, uint64(n_free)):
        own, row = order[i], uint64(SCRATCH_ROWS) + i
        step = factor[_SLOPE, pivot] - factor[_SLOPE, own]
        if i >= uint64(n_known):
            # The loss may be flat or linear along some directions.
            ridge = 1e-14 * abs(hessian[own, own] + hessian[pivot, pivot]) + 1e-12 * abs(step)
            for j in range(one, i + one):
                other, above = order[j], uint64(SCRATCH_ROWS) + j
                entry = (hessian[own, other] - hessian[own, pivot]) + (
                    hessian[pivot, pivot] - hessian[other, pivot]
                )
                for k in range(one, j):
                    entry -= factor[row, k] * factor[above, k]
                factor[row, j] = (
                    entry * factor[above, j] if j < i else 1 / np.sqrt(abs(entry) + ridge + 1e-200)
                )
        for j in range(one, i):
            step -= factor[row, j] * factor[_STEP, j]
        factor[_STEP, i] = step * factor[row, i]
    total = 0.0
    for back in range(1, n_free):
        place = uint64(n_free - back)
        row = uint64(SCRATCH_ROWS) + place
        factor[_STEP, place] = step = factor[_STEP, place] * factor[row, place]
        for j in range(one, place):
            factor[_STEP, j] -= factor[row, j] * step
        total += step
    factor[_STEP, 0] = -total


@kernel
def quadratic_minimum(
    gradient: Any, hessian: Any, start: Any, point: Any, factor: Any, order: Any
) -> None:
    """Fills `point`. `factor` and `order` are scratch.

    Free classes come first in `order`, the large before the small, which are the likely ones to
    leave: the factor then holds up to their place.
    """
    n, n_free, n_known = start.size, 0, 0
    for k in range(n):
        point[k], factor[_SLOPE, k], place = start[k], gradient[k], k
        while place and start[order[place - 1]] < start[k]:
            order[place], place = order[place - 1], place - 1
        order[place] = k
        n_free += start[k] > 0
    for _ in range(4 * n + 8):
        for i in range(1, n_free):
            if point[order[i]] > point[order[0]]:
                order[0], order[i], n_known = order[i], order[0], 0
        _face_step(hessian, order, n_free, n_known, factor)
        length, blocking = 1.0, -1
        for i in range(n_free):
            if point[order[i]] + length * factor[_STEP, i] < 0:
                length, blocking = -point[order[i]] / factor[_STEP, i], i
        for i in range(n_free):
            own, move = order[i], length * factor[_STEP, i]
            point[own] = max(point[own] + move, 0.0)
            for k in range(n):
                factor[_SLOPE, k] += hessian[own, k] * move
        if blocking >= 0:
            point[order[blocking]], n_free, n_known = 0.0, n_free - 1, blocking
            for i in range(blocking, n_free):
                order[i], order[i + 1] = order[i + 1], order[i]
            continue
        entering, level = 0, factor[_SLOPE, order[0]]
        for i in range(n_free, n):
            entering = i if factor[_SLOPE, order[i]] < factor[_SLOPE, order[entering]] else entering
        if not level - factor[_SLOPE, order[entering]] > 1e-14 * abs(level):
            break
        order[n_free], order[entering] = order[entering], order[n_free]
        n_free, n_known = n_free + 1, n_free
