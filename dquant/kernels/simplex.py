"""Newton's method on the simplex, for losses that are sums over a descriptor's entries.

The loss is a sum over blocks of entries, or of the blocks' square roots. Without roots it is
convex. With them it need not be, so steps are guarded and other basins are searched as well.

Allocating and slicing arrays would cost more than the arithmetic, so a problem lives in one table:
a column for each entry, and the rows named below.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import flat, kernel, summing_kernel
from dquant.kernels.quadratic import SCRATCH_ROWS, quadratic_minimum
from dquant.kernels.vector import vector_log

SQUARED, HELLINGER, TOPSOE, PROBSYMM, LIKELIHOOD = range(5)

MAX_STEPS = 500
TOLERANCE = 1e-10  # On the change of the mixture, relative to the spread of the templates.
START_TOLERANCE = 1e-4  # The same, for a point that only serves as a start.
ZERO = 1e-12  # Smaller fractions are rounding error.
MAX_BLOCK_STARTS = 32
FEW_CLASSES = 8  # Up to here, descents are cheap enough to try from every start.

_TARGET, _ROOT, _SPREAD, _MIXTURE, _MOVED, _AT_BEST, _SLOPE, _CURVE, _TEMPLATES = range(9)
_TERMS = _SLOPE  # The two are never needed together.
_LANES = 8  # Zeros pad each block to whole vector registers.
_TILE = 512


class _Problem(NamedTuple):
    table: Any
    blocks: Any
    term: int
    rooted: bool


def minimise(
    templates: NDArray[Any],
    targets: NDArray[Any],
    blocks: NDArray[Any],
    term: int,
    rooted: bool,
    lift: bool,
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For each row of `targets`, the best mixture of the rows of `templates`, and success.

    `blocks` holds the bounds of the blocks. With `lift`, an entry that is negative anywhere is
    raised by the same amount in every template and the target, which keeps an exact mixture exact.
    """
    fractions = np.empty((len(targets), len(templates)))
    converged = np.empty(len(targets), np.bool_)
    by_entry, targets = flat(templates.T, np.float64), flat(targets, np.float64)
    _minimise_each(
        by_entry, targets, blocks.astype(np.uint64), term, rooted, lift, fractions, converged
    )
    return fractions, converged


@summing_kernel
def _mix(problem: Any, fractions: Any, row: int) -> None:
    table, low, high = problem.table, problem.blocks[0], problem.blocks[-1]
    for d in range(low, high):
        table[row, d] = fractions[0] * table[_TEMPLATES, d]
    for k in range(1, fractions.size):
        share = fractions[k]
        if share != 0:
            for d in range(low, high):
                table[row, d] += share * table[_TEMPLATES + k, d]


@summing_kernel
def _blend(problem: Any, start: int, end: int, length: float, row: int) -> None:
    """Mixing is linear, so a point between two others needs no templates."""
    table = problem.table
    for d in range(problem.blocks[0], problem.blocks[-1]):
        table[row, d] = (1 - length) * table[start, d] + length * table[end, d]


@kernel
def _copy(point: Any, out: Any) -> None:
    """A slice assignment takes seconds to compile."""
    for k in range(out.size):
        out[k] = point[k]


@kernel
def _between(start: Any, end: Any, length: float, out: Any) -> None:
    for k in range(out.size):
        out[k] = max((1 - length) * start[k] + length * end[k], 0.0)


@kernel
def _fill_terms(table: Any, row: int, low: Any, high: Any, term: int) -> None:
    if term == SQUARED:
        for d in range(low, high):
            table[_TERMS, d] = (table[row, d] - table[_TARGET, d]) ** 2
    elif term == HELLINGER:
        for d in range(low, high):
            table[_TERMS, d] = (np.sqrt(table[row, d]) - table[_ROOT, d]) ** 2
    elif term == TOPSOE:
        for d in range(low, high):
            m, q = table[row, d], table[_TARGET, d]
            skew = (m - q) / (m + q)
            up, down = 1 + skew, 1 - skew
            # The second line restores what those two sums rounded away.
            value = m * vector_log(up) + q * vector_log(down)
            value += (m + q) / 2 * ((skew - (up - 1)) - (skew + (down - 1)))
            table[_TERMS, d] = value if abs(skew) < 1 else (m + q) * np.log(2.0)
    elif term == PROBSYMM:
        for d in range(low, high):
            m, q = table[row, d], table[_TARGET, d]
            table[_TERMS, d] = 2 * (m - q) ** 2 / (m + q) if m + q > 0 else 0.0
    else:
        for d in range(low, high):
            m, q = table[row, d], table[_TARGET, d]
            table[_TERMS, d] = -q * vector_log(m) if m > 0 else 0.0


@kernel
def _fill_derivatives(table: Any, low: Any, high: Any, term: int) -> None:
    """An entry with m = 0 and q > 0 is one that no class supports, so its slope is never used."""
    if term == SQUARED:
        for d in range(low, high):
            table[_SLOPE, d], table[_CURVE, d] = 2 * (table[_MIXTURE, d] - table[_TARGET, d]), 2.0
    elif term == HELLINGER:
        for d in range(low, high):
            inverse = 1 / np.sqrt(table[_MIXTURE, d]) if table[_MIXTURE, d] > 0 else 0.0
            root = table[_ROOT, d] * inverse
            table[_SLOPE, d], table[_CURVE, d] = 1 - root, 0.5 * root * inverse * inverse
    elif term == TOPSOE:
        for d in range(low, high):
            m, q = table[_MIXTURE, d], table[_TARGET, d]
            share = m / (m + q) if m > 0 else 1.0
            table[_SLOPE, d] = vector_log(2 * share)
            table[_CURVE, d] = q / (m + q) / m if m > 0 else 0.0
    elif term == PROBSYMM:
        for d in range(low, high):
            both = table[_MIXTURE, d] + table[_TARGET, d]
            square = (table[_TARGET, d] / both) ** 2 if both > 0 else 0.0
            table[_SLOPE, d] = 2 - 8 * square
            table[_CURVE, d] = 16 * square / both if both > 0 else 0.0
    else:
        for d in range(low, high):
            inverse = 1 / table[_MIXTURE, d] if table[_MIXTURE, d] > 0 else 0.0
            ratio = table[_TARGET, d] * inverse if table[_TARGET, d] != 0 else 0.0
            table[_SLOPE, d], table[_CURVE, d] = -ratio, ratio * inverse if ratio != 0 else 0.0


@summing_kernel
def _loss(problem: Any, row: int, parts: Any) -> float:
    """Of the mixture in this row. `parts` gets each block's sum, before any root."""
    table, blocks, term, rooted = problem
    _fill_terms(table, row, blocks[0], blocks[-1], term)
    total = 0.0
    for b in range(blocks.size - 1):
        part = 0.0
        for d in range(blocks[b], blocks[b + 1]):
            part += table[_TERMS, d]
        parts[b] = part
        total += np.sqrt(part) if rooted else part
    return total


@summing_kernel
def _derivatives(
    problem: Any, parts: Any, boldness: float, gradient: Any, hessian: Any, own: Any
) -> None:
    """A root's own curvature counts by `boldness`: at 0, its tangent stands in, a convex bound."""
    table, blocks, term, rooted = problem
    n = gradient.size
    _fill_derivatives(table, blocks[0], blocks[-1], term)
    for k in range(n):
        gradient[k] = 0.0
        for j in range(n):
            hessian[k, j] = 0.0
    for b in range(blocks.size - 1):
        scale = 0.5 / np.sqrt(parts[b] + 1e-28) if rooted else 1.0
        for k in range(n):
            total = 0.0
            for d in range(blocks[b], blocks[b + 1]):
                total += table[_SLOPE, d] * table[_TEMPLATES + k, d]
            own[k] = total
            gradient[k] += scale * total
        if rooted:
            for d in range(blocks[b], blocks[b + 1]):
                table[_CURVE, d] *= scale
            for k in range(n):
                for j in range(k + 1):
                    hessian[k, j] -= 2 * boldness * scale**3 * own[k] * own[j]
    for first in range(blocks[0], blocks[-1], uint64(_TILE)):
        last = min(first + uint64(_TILE), blocks[-1])
        for k in range(n):
            for j in range(0, k + 1, 2):  # Two at a time, which share their loads.
                one = other = 0.0
                for d in range(first, last):
                    weighted = table[_CURVE, d] * table[_TEMPLATES + k, d]
                    one += weighted * table[_TEMPLATES + j, d]
                    other += weighted * table[_TEMPLATES + min(j + 1, k), d]
                hessian[k, j] += one
                hessian[k, min(j + 1, k)] += other if j < k else 0.0
    for k in range(n):
        for j in range(k):
            hessian[j, k] = hessian[k, j]


@kernel
def _safe_length(problem: Any, tolerance: float) -> tuple[float, bool]:
    """How far to go toward the moved mixture, and whether that is no move at all."""
    table, blocks, term, _ = problem
    settled, empties, length = True, False, 1.0
    for d in range(blocks[0], blocks[-1]):
        mixture = table[_MIXTURE, d]
        fall = mixture - table[_MOVED, d]
        settled &= abs(fall) <= tolerance * table[_SPREAD, d] + 1e-14 * abs(mixture)
        empties |= (table[_TARGET, d] != 0) & (fall > 0.95 * mixture)
    # Newton's method crawls back from an emptied bin, so never empty one in use.
    if empties and term != SQUARED and term != PROBSYMM:
        for d in range(blocks[0], blocks[-1]):
            fall = table[_MIXTURE, d] - table[_MOVED, d]
            if table[_TARGET, d] != 0 and length * fall > 0.95 * table[_MIXTURE, d]:
                length = 0.95 * table[_MIXTURE, d] / fall
    return length, settled


@kernel
def _descend(problem: Any, tolerance: float, fractions: Any, scratch: Any) -> tuple[float, bool]:
    """Move `fractions` to the bottom of their basin; returns the loss there, and success."""
    gradient, hessian, goal, parts, factor, order = scratch
    mixture, moved = np.int64(_MIXTURE), np.int64(_MOVED)  # A literal would compile once more.
    _mix(problem, fractions, mixture)
    loss, caution = _loss(problem, mixture, parts), 1.0
    for _ in range(MAX_STEPS):
        _derivatives(problem, parts, 1 - caution, gradient, hessian, goal)
        quadratic_minimum(gradient, hessian, fractions, goal, factor, order)
        _mix(problem, goal, moved)
        length, settled = _safe_length(problem, tolerance)
        decrease, rounding = 0.0, 1e-14 * (abs(loss) + 1)
        for k in range(fractions.size):
            decrease += gradient[k] * (fractions[k] - goal[k])
        if length < 1:
            _blend(problem, mixture, moved, length, moved)
        reached = _loss(problem, moved, parts)
        if caution < 1 and not (decrease > -rounding and reached <= loss - decrease / 4 + rounding):
            caution = min(8 * caution, 1.0)
            _loss(problem, mixture, parts)
            continue
        while not reached <= loss - 1e-4 * length * decrease + rounding:
            length /= 2
            if length < 1e-12:
                return loss, settled or decrease < 1e4 * rounding
            _blend(problem, mixture, moved, 0.5, moved)
            reached = _loss(problem, moved, parts)
        _between(fractions, goal, length, fractions)
        if settled:
            return reached, True
        for d in range(problem.blocks[0], problem.blocks[-1]):
            problem.table[mixture, d] = problem.table[moved, d]
        loss, caution = reached, max(caution / 4, 1e-9) if problem.rooted else 1.0
    return loss, False


@kernel
def _search(problem: Any, best: Any, centre: Any, start: Any, scratch: Any) -> bool:
    """Descend from the centre, then from each likely place that proves to be in another basin.

    A sum of roots has its other minima near a block's own minimum or near a vertex.
    """
    table, blocks, term, rooted = problem
    n, n_blocks, parts = best.size, blocks.size - 1, scratch[3]
    mixture, moved, at_best = np.int64(_MIXTURE), np.int64(_MOVED), np.int64(_AT_BEST)
    _copy(centre, best)
    lowest, converged = _descend(problem, TOLERANCE, best, scratch)
    if not rooted:
        return converged
    _mix(problem, best, at_best)
    n_block_starts, disagree = min(n_blocks, MAX_BLOCK_STARTS), False
    for candidate in range(n_block_starts + n):
        if candidate < n_block_starts:
            b = candidate * n_blocks // n_block_starts
            alone = _Problem(table, blocks[b : b + 2], term, not rooted)
            _between(best, centre, 0.05, start)
            least, _ = _descend(alone, START_TOLERANCE, start, scratch)
            # A root is nearly convex until it has doubled its own minimum.
            disagree |= 4 * least + 1e-20 < _loss(alone, at_best, parts)
        else:
            for k in range(n):
                start[k] = k == candidate - n_block_starts
        _between(start, centre, 1e-7, start)  # Off the cusp, where steps would have no length.
        _mix(problem, start, mixture)
        previous = _loss(problem, mixture, parts)
        apart = previous < lowest or (disagree and n <= FEW_CLASSES)
        for length in (0.01, 0.25):
            _blend(problem, mixture, at_best, length, moved)
            here = _loss(problem, moved, parts)
            apart |= here > previous or here < lowest
            previous = here
        if apart:
            loss, success = _descend(problem, TOLERANCE, start, scratch)
            if loss < lowest - 1e-12:
                lowest, converged = loss, success
                _copy(start, best)
                _mix(problem, best, at_best)
    return converged


@kernel
def _extents(templates: Any, n: int, size: int, term: int) -> tuple[Any, Any, Any, float]:
    """Each entry's least value and spread; and for squares, what brings them to order one."""
    least, spread, origin, reach = np.empty(size), np.empty(size), np.empty(size), 0.0
    for d in range(size):
        first = low = high = templates[d * n]
        total = 0.0
        for k in range(n):
            value = templates[uint64(d * n + k)]
            low, high, total = min(low, value), max(high, value), total + value
        least[d], spread[d] = low, max(high - first, first - low)
        origin[d] = total / n if term == SQUARED else 0.0
        reach = max(reach, high - origin[d], origin[d] - low)
    return least, spread, origin, 1 / reach if term == SQUARED and reach > 1e-300 else 1.0


@kernel
def _load(problem: Any, given: Any, target: Any, lift: bool, places: Any) -> None:
    """Fill the table. Where the target is zero a divergence is linear, so such entries act as one.

    For a likelihood they count for nothing, and a grid is mostly empty.
    """
    table, bounds, term, _ = problem
    templates, blocks, least, spread, origin, scale = given
    n, place, one = uint64(len(table) - _TEMPLATES), uint64(0), uint64(1)
    for b in range(blocks.size - 1):
        bounds[b] = empty = place
        n_used, n_empty = uint64(0), uint64(0)
        for d in range(blocks[b], blocks[b + 1]):  # With no branch, which would be unpredictable.
            used = (target[d] != 0) | (term == SQUARED) | (lift & (least[d] < 0))
            places[0, n_used] = places[1, n_empty] = d
            n_used, n_empty = n_used + uint64(used), n_empty + uint64(not used)
        place += (n_used + uint64(_LANES)) // uint64(_LANES) * uint64(_LANES)
        for row in range(len(table)):
            for lane in range(_LANES):
                table[row, place - one - uint64(lane)] = 0.0
        for i in range(n_used):
            d = places[0, i]
            shift = max(-2 * min(least[d], target[d]), 0.0) if lift else -origin[d]
            table[_TARGET, empty + i] = (target[d] + shift) * scale
            table[_SPREAD, empty + i] = spread[d] * scale
            for k in range(n):
                table[uint64(_TEMPLATES) + k, empty + i] = (templates[d * n + k] + shift) * scale
        for k in range(n if term != LIKELIHOOD else uint64(0)):
            total = widths = 0.0
            for i in range(n_empty):
                total += templates[places[1, i] * n + k]
                widths += spread[places[1, i]]
            table[uint64(_TEMPLATES) + k, place - one], table[_SPREAD, place - one] = total, widths
    bounds[blocks.size - 1] = place
    for d in range(place if term == HELLINGER else uint64(0)):
        table[_ROOT, d] = np.sqrt(table[_TARGET, d])


@kernel
def _minimise_each(
    templates: Any,
    targets: Any,
    blocks: Any,
    term: int,
    rooted: bool,
    lift: bool,
    fractions: Any,
    converged: Any,
) -> None:
    n = fractions.shape[1]
    size = templates.size // n
    given = (templates, blocks, *_extents(templates, n, size, term))
    table = np.empty((_TEMPLATES + n, size + _LANES * blocks.size))
    problem = _Problem(table, np.empty(blocks.size, np.uint64), term, rooted and blocks.size > 2)
    gradient, goal, centre, start = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for k in range(n):
        centre[k] = 1 / n
    factor, order = np.empty((n + SCRATCH_ROWS, n)), np.empty(n, np.uint64)
    scratch = gradient, np.empty((n, n)), goal, np.empty(blocks.size), factor, order
    places = np.empty((2, size + 1), np.uint64)
    for g in range(len(fractions)):
        _load(problem, given, targets[g * size : (g + 1) * size], lift, places)
        best = fractions[g]
        converged[g] = _search(problem, best, centre, start, scratch)
        total = 0.0
        for k in range(n):
            best[k] = 0.0 if best[k] < ZERO else best[k]
            total += best[k]
        for k in range(n):
            best[k] /= total
        converged[g] &= total > 0
