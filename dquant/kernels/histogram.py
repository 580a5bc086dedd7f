"""Histograms of many columns at once, over arbitrary edges, exactly.

Vector arithmetic turns each value into a fixed-point key: a slot, and a place within it. Keys never
decrease as values grow, so a value's key and an edge's compare as the two do, unless they are
equal. A table gives each slot the number that turns that comparison into a carry, which leaves the
cell in the upper bits with no branch. The few values in doubt are compared with the edges.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int32, int64, uint64
from numpy.typing import NDArray

from dquant.kernels.jit import RejectedValues, flat, inline, kernel, strided

TILE_VALUES = 256  # Short enough that the next tile is fetched while this one is counted.
SLOTS_PER_EDGE = 3
MAX_SLOTS = 2**14
PLACE_BITS = 16
MAX_DOUBT = 64  # Edges within this many places, apart by rounding alone, can share a slot.

_PLACES = 1 << PLACE_BITS


class _KeyMap(NamedTuple):
    """The terms of the map from values to keys, for each run of values and position in a tile."""

    origin: NDArray[Any]
    scale: NDArray[Any]
    first: NDArray[Any]


class Binner:
    """Counts values into cells. A column with E sorted edges has E + 1, each closed below."""

    def __init__(self, edges: Sequence[NDArray[Any]], dtype: np.dtype[Any]) -> None:
        edges = [_round_up(column, dtype) for column in edges]
        n_slots = min(SLOTS_PER_EDGE * max(map(len, edges)), MAX_SLOTS)
        top, span = dtype.type(n_slots * _PLACES), (n_slots + 1) * _PLACES
        origins, scales = np.array([_spread_slots(column, n_slots) for column in edges], dtype).T
        firsts = span * np.arange(len(edges))
        # A last key that no value reaches closes each column's top cell.
        keys = np.concatenate(
            [
                first + np.append(_keys_of(column, origin, scale, top), span - 1)
                for column, origin, scale, first in zip(edges, origins, scales, firsts, strict=True)
            ]
        )
        starts = np.arange(0, span * len(edges) + 1, _PLACES)
        first_cell = np.searchsorted(keys, starts)
        below, above = first_cell[:-1], first_cell[1:]
        lowest = np.where(above > below, keys[below], starts[1:])
        apart = np.maximum(keys[above - 1] - lowest, 0)
        # A carry takes one step, past all of its slot's edges; `cell_of` turns steps into cells.
        cell_of = np.unique(first_cell[:-1])
        carry = (np.searchsorted(cell_of, below) + 1) * _PLACES - lowest
        # A slot whose edges are further apart leads to one more step, which is always in doubt.
        crowded, beyond = apart >= MAX_DOUBT, len(cell_of) * _PLACES
        carry[crowded], cell_of = beyond - starts[:-1][crowded], np.append(cell_of, 0)
        doubt = int(apart[apart < MAX_DOUBT].max()) + 1
        upper = np.concatenate([np.append(column, dtype.type(np.inf)) for column in edges])
        if starts[-1] + _PLACES < 2**31:  # Short tables stay in the fastest cache.
            carry, firsts = carry.astype(np.int32), firsts.astype(np.uint32)
        self._tables = top, carry, beyond, doubt, cell_of, first_cell, upper
        repeats = max(TILE_VALUES // len(edges), 1)
        terms = origins, scales, firsts
        self._by_row = _KeyMap(*(np.tile(term, (1, repeats)) for term in terms))
        self._by_column = _KeyMap(*(np.repeat(term[:, None], TILE_VALUES, 1) for term in terms))
        self._n_cells = len(upper)

    def count(
        self,
        values: NDArray[Any],
        weights: NDArray[Any] | None,
        codes: NDArray[np.intp] | None,
        n_groups: int,
    ) -> NDArray[Any]:
        """Counts or summed weights, as (weighting, group, cell)."""
        n_weightings, dtype = (1, "int64") if weights is None else (len(weights), "float64")
        out = np.zeros((n_weightings, n_groups, self._n_cells), dtype)
        span, down, across = strided(values)
        if across == 1:
            runs = span, 0, values.size, down, *self._by_row
        else:
            runs = span, across, len(values), 1, *self._by_column
        codes = None if codes is None else flat(codes)
        if not _count_runs(*runs, self._tables, weights, codes, out):
            raise RejectedValues
        return out


def _round_up(edges: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Edges in the values' dtype that every such value compares with as it does with `edges`."""
    with np.errstate(over="ignore"):
        rounded = edges.astype(dtype)
        return np.where(rounded < edges, np.nextafter(rounded, dtype.type(np.inf)), rounded)


def _spread_slots(edges: NDArray[Any], n_slots: int) -> tuple[float, float]:
    """Spread the slots over the bulk of the edges. The choice affects speed alone."""
    limit = float(np.finfo(edges.dtype).max) / 4
    points = np.clip(edges.astype(float), -limit, limit)
    inner_low, inner_high = points[len(points) // 8], points[-1 - len(points) // 8]
    reach = (inner_high - inner_low) / 2
    low, high = max(points[0], inner_low - reach), min(points[-1], inner_high + reach)
    width = max(high - low, n_slots * _PLACES / limit)
    return low - 1.5 * width / n_slots, (n_slots - 3) * _PLACES / width


@inline
def _key(value: Any, origin: Any, scale: Any, top: Any) -> Any:
    position = (value - origin) * scale
    position = position if position > 0 else top - top  # NaN lands on zero too.
    return int64(int32(position if position < top else top))


@inline
def _in_doubt(total: Any, beyond: Any, doubt: Any) -> Any:
    """Negative if the carry cannot be trusted."""
    return (beyond - 1 - total) | ((total & (_PLACES - 1)) - doubt)


@inline
def _step(total: Any) -> Any:
    return uint64(total) >> uint64(PLACE_BITS)


@kernel
def _keys_of(values: Any, origin: Any, scale: Any, top: Any) -> Any:
    keys = np.empty(values.size, np.int64)
    for i in range(values.size):
        keys[i] = _key(values[i], origin, scale, top)
    return keys


@kernel
def _count_runs(
    values: Any,
    stride: int,
    length: int,
    width: int,
    origin: Any,
    scale: Any,
    first: Any,
    tables: Any,
    weights: Any,
    codes: Any,
    out: Any,
) -> bool:
    cell_of = tables[4]
    by_step = np.zeros(cell_of.size, np.int64)
    for r in range(len(origin)):
        run, terms = values[r * stride : r * stride + length], (origin[r], scale[r], first[r])
        if not _count(run, width, terms, tables, weights, codes, by_step, out):
            return False
    for step in range(cell_of.size if weights is None and codes is None else 0):
        out[0, 0, cell_of[step]] += by_step[step]
    return True


@kernel
def _count(
    values: Any,
    width: int,
    terms: Any,
    tables: Any,
    weights: Any,
    codes: Any,
    by_step: Any,
    out: Any,
) -> bool:
    origin, scale, first = terms
    top, carry, beyond, doubt, cell_of, first_cell, upper = tables
    plain = weights is None and codes is None
    keys, cells = np.empty(origin.size, first.dtype), np.empty(origin.size, np.uint32)
    totals = np.empty(origin.size, carry.dtype)
    for start in range(0, values.size, origin.size):
        tile = values[start : start + origin.size]
        finite, doubts = True, 0
        for i in range(tile.size):
            finite &= tile[i] - tile[i] == 0
            keys[i] = _key(tile[i], origin[i], scale[i], top) + first[i]
        if not finite:
            return False
        for i in range(tile.size):
            total = keys[i] + carry[uint64(keys[i]) >> uint64(PLACE_BITS)]
            totals[i] = total
            if weights is None and codes is None:
                by_step[_step(total)] += 1
            else:
                cells[i] = cell_of[_step(total)]
        # Apart, this is vector work; in the loop above it costs a third.
        for i in range(tile.size):
            doubts |= _in_doubt(totals[i], beyond, doubt)
        for i in range(tile.size if doubts < 0 else 0):
            if _in_doubt(totals[i], beyond, doubt) < 0:
                slot = uint64(keys[i]) >> uint64(PLACE_BITS)
                cell, last = uint64(first_cell[slot]), uint64(first_cell[slot + uint64(1)])
                while cell < last:
                    middle = (cell + last) >> uint64(1)
                    if tile[i] >= upper[middle]:
                        cell = middle + uint64(1)
                    else:
                        last = middle
                cells[i] = cell
                if plain:
                    by_step[_step(totals[i])] -= 1
                    out[0, 0, cell] += 1
        for weighting in range(0 if plain else out.shape[0]):
            event = uint64(start // width)
            for row in range(0, tile.size, width):
                group = uint64(0 if codes is None else codes[event])
                amount = 1 if weights is None else weights[weighting, event]
                for j in range(width):
                    out[weighting, group, cells[uint64(row + j)]] += amount
                event += uint64(1)
    return True
