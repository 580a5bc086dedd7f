"""The sums of one batch of events, for one representation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dquant.engine import Effort
from dquant.events.batch import Batch, Intake
from dquant.events.groups import Groups
from dquant.events.tally import Tally, check_tally_size
from dquant.kernels.hashing import hash_rows
from dquant.kernels.jit import flat
from dquant.kernels.rows import group_sums


class Summable(Protocol):
    classes_: NDArray[Any]
    n_sums_: int
    block_events_: int | None

    @property
    def _room(self) -> int: ...

    def _with_products(self) -> "Summable | None": ...

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]: ...


class Scorer(Protocol):
    """Gives the posteriors of a batch."""

    @property
    def fingerprint(self) -> str: ...

    def __call__(self, batch: Batch) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Precomputed:
    """Checks posteriors that come with the events."""

    fingerprint: str = "precomputed"

    def __call__(self, batch: Batch) -> NDArray[Any]:
        return batch.posteriors()


@dataclass(frozen=True)
class Summation:
    """The work on one block for one representation. `squares` adds what error bars need."""

    intake: Intake
    scorer: Scorer | None
    representation: Summable
    fingerprint: str = ""
    squares: bool = False
    support: NDArray[np.uint64] | None = None  # Keys of all the values of a discrete reference.

    def count(self, batch: Batch) -> tuple[dict[str, Any], NDArray[Any] | None]:
        """The sums that every tally has, and the weightings to sum with: w, perhaps its square."""
        groups = batch.groups
        sums: dict[str, Any] = {"n_events": groups.sizes(len(batch))}
        sums["n_omitted"] = 0 * sums["n_events"] if batch.n_omitted is None else batch.n_omitted
        if self.support is not None:
            strays = ~np.isin(support_keys(batch.values, self.intake), self.support)
            sums["n_unsupported"] = groups.select(strays).sizes(int(strays.sum()))
        if batch.weight is None:
            return sums, None
        weights = (
            np.array([batch.weight, batch.weight**2]) if self.squares else flat(batch.weight)[None]
        )
        for name, weight in zip(("weight", "weight_squared"), weights, strict=False):
            sums[name] = group_sums(weight[:, None], None, groups.codes, len(groups))[0, :, 0]
        return sums, weights

    def width(self, weighted: bool) -> int:
        """About how many numbers a tally holds for each group."""
        return (self.representation.n_sums_ + 2) * (1 + (weighted and self.squares))

    def values(self, scored: dict[Any, NDArray[Any]], batch: Batch) -> NDArray[Any]:
        """What the representation sees. `scored` shares posteriors among a block's summations."""
        if self.scorer is None:
            return batch.values
        key = self.scorer.fingerprint, len(batch)
        if key not in scored:
            scored[key] = self.scorer(batch)
        return scored[key]

    def tally(self, batch: Batch, values: NDArray[Any]) -> Tally:
        groups = batch.groups
        sums, weights = self.count(batch)
        check_tally_size(len(groups), self.representation.n_sums_)
        extended = self.representation._with_products() if "weight_squared" in sums else None
        totals = (extended or self.representation)._sums(values, weights, groups)
        if extended is not None:
            totals, products = np.split(totals, [self.representation.n_sums_], axis=2)
            sums["products"] = products[1]
        sums.update(zip(("total", "total_squared"), totals, strict=False))
        return Tally(sums, groups.index, self.fingerprint, batch.n_ungrouped, groups.n_rejected)


def effort_of(summations: Sequence[Summation]) -> Effort:
    """Group codes take room, and a classifier's posteriors may take more than its features."""
    event_bytes, caps = 8 * bool(summations[0].intake.keys), []
    for summation in summations:
        fitted = summation.representation
        if summation.scorer is not None and not summation.intake.posteriors:
            event_bytes = max(event_bytes, 8 * (len(fitted.classes_) + 2))
        caps += [fitted.block_events_] if fitted.block_events_ else []
    return Effort(event_bytes, min(caps, default=None))


def support_keys(values: Any, intake: Intake) -> NDArray[np.uint64]:
    """Equal for equal events, in any precision, and with or without a redundant first posterior."""
    with np.errstate(over="ignore"):
        own = values[:, 1:] if intake.posteriors and values.shape[1] > 1 else values
        return hash_rows(own.astype(np.float32), 0)
