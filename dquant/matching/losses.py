"""What it means for a mixture to match a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.kernels import simplex

Floats = NDArray[np.float64]
Solution = tuple[Floats, NDArray[np.bool_]]


class Loss(ABC):
    """Finds fractions for targets (group, entry) from templates (class, entry).

    `blocks` bounds the parts of the descriptor that are distributions of their own.
    """

    adjusts = True  # Whether it corrects for the overlap of the classes.
    needs_variances = False
    constant_directions: Any = True

    @abstractmethod
    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        """The fractions of each group, and whether the search for them converged."""

    def given(self, template_variances: Floats, target_variances: Floats) -> "Loss":
        """The loss for descriptors with this noise, if it `needs_variances`."""
        return self

    def directions(self, templates: Floats, fractions: Floats) -> Floats:
        """How the loss weighs a small misfit near these fractions, as (class, entry)."""
        return templates - templates.mean(axis=0)


@dataclass(frozen=True)
class Divergence(Loss):
    """A sum over bins, for each block; `rooted` takes each block's square root before the mean."""

    term: int
    rooted: bool = False

    @property
    def constant_directions(self) -> bool:  # type: ignore[override]
        return self.term == simplex.SQUARED

    def directions(self, templates: Floats, fractions: Floats) -> Floats:
        centred = super().directions(templates, fractions)
        if self.constant_directions:
            return centred
        # Near a match, every divergence is the chi-square.
        mixture = fractions @ np.abs(templates)
        return centred / np.where(mixture > 0, mixture, np.inf)

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        lift = self.term != simplex.SQUARED
        if self.term == simplex.LIKELIHOOD:  # It takes a grid's negative counts as they are.
            lift = bool(templates.min() < 0)
        return simplex.minimise(templates, targets, blocks, self.term, self.rooted, lift)


LEAST_SQUARES = Divergence(simplex.SQUARED)


@dataclass(frozen=True)
class Energy(Loss):
    """The energy distance, for descriptors that are mean distances to each class.

    It equals a squared residual in the metric that the distances between classes define. In that
    form it stays unbiased when approximate distances make the templates asymmetric.
    """

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        root = self._root(templates)
        return LEAST_SQUARES.minimise(templates @ root, targets @ root, blocks)

    def directions(self, templates: Floats, fractions: Floats) -> Floats:
        root = self._root(templates)
        return super().directions(templates, fractions) @ root @ root.T

    def _root(self, templates: Floats) -> Floats:
        _require_one_entry_a_class("energy", templates)
        centring = np.eye(len(templates)) - 1 / len(templates)
        strengths, directions = np.linalg.eigh(centring @ (templates + templates.T) @ centring)
        strengths = np.abs(strengths)
        strengths[strengths <= 1e-13 * np.abs(templates).max()] = np.inf
        return centring @ directions / np.sqrt(strengths)


@dataclass(frozen=True)
class CauchySchwarz(Loss):
    """The angle between mixture and target: least squares with the total left free."""

    constant_directions = False

    def directions(self, templates: Floats, fractions: Floats) -> Floats:
        mixture = fractions @ templates
        return templates - np.outer(templates @ mixture / (mixture @ mixture), mixture)

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        from scipy.optimize import nnls

        basis, triangle = np.linalg.qr(templates.T)
        amounts = np.array([nnls(triangle, target)[0] for target in targets @ basis])
        totals = amounts.sum(axis=1, keepdims=True)
        amounts[amounts < simplex.ZERO * totals] = 0
        return amounts / np.where(totals > 0, totals, np.nan), totals[:, 0] > 0


@dataclass(frozen=True)
class Unadjusted(Loss):
    """Takes the descriptor for the fractions. Only signed weights can move it off the simplex."""

    adjusts = False

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        _require_one_entry_a_class("unadjusted", templates)
        return LEAST_SQUARES.minimise(_identity(len(templates)), targets, blocks)


_identity = cache(np.eye)  # Making one shows in the time of a small call.


def _require_one_entry_a_class(name: str, templates: Floats) -> None:
    if templates.shape[0] != templates.shape[1]:
        raise ValueError(
            f"The {name} loss needs a descriptor with one entry for each class; this one has "
            f'{templates.shape[1]}. Use "least_squares".'
        )


@dataclass(frozen=True)
class CustomLoss(Loss):
    """A user's `function(mixture, target)`, minimised from the centre and near each vertex."""

    function: Callable[[Floats, Floats], float]

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        from scipy.optimize import LinearConstraint, minimize

        n = len(templates)
        starts = np.vstack([np.full(n, 1 / n), 0.9 * np.eye(n) + 0.1 / n])
        fractions, converged = np.empty((len(targets), n)), np.empty(len(targets), bool)
        for group, target in enumerate(targets):
            runs = [
                minimize(
                    lambda p, target=target: self.function(p @ templates, target),
                    start,
                    method="SLSQP",
                    jac="3-point",
                    bounds=[(0, 1)] * n,
                    constraints=LinearConstraint(np.ones(n), 1, 1),
                    options={"ftol": 1e-14, "maxiter": 500},
                )
                for start in starts
            ]
            best = min(runs, key=lambda run: (not run.success, run.fun))
            point = np.where(best.x < simplex.ZERO, 0, best.x)
            fractions[group], converged[group] = point / point.sum(), best.success
        return fractions, converged
