"""An estimate that also keeps the tally behind it, from the same read of the events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from dquant.events.tally import Tally
from dquant.mixture.estimation import Request
from dquant.mixture.fitted import Fitted
from dquant.mixture.quantifier import Quantifier, fitted
from dquant.mixture.solution import Matched
from dquant.plots.selection import pooled

KEPT_BYTES = 2**26


def estimate_with_tally(
    quantifier: Quantifier, X: Any, *, level: float, **options: Any
) -> tuple[xr.Dataset, Tally | None]:
    """The tally is None if the method has none, and its groups are pooled if they are many.

    `tally` and then `solve` would hold every group's sums at once, which `estimate` never does.
    """
    own, request = fitted(quantifier), _Recording(X, **options)
    [result] = request.estimates([own], level)
    return result, Tally.sum(request.parts) if own.has_tally and request.parts else None


@dataclass(frozen=True)
class _Recording(Request):
    parts: list[Tally] = field(default_factory=list)

    def matches(self, quantifiers: Sequence[Fitted]) -> Iterator[tuple[int, Matched]]:
        seen = 0
        for place, matched in super().matches(quantifiers):
            self.parts.append(matched.counts)
            seen += sum(array.nbytes for array in matched.counts.sums.values())
            if seen > KEPT_BYTES:
                self.parts[:] = [Tally.sum(list(map(pooled, self.parts)))]
            yield place, matched
