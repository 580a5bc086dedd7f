"""What it means for a mixture to match a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dquant.checks import listing
from dquant.kernels import simplex

Floats = NDArray[np.float64]
Solution = tuple[Floats, NDArray[np.bool_]]


class Loss(ABC):
    """Finds fractions for targets (group, entry) from templates (class, entry).

    `blocks` bounds the parts of the descriptor that are distributions of their own.
    """

    needs_distributions = False

    @abstractmethod
    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        """The fractions of each group, and whether the search for them converged."""


@dataclass(frozen=True)
class Divergence(Loss):
    """A sum over bins, for each block; `rooted` takes each block's square root before the mean."""

    term: int
    rooted: bool = False

    @property
    def needs_distributions(self) -> bool:  # type: ignore[override]
        return self.term != simplex.SQUARED

    def minimise(self, templates: Floats, targets: Floats, blocks: NDArray[Any]) -> Solution:
        if self.term == simplex.SQUARED:  # The solver's tolerances suit entries of order one.
            centre = templates.mean(axis=0)
            scale = np.abs(templates - centre).max() or 1.0
            templates, targets = (templates - centre) / scale, (targets - centre) / scale
        return simplex.minimise(
            templates, targets, blocks, self.term, self.rooted, lift=self.needs_distributions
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


LOSSES: dict[str, Loss] = {
    "hellinger": Divergence(simplex.HELLINGER, rooted=True),
    "squared_hellinger": Divergence(simplex.HELLINGER),
    "topsoe": Divergence(simplex.TOPSOE),
    "probsymm": Divergence(simplex.PROBSYMM),
    "likelihood": Divergence(simplex.LIKELIHOOD),
    "euclidean": Divergence(simplex.SQUARED, rooted=True),
    "least_squares": Divergence(simplex.SQUARED),
}
_OTHER_NAMES = {"sqeuclidean": "least_squares", "ls": "least_squares"}


def as_loss(loss: str | Loss | Callable[[Floats, Floats], float]) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return CustomLoss(loss)
    name = str(loss).lower()
    if _OTHER_NAMES.get(name, name) not in LOSSES:
        raise ValueError(
            f"The loss must be one of {listing(LOSSES)} or a function of (mixture, target); "
            f"received {loss!r}."
        )
    return LOSSES[_OTHER_NAMES.get(name, name)]
