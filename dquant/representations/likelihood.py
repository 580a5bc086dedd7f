"""Representations whose mixture is fitted by maximum likelihood over single events."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dquant.checks import check_choice
from dquant.events.groups import Groups
from dquant.kernels.grid import MAX_DIMENSIONS, Grid
from dquant.matching.identifiability import alike_classes, dependent_classes
from dquant.ratios import ratios_from_posteriors, scores_from_components
from dquant.ratios.calibration import Calibration, fit_calibration
from dquant.representations.base import one_hot
from dquant.representations.reference import Reference
from dquant.representations.smooth import SmoothRepresentation
from dquant.representations.survey import Survey

LOG_RATIO_REACH = 24.0  # A posterior below exp(-24) of the largest counts as that much.
LOG_RATIO_STEPS = (1536, 144)  # For one and two dimensions.


class LikelihoodRepresentation(SmoothRepresentation):
    """Gives each event's density under each class, up to a factor for each event.

    On a grid, the descriptor is the weight of each node and the templates are the densities
    there, so one pass suffices. Without one there is no descriptor: see `mixture.passes`.
    """

    def densities(self, values: NDArray[Any]) -> NDArray[np.float64]:
        raise NotImplementedError

    def _node_densities(self, class_means: NDArray[np.float64]) -> NDArray[np.float64]:
        """(class, node), given the reference classes' node weights."""
        raise NotImplementedError

    def _coordinates(self, values: NDArray[Any]) -> NDArray[Any]:
        return values

    @property
    def _mergeable(self) -> bool:
        return self.grid_ is not None

    def _count_sums(self, reference: Survey) -> int:
        return self.grid_.size if self.grid_ else 0

    def _sums(
        self, values: NDArray[Any], weights: NDArray[Any] | None, groups: Groups
    ) -> NDArray[Any]:
        assert self.grid_ is not None
        return self.grid_.spread(self._coordinates(values), weights, groups.codes, len(groups))

    def _design(self, values: NDArray[Any]) -> Any:
        assert self.grid_ is not None
        return one_hot(self.grid_.nearest(self._coordinates(values))[:, None], self.grid_.size)

    def _probes(self, class_means: NDArray[np.float64]) -> tuple[Any, int]:
        probes = _powers(normalised(self.templates_.T))
        return probes, probes.shape[1]

    def _confounded(self, reference: Survey) -> NDArray[np.bool_]:
        distinct = reference.distinct()
        densities = self.densities(distinct.values[distinct.first_of_each(32)])
        return dependent_classes(densities.T) | (
            reference.posteriors and _alike_posteriors(reference)
        )

    def _held_out(self, reference: Reference) -> Reference:
        """Without a grid, the rows' densities stand in for their values."""
        if self._mergeable:
            return reference
        return replace(reference, values=normalised(self.densities(reference.values)))

    def _scores(self, densities: NDArray[Any], fractions: NDArray[Any]) -> NDArray[np.float64]:
        """What an event contributes without a grid: its scores at `fractions`, then probes."""
        return np.hstack([scores_from_components(densities, fractions), _powers(densities)])

    def _settle(self, class_means: NDArray[np.float64]) -> None:
        """The descriptor is the node weights as they are."""

    def _templates(self, class_means: NDArray[np.float64]) -> NDArray[np.float64]:
        densities = self._node_densities(class_means)
        largest = densities.max(axis=0)
        return densities / np.where(largest > 0, largest, 1)


def normalised(densities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rows of unit sum. An event that no class supports favours none."""
    totals = (densities @ np.ones(densities.shape[1]))[:, None]
    return np.divide(
        densities, totals, np.full(densities.shape, 1 / densities.shape[1]), where=totals > 0
    )


def _alike_posteriors(survey: Survey) -> NDArray[np.bool_]:
    """A likelihood has no class means to compare, so compare those of its input."""
    values, shares = survey.values.astype(float), survey.shares
    average = csr_array((shares, (survey.codes, np.arange(len(shares)))))
    squares = values * values
    first, second, fourth = average @ values, average @ squares, average @ squares**2
    means, variances = (
        np.hstack([first, second]),
        np.hstack([second - first**2, fourth - second**2]),
    )
    return alike_classes(means, variances, 1 / np.bincount(survey.codes, shares**2))


def _powers(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    squares = shares * shares
    return np.hstack([shares, squares, squares * squares])


class RatioLikelihood(LikelihoodRepresentation):
    """Density ratios from posteriors and their priors, after an optional calibration."""

    _takes_posteriors = True

    def __init__(self, calibration: str | None = "bcts", exact: bool = False) -> None:
        self.calibration = calibration
        self.exact = exact

    @property
    def _needs_all_events(self) -> bool:
        return False

    def prepare(self, reference: Survey) -> None:
        check_choice("calibration", self.calibration or None, ("bcts", True, None))
        self.calibration_: Calibration | None = None
        self.priors_ = reference.priors
        if self.calibration:
            self.calibration_ = fit_calibration(
                reference.values, reference.codes, reference.shares, reference.n_distinct
            )
            self.priors_ = self.calibration_.priors
        dimensions, grid = len(self.priors_) - 1, None
        if dimensions <= MAX_DIMENSIONS and not self.exact:
            steps = LOG_RATIO_STEPS[dimensions - 1]
            grid = Grid(dimensions, -LOG_RATIO_REACH, LOG_RATIO_REACH, steps)
        self._choose("exact", 8 * len(self.priors_), grid)

    def densities(self, values: NDArray[Any]) -> NDArray[np.float64]:
        if self.calibration_ is None:
            values = values / values.sum(axis=1, keepdims=True, dtype=np.float64)
        else:
            values = self.calibration_.apply(values)
        return ratios_from_posteriors(values, self.priors_)

    def _coordinates(self, values: NDArray[Any]) -> NDArray[Any]:
        """Logs of the posteriors over the last one, in which a rare class's tail is resolved."""
        calibration = self.calibration_ or Calibration(1.0, 0 * self.priors_, self.priors_)
        return calibration.log_odds(values, LOG_RATIO_REACH)

    def _node_densities(self, class_means: NDArray[np.float64]) -> NDArray[np.float64]:
        from scipy.special import softmax

        assert self.grid_ is not None
        logs = np.column_stack([self.grid_.nodes(), np.zeros(self.grid_.size)])
        return ratios_from_posteriors(softmax(logs, axis=1), self.priors_).T
