"""Closure within bins of each ratio, where labels say what it should be."""

from functools import partial
from operator import add
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dquant.checks import label_order
from dquant.engine import ExecutionConfig, reduce_blocks
from dquant.events.batch import Batch, Intake
from dquant.events.block import Block
from dquant.events.inputs import as_reference
from dquant.events.schema import COMPONENT
from dquant.events.tally import Tally, check_tally_size
from dquant.ratios.maps import RATIOS, reject_bad_ratios

EDGES = (0.01, 0.03, 0.1, 0.3, 0.6, 1, 1.5, 3, 10, 30, 100)


def binned_closure_report(
    ratios: Any,
    labels: Any = None,
    weights: Any = None,
    *,
    edges: Any = EDGES,
    execution: ExecutionConfig | None = None,
) -> xr.Dataset:
    """For each class and each bin of its ratio: the share of that class predicted, and observed.

    The weighted, labelled events must follow the density in the ratios' denominator. `edges` lie
    between the bins. `predicted` sums over bins to the closure report's normaliser and `observed`
    to one, so a large `pull`, their difference over `stderr`, shows where the ratios are wrong.
    """
    edges = np.asarray(edges, float)
    if edges.ndim != 1 or not (np.diff(edges, prepend=0, append=np.inf) > 0).all():
        raise ValueError(f"edges must be positive, finite and increasing; received {edges}.")
    events = as_reference(ratios, RATIOS, labels, weights)
    function = partial(_block_sums, Intake.of(events, "raise"), edges)
    tally = reduce_blocks(function, add, events.arrays, label="closure", execution=execution)
    assert tally.groups is not None
    classes, width = tally.groups.to_numpy(), events.values.shape[1]
    columns = classes if events.columns is None else events.columns
    if len(columns) != width:
        raise ValueError(f"The ratios have {width} columns, but the labels {len(classes)} classes.")
    own = label_order(classes, columns, "The labels")
    sums, diagonal = tally["total"][own], (np.arange(width), slice(None), np.arange(width))
    count, squares, first, cross, second = range(5)
    totals = sums[:, count, 0].sum(axis=1, keepdims=True)
    priors, everyone, members = totals / totals.sum(), sums.sum(axis=0), sums[diagonal]
    predicted, observed = everyone[first] / totals.sum(), members[:, count] / totals
    # The larger of the scatter that the labels show, and the one that the ratios predict.
    shown = priors**2 * everyone[second] - 2 * priors * members[:, cross] + members[:, squares]
    expected = priors * everyone[cross] - priors**2 * everyone[second]
    stderr = np.sqrt(np.maximum(np.maximum(shown, expected), 0)) / totals
    pull = (predicted - observed) / np.where(stderr > 0, stderr, np.nan)
    values = {"predicted": predicted, "observed": observed, "stderr": stderr, "pull": pull}
    return xr.Dataset(
        {name: ((COMPONENT, "bin"), array) for name, array in values.items()},
        {COMPONENT: columns, "low": ("bin", [0, *edges]), "high": ("bin", [*edges, np.inf])},
    )


def _block_sums(intake: Intake, edges: NDArray[Any], block: Block) -> Tally:
    return intake.feed(partial(_batch_sums, edges), block, intake.groups(block))


def _batch_sums(edges: NDArray[Any], batch: Batch) -> Tally:
    """Sums of w, w^2, w r, w^2 r and w^2 r^2, as (label, sum, component, bin)."""
    reject_bad_ratios(batch.values, batch.start, RATIOS, signed=False)
    groups, n_bins, width = batch.groups, len(edges) + 1, batch.values.shape[1]
    check_tally_size(len(groups), 5 * width * n_bins)
    w = batch.full_weight
    sums = np.empty((len(groups), 5, width, n_bins))
    for k, r in enumerate(batch.values.T):
        cells = np.searchsorted(edges, r, side="right") + n_bins * groups.places(len(batch))
        for row, term in enumerate((w, w * w, w * r, w * w * r, (w * r) ** 2)):
            sums[:, row, k] = np.bincount(cells, term, len(groups) * n_bins).reshape(-1, n_bins)
    return Tally({"total": sums}, groups.index)
