"""Newton's method on the simplex, for losses that are sums over a descriptor's entries.

The loss is a sum over blocks of entries, or of the blocks' square roots. Without roots it is
convex. With them it need not be, so steps are guarded and other basins are searched as well.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.kernels.jit import inline, kernel, summing_kernel

SQUARED, HELLINGER, TOPSOE, PROBSYMM, LIKELIHOOD = range(5)

MAX_STEPS = 500
TOLERANCE = 1e-10  # On the change of the mixture, relative to the spread of the templates.
START_TOLERANCE = 1e-4  # The same, for a point that only serves as a start.
ZERO = 1e-12  # Smaller fractions are rounding error.
MAX_BLOCK_STARTS = 32
FEW_CLASSES = 8  # Up to here, descents are cheap enough to try from every start.
_TILE = 512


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
    templates, targets = (np.array(a, np.float64, order="C") for a in (templates, targets))
    bounds = np.array(blocks, np.int64)
    _minimise_each(templates, targets, bounds, term, rooted, lift, fractions, converged)
    return fractions, converged


def newton_step(
    gradient: NDArray[Any], hessian: NDArray[Any], fractions: NDArray[Any]
) -> NDArray[np.float64]:
    """The point of the simplex that minimises a quadratic model taken at `fractions`."""
    return _quadratic_minimum(*(np.array(a, np.float64) for a in (gradient, hessian, fractions)))


@inline
def _value(term: int, m: float, q: float) -> float:
    if term == SQUARED:
        return (m - q) ** 2
    if term == HELLINGER:
        return (np.sqrt(m) - np.sqrt(q)) ** 2
    if term == TOPSOE:
        skew = (m - q) / (m + q)
        if abs(skew) < 1:
            return m * np.log1p(skew) + q * np.log1p(-skew)
        return (m + q) * np.log(2.0)
    if term == PROBSYMM:
        return 2 * (m - q) ** 2 / (m + q) if m + q > 0 else 0.0
    return -q * np.log(m) if m > 0 and q != 0 else 0.0


@inline
def _slope_and_curve(term: int, m: float, q: float) -> tuple[float, float]:
    """An entry with m = 0 and q > 0 is one that no class supports, so its slope is never used."""
    if term == SQUARED:
        return 2 * (m - q), 2.0
    if term == PROBSYMM:
        if m + q <= 0:
            return 2.0, 0.0
        share = q / (m + q)
        return 2 - 8 * share**2, 16 * share**2 / (m + q)
    ratio = q / m if m > 0 else 0.0
    inverse = ratio / m if m > 0 else 0.0
    if term == HELLINGER:
        root = np.sqrt(ratio)
        return 1 - root, 0.5 * root / m if m > 0 else 0.0
    if term == TOPSOE:
        return np.log(2 / (1 + ratio)), inverse / (1 + ratio)
    return -ratio, inverse


@summing_kernel
def _mix(templates: Any, fractions: Any, mixture: Any) -> None:
    for d in range(mixture.size):
        mixture[d] = 0.0
    for k in range(fractions.size):
        share = fractions[k]
        for d in range(mixture.size):
            mixture[d] += share * templates[k, d]


@summing_kernel
def _block_loss(mixture: Any, target: Any, term: int) -> float:
    total = 0.0
    if term == HELLINGER:  # A loop of its own uses vector registers.
        for d in range(mixture.size):
            total += _value(HELLINGER, mixture[d], target[d])
    else:
        for d in range(mixture.size):
            total += _value(term, mixture[d], target[d])
    return total


@kernel
def _loss(problem: Any, fractions: Any, mixture: Any) -> float:
    templates, target, blocks, term, rooted = problem
    _mix(templates, fractions, mixture)
    total = 0.0
    for b in range(blocks.size - 1):
        part = _block_loss(
            mixture[blocks[b] : blocks[b + 1]], target[blocks[b] : blocks[b + 1]], term
        )
        total += np.sqrt(part) if rooted else part
    return total


@summing_kernel
def _derivatives(problem: Any, mixture: Any, boldness: float, gradient: Any, hessian: Any) -> None:
    """A root's own curvature counts by `boldness`: at 0, its tangent stands in, a convex bound."""
    templates, target, blocks, term, rooted = problem
    n = gradient.size
    slope, curve, own = np.empty(_TILE), np.empty(_TILE), np.empty(n)
    gradient.fill(0.0)
    hessian.fill(0.0)
    for b in range(blocks.size - 1):
        low, high = blocks[b], blocks[b + 1]
        scale, bend = 1.0, 0.0
        if rooted:
            scale = 0.5 / np.sqrt(_block_loss(mixture[low:high], target[low:high], term) + 1e-28)
            bend = 2 * boldness * scale**3
        own.fill(0.0)
        for first in range(low, high, _TILE):
            last = min(first + _TILE, high)
            m, q = mixture[first:last], target[first:last]
            for d in range(m.size):
                slope[d], curve[d] = _slope_and_curve(term, m[d], q[d])
            for k in range(n):
                row = templates[k, first:last]
                total = 0.0
                for d in range(m.size):
                    total += slope[d] * row[d]
                own[k] += total
                for j in range(k + 1):
                    other = templates[j, first:last]
                    total = 0.0
                    for d in range(m.size):
                        total += curve[d] * row[d] * other[d]
                    hessian[k, j] += scale * total
        for k in range(n):
            gradient[k] += scale * own[k]
            for j in range(k + 1):
                hessian[k, j] -= bend * own[k] * own[j]
                hessian[j, k] = hessian[k, j]


@kernel
def _face_step(gradient: Any, hessian: Any, free: Any, pivot: int) -> Any:
    """The Newton step that moves only free classes; `pivot` keeps the sum at one."""
    n = gradient.size
    factor, step = np.zeros((n, n)), np.zeros(n)
    # Cholesky, with a ridge: the loss may be flat or linear along some directions.
    for i in range(n):
        if not free[i] or i == pivot:
            continue
        step[i] = gradient[pivot] - gradient[i]
        ridge = 1e-14 * abs(hessian[i, i] + hessian[pivot, pivot]) + 1e-12 * abs(step[i]) + 1e-200
        for j in range(i + 1):
            if not free[j] or j == pivot:
                continue
            entry = hessian[i, j] - hessian[i, pivot] - hessian[j, pivot] + hessian[pivot, pivot]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = entry / factor[j, j]
                step[i] -= factor[i, j] * step[j]
            else:
                factor[i, i] = np.sqrt(abs(entry) + ridge)
        step[i] /= factor[i, i]
    total = 0.0
    for i in range(n - 1, -1, -1):
        if free[i] and i != pivot:
            for j in range(i + 1, n):
                step[i] -= factor[j, i] * step[j]
            step[i] /= factor[i, i]
            total += step[i]
    step[pivot] = -total
    return step


@kernel
def _quadratic_minimum(gradient: Any, hessian: Any, start: Any) -> Any:
    """A primal active-set method (Nocedal and Wright, Numerical Optimization, section 16.5)."""
    n = start.size
    point, slope, free = start.copy(), gradient.copy(), np.empty(n, np.bool_)
    for k in range(n):
        free[k] = point[k] > 0
    for _ in range(4 * n + 8):
        pivot = 0
        for k in range(n):
            pivot = k if point[k] > point[pivot] else pivot
        step = _face_step(slope, hessian, free, pivot)
        length, blocking = 1.0, -1
        for k in range(n):
            if point[k] + length * step[k] < 0:
                length, blocking = -point[k] / step[k], k
        for k in range(n):
            point[k] = max(point[k] + length * step[k], 0.0)
            for j in range(n):
                slope[j] += hessian[j, k] * length * step[k]
        if blocking >= 0:
            point[blocking], free[blocking] = 0.0, False
            continue
        entering = pivot
        for k in range(n):
            entering = k if not free[k] and slope[k] < slope[entering] else entering
        if slope[pivot] - slope[entering] <= 1e-14 * abs(slope[pivot]):
            break
        free[entering] = True
    return point


@kernel
def _between(start: Any, end: Any, length: float, out: Any) -> None:
    for k in range(out.size):
        out[k] = max((1 - length) * start[k] + length * end[k], 0.0)


@kernel
def _descend(problem: Any, spread: Any, fractions: Any) -> tuple[float, bool]:
    """Move `fractions` to the bottom of their basin; returns the loss there, and success."""
    templates, target, _, term, rooted = problem
    n, size = templates.shape
    gradient, hessian, trial = np.empty(n), np.empty((n, n)), np.empty(n)
    mixture, moved = np.empty(size), np.empty(size)
    steep_at_zero = term != SQUARED and term != PROBSYMM
    loss, caution = _loss(problem, fractions, mixture), 1.0
    for _ in range(MAX_STEPS):
        _derivatives(problem, mixture, 1 - caution, gradient, hessian)
        goal = _quadratic_minimum(gradient, hessian, fractions)
        _mix(templates, goal, moved)
        length, settled, decrease = 1.0, True, 0.0
        for d in range(size):
            fall = mixture[d] - moved[d]
            settled &= abs(fall) <= TOLERANCE * spread[d] + 1e-14 * abs(mixture[d])
            # Newton's method crawls back from an emptied bin, so never empty one in use.
            if steep_at_zero and target[d] != 0 and length * fall > 0.95 * mixture[d]:
                length = 0.95 * mixture[d] / fall
        for k in range(n):
            decrease += gradient[k] * (fractions[k] - goal[k])
        rounding = 1e-14 * (abs(loss) + 1)
        _between(fractions, goal, length, trial)
        reached = _loss(problem, trial, moved)
        if caution < 1 and not (decrease > -rounding and reached <= loss - decrease / 4 + rounding):
            caution = min(8 * caution, 1.0)
            continue
        while not reached <= loss - 1e-4 * length * decrease + rounding:
            length /= 2
            if length < 1e-12:
                return loss, settled or decrease < 1e4 * rounding
            _between(fractions, goal, length, trial)
            reached = _loss(problem, trial, moved)
        _between(trial, trial, 0.0, fractions)
        loss, mixture, moved = reached, moved, mixture
        if settled:
            return loss, True
        caution = max(caution / 4, 1e-9) if rooted else 1.0
    return loss, False


@kernel
def _search(problem: Any, spread: Any, best: Any) -> bool:
    """Descend from the centre, then from each likely place that proves to be in another basin.

    A sum of roots has its other minima near a block's own minimum or near a vertex.
    """
    templates, target, blocks, term, rooted = problem
    n, n_blocks = best.size, blocks.size - 1
    centre, start, probe = np.full(n, 1 / n), np.empty(n), np.empty(n)
    _between(centre, centre, 0.0, best)
    lowest, converged = _descend(problem, spread, best)
    if not rooted:
        return converged
    mixture, rough = np.empty(target.size), np.empty(target.size)
    for d in range(rough.size):
        rough[d] = spread[d] * (START_TOLERANCE / TOLERANCE)
    n_block_starts = min(n_blocks, MAX_BLOCK_STARTS)
    disagree = False
    for candidate in range(n_block_starts + n):
        if candidate < n_block_starts:
            b = candidate * n_blocks // n_block_starts
            low, high = blocks[b], blocks[b + 1]
            alone = (
                templates[:, low:high].copy(),
                target[low:high],
                blocks[b : b + 2] - low,
                term,
                False,
            )
            _between(best, centre, 0.05, start)
            least, _ = _descend(alone, rough[low:high], start)
            # A root is nearly convex until it has doubled its own minimum.
            disagree |= 4 * least + 1e-20 < _loss(alone, best, mixture[low:high])
        else:
            start.fill(0.0)
            start[candidate - n_block_starts] = 1.0
        _between(start, centre, 1e-7, start)  # Off the cusp, where steps would have no length.
        previous = _loss(problem, start, mixture)
        apart = previous < lowest or (disagree and n <= FEW_CLASSES)
        for length in (0.01, 0.25):
            _between(start, best, length, probe)
            here = _loss(problem, probe, mixture)
            apart |= here > previous or here < lowest
            previous = here
        if apart:
            loss, success = _descend(problem, spread, start)
            if loss < lowest - 1e-12:
                lowest, converged = loss, success
                _between(start, start, 0.0, best)
    return converged


@kernel
def _without_empty(problem: Any, spread: Any, n_empty: int) -> Any:
    """Where the target is zero a divergence is linear, so a block's empty entries act as one."""
    templates, target, blocks, term, rooted = problem
    size = target.size - n_empty + blocks.size - 1
    short, wanted, widths = np.zeros((len(templates), size)), np.zeros(size), np.zeros(size)
    bounds, place = blocks.copy(), 0
    for b in range(blocks.size - 1):
        bounds[b] = empty = place
        for d in range(blocks[b], blocks[b + 1]):
            place += target[d] != 0
            own = place if target[d] != 0 else empty
            wanted[own] += target[d]
            widths[own] += spread[d]
            for k in range(len(templates)):
                short[k, own] += templates[k, d]
        place += 1
    bounds[blocks.size - 1] = place
    return (short, wanted, bounds, term, rooted), widths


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
    n, size = templates.shape
    least, spread = np.full(size, np.inf), np.zeros(size)
    for k in range(n):
        for d in range(size):
            least[d] = min(least[d], templates[k, d])
            spread[d] = max(spread[d], abs(templates[k, d] - templates[0, d]))
    signless = True
    for d in range(size):
        signless &= least[d] >= 0
    for g in range(len(targets)):
        target, lifted = targets[g], templates
        for d in range(size if lift else 0):
            amount = -2 * min(least[d], target[d])
            if amount > 0:
                lifted = templates.copy() if lifted is templates else lifted
                target[d] += amount
                for k in range(n):
                    lifted[k, d] += amount
        best = fractions[g]
        problem = lifted, target, blocks, term, rooted and blocks.size > 2
        n_empty = 0
        for d in range(size):
            n_empty += target[d] == 0
        if term != SQUARED and (lift or signless) and 4 * n_empty > size + 4 * blocks.size:
            converged[g] = _search(*_without_empty(problem, spread, n_empty), best)
        else:
            converged[g] = _search(problem, spread, best)
        total = 0.0
        for k in range(n):
            best[k] = 0.0 if best[k] < ZERO else best[k]
            total += best[k]
        for k in range(n):
            best[k] /= total
        converged[g] &= total > 0
