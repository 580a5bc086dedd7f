"""From sums over events to each group's fractions and status."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.engine.threads import map_in_threads
from dquant.events.tally import Tally, as_slice
from dquant.matching.losses import Loss, Solution
from dquant.matching.solve import match, median_of_views
from dquant.representations.base import BaseRepresentation
from dquant.representations.reference import Reference
from dquant.representations.survey import Survey
from dquant.uncertainty.goodness import POOR_FIT, overruled
from dquant.uncertainty.model import ErrorModel, SumsAt

BATCH_VALUES = 2**18  # Descriptor entries solved at a time.
THREADED_PRODUCTS = 2**18  # In a Hessian, from which the views are worth a thread each.
_STATUSES = np.array(["boundary", "ok", "empty", "not_converged", "unidentifiable"])


@dataclass(frozen=True)
class Matched:
    """Each group's counts and best fractions, and where to get the sums for their errors.

    An empty group has not `converged`.
    """

    counts: Tally
    fractions: NDArray[np.float64]
    converged: NDArray[np.bool_]
    sums_at: SumsAt

    @property
    def solved(self) -> NDArray[np.float64]:
        """The fractions, with NaN for a group that is empty or did not converge."""
        return np.where(self.converged[:, None], self.fractions, np.nan)


@dataclass(frozen=True)
class Matcher:
    """A fitted representation and a loss. `confounded` marks classes that they cannot separate."""

    representation: BaseRepresentation
    loss: Loss
    confounded: NDArray[np.bool_]
    error_model: ErrorModel

    @classmethod
    def of(
        cls, representation: BaseRepresentation, loss: Loss, survey: Survey, reference: Reference
    ) -> "Matcher":
        loss = representation._own_loss(loss)
        none = np.zeros(len(survey.classes), bool)
        confounded = representation._confounded(survey) if loss.adjusts else none
        return cls(representation, loss, confounded, ErrorModel(representation, loss, reference))

    def match(self, tally: Tally) -> Matched:
        filled = (tally["weight"] > 0).nonzero()[0]
        n_groups, step = (
            len(tally["weight"]),
            BATCH_VALUES // self.representation.templates_.shape[1] + 1,
        )
        if 0 < n_groups == len(filled) <= step:
            return Matched(tally, *self._match_batch(tally), lambda points: tally)
        fractions = np.full((n_groups, len(self.confounded)), np.nan)
        converged = np.zeros(n_groups, bool)
        batches = [filled[first : first + step] for first in range(0, len(filled), step)]
        solved = map_in_threads(
            lambda rows: self._match_batch(tally.select(as_slice(rows))), batches
        )
        for rows, solution in zip(batches, solved, strict=True):
            fractions[rows], converged[rows] = solution
        return Matched(tally, fractions, converged, lambda points: tally)

    def point_estimates(self, matched: Matched) -> dict[str, Any]:
        """`status`, and `fraction` with NaN wherever there is no answer."""
        fractions, places = matched.fractions, np.asarray(matched.fractions.all(axis=1), np.intp)
        if np.count_nonzero(self.confounded) or np.count_nonzero(matched.converged) < len(places):
            fractions = np.where(self.confounded, np.nan, matched.solved)
            faults = ~(matched.counts["weight"] > 0), ~matched.converged, self.confounded.any()
            places = np.select(faults, (2, 3, 4), places)
        return {"fraction": fractions, "status": _STATUSES[places]}

    def full_estimates(self, matched: Matched, z: float) -> dict[str, Any]:
        counts, hidden = matched.counts, self.confounded
        fraction, status = self.point_estimates(matched).values()
        errors = self.error_model.errors(counts, matched.solved, matched.sums_at, z)
        weight = np.where(counts["weight"] > 0, counts["weight"], np.inf)[:, None]
        shares = self.representation._strays(counts.sums.get("total", 0) / weight)
        strays = {name: np.rint(share * counts["n_events"]) for name, share in shares.items()}
        if np.isnan(strays["n_unsupported"]).all() and "n_unsupported" in counts.sums:
            strays["n_unsupported"] = counts["n_unsupported"].astype(float)
        if self.loss.adjusts:
            surprise = self.error_model.surprise(counts, strays["n_unsupported"], errors["upper"])
            errors["p_value"] = overruled(errors["p_value"], surprise)
        status[(errors["p_value"] < POOR_FIT) & np.isin(status, ["ok", "boundary"])] = "poor_fit"
        covariance = np.where(hidden | hidden[:, None], np.nan, errors["covariance"])
        # Of classes that cannot be told apart, each may be anything up to their sum.
        together = np.minimum(errors["upper"][:, hidden].sum(axis=1, keepdims=True), 1)
        return {
            "fraction": fraction,
            "stderr": np.sqrt(np.maximum(np.einsum("gii->gi", covariance), 0)),
            "lower": np.where(hidden, 0 * together, errors["lower"]),
            "upper": np.where(hidden, together, errors["upper"]),
            "covariance": covariance,
            "yield": fraction * counts["weight"][:, None],
            "n_events": counts["n_events"],
            "n_effective": counts.effective_sizes,
            "n_omitted": counts["n_omitted"],
            **strays,
            "p_value": errors["p_value"],
            "misfit": errors["misfit"],
            "status": status,
        }

    def _match_batch(self, tally: Tally) -> Solution:
        representation, variances = self.representation, []
        if self.loss.needs_variances:
            variances = list(
                map(representation._bin_variances, (representation.class_tally_, tally))
            )
        templates, views = representation.templates_, representation._views
        targets = representation._descriptors(tally)
        solve = partial(match, self.loss, templates, targets, variances)
        if len(views) == 1:
            return solve(views[0])
        slow = templates.size * len(templates) > THREADED_PRODUCTS
        solutions = map_in_threads(solve, views) if slow else map(solve, views)
        fractions, converged = map(np.array, zip(*solutions, strict=True))
        return median_of_views(fractions), np.logical_and.reduce(converged)
