"""Representations that compare each event with reference events, at a bounded cost an event."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.events.groups import Groups, rows_by_group
from dquant.kernels.grid import MAX_DIMENSIONS, Grid
from dquant.kernels.rows import zero_sums
from dquant.representations.base import BaseRepresentation
from dquant.representations.pairwise import EXACT_EVENTS, Centres
from dquant.representations.survey import Survey

MAX_NODES = 2**16
STEPS_PER_WIDTH = (64, 5)  # For one and two dimensions.
SPREAD_VALUES = 2**22  # Node weights held at a time.
BLOCK_PAIRS = 2**23  # Some milliseconds of work.


class SmoothRepresentation(BaseRepresentation):
    """Chooses, from the reference alone, how sums over pairs of events are taken.

    Attributes
    ----------
    approximation_
        "exact": every event meets every reference event. "anchors": it meets a few hundred that
        stand for the rest. "grid": posteriors of two or three classes are first gathered on a
        grid. The reference goes through the same approximation as the sample, so a mixture of
        the classes is still matched without bias.
    """

    exact = False
    grid_: Grid | None = None

    @property
    def _needs_all_events(self) -> bool:
        return bool(self.exact)

    def _is_small(self, reference: Survey, centres: Centres) -> bool:
        return self.exact or (reference.complete and len(centres) <= EXACT_EVENTS)

    def _choose(self, name: str, pairs_per_event: int, grid: Grid | None = None) -> None:
        self.approximation_, self.grid_ = name if grid is None else "grid", grid
        self.block_events_ = None if grid else max(BLOCK_PAIRS // pairs_per_event, 256)

    @property
    def _room(self) -> int:
        return max(self.n_sums_, self.grid_.size if self.grid_ else 0)

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        if self.grid_ is None:
            return super()._sums(values, weights, groups)
        sums = zero_sums(weights, len(groups), self.n_sums_)
        step = max(SPREAD_VALUES // self.grid_.size, 1)
        slabs = None if groups.codes is None else groups.codes // step
        for slab, rows in enumerate(rows_by_group(slabs, -(-len(groups) // step))):
            out = sums[:, slab * step : (slab + 1) * step]
            codes = None if groups.codes is None else groups.codes[rows] - slab * step
            own = None if weights is None else weights[:, rows]
            spread = self.grid_.spread(values[rows], own, codes, out.shape[1])
            touched = np.flatnonzero(spread.any(axis=(0, 1)))
            for tile in np.array_split(touched, len(touched) // 128 + 1):
                out += spread[..., tile] @ self._contributions(simplex_nodes(self.grid_, tile))
        return sums


def simplex_grid(reference: Survey, width: float) -> Grid | None:
    """A grid that resolves features of this width among posteriors, if one is small enough."""
    dimensions = reference.values.shape[1] - 1
    if not reference.posteriors or dimensions > MAX_DIMENSIONS:
        return None
    # A step along one posterior also moves the last one.
    steps = np.sqrt(2) * STEPS_PER_WIDTH[dimensions - 1] / min(width, 0.2)
    if (steps + 3) ** dimensions > MAX_NODES:
        return None
    return Grid(dimensions, 0.0, 1.0, int(np.ceil(steps)))


def simplex_nodes(grid: Grid, which: NDArray[np.intp] | None = None) -> NDArray[np.float64]:
    """The grid's nodes as posteriors."""
    nodes = grid.nodes(which)
    return np.column_stack([nodes, 1 - nodes.sum(axis=1)])
