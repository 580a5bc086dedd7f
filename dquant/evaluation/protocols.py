"""Drawing samples of known fractions from a labelled pool."""

from collections.abc import Iterator
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import check_choice, check_integer


def draw_samples(
    y: Any,
    protocol: str = "uniform",
    *,
    n_samples: int = 1000,
    sample_size: int = 500,
    sample_weight: Any = None,
    seed: int = 0,
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
    """Samples drawn with replacement: each one's rows of `y`, and its fractions in label order.

    Parameters
    ----------
    protocol
        "uniform": fractions uniform on the simplex. "grid": the finest regular grid on it that has
        at most `n_samples` points. "natural": random events, whatever their class.
    sample_weight
        Events are drawn in proportion to it.
    """
    check_choice("protocol", protocol, ("uniform", "grid", "natural"))
    check_integer("n_samples", n_samples, 1)
    size, rng = check_integer("sample_size", sample_size, 1), np.random.default_rng(seed)
    classes, codes = np.unique(y, return_inverse=True)
    weight = np.ones(len(codes)) if sample_weight is None else np.asarray(sample_weight, float)
    totals = np.bincount(codes, weight)
    if not (weight >= 0).all() or not ((totals > 0) & (totals < np.inf)).all():
        raise ValueError(
            "To be drawn from, each class needs finite, nonnegative weights, not all 0."
        )
    if protocol == "natural":
        counts = rng.multinomial(size, totals / totals.sum(), n_samples)
    elif protocol == "grid":
        counts = _whole_events(_grid(len(classes), n_samples), size)
    else:
        counts = _whole_events(rng.dirichlet(np.ones(len(classes)), n_samples), size)
    pools = [np.flatnonzero(codes == k) for k in range(len(classes))]
    ladders = [np.cumsum(weight[pool]) for pool in pools]

    def rows(k: int, n: int) -> NDArray[np.intp]:
        if sample_weight is None:
            return rng.choice(pools[k], n)
        return pools[k][np.searchsorted(ladders[k], rng.random(n) * ladders[k][-1], side="right")]

    return ((np.concatenate([rows(*each) for each in enumerate(n)]), n / size) for n in counts)


def _grid(n_classes: int, most: int) -> NDArray[np.float64]:
    if most < n_classes or n_classes < 2:
        raise ValueError(
            f"A grid needs two classes or more, and n_samples of at least {n_classes}."
        )
    steps = 1
    while comb(steps + n_classes, n_classes - 1) <= most:
        steps += 1
    bars = np.array(list(combinations(range(steps + n_classes - 1), n_classes - 1)))
    return (np.diff(bars, prepend=-1, append=steps + n_classes - 1) - 1) / steps


def _whole_events(fractions: NDArray[np.float64], size: int) -> NDArray[Any]:
    return np.diff(np.rint(np.cumsum(fractions, axis=1) * size).astype(np.int64), prepend=0)
