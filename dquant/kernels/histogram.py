"""Histograms of many columns at once, over arbitrary edges, exactly.

Arithmetic sends each value to one of many equal slots, in vector registers. That map never
decreases, so only an edge in the value's own slot can still matter: a comparison settles it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int32, uint32, uint64
from numpy.typing import NDArray

from dquant.kernels.jit import RejectedValues, flat, inline, kernel

TILE_VALUES = 256  # Short enough that the next tile is fetched while this one is counted.
SLOTS_PER_EDGE = 4
_CROWDED = 1 << 31  # Marks the first cell of a slot that holds several edges.


class _Slots(NamedTuple):
    """The slot map's terms for each position in a tile."""

    origin: NDArray[Any]
    scale: NDArray[Any]
    first: NDArray[np.uint32]


class Binner:
    """Counts values into cells. A column with E sorted edges has E + 1, each closed below."""

    def __init__(self, edges: Sequence[NDArray[Any]], dtype: np.dtype[Any]) -> None:
        edges = [_round_up(column, dtype) for column in edges]
        n_slots = SLOTS_PER_EDGE * max(map(len, edges))
        self._top = dtype.type(n_slots)
        self._upper = np.concatenate([np.append(column, dtype.type(np.inf)) for column in edges])
        maps = np.array([_slot_map(column, n_slots) for column in edges], dtype)
        first_cells, cell = [], 0
        for column, (origin, scale) in zip(edges, maps, strict=True):
            slots = _slots_of(column, origin, scale, self._top)
            first_cells.append(cell + np.searchsorted(slots, np.arange(n_slots + 2)))
            cell += len(column) + 1
        first_cell = np.concatenate(first_cells)
        crowded = np.diff(first_cell, append=first_cell[-1]) > 1
        self._first_cell = (first_cell + _CROWDED * crowded).astype(np.uint32)
        self._threshold = self._upper[first_cell]
        terms = *maps.T, np.arange(len(edges), dtype=np.uint32) * np.uint32(n_slots + 2)
        repeats = max(TILE_VALUES // len(edges), 1)
        self._by_row = _Slots(*(np.tile(term, repeats) for term in terms))
        self._by_column = _Slots(*(np.repeat(term[:, None], TILE_VALUES, 1) for term in terms))

    def count(
        self,
        values: NDArray[Any],
        weights: NDArray[Any] | None,
        codes: NDArray[np.intp] | None,
        n_groups: int,
    ) -> NDArray[Any]:
        """Counts or summed weights, as (weighting, group, cell)."""
        n_weightings, dtype = (1, "int64") if weights is None else (len(weights), "float64")
        out = np.zeros((n_weightings, n_groups, self._upper.size), dtype)
        if values.flags.c_contiguous or values.strides[0] != values.itemsize:
            runs = [(values, values.shape[1], self._by_row)]
        else:  # Column-major, as pandas stores it: a transposed copy would cost more than binning.
            terms = zip(*self._by_column, strict=True)
            runs = [(v, 1, _Slots(*t)) for v, t in zip(values.T, terms, strict=True)]
        tables = self._top, self._first_cell, self._threshold, self._upper
        codes = None if codes is None else flat(codes)
        for run, width, slots in runs:
            if not _count(flat(run), width, *slots, *tables, weights, codes, out):
                raise RejectedValues
        return out


def _round_up(edges: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Edges in the values' dtype that every such value compares with as it does with `edges`."""
    with np.errstate(over="ignore"):
        rounded = edges.astype(dtype)
        return np.where(rounded < edges, np.nextafter(rounded, dtype.type(np.inf)), rounded)


def _slot_map(edges: NDArray[Any], n_slots: int) -> tuple[float, float]:
    """Spread the slots over the bulk of the edges. The choice affects speed alone."""
    limit = float(np.finfo(edges.dtype).max) / 4
    points = np.clip(edges.astype(float), -limit, limit)
    inner_low, inner_high = points[len(points) // 8], points[-1 - len(points) // 8]
    reach = (inner_high - inner_low) / 2
    low, high = max(points[0], inner_low - reach), min(points[-1], inner_high + reach)
    width = max(high - low, n_slots / limit)
    return low - 1.5 * width / n_slots, (n_slots - 3) / width


@inline
def _slot(value: Any, origin: Any, scale: Any, top: Any) -> Any:
    position = (value - origin) * scale
    position = position if position > 0 else top - top  # NaN lands in slot 0 too.
    return uint32(int32(position if position < top else top))


@kernel
def _slots_of(values: Any, origin: Any, scale: Any, top: Any) -> Any:
    slots = np.empty(values.size, np.uint32)
    for i in range(values.size):
        slots[i] = _slot(values[i], origin, scale, top)
    return slots


@kernel
def _count(
    values: Any,
    width: int,
    origin: Any,
    scale: Any,
    first: Any,
    top: Any,
    first_cell: Any,
    threshold: Any,
    upper: Any,
    weights: Any,
    codes: Any,
    out: Any,
) -> bool:
    slots = np.empty(origin.size, np.uint32)
    counts = out[0, 0]
    for start in range(0, values.size, origin.size):
        tile = values[start : start + origin.size]
        finite = True
        for i in range(tile.size):
            finite &= tile[i] - tile[i] == 0
            slots[i] = _slot(tile[i], origin[i], scale[i], top) + first[i]
        if not finite:
            return False
        for i in range(tile.size):
            value, slot = tile[i], uint64(slots[i])
            cell = uint64(first_cell[slot])
            if cell < uint64(_CROWDED):
                cell += uint64(value >= threshold[slot])
            else:
                cell -= uint64(_CROWDED)
                last = uint64(first_cell[slot + uint64(1)]) & uint64(_CROWDED - 1)
                while cell < last:
                    middle = (cell + last) >> uint64(1)
                    if value >= upper[middle]:
                        cell = middle + uint64(1)
                    else:
                        last = middle
            if weights is None and codes is None:
                counts[cell] += 1
            else:
                slots[i] = cell
        if weights is None and codes is None:
            continue
        for weighting in range(out.shape[0]):
            event = uint64(start // width)
            for row in range(0, tile.size, width):
                group = uint64(0 if codes is None else codes[event])
                amount = 1 if weights is None else weights[weighting, event]
                for j in range(width):
                    out[weighting, group, slots[uint64(row + j)]] += amount
                event += uint64(1)
    return True
