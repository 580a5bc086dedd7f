"""From a tally to each group's fractions and status."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dquant.engine import ExecutionConfig
from dquant.engine.threads import map_in_threads
from dquant.events.tally import Tally
from dquant.matching.losses import Loss
from dquant.matching.solve import match, median_of_views
from dquant.representations.base import BaseRepresentation

BATCH_VALUES = 2**18  # Descriptor entries solved at a time.
STATUS_DTYPE = "U14"


@dataclass(frozen=True)
class Matcher:
    """A fitted representation and a loss. `confounded` marks classes that they cannot separate."""

    representation: BaseRepresentation
    loss: Loss
    confounded: NDArray[np.bool_]

    def solve(self, tally: Tally) -> dict[str, NDArray[np.generic]]:
        """`fraction` and `status` for each group."""
        n_groups = len(tally["n_events"])
        fraction = np.full((n_groups, len(self.confounded)), np.nan)
        status = np.full(n_groups, "empty", STATUS_DTYPE)
        filled = np.flatnonzero(tally["weight"] > 0)
        step = max(BATCH_VALUES // self.representation.templates_.shape[1], 1)
        batches = [filled[first : first + step] for first in range(0, len(filled), step)]
        solved = map_in_threads(partial(self._solve_batch, tally), batches, ExecutionConfig())
        for rows, (found, converged) in zip(batches, solved, strict=True):
            fraction[rows] = found
            status[rows] = np.where((found == 0).any(axis=1), "boundary", "ok")
            if self.confounded.any():
                status[rows] = "unidentifiable"
            fraction[rows[~converged]], status[rows[~converged]] = np.nan, "not_converged"
        fraction[:, self.confounded] = np.nan
        return {"fraction": fraction, "status": status}

    def _solve_batch(
        self, tally: Tally, rows: NDArray[np.intp]
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        representation = self.representation
        targets = representation._describe(tally["total"][rows] / tally["weight"][rows, None])
        fractions, converged = match(
            self.loss, representation._views, representation.templates_, targets
        )
        return median_of_views(fractions), converged
