"""The pass that turns events into tallies, for any number of representations at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from dquant.engine import Ranges, reduce_blocks
from dquant.events.batch import Batch, Intake
from dquant.events.block import Block
from dquant.events.groups import merge_indexes
from dquant.events.inputs import Events
from dquant.events.tally import Tally, check_tally_size
from dquant.kernels.rows import require_finite
from dquant.representations.summation import Summation

Job = tuple[Summation, Events]

CROWDED_BYTES = 2**27  # Beyond this, a worker could not hold the few tallies that it merges.
CROWDED_GROUPS = 200_000
PART_BYTES = 2**26
SMALL_TALLY_BYTES = 2**20


def tally_events(jobs: Sequence[Job], label: str, ranges: Ranges | None = None) -> list[Tally]:
    """Each job's tally. The events must differ in their values alone."""
    return list(map(Tally.joined, zip(*tally_parts(jobs, label, ranges), strict=True)))


def tally_parts(
    jobs: Sequence[Job], label: str, ranges: Ranges | None = None
) -> Iterator[list[Tally]]:
    """The tallies of one read. Groups too many for a worker come in order, some from each read."""
    summations, events = zip(*jobs, strict=True)
    arrays = {name: array for each in events for name, array in each.arrays.items()}
    caps = filter(None, (summation.representation.block_events_ for summation in summations))
    read = partial(reduce_blocks, ranges=ranges, block_events=min(caps, default=None))
    width = sum(summation.width(events[0].weight is not None) for summation in summations)

    def tallies(keys: pd.Index | None = None, first: bool = True) -> list[Tally]:
        work = _Pass(summations, width, keys, first)
        found = read(work.block, work.merge, arrays, label=label)
        return [part.settled(summation) for part, summation in zip(found, summations, strict=True)]

    try:
        whole = tallies()
    except _Crowded:
        whole = []
    if whole:
        yield whole
        return
    census = partial(_keys_of, summations[0].intake, width), partial(_union, width)
    keys = read(*census, events[0].others, label="count-groups", block_events=None)
    step = max(PART_BYTES // (8 * width), 1)
    for first in range(0, len(keys), step):
        yield tallies(keys[first : first + step], first == 0)


class _Crowded(Exception):
    """The groups need more room than a worker should give them."""


def _keys_of(intake: Intake, width: int, block: Block) -> pd.Index:
    keys: Any = intake.groups(block).index
    check_tally_size(len(keys), width)
    return keys


def _union(width: int, left: pd.Index, right: pd.Index) -> pd.Index:
    keys = merge_indexes(left, right)[0]
    check_tally_size(len(keys), width)
    return keys


@dataclass(frozen=True)
class _Partial:
    """A tally, and scored events that wait until they would take more room than their sums.

    Otherwise a block with few events in each of many groups would cost all those groups' sums.
    """

    tally: Tally | None
    waiting: list[Batch]

    @classmethod
    def of(cls, summation: Summation, scored: dict[Any, NDArray[Any]], batch: Batch) -> "_Partial":
        values = summation.values(scored, batch)
        plain = batch.n_omitted is None and summation.support is None
        if plain and _can_wait(summation, [light := replace(batch, values=values, kept=None)]):
            require_finite(values)
            return cls(None, [replace(light, groups=replace(light.groups, chosen=None))])
        return cls(summation.tally(batch, values), [])

    def merged(self, other: "_Partial", summation: Summation) -> "_Partial":
        both = _Partial(_sum(self.tally, other.tally), self.waiting + other.waiting)
        if both.waiting and not _can_wait(summation, both.waiting):
            return _Partial(both.settled(summation), [])
        return both

    def settled(self, summation: Summation) -> Any:
        if not self.waiting:
            return self.tally
        batch = Batch.joined(self.waiting)
        return _sum(self.tally, summation.tally(batch, batch.values))

    @property
    def n_groups(self) -> int:
        return 0 if self.tally is None else len(self.tally["n_events"])


def _sum(*tallies: Tally | None) -> Tally | None:
    present = [tally for tally in tallies if tally is not None]
    return reduce(add, present) if present else None


def _can_wait(summation: Summation, batches: list[Batch]) -> bool:
    """Slow representations never wait: their sums must be spread over the workers."""
    fitted, sizes = summation.representation, [len(batch.groups) for batch in batches]
    slow = fitted.block_events_ is not None
    if slow or max(sizes) < 2 or 8 * fitted._room * max(sizes) < SMALL_TALLY_BYTES:
        return False
    return 4 * fitted._room * max(sizes) > sum(b.values.nbytes + 16 * len(b) for b in batches)


@dataclass(frozen=True)
class _Pass:
    """`keys` are the groups to tally; None is all of them, for as long as they are few."""

    summations: Sequence[Summation]
    width: int
    keys: pd.Index | None
    first: bool

    def block(self, block: Block) -> list[_Partial]:
        groups = self.summations[0].intake.groups(block)
        if self.keys is not None:
            groups = groups.within(self.keys, len(block), first=self.first)
        self._require_room(len(groups))
        scored: dict[Any, NDArray[Any]] = {}
        return [
            each.intake.feed(partial(_Partial.of, each, scored), block, groups)
            for each in self.summations
        ]

    def merge(self, left: list[_Partial], right: list[_Partial]) -> list[_Partial]:
        merged = list(map(_Partial.merged, left, right, self.summations))
        self._require_room(max(part.n_groups for part in merged))
        return merged

    def _require_room(self, n_groups: int) -> None:
        crowded = 8 * n_groups * self.width > CROWDED_BYTES or n_groups > CROWDED_GROUPS
        if crowded and self.keys is None and n_groups > 1:
            raise _Crowded
