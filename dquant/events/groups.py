"""Sorting the events of a block into groups."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MOST_REPEATED = 2**17  # Distinct objects that are looked for by address.
_LOOKUP = Lock()


@dataclass(frozen=True)
class Groups:
    """The sorted keys in a block, and each event's place among them; -1 where a key is missing.

    Ungrouped events have no index. `codes` is None when all events are in one group. Under a
    cut, `chosen` marks the events of the block that the codes are for.
    """

    index: pd.Index | None = None
    codes: NDArray[np.intp] | None = None
    incomplete: bool = False
    chosen: NDArray[np.bool_] | None = None
    n_rejected: int = 0

    def __len__(self) -> int:
        return 1 if self.index is None else len(self.index)

    @classmethod
    def of(cls, keys: Mapping[Hashable, NDArray[Any]]) -> "Groups":
        if not keys:
            return cls()
        codes, levels = zip(*(_factorize(name, key) for name, key in keys.items()), strict=True)
        place, index = codes[0], levels[0]
        if len(keys) > 1:
            whole = np.min(codes, axis=0) >= 0
            present = [code[whole] for code in codes]
            sizes = [max(len(level), 1) for level in levels]
            place = np.full(len(whole), -1)
            place[whole], cells = pd.factorize(np.ravel_multi_index(present, sizes), sort=True)
            index = pd.MultiIndex(levels, np.unravel_index(cells, sizes), names=list(keys))
        incomplete = bool(place.min(initial=0) < 0)
        return cls(index, place if incomplete or len(index) != 1 else None, incomplete)

    def select(self, kept: NDArray[np.bool_]) -> "Groups":
        codes = None if self.codes is None else self.codes[kept]
        return Groups(self.index, codes, n_rejected=self.n_rejected)

    def within(self, keys: pd.Index, n_events: int, *, first: bool) -> "Groups":
        """These groups alone. The `first` of several such parts counts what is in none."""
        assert self.index is not None
        wanted = places_in(keys, self.index) >= 0
        chosen = np.ones(n_events, bool) if self.chosen is None else self.chosen.copy()
        places = self.places(int(chosen.sum()))
        chosen[chosen.copy()] = rows = np.append(wanted, first)[places]
        codes = np.append(np.cumsum(wanted) - 1, -1)[places[rows]]
        incomplete = self.incomplete and first
        return Groups(self.index[wanted], codes, incomplete, chosen, self.n_rejected * first)

    def places(self, n_events: int) -> NDArray[np.intp]:
        """`codes`, spelled out even for a single group."""
        return np.zeros(n_events, np.intp) if self.codes is None else self.codes

    def sizes(self, n_events: int) -> NDArray[np.int64]:
        if self.codes is None:
            return np.array([n_events])
        return np.bincount(self.codes, minlength=len(self))


def rows_by_group(codes: NDArray[np.intp] | None, n_groups: int) -> list[Any]:
    """An index of each group's events."""
    if codes is None or n_groups == 1:
        return [slice(None)]
    ends = np.cumsum(np.bincount(codes, minlength=n_groups))
    return np.split(np.argsort(short_codes(codes, n_groups), kind="stable"), ends)[:-1]


def short_codes(codes: NDArray[np.intp], n_groups: int) -> NDArray[Any]:
    """In as few bytes as will do. NumPy sorts short integers by radix."""
    return codes.astype(np.min_scalar_type(n_groups))


def places_in(shared: pd.Index, keys: Any) -> NDArray[np.intp]:
    """Or -1. pandas builds its lookup table on first use, and a second thread sees half of it."""
    with _LOOKUP:
        return shared.get_indexer(keys)


def merge_indexes(*indexes: Any) -> tuple[Any, ...]:
    """The sorted union of sets of keys, then where each set's keys lie in it."""
    first, *others = [index for index in indexes if len(index)] or indexes
    if all(map(first.equals, others)):
        return first, *(np.arange(len(index)) for index in indexes)
    try:
        codes, union = first.append(others).factorize(sort=True)
        mixed = not union.is_monotonic_increasing
    except TypeError:
        mixed = True
    if mixed:
        raise ValueError(
            f"The keys {first[0]!r} and {others[-1][0]!r} are of different types. Convert them to "
            "one."
        )
    return union.set_names(first.names), *np.split(codes, np.cumsum(list(map(len, indexes)))[:-1])


# A table with room for every event would not stay in cache.
_distinct = partial(pd.factorize, size_hint=2**12)


def coded(keys: NDArray[Any]) -> Any:
    """Text, sorted once and for all so that each block handles only integers; or other `keys`."""
    with suppress(TypeError, ValueError):  # A cut may yet remove the events that are to blame.
        codes, index = _factorize(None, keys)
        if index.inferred_type == "string":
            return pd.Categorical.from_codes(codes, index, validate=False)
    return keys


def _factorize(name: Hashable, key: Any) -> tuple[NDArray[np.intp], pd.Index]:
    if isinstance(key, pd.Categorical):
        codes, present = _factorize(name, key.codes.astype(np.intp))
        missing = int(len(present) > 0 and present[0] < 0)
        return codes - missing, key.categories.take(present[missing:]).rename(name)
    if not key.dtype.isnative or key.dtype == np.float16:
        key = key.astype(np.float32 if key.dtype == np.float16 else key.dtype.newbyteorder("="))
    if key.dtype == object and len(key) > 1000:
        from dquant.kernels.hashing import same_objects  # A stored tally needs no numba.

        # Repeats are mostly one object, and addresses compare ten times as fast as text.
        same, firsts = same_objects(key, min(len(key) // 2, MOST_REPEATED))
        if len(firsts):
            places, index = _factorize(name, key[firsts])
            return places.take(same), index
    # Keys such as run or day come in long runs, and one of each run stands for the rest.
    starts = None
    if key.dtype.kind != "O" and np.count_nonzero(key[1:1000] != key[:-1][:999]) < 100 < len(key):
        starts = np.flatnonzero(np.append(True, key[1:] != key[:-1]))
    values = key if starts is None else key[starts]
    if values.dtype.kind == "f":
        values = np.where(np.isinf(values), np.nan, values)
    codes, uniques = _distinct(values.astype(object) if key.dtype.kind in "UT" else values)
    index = pd.Index(uniques, name=name).infer_objects()
    if index.dtype == object and index.inferred_type.startswith("mixed"):
        raise ValueError(f"{name!r} mixes values of different types. Convert them to one.")
    index, order = index.sort_values(return_indexer=True)  # For text, far faster than NumPy.
    ranks = np.full(len(order) + 1, -1)
    ranks[order] = np.arange(len(order))
    codes = ranks.take(codes)
    return (codes if starts is None else np.repeat(codes, np.diff(starts, append=len(key)))), index
