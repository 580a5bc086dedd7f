"""A block's events made ready to sum, and the one place where a bad event is found and named."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dquant.checks import check_choice, is_sparse, label_order, unit_sum_tolerance
from dquant.events.arrays import take_rows
from dquant.events.block import Block, EventError
from dquant.events.fields import Field, Selection
from dquant.events.groups import Groups
from dquant.events.inputs import Events
from dquant.events.schema import WEIGHT
from dquant.kernels.jit import RejectedValues, as_floats
from dquant.kernels.rows import require_finite, require_posteriors

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """Float values in the fitted column order, with finite weights and complete groups."""

    values: Any
    weight: NDArray[np.float64] | None
    groups: Groups
    start: int
    tolerance: float  # Of unit sums, from the dtype in which the values came.
    kept: NDArray[np.bool_] | None = None  # Which of the block's events these are, if not all.
    n_omitted: NDArray[np.int64] | None = None
    n_ungrouped: int = 0

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def full_weight(self) -> NDArray[np.float64]:
        """`weight`, spelled out as ones where there is none."""
        return np.ones(len(self)) if self.weight is None else self.weight

    def posteriors(self) -> NDArray[Any]:
        """The values, checked to be posteriors."""
        values = with_complement(self.values)
        require_posteriors(values, self.tolerance)
        return values


@dataclass(frozen=True)
class Intake:
    """Turns blocks into batches. Consumers raise `RejectedValues`; this finds out why."""

    name: str
    keys: Mapping[Hashable, Field]
    selection: Selection | None
    order: NDArray[np.intp] | None
    omit: bool
    posteriors: bool

    @classmethod
    def of(
        cls,
        events: Events,
        nan_policy: str,
        *,
        columns: Sequence[Any] | NDArray[Any] | None = None,
        width: int | None = None,
        posteriors: bool = False,
    ) -> "Intake":
        """`columns` are the labels wanted, in order; they apply if the events have labels too."""
        check_choice("nan_policy", nan_policy, ("raise", "omit"))
        order = None
        if (
            columns is None
            and events.columns is not None
            and set(events.columns) == set(range(width or 0))
        ):
            columns = np.arange(len(events.columns))  # A table's default labels, rearranged.
        if columns is not None and events.columns is not None:
            unused = set(events.spare).difference(columns)
            own = np.flatnonzero([label not in unused for label in events.columns])
            order = own[
                label_order(events.columns[own], columns, f"The columns of {events.name!r}")
            ]
            order = None if np.array_equal(order, np.arange(len(events.columns))) else order
        given = events.values.shape[1] if order is None else len(order)
        if width not in (None, given) and not (posteriors and (given, width) == (1, 2)):
            raise ValueError(
                f"{events.name!r} has {given} columns, but {width} are expected: one for each "
                f"{'class' if posteriors else 'column of the reference'}."
            )
        return cls(
            events.name, events.keys, events.selection, order, nan_policy == "omit", posteriors
        )

    def groups(self, block: Block) -> Groups:
        """The cut comes first, so the events that it rejects may hold anything."""
        chosen = None if self.selection is None else self.selection(block)
        groups = Groups.of({name: key.keys(block, chosen) for name, key in self.keys.items()})
        if chosen is None:
            return groups
        return replace(groups, chosen=chosen, n_rejected=len(block) - int(chosen.sum()))

    def arranged(self, values: Any) -> Any:
        """The columns in the fitted order."""
        if self.order is None:
            return values
        return values[:, self.order] if is_sparse(values) else values.take(self.order, axis=1)

    def feed(self, consumer: Callable[[Batch], T], block: Block, groups: Groups) -> T:
        given, weight = block.arrays[self.name], block.arrays.get(WEIGHT)
        if groups.chosen is not None and not groups.chosen.all():
            rows = np.flatnonzero(groups.chosen)
            given = take_rows(given, rows)
            weight = None if weight is None else weight[rows]
        batch = Batch(
            as_floats(self.arranged(given)),
            None if weight is None else weight.astype(np.float64, copy=False),
            groups,
            block.start,
            unit_sum_tolerance(given.dtype),
            groups.chosen,
        )
        try:
            if groups.incomplete:
                raise RejectedValues
            if weight is not None:
                require_finite(batch.weight)
            return consumer(batch)
        except RejectedValues:
            pass
        return consumer(self._without_missing(batch, block))

    def _without_missing(self, batch: Batch, block: Block) -> Batch:
        missing = {self.name: nonfinite_rows(batch.values)}
        if batch.weight is not None:
            missing[WEIGHT] = ~np.isfinite(batch.weight)
        ungrouped = np.zeros(len(batch), bool)
        offsets = np.arange(len(block)) if batch.kept is None else np.flatnonzero(batch.kept)
        positions = block.start + offsets
        for name, key in self.keys.items():
            codes = Groups.of({name: key.keys(block, batch.kept)}).codes
            if codes is not None:
                missing[str(name)] = missing.get(str(name), False) | (codes < 0)
                ungrouped |= codes < 0
        if not self.omit:
            for name, rows in missing.items():
                advice = 'Remove such events, or skip and count them with nan_policy="omit".'
                reject(rows, positions, name, "is missing, NaN or infinite", advice)
        kept = ~np.any(list(missing.values()), axis=0)
        if self.posteriors:
            values = with_complement(batch.values)
            reject_non_posteriors(values, positions, self.name, batch.tolerance, kept)
        omitted = ~kept & ~ungrouped
        return replace(
            batch,
            values=batch.values[kept],
            weight=None if batch.weight is None else batch.weight[kept],
            groups=batch.groups.select(kept),
            kept=np.bincount(offsets[kept], minlength=len(block)) > 0,
            n_omitted=batch.groups.select(omitted).sizes(int(omitted.sum())),
            n_ungrouped=int(ungrouped.sum()),
        )


def with_complement(posteriors: NDArray[Any]) -> NDArray[Any]:
    """A single column is the posterior of the second of two classes."""
    return np.hstack([1 - posteriors, posteriors]) if posteriors.shape[1] == 1 else posteriors


def nonfinite_rows(values: Any) -> NDArray[np.bool_]:
    if not is_sparse(values):
        return ~np.isfinite(values).all(axis=1)
    rows = np.zeros(values.shape[0], bool)
    rows[values.tocoo().row[~np.isfinite(values.data)]] = True
    return rows


def reject(rows: Any, start: Any, name: str, fault: str, advice: str) -> None:
    """Raise for the first marked row. `start` is the first row's position, or every row's."""
    if rows.any():
        event = int(start[rows.argmax()] if np.ndim(start) else start + rows.argmax())
        raise EventError(event, f"{name!r} {fault}", f". {advice}")


def reject_non_posteriors(
    values: NDArray[Any], start: Any, name: str, tolerance: float, rows: Any = True
) -> None:
    advice = "Pass class probabilities, one column for each class; nothing is renormalised."
    reject(rows & (values < 0).any(axis=1), start, name, "must lie in [0, 1], but does not", advice)
    with np.errstate(invalid="ignore"):
        totals = values.sum(axis=1, dtype=np.float64)
    # The margin covers a kernel that summed the same row in another order.
    wrong = rows & (np.abs(totals - 1) > tolerance - 1e-14)
    for total in totals[wrong][:1]:
        fault = f"must sum to one within {tolerance:.1e}, but sums to {total:.7g}"
        reject(wrong, start, name, fault, advice)
