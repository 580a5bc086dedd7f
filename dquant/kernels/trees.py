"""Sums of the leaves that events reach in decision trees."""

from typing import Any

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dquant.kernels.jit import flat, kernel

TILE = 64  # Events that go down a tree side by side, so that no step waits for the one before.


def leaf_sums(
    values: NDArray[Any],
    nodes: NDArray[Any],
    trees: NDArray[Any],
    leaves: NDArray[Any],
    start: NDArray[Any],
) -> NDArray[np.float64]:
    """`start` plus each tree's row of `leaves`, for each event.

    `nodes` has the fields column, threshold and children; a leaf is its own child. `trees` holds
    each one's root, its depth, and the first column of the result that it adds to.
    """
    out = np.tile(start, (len(values), 1))
    arrays = (flat(nodes[name]) for name in ("column", "threshold", "children"))
    _descend(flat(values), values.shape[1], *arrays, trees, leaves, out)
    return out


@kernel
def _descend(
    values: Any,
    width: int,
    column: Any,
    threshold: Any,
    children: Any,
    trees: Any,
    leaves: Any,
    out: Any,
) -> None:
    at = np.empty(TILE, np.uint64)
    for t in range(len(trees)):
        root, depth, offset = trees[t, 0], trees[t, 1], trees[t, 2]
        for first in range(0, len(out), TILE):
            size = min(TILE, len(out) - first)
            at.fill(root)
            for _ in range(depth):
                moved = False
                for i in range(size):
                    node = at[i]
                    right = values[uint64((first + i) * width + column[node])] > threshold[node]
                    at[i] = children[node + node + uint64(right)]
                    moved |= at[i] != node
                if not moved:
                    break
            for i in range(size):
                for k in range(leaves.shape[1]):
                    out[uint64(first + i), uint64(offset + k)] += leaves[at[i], k]
