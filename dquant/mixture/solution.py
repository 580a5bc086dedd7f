"""From sums over events to each group's fractions and status."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.engine.threads import map_in_threads
from dquant.events.tally import Tally
from dquant.matching.identifiability import ALIKE_EVENTS, alike_classes, dependent_classes
from dquant.matching.losses import Loss, Solution
from dquant.matching.solve import match, median_of_views
from dquant.representations.base import BaseRepresentation
from dquant.representations.likelihood import LikelihoodRepresentation
from dquant.representations.survey import Survey

BATCH_VALUES = 2**18  # Descriptor entries solved at a time.
STATUS_DTYPE = "U14"


@dataclass(frozen=True)
class Matcher:
    """A fitted representation and a loss. `confounded` marks classes that they cannot separate."""

    representation: BaseRepresentation
    loss: Loss
    confounded: NDArray[np.bool_]

    @classmethod
    def of(cls, representation: BaseRepresentation, loss: Loss, reference: Survey) -> "Matcher":
        if not loss.adjusts:
            confounded = np.zeros(len(reference.classes), bool)
        elif not isinstance(representation, LikelihoodRepresentation):
            tally, templates = representation.class_tally_, representation.templates_
            confounded = dependent_classes(templates)
            sizes = tally["weight"] ** 2 / tally["weight_squared"]
            if np.count_nonzero(sizes >= ALIKE_EVENTS) > 1:
                variances = representation._entry_variances(reference)
                confounded |= alike_classes(templates, variances, sizes)
        else:
            rows = reference.first_of_each(8)
            confounded = dependent_classes(representation.densities(reference.values[rows]).T)
        return cls(representation, loss, confounded)

    def match(self, tally: Tally) -> Solution:
        """Each group's fractions, NaN if it is empty, and whether the search converged."""
        fractions = np.full((len(tally["n_events"]), len(self.confounded)), np.nan)
        converged = np.zeros(len(fractions), bool)
        filled = np.flatnonzero(tally["weight"] > 0)
        step = max(BATCH_VALUES // self.representation.templates_.shape[1], 1)
        batches = [filled[first : first + step] for first in range(0, len(filled), step)]
        solved = map_in_threads(partial(self._match_batch, tally), batches)
        for rows, solution in zip(batches, solved, strict=True):
            fractions[rows], converged[rows] = solution
        return fractions, converged

    def report(
        self, tally: Tally, fractions: NDArray[np.float64], converged: NDArray[np.bool_]
    ) -> dict[str, Any]:
        """`status`, and `fraction` with NaN wherever there is no answer."""
        status = np.where((fractions == 0).any(axis=1), "boundary", "ok").astype(STATUS_DTYPE)
        status[np.full(len(status), self.confounded.any())] = "unidentifiable"
        status[~converged] = "not_converged"
        status[~(tally["weight"] > 0)] = "empty"
        known = (converged & (tally["weight"] > 0))[:, None] & ~self.confounded
        return {"fraction": np.where(known, fractions, np.nan), "status": status}

    def _match_batch(self, tally: Tally, rows: NDArray[np.intp]) -> Solution:
        representation = self.representation
        targets = representation._describe(tally["total"][rows] / tally["weight"][rows, None])
        fractions, converged = match(
            self.loss, representation._views, representation.templates_, targets
        )
        return median_of_views(fractions), converged
