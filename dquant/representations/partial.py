"""What the blocks of a pass hand on to be merged. With many groups, work is put off."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.engine.threads import map_in_threads
from dquant.events.batch import Batch
from dquant.events.groups import Groups, merge_indexes, short_codes
from dquant.events.tally import Tally
from dquant.kernels.rows import require_finite
from dquant.representations.summation import Summation

SMALL_TALLY_BYTES = 2**20
SLAB_BYTES = 2**23  # Of sums filled at a time: within the cache, and large enough for huge pages.
SLICE_EVENTS = 500  # Fewer are not worth cutting out of a batch.
MANY_GROUPS = 8


@dataclass(frozen=True)
class Partial:
    """Tallies whose groups follow one another, and scored events that wait, sorted by group.

    Adding such tallies would only copy them. Events wait until they take more room than their
    sums; otherwise a block with few events in each of many groups would cost all those sums.
    """

    tallies: list[Tally]
    waiting: list[Batch]

    @classmethod
    def of(cls, summation: Summation, scored: dict[Any, NDArray[Any]], batch: Batch) -> "Partial":
        values, groups = summation.values(scored, batch), batch.groups
        plain = batch.n_omitted is None and summation.support is None and len(groups) > 1
        if not (plain and _can_wait(summation, [replace(batch, values=values)], 0.5)):
            return cls([summation.tally(batch, values)], [])
        require_finite(values)
        codes = short_codes(groups.places(len(batch)), len(groups))
        order = np.argsort(codes, kind="stable")
        weight = None if batch.weight is None else batch.weight[order]
        groups = Groups(groups.index, codes[order], n_rejected=groups.n_rejected)
        return cls([], [Batch(values.take(order, axis=0), weight, groups, 0, batch.tolerance)])

    def merged(
        self, other: "Partial", summation: Summation, require_room: Callable[[int], None]
    ) -> "Partial":
        """`require_room` hears of a number of groups before their sums are made."""
        tallies, waiting = _chained(self.tallies, other.tallies), self.waiting + other.waiting
        if waiting and not _can_wait(summation, waiting, 1):
            tallies, waiting = _chained(tallies, _summed(summation, waiting, require_room)), []
        require_room(sum(len(tally["n_events"]) for tally in tallies))
        return Partial(tallies, waiting)

    def settled(self, summation: Summation) -> Tally:
        return Tally.sum(self.tallies + (_summed(summation, self.waiting) if self.waiting else []))


def _chained(left: list[Tally], right: list[Tally]) -> list[Tally]:
    if not (left and right) or _precedes(left[-1].groups, right[0].groups):
        return left + right
    return [Tally.sum(left + right)]


def _precedes(left: Any, right: Any) -> bool:
    if left is None or min(len(left), len(right)) < MANY_GROUPS:
        return False
    try:
        return bool(left[-1] <= right[0])
    except TypeError:  # Adding them will say why.
        return False


def _can_wait(summation: Summation, batches: list[Batch], share: float) -> bool:
    """Whether they fit this share of their sums' room. Slow sums are never put off."""
    fitted = summation.representation
    room = 8 * fitted._room * max(len(batch.groups) for batch in batches)
    if fitted.block_events_ is not None or room < SMALL_TALLY_BYTES:
        return False
    held = ((batch.values, batch.weight, batch.groups.codes) for batch in batches)
    return share * room > sum(a.nbytes for arrays in held for a in arrays if a is not None)


def _summed(
    summation: Summation, batches: list[Batch], require_room: Callable[[int], None] | None = None
) -> list[Tally]:
    """The tallies of waiting events, for one slab of groups after another."""
    index, *places = merge_indexes(*(batch.groups.index for batch in batches))
    if require_room is not None:
        require_room(len(index))
    codes = [batch.groups.places(len(batch)) for batch in batches]
    n_slabs = min(
        8 * summation.representation._room * len(index) // SLAB_BYTES,
        sum(map(len, batches)) // (len(batches) * SLICE_EVENTS),
    )
    bounds = np.unique(np.linspace(0, len(index), n_slabs + 2).astype(np.intp))
    # Each batch is sorted by group, so its events of one slab are a slice.
    cuts = (
        c.searchsorted(own.searchsorted(bounds).astype(c.dtype))
        for c, own in zip(codes, places, strict=True)
    )
    slices = [[slice(*span) for span in pairwise(each.tolist())] for each in cuts]
    n_rejected = sum(batch.groups.n_rejected for batch in batches)

    def tally(slab: int) -> Tally:
        def joined(arrays: list[Any]) -> NDArray[Any]:
            return np.concatenate([a[own[slab]] for a, own in zip(arrays, slices, strict=True)])

        low, high = bounds[slab : slab + 2]
        pieces = zip(places, codes, slices, strict=True)
        inner = np.concatenate([own.take(c[rows[slab]]) for own, c, rows in pieces]) - low
        groups = Groups(index[low:high], inner, n_rejected=0 if slab else n_rejected)
        values = joined([batch.values for batch in batches])
        weight = None if batches[0].weight is None else joined([b.weight for b in batches])
        batch = replace(batches[0], values=values, weight=weight, groups=groups)
        return summation.tally(batch, values)

    return list(map_in_threads(tally, range(len(bounds) - 1)))
