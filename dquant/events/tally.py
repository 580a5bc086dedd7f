"""Raw sums over events, which merge with `+`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.display import Facts, as_html
from dquant.events.groups import merge_indexes

MAX_TALLY_BYTES = 2**32
MAX_GROUPS = 2_000_000

# Without weights, w and w squared are both one, so these sums equal their partners and are omitted.
_UNWEIGHTED_AS = {"weight": "n_events", "weight_squared": "n_events", "total_squared": "total"}


@dataclass(frozen=True, eq=False)
class Tally:
    """Everything that a quantifier needs from events, for each group.

    `tally[name]` is an array whose first axis follows `groups`:

    - "n_events", "n_omitted": events summed, and events skipped under `nan_policy="omit"`.
    - "n_unsupported": if the reference has few distinct values, the events that have another.
    - "weight", "weight_squared": the sums of w and of w squared.
    - "total", "total_squared": each event's contribution, summed with w and with w squared.
    - "products": for weighted events, the outer square of a short contribution, with w squared.

    `n_ungrouped` counts events skipped because their group key was missing, and `n_rejected`
    those that failed the cut. `fingerprint` identifies the fitted state; only tallies that
    share it merge.
    """

    sums: Mapping[str, NDArray[Any]]
    groups: pd.Index | None = None
    fingerprint: str = ""
    n_ungrouped: int = 0
    n_rejected: int = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.sums[name if name in self.sums else _UNWEIGHTED_AS[name]]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally.sum([self, other]) if isinstance(other, Tally) else NotImplemented

    @staticmethod
    def sum(parts: Sequence["Tally"]) -> "Tally":
        """The same as adding them one by one, without the sums in between."""
        first, *others = parts
        if not others:
            return first
        for other in others:
            first._require_alike(other)
        shapes = {name: array.shape[1:] for part in parts for name, array in part.sums.items()}
        if not all("products" in part.sums for part in parts):
            shapes.pop("products", None)  # Of no use for a part of the events.
        groups = first.groups
        if groups is None or all(groups.equals(other.groups) for other in others):
            sums = {name: reduce(add, (part[name] for part in parts)) for name in shapes}
        else:
            groups, *places = merge_indexes(*(part.groups for part in parts))
            check_tally_size(len(groups), sum(map(prod, shapes.values())))
            sums = {}
            for name, shape in shapes.items():
                dtype = np.result_type(*{part[name].dtype for part in parts})
                sums[name] = np.zeros((len(groups), *shape), dtype)
                for part, rows in zip(parts, map(as_slice, places), strict=True):
                    sums[name][rows] += part[name]
        left_out = sum(p.n_ungrouped for p in parts), sum(p.n_rejected for p in parts)
        return Tally(sums, groups, first.fingerprint, *left_out)

    def _require_alike(self, other: "Tally") -> None:
        if self.fingerprint != other.fingerprint:
            raise ValueError(
                "These tallies come from differently fitted quantifiers, so their sums do not "
                "mean the same. Tally both samples with one fitted quantifier."
            )
        if self.by != other.by:
            raise ValueError(
                f"One tally is grouped by {self.by or 'nothing'}, the other by "
                f"{other.by or 'nothing'}. Pass the same `by` to both."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the tally in one file, for `dq.load`."""
        from dquant.archive import write_archive

        write_archive(path, "tally", vars(self))

    def __radd__(self, other: int) -> "Tally":
        """Lets the built-in `sum` start from zero."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        groups = "" if self.groups is None else f" in {len(self.groups):,} groups by {self.by}"
        return f"<Tally of {self['n_events'].sum():,} events{groups}>"

    def _repr_html_(self) -> str:
        return as_html("Tally", self._facts())

    def _facts(self) -> Facts:
        yield "events", f"{self['n_events'].sum():,}"
        if "weight" in self.sums:
            yield "weight", f"{self['weight'].sum():,.9g}"
        if self.groups is not None:
            yield "groups", f"{len(self.groups):,} by {listing(self.by)}"
            yield "keys", " to ".join(map(str, [*self.groups[:1], *self.groups[1:][-1:]]))
        omitted = self["n_omitted"].sum() + self.n_ungrouped
        for name, count in (("omitted", omitted), ("rejected by the cut", self.n_rejected)):
            if count:
                yield name, f"{count:,}"
        yield "fingerprint", self.fingerprint

    @property
    def by(self) -> list[Any]:
        """The names of the group keys."""
        return [] if self.groups is None else list(self.groups.names)

    @property
    def effective_sizes(self) -> NDArray[np.float64]:
        """How many unweighted events each group is worth (Kish)."""
        weight, squares = self["weight"].astype(float), self["weight_squared"]
        return np.divide(weight**2, squares, np.zeros(len(weight)), where=squares > 0)

    def positions(self, keys: list[Any]) -> list[int]:
        """Where these distinct groups are; with several keys, a group is a tuple."""
        if self.groups is None:
            raise ValueError("The events are not grouped. Pass `by`.")
        places = self.groups.get_indexer(keys).tolist()
        if -1 in places or len(set(places)) < len(places):
            raise ValueError(
                f"Expected distinct groups among {listing(self.groups)}; received {listing(keys)}."
            )
        return places

    def select(self, rows: Any) -> "Tally":
        """The tally of some of the groups, chosen by position."""
        if self.groups is None:
            return self
        sums = {name: array[rows] for name, array in self.sums.items()}
        return replace(self, sums=sums, groups=self.groups[rows])


def as_slice(rows: NDArray[np.intp]) -> Any:
    """Consecutive rows need no copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and (np.diff(rows) == 1).all() else rows


def check_tally_size(n_groups: int, numbers_per_group: int) -> None:
    if n_groups > MAX_GROUPS:
        raise ValueError(
            f"There are at least {n_groups:,} groups, and the limit is {MAX_GROUPS:,}. Group by a "
            'coarser key: not by an id, and by "time:hour" instead of "time".'
        )
    if 8 * n_groups * numbers_per_group > MAX_TALLY_BYTES:
        raise ValueError(
            f"{n_groups:,} groups of {numbers_per_group:,} sums each exceed the limit of "
            f"{MAX_TALLY_BYTES / 2**30:.0f} GiB for a tally. Group by a coarser key, or use fewer "
            "bins or features."
        )
