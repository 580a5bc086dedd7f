"""Events replaced by weights on the nodes of a grid, in one or two dimensions.

Each event spreads over the three nearest nodes along each axis, with the weights of quadratic
interpolation. A sum of any smooth function over the nodes then equals its sum over the events,
up to a bias of the fourth order in the spacing. Some of those weights are negative.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import flat, inline, summing_kernel
from dquant.kernels.rows import zero_sums

MAX_DIMENSIONS = 2


@dataclass(frozen=True)
class Grid:
    """`steps` equal steps from `low` to `high` on each axis, and one more node beyond each end."""

    dimensions: int
    low: float
    high: float
    steps: int

    @property
    def size(self) -> int:
        return (self.steps + 3) ** self.dimensions

    def nodes(self, which: NDArray[np.intp] | None = None) -> NDArray[np.float64]:
        """Coordinates, as (node, axis)."""
        which = np.arange(self.size) if which is None else which
        places = np.column_stack(np.unravel_index(which, (self.steps + 3,) * self.dimensions))
        return self.low + (places - 1) * ((self.high - self.low) / self.steps)

    def nearest(self, values: NDArray[Any]) -> NDArray[np.intp]:
        positions = (values[:, : self.dimensions] - self.low) * (
            self.steps / (self.high - self.low)
        )
        places = np.rint(positions).astype(np.intp).clip(0, self.steps) + 1
        return np.ravel_multi_index(tuple(places.T), (self.steps + 3,) * self.dimensions)

    def spread(
        self,
        values: NDArray[Any],
        weights: NDArray[Any] | None,
        codes: NDArray[np.intp] | None,
        n_groups: int,
    ) -> NDArray[np.float64]:
        """Node weights, as (weighting, group, node), from the first columns of finite `values`."""
        out = zero_sums(weights, n_groups, self.size)
        shape = values.shape[1], self.dimensions, self.steps
        scale = self.steps / (self.high - self.low)
        codes = None if codes is None else flat(codes)
        for index, sums in enumerate(out):
            weight = None if weights is None else flat(weights[index])
            _spread(flat(values), *shape, self.low, scale, weight, codes, sums)
        return out


@inline
def _stencil(position: float, steps: int) -> tuple[Any, float, float, float]:
    """The first of three nodes, and their weights."""
    position = min(max(position, 0.0), float(steps))
    nearest = np.floor(position + 0.5)
    t = position - nearest
    return uint64(np.int32(nearest)), 0.5 * t * (t - 1), 1 - t * t, 0.5 * t * (t + 1)


@summing_kernel
def _spread(
    values: Any,
    width: int,
    dimensions: int,
    steps: int,
    low: float,
    scale: float,
    weight: Any,
    codes: Any,
    out: Any,
) -> None:
    one, two = uint64(1), uint64(2)
    for i in range(values.size // width):
        group = uint64(0 if codes is None else codes[i])
        amount = 1.0 if weight is None else weight[i]
        last = uint64(i * width + dimensions - 1)
        node, a, b, c = _stencil((values[last] - low) * scale, steps)
        if dimensions == 1:
            out[group, node] += amount * a
            out[group, node + one] += amount * b
            out[group, node + two] += amount * c
            continue
        row, u, v, w = _stencil((values[last - one] - low) * scale, steps)
        node += row * uint64(steps + 3)
        for share in (u, v, w):
            out[group, node] += amount * share * a
            out[group, node + one] += amount * share * b
            out[group, node + two] += amount * share * c
            node += uint64(steps + 3)
