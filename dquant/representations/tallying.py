"""The pass that turns events into tallies, for any number of representations at once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from dquant.engine import Ranges, reduce_blocks
from dquant.events.batch import Intake
from dquant.events.block import Block
from dquant.events.groups import merge_indexes
from dquant.events.inputs import Events
from dquant.events.tally import Tally, check_tally_size
from dquant.representations.partial import Partial
from dquant.representations.summation import Summation, effort_of

Job = tuple[Summation, Events]

CROWDED_BYTES = 2**27  # Beyond this, a worker could not hold the few tallies that it merges.
CROWDED_GROUPS = 200_000
PART_BYTES = 2**26


def tally_events(jobs: Sequence[Job], label: str, ranges: Ranges | None = None) -> list[Tally]:
    """Each job's tally. The events must differ in their values alone."""
    return list(map(Tally.sum, zip(*tally_parts(jobs, label, ranges), strict=True)))


def tally_parts(
    jobs: Sequence[Job], label: str, ranges: Ranges | None = None
) -> Iterator[list[Tally]]:
    """The tallies of one read. Groups too many for a worker come in order, some from each read."""
    summations, events = zip(*jobs, strict=True)
    arrays = {name: array for each in events for name, array in each.arrays.items()}
    read = partial(reduce_blocks, ranges=ranges)
    width = sum(summation.width(events[0].weight is not None) for summation in summations)

    def tallies(keys: pd.Index | None = None, first: bool = True) -> list[Tally]:
        work = _Pass(summations, width, keys, first)
        found = read(work.block, work.merge, arrays, label=label, effort=effort_of(summations))
        return [part.settled(summation) for part, summation in zip(found, summations, strict=True)]

    with suppress(_Crowded):
        yield tallies()
        return
    census = partial(_keys_of, summations[0].intake, width), partial(_union, width)
    keys = read(*census, events[0].others, label="count-groups")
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
class _Pass:
    """`keys` are the groups to tally; None is all of them, for as long as they are few."""

    summations: Sequence[Summation]
    width: int
    keys: pd.Index | None
    first: bool

    def block(self, block: Block) -> list[Partial]:
        groups = self.summations[0].intake.groups(block)
        if self.keys is not None:
            groups = groups.within(self.keys, len(block), first=self.first)
        self._require_room(len(groups))
        scored: dict[Any, NDArray[Any]] = {}
        return [
            each.intake.feed(partial(Partial.of, each, scored), block, groups)
            for each in self.summations
        ]

    def merge(self, left: list[Partial], right: list[Partial]) -> list[Partial]:
        parts = zip(left, right, self.summations, strict=True)
        return [ours.merged(theirs, each, self._require_room) for ours, theirs, each in parts]

    def _require_room(self, n_groups: int) -> None:
        crowded = 8 * n_groups * self.width > CROWDED_BYTES or n_groups > CROWDED_GROUPS
        if crowded and self.keys is None and n_groups > 1:
            raise _Crowded
